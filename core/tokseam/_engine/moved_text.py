"""Finds the parts of a text that stand anywhere in a recent one, as after the front was dropped.

The index holds a key for each boundary hint in a recent text: a hash of the 64 characters before
it. The text itself decides where its hints are, so a passage has the same keys wherever it moves.
A key only suggests where to look. Comparing the two texts decides, so a stale key does no harm.

A history that has lost its front and gained a turn is found without the index: the end of the
latest text stands a little before its own end.
"""

from collections.abc import Iterator

from tokseam._base.thresholds import PieceSizes
from tokseam._cache.budget import LOCK
from tokseam._cuts.hints import boundary_hints
from tokseam._engine.matching import (
    RecentText,
    TextMatch,
    common_prefix_length,
    common_suffix_length,
)

CHARS_PER_INDEX_BYTE = 8  # The index takes about one byte for so many characters of text.
# At first only the end of a text is indexed, this many windows of it. That is the part that a
# history keeps when it is trimmed. The rest is indexed once a new text is known to resemble it.
_WINDOWS_INDEXED_AT_FIRST = 24
_MAX_WINDOWS_AT_ONCE = 8


class MovedTextIndex:
    """An index that is filled only when a search needs it, so a growing text pays nothing."""

    def __init__(self, sizes: PieceSizes) -> None:
        self._key_chars = sizes.key_chars
        self._hint_gap = 2 * sizes.hint_gap  # Every other hint of the segments is enough.
        self._changing_chars = sizes.min_chars  # The next turn may change so much of a text's end.
        self._window = sizes.max_chars  # A search hashes this much text at a time.
        self._min_match_chars = sizes.max_chars // 2  # Less is quicker to encode than to splice.
        self.min_text_chars = 2 * sizes.max_chars  # A shorter text does not repay a search.
        # Each key's entry, and its position there less the entry's `shift`. So when a whole text
        # moves, one number changes, and not all of its keys.
        self._positions: dict[int, tuple[RecentText, int]] = {}
        self._to_index: dict[RecentText, None] = {}  # This is an ordered set.

    # Keeping up with the recent texts

    def note_change(self, entry: RecentText) -> None:
        """Notes that the entry is new or changed, and must be indexed before the next search."""
        if len(entry.encoded.text) > self.min_text_chars:
            self._to_index[entry] = None

    def note_shift(self, last_match: TextMatch) -> None:
        """Moves an entry's keys to where its next text has them, going by their last match."""
        entry, shift = last_match.entry, last_match.shift
        start, end = last_match.start, last_match.end
        low, high = entry.indexed_range
        entry.stale_chars += len(entry.encoded.text) - (end - start)
        entry.indexed_range = max(low, start) + shift, min(high, end) + shift
        entry.shift += shift
        if entry.stale_chars > len(entry.encoded.text) // 4:
            self.forget(entry)

    def forget(self, entry: RecentText) -> None:
        """Removes the entry's keys. If it is still in use, it is indexed afresh when it changes."""
        self._to_index.pop(entry, None)
        for key in entry.position_keys:
            indexed = self._positions.get(key)
            if indexed is not None and indexed[0] is entry:
                self._positions.pop(key, None)
        entry.position_keys = []
        entry.indexed_range = (0, 0)
        entry.stale_chars = 0

    # Searching

    def search(
        self,
        text: str,
        start: int,
        latest: RecentText,
        likely: RecentText | None,
        *,
        everywhere: bool,
    ) -> list[TextMatch]:
        """Returns the matches in `text[start:]`, from right to left.

        It moves a window backward through the text. After a match it goes on from that match's
        start. After a miss it skips ever further, unless it is to look `everywhere`.

        Args:
            latest: The entry that was remembered last.
            likely: An entry that the text is known to resemble, as the two begin alike.
        """
        matches: list[TextMatch] = []
        end = len(text)  # The text from here on is matched already.
        match = self._match_end_of(latest, text, start)
        if match is not None:
            matches.append(match)
            likely, end = latest, match.start + match.shift
        if end - start > self._window:
            self._index_changed_entries(completely=everywhere)

        high, width = end, self._window  # The window ends at `high`.
        while end - start > self._window and high > start and (self._positions or likely):
            low = max(start, high - width)
            match = self._match_in_window(text, low, high, start, end)
            if match is not None:
                matches.append(match)
                likely, width = match.entry, self._window
                high = end = match.start + match.shift
            elif likely is not None and likely.indexed_range[0] > 0:
                with LOCK:  # Index the rest of that entry, and try the same window again.
                    self._index(likely, 0)
                likely = None
            elif everywhere:
                high, width = low, min(2 * width, _MAX_WINDOWS_AT_ONCE * self._window)
            else:
                high = low - (end - high) // 4
        return matches

    def _match_end_of(self, entry: RecentText, text: str, start: int) -> TextMatch | None:
        """Returns a match if the entry's text ends in the last window of `text[start:]`."""
        old = entry.encoded.text
        if len(old) <= self.min_text_chars:
            return None
        old_position = len(old) - self._changing_chars
        excerpt = old[old_position : old_position + self._key_chars]
        position = text.rfind(excerpt, max(start, len(text) - self._window))
        if position < 0:
            return None
        return self._match_around(entry, old_position, text, position, start, len(text))

    def _match_in_window(
        self, text: str, low: int, high: int, start: int, end: int
    ) -> TextMatch | None:
        """Returns a match around a key in `text[low:high]`, inside `text[start:end]`."""
        for key, position in reversed(list(self._keys_in(text, low, high))):
            indexed = self._positions.get(key)
            if indexed is None:
                continue
            entry = indexed[0]
            match = self._match_around(entry, indexed[1] + entry.shift, text, position, start, end)
            if match is not None:
                return match
        return None

    def _match_around(
        self, entry: RecentText, old_position: int, text: str, position: int, start: int, end: int
    ) -> TextMatch | None:
        """Returns what the two texts share around these positions, if that is worth a splice."""
        old = entry.encoded
        if not self._is_promising(old.text, old_position, text, position, start, end):
            return None
        before = common_suffix_length(old.text, old_position, text, position, position - start)
        after = common_prefix_length(old.text, old_position, text, position, end - position)
        if before + after < self._min_match_chars:
            return None
        shift = position - old_position
        return TextMatch(entry, old, old_position - before, old_position + after, shift)

    def _is_promising(
        self, old: str, old_position: int, text: str, position: int, start: int, end: int
    ) -> bool:
        """Tells whether the texts agree for long enough just after the key, or just before it.

        That is much quicker to ask than how far exactly they agree.
        """
        chars = self._min_match_chars
        for offset in (0, -chars):
            old_start, new_start = old_position + offset, position + offset
            is_inside = 0 <= old_start <= len(old) - chars and start <= new_start <= end - chars
            if is_inside and text.startswith(old[old_start : old_start + chars], new_start):
                return True
        return False

    # Indexing

    def _index_changed_entries(self, *, completely: bool) -> None:
        with LOCK:
            while self._to_index:
                entry, _ = self._to_index.popitem()
                newest = len(entry.encoded.text) - _WINDOWS_INDEXED_AT_FIRST * self._window
                self._index(entry, 0 if completely else max(newest, 0))

    def _index(self, entry: RecentText, start: int) -> None:
        """Adds keys for the entry's text from `start` on, where it has none yet."""
        text = entry.encoded.text
        low, high = entry.indexed_range
        if high <= max(low, start):  # Nothing from `start` on is indexed.
            low = high = start
        entry.indexed_range = min(low, start), len(text)
        for gap_start, gap_end in (start, low), (high, len(text)):
            for key, position in self._keys_in(text, gap_start, gap_end):
                entry.position_keys.append(key)
                self._positions[key] = entry, position - entry.shift

    def _keys_in(self, text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yields each key between `start` and `end`, with its position."""
        for position in boundary_hints(text, max(start, self._key_chars), end, self._hint_gap):
            yield hash(text[position - self._key_chars : position]), position
