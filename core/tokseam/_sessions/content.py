"""Holds a session's text and ids as pieces, so that an edit encodes only those that it touches.

The ids are exact for the reasons given in `tokseam._engine.encoded_text`, which also explains final
and provisional pieces. The engine has to search for what changed, whereas a session is usually
told. `touched_pieces` has the rule.
"""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import accumulate, chain, islice, pairwise
from operator import indexOf
from typing import NamedTuple

from tokseam._engine.encoder import Encoder
from tokseam._engine.matching import common_prefix_length
from tokseam._engine.pieces import Piece
from tokseam._ids import ID_BYTES, TokenIds, from_buffers

# Beside its text and ids, a piece takes 8 bytes in each of four lists, and its buffer's header.
_BYTES_PER_PIECE = 32 + sys.getsizeof(b"")
# An edit copies up to this many untouched pieces into the new content. If more come before it, they
# become a shared prefix. That copies every piece, so it should happen only now and then.
_MOST_COPIED = 64


class Patch(NamedTuple):
    """How a session's ids changed: the first `keep` of the old ones stay, and `ids` follow."""

    keep: int
    ids: TokenIds


class _SharedPrefix(NamedTuple):
    """The first pieces of an earlier content, which a later one shares."""

    content: "SessionContent | None" = None  # It is flat. None if nothing is shared.
    pieces: int = 0
    chars: int = 0
    size: int = 0  # Bytes of ids.


@dataclass(slots=True, eq=False)
class SessionContent:
    """A text in pieces, with the ids of each. It is never changed: an edit gives a new one.

    So an edit takes effect by one assignment, which no exception can leave half done.

    To copy the lists for each edit would make an append slower the longer the text is. So the lists
    may hold only the pieces that follow a `prefix`, which is shared with an earlier content.
    Indices of pieces then count from the end of the prefix, but positions still count from the
    start of the whole text. A content with no prefix is *flat*.
    """

    texts: list[str]
    buffers: list[bytes]  # The packed ids of each piece.
    final_count: int  # How many of the pieces in these lists are final.
    ends: "array[int]"  # Where each piece ends in the whole text,
    buffer_ends: "array[int]"  # and in the whole of the ids, in bytes.
    text_bytes: int
    prefix: _SharedPrefix = _SharedPrefix()  # noqa: RUF009 (a tuple)

    @classmethod
    def of(cls, texts: list[str], buffers: list[bytes], final_count: int) -> "SessionContent":
        """Returns a flat content with these pieces."""
        return cls(texts, buffers, final_count, ends_of(texts), ends_of(buffers), _bytes_in(texts))

    @property
    def chars(self) -> int:
        return self.ends[-1] if self.ends else 0

    @property
    def size(self) -> int:
        """The bytes of ids in the whole text."""
        return self.buffer_ends[-1] if self.ends else 0

    @property
    def bytes_held(self) -> int:
        """An estimate of the memory that the content holds, its prefix included."""
        piece_count = self.prefix.pieces + len(self.texts)
        return self.text_bytes + self.size + piece_count * _BYTES_PER_PIECE

    def flat(self) -> "SessionContent":
        """Returns the same content with no prefix, so that its lists hold every piece."""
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
        """Replaces the characters from `start` up to `end` with `text`."""
        # An edit right behind the prefix touches it too, as its last cut loses a neighbour.
        if self.prefix.content is not None and start <= self.prefix.chars:
            return self.flat().replace(encoder, start, end, text)
        first, stop = touched_pieces(self.ends, self.final_count, start, end)
        if first > _MOST_COPIED:
            shared = self.flat().sharing(self.prefix.pieces + first)
            return shared.replace(encoder, start, end, text)

        if self.texts and start == self.chars:
            appended = self._appended(encoder, text)
            if appended is not None:
                return appended

        offset, _ = self._start_of(first)
        old_text = "".join(self.texts[first:stop])
        new_text = old_text[: start - offset] + text + old_text[end - offset :]
        return self._rewrite(encoder, first, stop, new_text)

    def update(
        self, encoder: Encoder, text: str, *, cache_provisional: bool = False
    ) -> "EditResult":
        """Makes `text` the whole text, and keeps the pieces that it begins with.

        Args:
            cache_provisional: Whether the provisional pieces go into the segment cache too. That
                is of use only if this very text may be seen again.
        """
        if self.prefix.content is not None:
            return self.flat().update(encoder, text, cache_provisional=cache_provisional)

        # Count the leading pieces that `text` has at the same positions. This runs over the whole
        # text on every turn, so iterators keep the loop out of Python.
        matches = map(text.startswith, self.texts, chain([0], self.ends))
        same_count = indexOf(chain(matches, [False]), False)
        if same_count == len(self.texts) and len(text) == self.chars:
            return EditResult(self, Patch(self.size // ID_BYTES, TokenIds()), 0)

        # The cut after the last piece that matches may have lost its right neighbour.
        first = min(max(same_count - 1, 0), self.final_count)
        offset, _ = self._start_of(first)
        if same_count == 0:  # The text is new to this session, and others may begin with it too.
            cache_provisional = True
        return self._rewrite(
            encoder, first, len(self.texts), text[offset:], cache_provisional=cache_provisional
        )

    def splice(
        self, first: int, stop: int, texts: list[str], buffers: list[bytes], final_count: int
    ) -> "tuple[SessionContent, Patch]":
        """Replaces the pieces from `first` up to `stop` with others, whose ids are known.

        Args:
            final_count: How many pieces in the result's lists are final.
        """
        chars_before, size_before = self._start_of(first)
        later_texts = texts + self.texts[stop:]
        later_buffers = buffers + self.buffers[stop:]
        edited = SessionContent(
            self.texts[:first] + later_texts,
            self.buffers[:first] + later_buffers,
            final_count,
            self.ends[:first] + ends_of(later_texts, chars_before),
            self.buffer_ends[:first] + ends_of(later_buffers, size_before),
            self.text_bytes + _bytes_in(texts) - _bytes_in(self.texts[first:stop]),
            self.prefix,
        )

        # The patch starts at the first id that differs, which may be well inside the new pieces.
        old_ids = b"".join(self.buffers[first:stop])
        new_ids = b"".join(buffers)
        same_count = common_prefix_length(old_ids, 0, new_ids, 0) // ID_BYTES
        keep = size_before // ID_BYTES + same_count
        changed = [new_ids[same_count * ID_BYTES :], *self.buffers[stop:]]
        return edited, Patch(keep, from_buffers(changed, edited.size // ID_BYTES - keep))

    def _start_of(self, piece: int) -> tuple[int, int]:
        """Returns how many characters, and how many bytes of ids, come before a piece."""
        if piece:
            return self.ends[piece - 1], self.buffer_ends[piece - 1]
        return self.prefix.chars, self.prefix.size

    def sharing(self, count: int) -> "SessionContent":
        """Returns this flat content, with its first `count` pieces as a shared prefix."""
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
        self, encoder: Encoder, first: int, stop: int, text: str, *, cache_provisional: bool = False
    ) -> "EditResult":
        """Replaces the pieces from `first` up to `stop` with `text`, which it divides and encodes.

        The caller has kept both neighbours of the cuts at the ends of `text`, so those cuts stand,
        and `text` can be encoded by itself.
        """
        count = len(self.texts)
        has_prefix = self.prefix.content is not None
        builder = encoder.builder(text, starts_text=not (first or has_prefix))

        # If the tail's first character is still there, the cut before the tail stands, and so do
        # the ids of the provisional piece before that.
        only_provisional_pieces_change = first == self.final_count == count - 2
        if only_provisional_pieces_change and text.startswith(self.texts[-2] + self.texts[-1][0]):
            builder.begin_next_piece_with(len(self.texts[-2]), self.buffers[-2])
        if stop == count:
            builder.finish(cache_provisional=cache_provisional)
        else:
            builder.divide_until(len(text))

        if first < self.final_count:
            buffers, encoded = self._ids_reusing(encoder, builder.missing, range(first, stop))
        else:
            buffers, encoded = encoder.pieces.ids(builder.missing)
        new = builder.build(buffers)

        texts = [text[start:end] for start, end in pairwise(chain([0], new.ends))]
        final_count_after = max(self.final_count - stop, 0)
        final_count = first + new.final_count + final_count_after
        edited, patch = self.splice(first, stop, texts, new.buffers, final_count)
        return EditResult(edited, patch, encoded)

    def _ids_reusing(
        self, encoder: Encoder, pieces: list[Piece], replaced: range
    ) -> tuple[list[bytes], int]:
        """Returns each piece's ids, and how many characters had to be encoded.

        A piece that has only moved is found among our `replaced` ones, even if the segment cache
        has evicted it.
        """
        is_flat = self.prefix.content is None
        own: dict[tuple[str, bool], bytes] = {}
        for index in replaced:
            starts_text = index == 0 and is_flat
            own[self.texts[index], starts_text] = self.buffers[index]

        found = [own.get((piece.text, piece.starts_text)) for piece in pieces]
        missing = [piece for piece, ids in zip(pieces, found, strict=True) if ids is None]
        buffers, encoded = encoder.pieces.ids(missing)
        new_buffers = iter(buffers)
        return [next(new_buffers) if ids is None else ids for ids in found], encoded


class EditResult(NamedTuple):
    """The content after an edit, with how its ids differ from those before."""

    content: SessionContent
    patch: Patch
    encoded: int  # Characters that it had to encode.


def touched_pieces(ends: Sequence[int], final_count: int, start: int, end: int) -> tuple[int, int]:
    """Returns the range of pieces to encode again when `text[start:end]` is replaced.

    A cut stands only while both of its neighbours do, so the range reaches one character past
    the change on each side. Take four final pieces and a provisional one:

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

    The provisional pieces are laid out together, so a range that reaches one runs to the end.
    Here the last two are provisional, and text is appended:

    >>> touched_pieces([3, 9, 17, 25, 29], 3, 29, 29)
    (3, 5)
    """
    first = min(bisect_left(ends, start), final_count)
    stop = bisect_right(ends, end) + 1
    if stop > final_count:
        stop = len(ends)
    return first, stop


def ends_of(parts: Iterable[Sized], start: int = 0) -> "array[int]":
    """Returns where each part ends, if they are laid end to end from `start`.

    >>> list(ends_of(["One", " small"], 100))
    [103, 109]
    """
    return array("q", islice(accumulate(map(len, parts), initial=start), 1, None))


def _bytes_in(texts: list[str]) -> int:
    return sum(map(sys.getsizeof, texts))


EMPTY = SessionContent.of([], [], 0)
