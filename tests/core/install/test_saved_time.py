"""`--report` estimates the CPU time saved, from the stock tokenizer's rate on the app's text."""

import re

import pytest

from tests.core.install.test_run import GROWING, RUN, run

pytestmark = pytest.mark.full_run

# By this clock each sample takes 16 ms, which is a microsecond for each of its characters.
STEADY_CLOCK = "import itertools, time; time.thread_time = itertools.count(0, 0.016).__next__"
APP = STEADY_CLOCK + GROWING.replace("range(20)", "range(200)") + "count()"


@pytest.mark.reuse
def test_the_report_begins_with_the_saving(tmp_path):
    report = run(RUN, "--report", "-c", APP, cwd=tmp_path)[2]
    saving = re.match(r"tokseam: saved an estimated ([\d.]+) s of CPU time", report)
    assert saving, report
    assert 30 < float(saving[1]) < 37.9  # The texts have 37.9 million characters.


def test_no_saving_is_claimed_where_nothing_was_reused(tmp_path):
    app = STEADY_CLOCK + GROWING + "count()"
    report = run(RUN, "--report", "-c", app, cwd=tmp_path, TOKSEAM_DISABLE="1")[2]
    assert report.startswith("tokseam: tokenizing took") and "saved" not in report
