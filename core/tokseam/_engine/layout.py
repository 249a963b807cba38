"""Chooses the cuts at which new text is divided into pieces.

A text has a safe cut every few characters, and any choice among them gives the same ids. The
choice decides only how likely a piece is to be met again, and what it costs to make.
"""

from bisect import bisect_left
from enum import Enum, auto

from tokseam._base.thresholds import PieceSizes
from tokseam._cuts.hints import boundary_hints
from tokseam._cuts.rule import Cuts


class Layout(Enum):
    """The ways to divide new text into pieces."""

    # Content-defined chunking. The text itself decides where a piece ends, so a document is cut
    # in the same places wherever it turns up. Such a piece is a *segment*, and is cached by digest.
    BY_CONTENT = auto()
    # A cut every few thousand characters. Nothing is hashed or cached by digest, so such a piece
    # is found again only as a part of a recent text.
    BY_STRIDE = auto()
    # No cut at all. The whole text is one segment.
    ONE_PIECE = auto()


def cuts_by_content(
    cuts: Cuts, sizes: PieceSizes, text: str, start: int, end: int, *, skip: int
) -> list[int]:
    """Returns the cuts between `start` and `end`, each the first after a boundary hint.

    The first `skip` characters have been searched for hints before, and hold none that counts.
    """
    chosen: list[int] = []
    if end - start <= sizes.min_chars:
        return chosen
    hints = boundary_hints(text, start + max(sizes.min_chars, skip), end, sizes.hint_gap)
    hints.append(end)
    while start + sizes.min_chars < end:
        next_hint = hints[bisect_left(hints, start + sizes.min_chars)]
        goal = min(next_hint, start + sizes.max_chars)
        if goal >= end:
            break
        cut = cuts.after(text, goal, end)
        if cut is None:
            break
        chosen.append(cut)
        start = cut
    return chosen


def cuts_by_stride(
    cuts: Cuts,
    sizes: PieceSizes,
    text: str,
    start: int,
    end: int,
    *,
    stride: int,
    matched_until: int,
) -> list[int]:
    """Returns the cuts between `start` and `end`, about `stride` characters apart.

    The text parts from an older one at `matched_until`. A third text may well part there too, as
    at the end of a system prompt, so one cut is put just before that place.
    """
    chosen: list[int] = []
    parting = end
    if matched_until - start > sizes.min_chars:
        parting = matched_until - sizes.key_chars
    while True:
        goal = start + stride
        if start < parting < goal:
            goal = parting
        if goal >= end - sizes.key_chars:
            return chosen
        cut = cuts.after(text, goal, end)
        if cut is None:
            return chosen
        chosen.append(cut)
        start = cut
