"""A text with the ids of its pieces, and how a new one is spliced together from older ones.

Why a splice is exact: a cut is judged by the two characters beside it and by nothing else, and the
ids of the text between two cuts depend on that text alone. So a piece keeps its ids in any text
that holds the piece together with one more character on each side. `reusable_pieces` picks those.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from tokseam._cuts.rule import Cuts
from tokseam._engine.layout import Sizes, boundaries
from tokseam._engine.pieces import Piece


class EncodedText:
    """A text, cut into pieces, with the ids of each. Once built it never changes."""

    __slots__ = ("chunks", "closed", "ends", "landmarks", "size", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self.ends = array("q")  # Where each piece ends in the text.
        self.chunks: list[bytes] = []  # The packed ids of each piece.
        self.closed = 0  # How many of the pieces are closed segments. The rest are loose.
        self.size = 0  # Bytes in all the chunks.
        self.landmarks: dict[str, int] = {}  # Stretches of text to find it by, and where they end.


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
        self._new = EncodedText(text)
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
        taken = old.chunks[low:high]
        taken[:0] = new.chunks  # This way round, the long list is copied once.
        new.chunks = taken
        new.size += old.size - sum(map(len, old.chunks[:low] + old.chunks[high:]))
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
        last = self._cuts.before(new.text, self._at + 1, length) if self._cuts else None
        if last is not None:
            self._add(last, keep=keep_loose)
        self._add(length, keep=keep_loose)

    def build(self, chunks: list[bytes]) -> EncodedText:
        """Complete the text with the ids of the wanted pieces."""
        for place, chunk in zip(self._places, chunks, strict=True):
            self._new.chunks[place] = chunk
        self._new.size += sum(map(len, chunks))
        return self._new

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
