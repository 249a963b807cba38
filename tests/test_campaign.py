"""The campaign is run by hand, so a short run here keeps it in step with the engine."""

from tests import campaign


def test_a_short_campaign_makes_every_kind_of_check():
    checks, wrong = campaign.run("cl100k_base", seed=0, scale=0.002)
    assert wrong == 0
    assert len(checks) == 6
