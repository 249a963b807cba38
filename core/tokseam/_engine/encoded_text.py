"""A text with the ids of its pieces, and how a new one is spliced together from older ones.

Why a splice is exact:

1. A cut is judged by the two characters beside it and by nothing else. So it is a cut in every
   text that has those two characters side by side.
2. The ids of the text between two cuts depend on that text alone.
3. So a piece keeps its ids in any text that holds the piece together with one more character on
   each side. `reusable_pieces` picks exactly those pieces.

The end of a text is no cut, since more text may follow. So a text ends in a *tail*: the piece after
its last cut, which is usually part of a word. The piece before the tail has the right ids, but is
often too short to keep as it is, and grows with the text. Those last one or two pieces are
*provisional*, and all before them are *final*. That is about layout alone: every piece but the tail
lies between two cuts, so to call one final is never wrong, and two may later be joined into one.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tokseam._base.thresholds import PieceSizes
from tokseam._cuts.rule import Cuts
from tokseam._engine.layout import Layout, cuts_by_content, cuts_by_stride
from tokseam._engine.pieces import Piece
from tokseam._ids import ID_BYTES, TokenIds, from_buffers


@dataclass(slots=True, eq=False)
class EncodedText:
    """A text, cut into pieces, with the ids of each. Once it is built, it never changes."""

    text: str
    ends: "array[int]"  # Where each piece ends in the text.
    buffers: list[bytes]  # The ids of each piece.
    final_count: int = 0  # How many of the pieces are final.
    id_bytes: int = 0  # The bytes in all the buffers.
    shared_bytes: int = 0  # How many of those the segment cache holds too, roughly.

    def ids(self) -> TokenIds:
        return from_buffers(self.buffers, self.id_bytes // ID_BYTES)

    def id_bytes_of(self, first: int, stop: int) -> int:
        """Returns the bytes in `buffers[first:stop]`, by adding up those or the fewer others."""
        if 2 * (stop - first) <= len(self.buffers):
            return sum(map(len, self.buffers[first:stop]))
        return self.id_bytes - sum(map(len, self.buffers[:first] + self.buffers[stop:]))


NO_TEXT = EncodedText("", array("q"), [])


def reusable_pieces(
    ends: Sequence[int],
    final_count: int,
    start: int,
    end: int,
    *,
    starts_both: bool,
    ends_both: bool,
) -> tuple[int, int]:
    """Returns the range of an old text's pieces that keep their ids where `text[start:end]` recurs.

    A piece does if the match also holds the character before it and the one after it, since its
    two cuts depend on those. Take three final pieces and two provisional ones:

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
    Only in the second case are provisional pieces taken, as they must stay the last of their text:

    >>> reusable_pieces(ends, 3, 0, 29, starts_both=True, ends_both=False)
    (0, 3)
    >>> reusable_pieces(ends, 3, 5, 29, starts_both=False, ends_both=True)
    (2, 5)
    """
    # The piece that holds `start` lacks its left neighbour, so the one after it is the first.
    first = bisect_right(ends, start) + 1
    # A piece that ends before `end` has its right neighbour.
    stop = min(bisect_left(ends, end), final_count)
    if starts_both:
        first = 0
    if ends_both:
        stop = len(ends)
    return first, stop


class _KnownStart(NamedTuple):
    """The ids of the `chars` characters from `position` on, which end at a cut."""

    position: int
    chars: int
    ids: bytes


_NOTHING_KNOWN = _KnownStart(-1, 0, b"")


class EncodedTextBuilder:
    """Divides a new text into pieces from left to right, and takes over the old pieces that it can.

    Call `reuse` for each part that an older text has too, and then `finish`. `missing` then lists
    the pieces whose ids are not known, and `build` takes those ids.

    Args:
        cuts: The tokenizer's cut rule. None if it has no safe cuts: the text is then one piece.
        starts_text: False if this text is only a part of a longer one, and follows a cut there.
    """

    def __init__(
        self,
        text: str,
        cuts: Cuts | None,
        sizes: PieceSizes,
        layout: Layout,
        *,
        starts_text: bool = True,
    ) -> None:
        self.missing: list[Piece] = []
        self._missing_indices: list[int] = []  # Which piece of the text each missing one is.
        self._new = EncodedText(text, array("q"), [])
        self._cuts = None if layout is Layout.ONE_PIECE else cuts
        self._sizes = sizes
        self._is_by_stride = layout is Layout.BY_STRIDE
        self._starts_text = starts_text
        self._position = 0  # How far the text is divided. This is a cut, or an end of the text.
        self._matched_until = 0  # Where the last match with an older text ends.
        self._known = _NOTHING_KNOWN

    def reuse(self, old: EncodedText, start: int, end: int, shift: int) -> None:
        """Takes over pieces of `old.text[start:end]`, which the new text has `shift` further on.

        Calls must come from left to right, and their parts must not overlap in the new text.
        """
        new, ends = self._new, old.ends
        starts_both = start == 0 and shift == 0 and self._position == 0
        ends_both = end == len(old.text) and end + shift == len(new.text)
        first, stop = reusable_pieces(
            ends, old.final_count, start, end, starts_both=starts_both, ends_both=ends_both
        )
        # If the range is merely empty, its cut still stands, and the provisional ids may serve.
        if first > min(stop, old.final_count):
            return
        if first > 0:  # There is new text between our last piece and the first that is taken.
            self.divide_until(ends[first - 1] + shift)
        self._take_pieces(old, first, stop, shift)
        self._matched_until = end + shift

        # The old provisional piece before the tail cannot be taken as it is, as it may yet grow.
        # But if the match holds its right neighbour, its cut stands, and so do its ids.
        is_provisional_piece_next = stop == old.final_count == len(ends) - 2
        if is_provisional_piece_next and ends[stop] < end:
            self.begin_next_piece_with(ends[stop] + shift - self._position, old.buffers[stop])

    def begin_next_piece_with(self, chars: int, ids: bytes) -> None:
        """Notes that the next `chars` characters end at a cut, and have these ids.

        The note is tied to the current position, and is ignored once that has moved.
        """
        self._known = _KnownStart(self._position, chars, ids)

    def divide_until(self, cut: int) -> None:
        """Divides the text up to a cut into final pieces."""
        if self._position < cut:
            self._add_final_pieces([*self._choose_cuts(cut), cut])

    def finish(self, *, cache_provisional: bool) -> None:
        """Divides the rest of the text into final pieces and the two provisional ones.

        Caching the provisional pieces is of use only if the text may be seen again as it is.
        """
        text = self._new.text
        if self._position == len(text):
            return
        self._add_final_pieces(self._choose_cuts(len(text)))
        is_cacheable = cache_provisional and not self._is_by_stride
        if self._cuts is not None:
            last_cut = self._cuts.near_end(text, self._position + 1)
            if last_cut is not None:
                self._add_piece(last_cut, is_cacheable=is_cacheable)
        self._add_piece(len(text), is_cacheable=is_cacheable)

    def build(self, buffers: list[bytes]) -> EncodedText:
        """Completes the text with the ids of the `missing` pieces."""
        new = self._new
        for index, piece, ids in zip(self._missing_indices, self.missing, buffers, strict=True):
            new.buffers[index] = ids
            new.id_bytes += len(ids)
            if piece.is_cacheable:
                new.shared_bytes += len(ids)
        return new

    def _take_pieces(self, old: EncodedText, first: int, stop: int, shift: int) -> None:
        """Adds the old text's pieces from `first` up to `stop`, with their ids."""
        new = self._new
        new.ends += _shifted(old.ends[first:stop], shift)
        new.buffers += old.buffers[first:stop]
        provisional_count = max(stop - old.final_count, 0)
        new.final_count = len(new.ends) - provisional_count
        if new.ends:
            self._position = new.ends[-1]

        taken_bytes = old.id_bytes_of(first, stop)
        new.id_bytes += taken_bytes
        # We do not know which of the old pieces are shared, so assume that as few are as can be.
        new.shared_bytes += max(taken_bytes - (old.id_bytes - old.shared_bytes), 0)

    def _choose_cuts(self, end: int) -> list[int]:
        """Returns the cuts at which to divide the text between the current position and `end`."""
        cuts, sizes, text, start = self._cuts, self._sizes, self._new.text, self._position
        if cuts is None:
            return []
        if not self._is_by_stride:
            return cuts_by_content(cuts, sizes, text, start, end, skip=self._known_start().chars)

        stride = sizes.max_chars
        if end < len(text):
            # Old pieces follow, so this is the place of an edit. The next turn is likely to edit
            # here too, as when a history's front is dropped, and short pieces lose less to that.
            stride = sizes.min_chars + sizes.hint_gap
        return cuts_by_stride(
            cuts, sizes, text, start, end, stride=stride, matched_until=self._matched_until
        )

    def _known_start(self) -> "_KnownStart":
        if self._known.position != self._position:
            return _NOTHING_KNOWN
        return self._known

    def _add_final_pieces(self, ends: list[int]) -> None:
        for end in ends:
            self._add_piece(end, is_cacheable=not self._is_by_stride)
        self._new.final_count = len(self._new.ends)

    def _add_piece(self, end: int, *, is_cacheable: bool) -> None:
        """Adds the piece from the current position to `end`, with such ids as are known."""
        new, start = self._new, self._position
        _, known_chars, known_ids = self._known_start()
        if known_chars > end - start:  # The piece ends inside the known part, so that is of no use.
            known_chars, known_ids = 0, b""

        if known_chars == end - start:
            new.id_bytes += len(known_ids)
        else:
            starts_text = self._starts_text and start == 0
            piece = Piece(new.text[start:end], starts_text, is_cacheable, known_chars, known_ids)
            self.missing.append(piece)
            self._missing_indices.append(len(new.ends))
        new.ends.append(end)
        new.buffers.append(known_ids)  # For a missing piece, `build` replaces this.
        self._position = end


def _shifted(ends: "array[int]", shift: int) -> "array[int]":
    if shift == 0:
        return ends
    import numpy as np  # It is imported here, so that an app whose texts only grow never loads it.

    return array("q", (np.frombuffer(ends, np.int64) + shift).tobytes())
