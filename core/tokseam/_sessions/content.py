"""A session's text and ids, held as pieces so that an edit touches only its own."""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sized
from itertools import accumulate, chain, islice
from operator import indexOf
from typing import NamedTuple

from tokseam._ids import WIDTH, TokenIds, from_chunks
from tokseam._segments.lane import Lane
from tokseam._segments.matching import forward

_PER_PIECE = 32 + sys.getsizeof(b"")


class Patch(NamedTuple):
    """How a session's ids changed: the first `keep` of the old ones stay, and `ids` follow."""

    keep: int
    ids: TokenIds


class Content:
    """Laid out as a run is. An edit changes nothing until its new pieces have been encoded."""

    def __init__(self, texts: list[str], chunks: list[bytes], closed: int) -> None:
        self.texts, self.chunks, self.closed = texts, chunks, closed
        self.ends = ends_of(texts)
        self.chunk_ends = ends_of(chunks)
        self._text_bytes = sum(map(sys.getsizeof, texts))

    @property
    def chars(self) -> int:
        return self.ends[-1] if self.ends else 0

    @property
    def size(self) -> int:
        """Bytes of ids."""
        return self.chunk_ends[-1] if self.ends else 0

    @property
    def bytes_held(self) -> int:
        return self._text_bytes + self.size + len(self.texts) * _PER_PIECE

    def copy(self) -> "Content":
        twin = Content([], [], self.closed)
        twin.texts, twin.chunks = self.texts[:], self.chunks[:]
        twin.ends, twin.chunk_ends = self.ends[:], self.chunk_ends[:]
        twin._text_bytes = self._text_bytes
        return twin

    def ids(self) -> TokenIds:
        return from_chunks(self.chunks[:], self.size // WIDTH)

    def replace(self, lane: Lane, start: int, end: int, text: str) -> Patch:
        # Reach one character further each way, so that the cuts at both ends keep their pairs.
        low = min(bisect_left(self.ends, start), self.closed)
        high = bisect_right(self.ends, end) + 1
        if high > self.closed:
            high = len(self.texts)
        offset = self.ends[low - 1] if low else 0
        old = "".join(self.texts[low:high])
        return self._rewrite(lane, low, high, old[: start - offset] + text + old[end - offset :])

    def update(self, lane: Lane, text: str, *, keep_loose: bool = False) -> Patch:
        agree = map(text.startswith, self.texts, chain([0], self.ends))
        same = indexOf(chain(agree, [False]), False)
        if same == len(self.texts) and len(text) == self.chars:
            return Patch(self.size // WIDTH, TokenIds())
        low = min(max(same - 1, 0), self.closed)
        rest = text[self.ends[low - 1] :] if low else text
        return self._rewrite(lane, low, len(self.texts), rest, keep_loose or not same)

    def splice(
        self, low: int, high: int, texts: list[str], chunks: list[bytes], closed: int
    ) -> Patch:
        """Put other pieces in the place of those from `low` to `high`."""
        chars, size = (self.ends[low - 1], self.chunk_ends[low - 1]) if low else (0, 0)
        old, new = b"".join(self.chunks[low:high]), b"".join(chunks)
        same = forward(old, 0, new, 0) // WIDTH * WIDTH
        self._text_bytes += sum(map(sys.getsizeof, texts))
        self._text_bytes -= sum(map(sys.getsizeof, self.texts[low:high]))
        self.texts[low:high], self.chunks[low:high], self.closed = texts, chunks, closed
        self.ends[low:] = ends_of(self.texts[low:], chars)
        self.chunk_ends[low:] = ends_of(self.chunks[low:], size)
        after = [new[same:], *self.chunks[low + len(chunks) :]]
        return Patch((size + same) // WIDTH, from_chunks(after, (self.size - size - same) // WIDTH))

    def _rewrite(
        self, lane: Lane, low: int, high: int, text: str, keep_loose: bool = False
    ) -> Patch:
        draft = lane.draft(text, first=not low)
        count = len(self.texts)
        if low == self.closed == count - 2 and text.startswith(self.texts[-2] + self.texts[-1][0]):
            draft.know(len(self.texts[-2]), self.chunks[-2])
        if high == count:
            draft.finish(keep_loose=keep_loose)
        else:
            draft.close(len(text))
        # Pieces that have only moved need no cache to be found again.
        own = {
            (self.texts[i], not i): self.chunks[i] for i in range(low, high) if low < self.closed
        }
        found = [own.get(piece[:2]) if own else None for piece in draft.wanted]
        rest = [piece for piece, ids in zip(draft.wanted, found, strict=True) if ids is None]
        fresh = iter(lane.pieces.ids(rest))
        run = draft.fill([next(fresh) if ids is None else ids for ids in found])
        texts = [
            text[start:end] for start, end in zip(chain([0], run.ends), run.ends, strict=False)
        ]
        closed = low + run.closed + max(self.closed - high, 0)
        return self.splice(low, high, texts, run.chunks, closed)


def ends_of(parts: Iterable[Sized], start: int = 0) -> "array[int]":
    return array("q", islice(accumulate(map(len, parts), initial=start), 1, None))
