"""How far two strings agree, at about the cost of one memcmp."""

import sys
from collections.abc import Callable
from typing import AnyStr

_PROBE = 32
_BLOCK = 1 << 16  # One side has to be sliced, and a slice of this size stays in the CPU's cache.


def forward(old: AnyStr, i: int, new: AnyStr, j: int, limit: int = sys.maxsize) -> int:
    """A length for which `old[i:]` and `new[j:]` agree: the greatest up to `limit`, as a rule."""

    def same(low: int, high: int) -> bool:
        return new.startswith(old[i + low : i + high], j + low)

    limit = min(len(old) - i, len(new) - j, limit)
    if limit == len(new) and old.startswith(new, i):  # A text that was only cut needs no copy.
        return limit
    return _reach(same, limit)


def backward(old: AnyStr, i: int, new: AnyStr, j: int, limit: int) -> int:
    """The same for `old[:i]` and `new[:j]`, from their ends."""
    return _reach(
        lambda low, high: new.startswith(old[i - high : i - low], j - high), min(i, j, limit)
    )


def _reach(same: Callable[[int, int], bool], limit: int) -> int:
    reach = _probe(same, limit)
    for low in range(0, reach, _BLOCK):
        high = min(low + _BLOCK, reach)
        if not same(low, high):
            break
    else:
        return reach
    while high - low > 1:  # They differ between two probes. Each half is compared once.
        middle = (low + high) // 2
        low, high = (middle, high) if same(low, middle) else (low, middle)
    return low


def _probe(same: Callable[[int, int], bool], limit: int) -> int:
    if same(max(limit - _PROBE, 0), limit):
        return limit
    low, high = 0, limit
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if same(max(middle - _PROBE, 0), middle) else (low, middle)
    return low
