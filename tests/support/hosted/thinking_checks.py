"""Checks which of Claude's thinking a run has sent back."""

from itertools import pairwise


def assert_thinking_follows_the_window(calls):
    """A request keeps the last one's thinking and its reply's, or else has changed and has none."""
    moves = 0
    for old, new in pairwise(calls):
        earlier = old.body["messages"]
        if new.body["messages"][: len(earlier)] == earlier:
            assert new.thinking == old.thinking + 1
        else:
            assert new.thinking == 0
            moves += 1
    assert 2 <= moves <= len(calls) / 4
