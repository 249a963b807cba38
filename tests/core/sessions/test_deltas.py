"""A save that adds a turn is replayed by a shortcut, which must do what any other save does."""

from itertools import accumulate

import pytest

from tokseam._sessions.deltas import NEW, Rope, diff

PARTS = ["One", " small", " now"]


@pytest.mark.parametrize("kept", range(1, 14))
def test_a_turn_replaces_what_follows_the_kept_beginning(kept, monkeypatch):
    monkeypatch.delattr(Rope, "_between")  # Only the general way needs it.
    rope = Rope("", PARTS)
    rope.apply([(0, kept), (NEW, 4)], "turn")
    assert rope.joined() == "One small now"[:kept] + "turn"
    assert all(rope.parts)
    assert list(rope.ends) == list(accumulate(map(len, rope.parts)))


def test_a_turn_that_ends_like_the_one_before_is_saved_as_one_new_span():
    spans, data = diff(3, [" small<end", ">"], [" small<end> turn<end", ">"])
    assert (spans, "".join(data)) == ([(0, 13), (NEW, 11)], "> turn<end>")
    spans, data = diff(3, [" small end", ">"], [" smallest end", ">"])
    assert (spans, "".join(data)) == ([(0, 9), (NEW, 8)], "est end>")


@pytest.mark.parametrize(
    ("kept", "taken", "data"), [(0, 1, "a"), (-1, 1, "a"), (14, 1, "a"), (3, 1, "ab"), (3, 0, "")]
)
def test_a_turn_that_does_not_fit_is_refused(kept, taken, data):
    with pytest.raises(Exception, match=r"a record points outside|a record holds data"):
        Rope("", PARTS).apply([(0, kept), (NEW, taken)], data)
