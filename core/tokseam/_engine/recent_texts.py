"""Remembers the long texts seen lately, and finds the one that a new text begins like.

The index only suggests where to look. Every match is confirmed by comparing the texts themselves,
so a wrong or stale key costs time and nothing else.
"""

import sys

from tokseam._base.thresholds import PieceSizes
from tokseam._cache.budget import LOCK, Cache
from tokseam._engine import matching
from tokseam._engine.encoded_text import NO_TEXT, EncodedText
from tokseam._engine.matching import RecentText, TextMatch
from tokseam._engine.moved_text import CHARS_PER_INDEX_BYTE, MovedTextIndex

_BYTES_PER_TEXT = 2000  # This covers a text's objects and its prefix keys.
_BYTES_PER_PIECE = 16 + sys.getsizeof(b"")
_MAX_HEADROOM_BYTES = 64 * 1024


class RecentTexts:
    """Keeps long texts in the cache, indexed by their prefixes.

    A prefix key is a hash of a text's first 64 characters, a position, and the 64 characters before
    that position. So it stands for a prefix, but takes the same time for one of any length. Each
    text has keys for two kinds of position:

    - One near its end. That tells it from other conversations with the same system prompt.
    - 256, 512, 1,024 and so on. Those find it for a text that shares only its beginning.
    """

    def __init__(self, sizes: PieceSizes, cache: Cache, owner: object) -> None:
        self._sizes = sizes
        self._cache = cache
        self._owner = owner
        self._by_prefix_key: dict[int, RecentText] = {}
        self._moved_text = MovedTextIndex(sizes)
        self._latest = RecentText()
        self._reserved_bytes = 0  # What the latest text is charged, if that is more than its size.

    # Finding

    def find_prefix(self, text: str) -> TextMatch | None:
        """Returns the beginning that the text shares with a recent one, if the index knows one."""
        # Most often the text is the latest one, with a turn added.
        entry = self._latest
        old = entry.encoded
        has_grown_a_little = 0 <= len(text) - len(old.text) <= self._sizes.max_chars
        if has_grown_a_little and old.text and text.startswith(old.text):
            return TextMatch(entry, old, 0, len(old.text), 0)

        found = self._look_up(text)
        if found is None:
            return None
        old = found.encoded
        if not old.text:  # Another thread has just evicted it.
            return None
        if text.startswith(old.text):
            return TextMatch(found, old, 0, len(old.text), 0)
        return TextMatch(found, old, 0, matching.common_prefix_length(old.text, 0, text, 0), 0)

    def find_moved(
        self, text: str, prefix: TextMatch | None, *, everywhere: bool
    ) -> list[TextMatch]:
        """Returns what the text shares with recent ones after that prefix, from left to right."""
        start, likely = 0, None
        if prefix is not None:
            start, likely = prefix.end, prefix.entry
        if len(text) - start <= self._moved_text.min_text_chars:
            return []
        matches = self._moved_text.search(text, start, self._latest, likely, everywhere=everywhere)
        return matches[::-1]

    def _look_up(self, text: str) -> RecentText | None:
        """Returns the entry for the longest prefix of the text that the index has a key for."""
        key_chars, step, max_chars = (
            self._sizes.key_chars,
            self._sizes.min_chars,
            self._sizes.max_chars,
        )
        find = self._by_prefix_key.get
        head = hash(text[:key_chars])
        # A short text with an unknown head is quicker to encode than to search for.
        if len(text) <= max_chars and find(head) is None:
            return None

        # A text that this one has grown from has its last key not far from this one's end.
        last = self._last_key_position(text)
        for position in range(last, max(last - 2 * max_chars, key_chars), -step):
            entry = find(hash(text[position - key_chars : position]) + head + position)
            if entry is not None:
                return entry
        for key in reversed(self._doubling_keys(text)):
            entry = find(key)
            if entry is not None:
                return entry
        return None

    # Remembering

    def add(self, new: EncodedText, matches: list[TextMatch]) -> None:
        """Remembers a text in the place of those that it continues.

        A text that only repeats parts of others is not remembered, as it would add nothing.
        """
        shared_chars: dict[RecentText, int] = {}
        for match in matches:
            entry = match.entry
            shared_chars[entry] = shared_chars.get(entry, 0) + match.end - match.start
            self._cache.get((self._owner, entry))  # This marks it as recently used.
        if sum(shared_chars.values()) >= len(new.text):
            return
        with LOCK:
            reused_entry = None
            for match in reversed(matches):
                if not self._is_continued(match, shared_chars[match.entry]):
                    continue
                if reused_entry is None:
                    reused_entry = match.entry
                    self._moved_text.note_shift(match)
                elif match.entry is not reused_entry:
                    self._cache.discard((self._owner, match.entry))
            reused_entry = reused_entry or RecentText()
            reused_entry.encoded = new
            self._make_latest(reused_entry)

    def add_appended(self, new: EncodedText, prefix: TextMatch) -> None:
        """Does what `add` does for a text that has only grown, mostly with no bookkeeping."""
        with LOCK:
            latest = self._latest
            is_latest = prefix.entry is latest and latest.encoded is prefix.old
            if is_latest and _bytes_of(new) <= self._reserved_bytes:
                latest.encoded = new  # The latest text is found without keys, so those can wait.
                self._moved_text.note_change(latest)
                self._cache.get((self._owner, latest))  # This marks it as recently used.
            else:
                self.add(new, [prefix])

    def pin(self, new: EncodedText) -> None:
        """Keeps a text for good, outside the memory limit."""
        with LOCK:
            self._index(RecentText(new, is_pinned=True))

    def _is_continued(self, match: TextMatch, shared_chars: int) -> bool:
        """Tells whether the new text has so much of the matched one that it can replace it.

        The old text may have lost a little of its end, such as a generation prompt.
        """
        old_chars = len(match.old.text)
        is_replaceable = match.entry.encoded is match.old and not match.entry.is_pinned
        reaches_the_end = old_chars - match.end <= self._sizes.min_chars
        return is_replaceable and reaches_the_end and shared_chars >= old_chars * 7 / 8

    def _make_latest(self, entry: RecentText) -> None:
        """Charges the newest long text up to 64 KiB extra in the cache, so that an append need not
        update its size. The previous text is reset to its real size.
        """
        previous, self._latest = self._latest, entry
        if self._reserved_bytes and previous is not entry and previous.encoded is not NO_TEXT:
            self._charge(previous, headroom=0)
        headroom = self._reserved_bytes = 0
        if len(entry.encoded.text) > self._sizes.max_chars:
            headroom = int(min(_MAX_HEADROOM_BYTES, self._cache.limit / 64))
        if headroom:
            self._reserved_bytes = _bytes_of(entry.encoded) + headroom
        self._charge(entry, headroom=headroom)

    def _charge(self, entry: RecentText, *, headroom: int) -> None:
        """Puts the entry in the cache at its present size, and indexes it if it fits there."""
        fits = self._cache.put(
            (self._owner, entry),
            entry,
            _bytes_of(entry.encoded) + headroom,
            shared=entry.encoded.shared_bytes,
            on_drop=self._forget,
        )
        if fits:
            self._index(entry)
        else:
            self._forget(entry)

    def _forget(self, entry: RecentText) -> None:
        entry.encoded = NO_TEXT
        self._unindex(entry)
        self._moved_text.forget(entry)

    # The index

    def _index(self, entry: RecentText) -> None:
        """Replaces the entry's prefix keys by those of the text that it now holds."""
        self._unindex(entry)
        text = entry.encoded.text
        keys = self._doubling_keys(text)
        head, last = keys[0], self._last_key_position(text)
        keys.append(hash(text[last - self._sizes.key_chars : last]) + head + last)
        entry.prefix_keys = keys
        for key in keys:
            self._by_prefix_key[key] = entry
        self._moved_text.note_change(entry)

    def _unindex(self, entry: RecentText) -> None:
        for key in entry.prefix_keys:
            if self._by_prefix_key.get(key) is entry:
                self._by_prefix_key.pop(key, None)
        entry.prefix_keys = []

    def _doubling_keys(self, text: str) -> list[int]:
        """Returns the hash of the text's head, and then its keys for 256, 512, 1,024 and so on."""
        key_chars = self._sizes.key_chars
        head = hash(text[:key_chars])
        keys, position = [head], 4 * key_chars
        while position <= len(text):
            keys.append(hash(text[position - key_chars : position]) + head + position)
            position *= 2
        return keys

    def _last_key_position(self, text: str) -> int:
        """Returns a round position a little before the end, as the next turn may change that."""
        step = self._sizes.min_chars
        return (len(text) // step - 1) * step


class NoRecentTexts:
    """Stands in for `RecentTexts` where a tokenizer has no cuts, so no part of a text is of use."""

    def find_prefix(self, text: str) -> None:
        return None

    def find_moved(
        self, text: str, prefix: TextMatch | None, *, everywhere: bool
    ) -> list[TextMatch]:
        return []

    def add(self, new: EncodedText, matches: list[TextMatch]) -> None:
        pass

    def add_appended(self, new: EncodedText, prefix: TextMatch) -> None:
        pass

    def pin(self, new: EncodedText) -> None:
        pass


def _bytes_of(encoded: EncodedText) -> int:
    """Estimates the memory that a recent text holds, with its share of the indexes."""
    piece_bytes = encoded.id_bytes + len(encoded.ends) * _BYTES_PER_PIECE
    index_bytes = len(encoded.text) // CHARS_PER_INDEX_BYTE + _BYTES_PER_TEXT
    return encoded.text.__sizeof__() + piece_bytes + index_bytes
