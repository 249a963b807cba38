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
from tokseam._engine.matching import common_prefix_length
from tokseam._ids import ID_BYTES, TokenIds, from_buffers

_PER_PIECE = 32 + sys.getsizeof(b"")
_MOST_COPIED = 64  # Untouched pieces that an edit may copy. More are shared instead.


class Patch(NamedTuple):
    """How a session's ids changed: the first `keep` of the old ones stay, and `ids` follow."""

    keep: int
    ids: TokenIds


class _SharedPrefix(NamedTuple):
    """The first pieces of an earlier content, which a later one shares."""

    content: "SessionContent | None" = None
    pieces: int = 0
    chars: int = 0
    size: int = 0


@dataclass(slots=True, eq=False)
class SessionContent:
    """A text in pieces, with the ids of each. It is never changed: an edit gives a new one.

    So an edit takes effect by one assignment, which no exception can leave half done. For an
    append to cost the same at any length, the lists may hold only the pieces after a shared
    `prefix`. `flat()` gives a content whose lists hold them all.
    """

    texts: list[str]
    buffers: list[bytes]  # The packed ids of each piece.
    final_count: int  # How many of the pieces are closed segments.
    ends: "array[int]"  # Where each piece ends in the whole text,
    buffer_ends: "array[int]"  # and in the whole of the ids, in bytes.
    text_bytes: int
    prefix: _SharedPrefix = _SharedPrefix()  # noqa: RUF009 (a tuple)

    @classmethod
    def of(cls, texts: list[str], buffers: list[bytes], final_count: int) -> "SessionContent":
        return cls(texts, buffers, final_count, ends_of(texts), ends_of(buffers), _bytes_in(texts))

    @property
    def chars(self) -> int:
        return self.ends[-1] if self.ends else 0

    @property
    def size(self) -> int:
        """Bytes of ids."""
        return self.buffer_ends[-1] if self.ends else 0

    @property
    def bytes_held(self) -> int:
        return self.text_bytes + self.size + (self.prefix.pieces + len(self.texts)) * _PER_PIECE

    def flat(self) -> "SessionContent":
        prefix, count, _, _ = self.prefix
        if prefix is None:
            return self
        texts, buffers = prefix.texts[:count], prefix.buffers[:count]
        texts += self.texts
        buffers += self.buffers
        ends, buffer_ends = prefix.ends[:count], prefix.buffer_ends[:count]
        ends += self.ends
        buffer_ends += self.buffer_ends
        return SessionContent(
            texts, buffers, count + self.final_count, ends, buffer_ends, self.text_bytes
        )

    def text(self) -> str:
        return "".join(self.flat().texts)

    def ids(self) -> TokenIds:
        return from_buffers(self.flat().buffers, self.size // ID_BYTES)

    def replace(self, encoder: Encoder, start: int, end: int, text: str) -> "EditResult":
        """Put `text` in the place of the characters from `start` up to `end`."""
        if self.prefix.content is not None and start <= self.prefix.chars:
            return self.flat().replace(encoder, start, end, text)
        low, high = touched_pieces(self.ends, self.final_count, start, end)
        if low > _MOST_COPIED:
            return self.flat().sharing(self.prefix.pieces + low).replace(encoder, start, end, text)
        is_append = bool(self.texts) and start == self.chars
        appended = self._appended(encoder, text) if is_append else None
        if appended is not None:
            return appended
        offset = self._start_of(low)[0]
        old = "".join(self.texts[low:high])
        return self._rewrite(encoder, low, high, old[: start - offset] + text + old[end - offset :])

    def update(
        self, encoder: Encoder, text: str, *, cache_provisional: bool = False
    ) -> "EditResult":
        """Make `text` the whole text."""
        if self.prefix.content is not None:
            return self.flat().update(encoder, text, cache_provisional=cache_provisional)
        agree = map(text.startswith, self.texts, chain([0], self.ends))
        same = indexOf(chain(agree, [False]), False)
        if same == len(self.texts) and len(text) == self.chars:
            return EditResult(self, Patch(self.size // ID_BYTES, TokenIds()), 0)
        # The cut after the last piece that agrees may have lost its right neighbour.
        low = min(max(same - 1, 0), self.final_count)
        rest = text[self._start_of(low)[0] :]
        return self._rewrite(
            encoder, low, len(self.texts), rest, cache_provisional=cache_provisional or not same
        )

    def splice(
        self, low: int, high: int, texts: list[str], buffers: list[bytes], final_count: int
    ) -> "tuple[SessionContent, Patch]":
        """Put other pieces in the place of those from `low` to `high`."""
        chars, size = self._start_of(low)
        old, new = b"".join(self.buffers[low:high]), b"".join(buffers)
        same = common_prefix_length(old, 0, new, 0) // ID_BYTES * ID_BYTES
        moved_texts, moved_buffers = texts + self.texts[high:], buffers + self.buffers[high:]
        edited = SessionContent(
            self.texts[:low] + moved_texts,
            self.buffers[:low] + moved_buffers,
            final_count,
            self.ends[:low] + ends_of(moved_texts, chars),
            self.buffer_ends[:low] + ends_of(moved_buffers, size),
            self.text_bytes + _bytes_in(texts) - _bytes_in(self.texts[low:high]),
            self.prefix,
        )
        after = from_buffers(
            [new[same:], *self.buffers[high:]], (edited.size - size - same) // ID_BYTES
        )
        return edited, Patch((size + same) // ID_BYTES, after)

    def _start_of(self, piece: int) -> tuple[int, int]:
        """The characters, and the bytes of ids, before a piece."""
        if piece:
            return self.ends[piece - 1], self.buffer_ends[piece - 1]
        return self.prefix.chars, self.prefix.size

    def sharing(self, count: int) -> "SessionContent":
        """This flat content, with its first `count` pieces as a front."""
        return SessionContent(
            self.texts[count:],
            self.buffers[count:],
            self.final_count - count,
            self.ends[count:],
            self.buffer_ends[count:],
            self.text_bytes,
            _SharedPrefix(self, count, *self._start_of(count)),
        )

    def _appended(self, encoder: Encoder, text: str) -> "EditResult | None":
        """Appends by the engine's fast path, or returns None if that does not apply."""
        count = len(self.texts)
        kept = max(count - 2, 0)
        replaced = encoder.append_to_session(self.texts[kept:], self.buffers[kept:], text)
        if replaced is None:
            return None
        texts, buffers = replaced
        edited, patch = self.splice(kept, count, texts, buffers, kept + len(texts) - 1)
        return EditResult(edited, patch, len(self.texts[-1]) + len(text))

    def _rewrite(
        self, encoder: Encoder, low: int, high: int, text: str, *, cache_provisional: bool = False
    ) -> "EditResult":
        """Put `text` in the place of the pieces from `low` to `high`.

        The caller has kept both neighbours of the cuts at its ends, so it is encoded by itself.
        """
        count, has_prefix = len(self.texts), self.prefix.content is not None
        builder = encoder.builder(text, starts_text=not (low or has_prefix))
        only_provisional_pieces_change = low == self.final_count == count - 2
        # With the tail's first character, the cut after the other loose piece stands too.
        if only_provisional_pieces_change and text.startswith(self.texts[-2] + self.texts[-1][0]):
            builder.begin_next_piece_with(len(self.texts[-2]), self.buffers[-2])
        if high == count:
            builder.finish(cache_provisional=cache_provisional)
        else:
            builder.divide_until(len(text))
        # Pieces that have only moved need no cache to be found again.
        moved = range(low, high) if low < self.final_count else ()
        own = {(self.texts[i], not (i or has_prefix)): self.buffers[i] for i in moved}
        found = [
            own.get((piece.text, piece.starts_text)) if own else None for piece in builder.missing
        ]
        rest = [piece for piece, ids in zip(builder.missing, found, strict=True) if ids is None]
        buffers, encoded = encoder.pieces.ids(rest)
        fresh = iter(buffers)
        new = builder.build([next(fresh) if ids is None else ids for ids in found])
        texts = [
            text[start:end] for start, end in zip(chain([0], new.ends), new.ends, strict=False)
        ]
        final_count = low + new.final_count + max(self.final_count - high, 0)
        return EditResult(*self.splice(low, high, texts, new.buffers, final_count), encoded)


class EditResult(NamedTuple):
    """What an edit gives."""

    content: SessionContent
    patch: Patch
    encoded: int  # Characters that it had to encode.


def touched_pieces(ends: Sequence[int], final_count: int, start: int, end: int) -> tuple[int, int]:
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
    low = min(bisect_left(ends, start), final_count)
    high = bisect_right(ends, end) + 1
    return low, len(ends) if high > final_count else high


def ends_of(parts: Iterable[Sized], start: int = 0) -> "array[int]":
    return array("q", islice(accumulate(map(len, parts), initial=start), 1, None))


def _bytes_in(texts: list[str]) -> int:
    return sum(map(sys.getsizeof, texts))


EMPTY = SessionContent.of([], [], 0)
