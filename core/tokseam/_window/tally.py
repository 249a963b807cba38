"""Counts a window's calls and moves, and what it left out, for `stats` and `--report`."""

from collections.abc import Hashable

from tokseam._cache.memo import Memo
from tokseam._counters import Counters
from tokseam._engine.registry import shared_memo
from tokseam._monitor import meter

_ENTRY_BYTES = 200
# For each window that this process has given: how many messages the history had the last time.
_lengths: Memo[Hashable, int] = shared_memo("fronts of windows", lambda *_: _ENTRY_BYTES)


def tally(
    counters: Counters,
    front: Hashable,
    history_length: int,
    *,
    messages_left_out: int,
    results_cleared: int = 0,
    thinking_left_out: int = 0,
) -> None:
    """Counts one call.

    Args:
        front: Identifies the conversation, and how this window of it begins. The window has moved
            if this process has not given that front before, or only later in a conversation.
    """
    counters.window_calls += 1
    counters.messages_left_out += messages_left_out
    counters.results_cleared += results_cleared
    counters.thinking_left_out += thinking_left_out
    if messages_left_out or results_cleared:
        last_length = _lengths.get(front)
        if last_length is None or history_length < last_length:
            counters.window_moves += 1
        if history_length != last_length:
            _lengths.put(front, history_length)
    meter.flush()
