"""A text with the ids of its pieces, and how a new one is spliced together from older ones.

Why a splice is exact: a cut is judged by the two characters beside it and by nothing else, and the
ids of the text between two cuts depend on that text alone. So a piece keeps its ids in any text
that holds the piece together with one more character on each side. `reusable_pieces` picks those.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokseam._cuts.rule import Cuts
from tokseam._engine.layout import Sizes, boundaries
from tokseam._engine.pieces import Piece


@dataclass(slots=True, eq=False)
class EncodedText:
    """A text, cut into pieces, with the ids of each. Once built it never changes."""

    text: str
    ends: "array[int]"  # Where each piece ends in the text.
    chunks: list[bytes]  # The packed ids of each piece.
    closed: int = 0  # How many of the pieces no more text can change. The rest are loose.
    size: int = 0  # Bytes in all the chunks,
    filed: int = 0  # and in those that the segment cache holds too.

    def size_of(self, low: int, high: int) -> int:
        """Bytes in a range of the chunks, at the cost of that range or of the rest."""
        if 2 * (high - low) <= len(self.chunks):
            return sum(map(len, self.chunks[low:high]))
        return self.size - sum(map(len, self.chunks[:low] + self.chunks[high:]))


NOTHING = EncodedText("", array("q"), [])


@dataclass(slots=True, eq=False)
class Recent:
    """A remembered text. One that continues it takes its place here, and so in the indexes."""

    encoded: EncodedText = NOTHING
    is_pinned: bool = False
    keys: list[int] = field(default_factory=list)
    landmarks: list[int] = field(default_factory=list)
    marked: tuple[int, int] = (0, 0)  # The stretch that has landmarks.
    offset: int = 0  # How far the text has moved since it was first remembered.
    astray: int = 0  # Characters whose landmarks are no longer where the index says.


class Match(NamedTuple):
    """`old.text[start:end]` stands in a new text, `shift` characters further on."""

    old: EncodedText
    start: int
    end: int
    shift: int


def reusable_pieces(
    ends: Sequence[int], closed: int, start: int, end: int, *, starts_both: bool, ends_both: bool
) -> tuple[int, int]:
    """The range of an old text's pieces that keep their ids where `text[start:end]` recurs.

    A piece does if the match also holds the character before it and the one after it, since its
    two cuts depend on those. Take three closed segments and two loose pieces:

        piece     0      1       2         3       4
        text    "One| small| example| follows| now"
        ends        3      9       17       25   29

    "e small example " recurs. It holds the "e" before piece 1 and the space after piece 2:

    >>> ends = [3, 9, 17, 25, 29]
    >>> reusable_pieces(ends, 3, 2, 18, starts_both=False, ends_both=False)
    (1, 3)

    " small example" holds neither, and might stand in "a  small examples". Nothing is reusable:

    >>> reusable_pieces(ends, 3, 3, 17, starts_both=False, ends_both=False)
    (2, 2)

    Where the match starts both texts, or ends both, there is no cut on that side to depend on.
    Only in the second case are loose pieces taken, as they must stay the last of their text:

    >>> reusable_pieces(ends, 3, 0, 29, starts_both=True, ends_both=False)
    (0, 3)
    >>> reusable_pieces(ends, 3, 5, 29, starts_both=False, ends_both=True)
    (2, 5)
    """
    # The piece that holds `start` lacks its left neighbour, so the one after it is the first.
    low = 0 if starts_both else bisect_right(ends, start) + 1
    # A piece that ends before `end` has its right neighbour.
    high = len(ends) if ends_both else min(bisect_left(ends, end), closed)
    return low, high


class EncodedTextBuilder:
    """Lays a text out from left to right, and lists the pieces whose ids are still `wanted`."""

    def __init__(self, text: str, cuts: Cuts | None, sizes: Sizes, *, first: bool = True) -> None:
        self.wanted: list[Piece] = []
        self._new = EncodedText(text, array("q"), [])
        self._places: list[int] = []  # Which piece of the text each wanted one is.
        self._cuts, self._sizes, self._first = cuts, sizes, first
        self._at = 0  # How far the text is laid out. It is always a cut, or an end of the text.
        self._known = 0, b""

    def know(self, chars: int, ids: bytes) -> None:
        """Say that the next `chars` characters end at a cut, and have these ids."""
        self._known = chars, ids

    def reuse(self, match: Match) -> None:
        """Take over an old text's pieces. Matches come from left to right, and do not overlap."""
        old, start, end, shift = match
        new, ends = self._new, old.ends
        starts_both = start == 0 and shift == 0 and self._at == 0
        ends_both = end == len(old.text) and end + shift == len(new.text)
        low, high = reusable_pieces(
            ends, old.closed, start, end, starts_both=starts_both, ends_both=ends_both
        )
        if low > min(high, old.closed):
            return
        if low:  # Lay out what lies between our last piece and the first that is taken.
            self.close(ends[low - 1] + shift)
        new.ends += _shifted(ends[low:high], shift) if shift else ends[low:high]
        new.chunks += old.chunks[low:high]
        size = old.size_of(low, high)
        new.size, new.filed = new.size + size, new.filed + max(size - (old.size - old.filed), 0)
        loose_taken = max(high - old.closed, 0)
        new.closed = len(new.ends) - loose_taken
        self._at = new.ends[-1] if new.ends else 0
        # The loose piece before the old tail may yet grow into a segment. If the match holds its
        # right neighbour, its cut stands, and its ids are known as the start of that segment.
        is_next = high == old.closed == len(ends) - 2
        if is_next and ends[high] < end:
            self.know(ends[high] + shift - self._at, old.chunks[high])

    def close(self, cut: int) -> None:
        """Lay out the text up to a cut, as closed segments."""
        if self._at < cut:
            for end in (*self._boundaries(cut), cut):
                self._add(end, keep=True)
            self._new.closed = len(self._new.ends)

    def finish(self, *, keep_loose: bool) -> None:
        """Lay out the rest: closed segments, a loose piece up to the last cut, and the tail."""
        new = self._new
        length = len(new.text)
        if self._at == length:
            return
        for end in self._boundaries(length):
            self._add(end, keep=True)
        new.closed = len(new.ends)
        last = self._cuts.near_end(new.text, self._at + 1) if self._cuts else None
        if last is not None:
            self._add(last, keep=keep_loose)
        self._add(length, keep=keep_loose)

    def build(self, chunks: list[bytes]) -> EncodedText:
        """Complete the text with the ids of the wanted pieces."""
        new = self._new
        for place, piece, chunk in zip(self._places, self.wanted, chunks, strict=True):
            new.chunks[place] = chunk
            new.size += len(chunk)
            new.filed += len(chunk) if piece.keep else 0
        return new

    def _boundaries(self, end: int) -> list[int]:
        if self._cuts is None:
            return []
        return boundaries(self._cuts, self._sizes, self._new.text, self._at, end, self._known[0])

    def _add(self, end: int, *, keep: bool) -> None:
        new, start = self._new, self._at
        known, ids = self._known if self._known[0] <= end - start else (0, b"")
        if known == end - start:
            new.size += len(ids)
        else:
            self._places.append(len(new.ends))
            first = self._first and not start
            self.wanted.append(Piece(new.text[start:end], first, keep, known, ids))
        new.ends.append(end)
        new.chunks.append(ids)
        self._at, self._known = end, (0, b"")


def _shifted(ends: "array[int]", shift: int) -> "array[int]":
    import numpy as np

    return array("q", (np.frombuffer(ends, np.int64) + shift).tobytes())
