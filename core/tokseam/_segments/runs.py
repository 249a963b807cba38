"""A run is a text with its pieces' ids. A draft is a run being put together."""

from array import array
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from tokseam._cuts.rule import Cuts
from tokseam._segments.layout import Sizes, boundaries
from tokseam._segments.pieces import Piece


class Run:
    """Never changed once it is complete, so threads and results share it freely."""

    __slots__ = ("chunks", "closed", "ends", "landmarks", "size", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self.ends = array("q")  # Where each piece ends in the text.
        self.chunks: list[bytes] = []
        self.closed = 0  # How many of the pieces are closed segments.
        self.size = 0  # Bytes in all the chunks.
        self.landmarks: dict[str, int] = {}  # Stretches of text to find it by, and where they end.


class Match(NamedTuple):
    """`run.text[start:end]` stands in a new text, `shift` characters further on."""

    run: Run
    start: int
    end: int
    shift: int


class Draft:
    """Lays a text out from left to right, and notes the pieces whose ids are still wanted."""

    def __init__(self, text: str, cuts: Cuts | None, sizes: Sizes, *, first: bool = True) -> None:
        self.run = Run(text)
        self.wanted: list[Piece] = []
        self._places: list[int] = []
        self._cuts, self._sizes, self._first = cuts, sizes, first
        self._at = 0
        self._known = 0, b""

    def know(self, chars: int, ids: bytes) -> None:
        """The next `chars` characters end at a cut, and have these ids."""
        self._known = chars, ids

    def reuse(self, match: Match) -> None:
        """Take the pieces that lie in the match together with both neighbours of their cuts.

        Matches come from left to right, and do not overlap in the new text.
        """
        old, start, end, shift = match
        new, ends = self.run, old.ends
        low = 0 if start == shift == self._at == 0 else bisect_right(ends, start) + 1
        to_the_end = end == len(old.text) and end + shift == len(new.text)
        high = len(ends) if to_the_end else min(bisect_left(ends, end), old.closed)
        if low > min(high, old.closed):
            return
        if low:
            self.close(ends[low - 1] + shift)
        if shift:
            new.ends.frombytes((np.frombuffer(ends, np.int64)[low:high] + shift).tobytes())
        else:
            new.ends += ends[low:high]
        taken = old.chunks[low:high]
        taken[:0] = new.chunks  # This way round, the long list is copied once.
        new.chunks = taken
        new.size += old.size - sum(map(len, old.chunks[:low] + old.chunks[high:]))
        new.closed = len(new.ends) - max(high - old.closed, 0)
        self._at = new.ends[-1] if new.ends else 0
        if high == old.closed == len(ends) - 2 and ends[high] < end:
            self.know(ends[high] + shift - self._at, old.chunks[high])

    def close(self, cut: int) -> None:
        """Lay out the text up to a cut, as closed segments."""
        if self._at < cut:
            for end in (*self._boundaries(cut), cut):
                self._add(end, True)
            self.run.closed = len(self.run.ends)

    def finish(self, *, keep_loose: bool) -> None:
        """Lay out the rest of the text."""
        run = self.run
        length = len(run.text)
        if self._at == length:
            return
        for end in self._boundaries(length):
            self._add(end, True)
        run.closed = len(run.ends)
        last = self._cuts.before(run.text, self._at + 1, length) if self._cuts else None
        if last is not None:
            self._add(last, keep_loose)
        self._add(length, keep_loose)

    def fill(self, chunks: list[bytes]) -> Run:
        """Complete the run with the ids of the wanted pieces."""
        for place, chunk in zip(self._places, chunks, strict=True):
            self.run.chunks[place] = chunk
        self.run.size += sum(map(len, chunks))
        return self.run

    def _boundaries(self, end: int) -> list[int]:
        if self._cuts is None:
            return []
        return boundaries(self._cuts, self._sizes, self.run.text, self._at, end, self._known[0])

    def _add(self, end: int, keep: bool) -> None:
        run, start = self.run, self._at
        known, ids = self._known if self._known[0] <= end - start else (0, b"")
        if known == end - start:
            run.size += len(ids)
        else:
            self._places.append(len(run.ends))
            self.wanted.append(
                Piece(run.text[start:end], self._first and not start, keep, known, ids)
            )
        run.ends.append(end)
        run.chunks.append(ids)
        self._at, self._known = end, (0, b"")
