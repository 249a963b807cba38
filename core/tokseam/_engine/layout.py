"""Where a text is cut into pieces.

A text is a row of closed segments and then at most two loose pieces: one up to its last cut, and
the tail after that. More text never moves a closed segment's end, and changes only the tail's ids.
"""

from bisect import bisect_left
from dataclasses import dataclass

from tokseam._cuts.hints import boundary_hints
from tokseam._cuts.rule import Cuts


@dataclass(frozen=True)
class Sizes:
    """In characters. They decide how much work is done, and never which ids come out."""

    least: int = 256  # A segment is at least this long,
    gap: int = 768  # then runs about this far to a mark,
    most: int = 4096  # or this far in all, and ends at the next cut.
    short: int = 512  # A text up to this long is remembered whole.
    context: int = 64  # So many stand for a place in a text, in an index. It is a power of two.


SIZES = Sizes()


def boundaries(cuts: Cuts, sizes: Sizes, text: str, start: int, end: int, seen: int) -> list[int]:
    """The ends of the segments that close between `start` and `end`: none in the first `seen`."""
    found: list[int] = []
    if end - start <= sizes.least:
        return found
    hints = boundary_hints(text, start + max(sizes.least, seen), end, sizes.gap)
    hints.append(end)
    while start + sizes.least < end:
        hint = min(hints[bisect_left(hints, start + sizes.least)], start + sizes.most)
        cut = cuts.after(text, hint, end) if hint < end else None
        if cut is None:
            break
        found.append(cut)
        start = cut
    return found
