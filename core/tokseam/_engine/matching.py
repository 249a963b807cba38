"""Describes the part that a new text shares with a recent one, and measures how long it is."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import AnyStr

from tokseam._engine.encoded_text import NO_TEXT, EncodedText

_SAMPLE_CHARS = 32
# One side of a comparison has to be sliced, and a slice of this size stays in the CPU's cache.
_BLOCK_CHARS = 1 << 16


@dataclass(slots=True, eq=False)
class RecentText:
    """One entry in the cache, which the indexes point to.

    A text that continues this one takes its place in `encoded`. So a conversation stays one
    entry as it grows, and most of its index keys stay valid.
    """

    encoded: EncodedText = NO_TEXT
    is_pinned: bool = False
    # These are its keys in `RecentTexts`.
    prefix_keys: list[int] = field(default_factory=list)
    # The rest belongs to `MovedTextIndex`.
    position_keys: list[int] = field(default_factory=list)
    indexed_range: tuple[int, int] = (0, 0)  # The part of the text that has such keys.
    shift: int = 0  # How far the text has moved since it was first remembered.
    stale_chars: int = 0  # How much of it is no longer where the index says.


@dataclass(slots=True)
class TextMatch:
    """Says that `old.text[start:end]` stands in a new text, `shift` characters further on."""

    entry: RecentText
    old: EncodedText  # What the entry held when it matched. Another thread may replace that.
    start: int
    end: int
    shift: int


def common_prefix_length(
    old: AnyStr, old_start: int, new: AnyStr, new_start: int, limit: int = sys.maxsize
) -> int:
    """Returns a length, up to `limit`, for which `old[old_start:]` and `new[new_start:]` agree.

    They always agree that far. It is as a rule the greatest such length, at the cost of one memcmp.
    """

    def agree(low: int, high: int) -> bool:
        return new.startswith(old[old_start + low : old_start + high], new_start + low)

    limit = min(len(old) - old_start, len(new) - new_start, limit)
    if limit == len(new) and old.startswith(new, old_start):  # This needs no slice to be copied.
        return limit
    return _agreeing_length(agree, limit)


def common_suffix_length(old: AnyStr, old_end: int, new: AnyStr, new_end: int, limit: int) -> int:
    """Does the same for `old[:old_end]` and `new[:new_end]`, backward from their ends."""

    def agree(low: int, high: int) -> bool:
        return new.startswith(old[old_end - high : old_end - low], new_end - high)

    return _agreeing_length(agree, min(old_end, new_end, limit))


def _agreeing_length(agree: Callable[[int, int], bool], limit: int) -> int:
    """Guesses the length from samples, and then confirms all of it, block by block."""
    guess = _guess_length(agree, limit)
    for low in range(0, guess, _BLOCK_CHARS):
        high = min(low + _BLOCK_CHARS, guess)
        if not agree(low, high):
            return _first_difference(agree, low, high)
    return guess


def _guess_length(agree: Callable[[int, int], bool], limit: int) -> int:
    """Bisects on short samples. Texts that have parted seldom agree again at the same offset."""
    if agree(max(limit - _SAMPLE_CHARS, 0), limit):
        return limit
    low, high = 0, limit
    while high - low > 1:
        middle = (low + high) // 2
        if agree(max(middle - _SAMPLE_CHARS, 0), middle):
            low = middle
        else:
            high = middle
    return low


def _first_difference(agree: Callable[[int, int], bool], low: int, high: int) -> int:
    while high - low > 1:
        middle = (low + high) // 2
        if agree(low, middle):
            low = middle
        else:
            high = middle
    return low
