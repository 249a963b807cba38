"""A session's text and ids, held as pieces so that an edit encodes only its own."""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from operator import indexOf
from typing import NamedTuple

from tokseam._engine.encoder import Encoder
from tokseam._engine.matching import forward
from tokseam._ids import WIDTH, TokenIds, from_chunks

_PER_PIECE = 32 + sys.getsizeof(b"")
_MOST_COPIED = 64  # Untouched pieces that an edit may copy. More are shared instead.


class Patch(NamedTuple):
    """How a session's ids changed: the first `keep` of the old ones stay, and `ids` follow."""

    keep: int
    ids: TokenIds


class _Front(NamedTuple):
    """The first pieces of an earlier content, which a later one shares."""

    content: "Content | None" = None
    pieces: int = 0
    chars: int = 0
    size: int = 0


@dataclass(slots=True, eq=False)
class Content:
    """A text in pieces, with the ids of each. It is never changed: an edit gives a new one.

    So an edit takes effect by one assignment, which no exception can leave half done. For an
    append to cost the same at any length, the lists may hold only the pieces after a shared
    `front`. `flat()` gives a content whose lists hold them all.
    """

    texts: list[str]
    chunks: list[bytes]  # The packed ids of each piece.
    closed: int  # How many of the pieces are closed segments.
    ends: "array[int]"  # Where each piece ends in the whole text,
    chunk_ends: "array[int]"  # and in the whole of the ids, in bytes.
    text_bytes: int
    front: _Front = _Front()  # noqa: RUF009 (a tuple)

    @classmethod
    def of(cls, texts: list[str], chunks: list[bytes], closed: int) -> "Content":
        return cls(texts, chunks, closed, ends_of(texts), ends_of(chunks), _bytes_in(texts))

    @property
    def chars(self) -> int:
        return self.ends[-1] if self.ends else 0

    @property
    def size(self) -> int:
        """Bytes of ids."""
        return self.chunk_ends[-1] if self.ends else 0

    @property
    def bytes_held(self) -> int:
        return self.text_bytes + self.size + (self.front.pieces + len(self.texts)) * _PER_PIECE

    def flat(self) -> "Content":
        front, count, _, _ = self.front
        if front is None:
            return self
        texts, chunks = front.texts[:count], front.chunks[:count]
        texts += self.texts
        chunks += self.chunks
        ends, chunk_ends = front.ends[:count], front.chunk_ends[:count]
        ends += self.ends
        chunk_ends += self.chunk_ends
        return Content(texts, chunks, count + self.closed, ends, chunk_ends, self.text_bytes)

    def text(self) -> str:
        return "".join(self.flat().texts)

    def ids(self) -> TokenIds:
        return from_chunks(self.flat().chunks, self.size // WIDTH)

    def replace(self, encoder: Encoder, start: int, end: int, text: str) -> "Edited":
        """Put `text` in the place of the characters from `start` up to `end`."""
        if self.front.content is not None and start <= self.front.chars:
            return self.flat().replace(encoder, start, end, text)
        low, high = touched_pieces(self.ends, self.closed, start, end)
        if low > _MOST_COPIED:
            return self.flat().sharing(self.front.pieces + low).replace(encoder, start, end, text)
        if self.texts and start == self.chars and (added := encoder.appended(self.texts[-1], text)):
            return self._with_tail(*added, encoder.sizes.least)
        offset = self._start_of(low)[0]
        old = "".join(self.texts[low:high])
        return self._rewrite(encoder, low, high, old[: start - offset] + text + old[end - offset :])

    def update(self, encoder: Encoder, text: str, *, keep_loose: bool = False) -> "Edited":
        """Make `text` the whole text."""
        if self.front.content is not None:
            return self.flat().update(encoder, text, keep_loose=keep_loose)
        agree = map(text.startswith, self.texts, chain([0], self.ends))
        same = indexOf(chain(agree, [False]), False)
        if same == len(self.texts) and len(text) == self.chars:
            return Edited(self, Patch(self.size // WIDTH, TokenIds()), 0)
        # The cut after the last piece that agrees may have lost its right neighbour.
        low = min(max(same - 1, 0), self.closed)
        rest = text[self._start_of(low)[0] :]
        return self._rewrite(encoder, low, len(self.texts), rest, keep_loose=keep_loose or not same)

    def splice(
        self, low: int, high: int, texts: list[str], chunks: list[bytes], closed: int
    ) -> "tuple[Content, Patch]":
        """Put other pieces in the place of those from `low` to `high`."""
        chars, size = self._start_of(low)
        old, new = b"".join(self.chunks[low:high]), b"".join(chunks)
        same = forward(old, 0, new, 0) // WIDTH * WIDTH
        moved_texts, moved_chunks = texts + self.texts[high:], chunks + self.chunks[high:]
        edited = Content(
            self.texts[:low] + moved_texts,
            self.chunks[:low] + moved_chunks,
            closed,
            self.ends[:low] + ends_of(moved_texts, chars),
            self.chunk_ends[:low] + ends_of(moved_chunks, size),
            self.text_bytes + _bytes_in(texts) - _bytes_in(self.texts[low:high]),
            self.front,
        )
        after = from_chunks([new[same:], *self.chunks[high:]], (edited.size - size - same) // WIDTH)
        return edited, Patch((size + same) // WIDTH, after)

    def _start_of(self, piece: int) -> tuple[int, int]:
        """The characters, and the bytes of ids, before a piece."""
        if piece:
            return self.ends[piece - 1], self.chunk_ends[piece - 1]
        return self.front.chars, self.front.size

    def sharing(self, count: int) -> "Content":
        """This flat content, with its first `count` pieces as a front."""
        return Content(
            self.texts[count:],
            self.chunks[count:],
            self.closed - count,
            self.ends[count:],
            self.chunk_ends[count:],
            self.text_bytes,
            _Front(self, count, *self._start_of(count)),
        )

    def _with_tail(self, texts: list[str], chunks: list[bytes], least: int) -> "Edited":
        """Put these pieces in the place of the last, which they start with."""
        count, encoded = len(self.texts), sum(map(len, texts))
        low = count - 1
        if low and len(texts) > 1 and len(self.texts[-2]) < least:  # Or each word would be a piece.
            low -= 1
            texts[0], chunks[0] = self.texts[low] + texts[0], self.chunks[low] + chunks[0]
        return Edited(*self.splice(low, count, texts, chunks, low + len(texts) - 1), encoded)

    def _rewrite(
        self, encoder: Encoder, low: int, high: int, text: str, *, keep_loose: bool = False
    ) -> "Edited":
        """Put `text` in the place of the pieces from `low` to `high`.

        The caller has kept both neighbours of the cuts at its ends, so it is encoded by itself.
        """
        count, has_front = len(self.texts), self.front.content is not None
        builder = encoder.builder(text, first=not (low or has_front))
        only_loose_pieces_change = low == self.closed == count - 2
        # With the tail's first character, the cut after the other loose piece stands too.
        if only_loose_pieces_change and text.startswith(self.texts[-2] + self.texts[-1][0]):
            builder.know(len(self.texts[-2]), self.chunks[-2])
        if high == count:
            builder.finish(keep_loose=keep_loose)
        else:
            builder.close(len(text))
        # Pieces that have only moved need no cache to be found again.
        moved = range(low, high) if low < self.closed else ()
        own = {(self.texts[i], not (i or has_front)): self.chunks[i] for i in moved}
        found = [own.get((piece.text, piece.first)) if own else None for piece in builder.wanted]
        rest = [piece for piece, ids in zip(builder.wanted, found, strict=True) if ids is None]
        chunks, encoded = encoder.pieces.ids(rest)
        fresh = iter(chunks)
        new = builder.build([next(fresh) if ids is None else ids for ids in found])
        texts = [
            text[start:end] for start, end in zip(chain([0], new.ends), new.ends, strict=False)
        ]
        closed = low + new.closed + max(self.closed - high, 0)
        return Edited(*self.splice(low, high, texts, new.chunks, closed), encoded)


class Edited(NamedTuple):
    """What an edit gives."""

    content: Content
    patch: Patch
    encoded: int  # Characters that it had to encode.


def touched_pieces(ends: Sequence[int], closed: int, start: int, end: int) -> tuple[int, int]:
    """The range of pieces to encode again when the characters from `start` up to `end` change.

    A cut stands only while both of its neighbours do, so the range reaches one character past
    the change on each side. Take four closed segments and a loose piece:

        piece     0      1       2         3       4
        text    "One| small| example| follows| now"
        ends        3      9       17       25   29

    A change inside "small" touches that piece alone:

    >>> touched_pieces([3, 9, 17, 25, 29], 4, 5, 7)
    (1, 2)

    Replacing all of " small" takes a neighbour from the cuts at 3 and at 9, so the pieces on their
    far sides come too:

    >>> touched_pieces([3, 9, 17, 25, 29], 4, 3, 9)
    (0, 3)

    The loose pieces are laid out together, so a range that reaches one runs to the end:

    >>> touched_pieces([3, 9, 17, 25, 29], 3, 29, 29)
    (3, 5)
    """
    low = min(bisect_left(ends, start), closed)
    high = bisect_right(ends, end) + 1
    return low, len(ends) if high > closed else high


def ends_of(parts: Iterable[Sized], start: int = 0) -> "array[int]":
    return array("q", islice(accumulate(map(len, parts), initial=start), 1, None))


def _bytes_in(texts: list[str]) -> int:
    return sum(map(sys.getsizeof, texts))


EMPTY = Content.of([], [], 0)
