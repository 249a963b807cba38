"""The long texts seen lately, and how a new one finds those that it resembles."""

import sys

from tokseam._cache.budget import LOCK, Cache
from tokseam._engine import matching
from tokseam._engine.encoded_text import NOTHING, EncodedText, Match, Recent
from tokseam._engine.layout import Sizes
from tokseam._engine.moved_text import CHARS_PER_BYTE, Landmarks

_PER_TEXT = 2000  # Bytes for a text's objects and keys.
_AHEAD = 1 << 16  # Bytes by which the latest text may grow before it is filed again.
_PER_PIECE = 16 + sys.getsizeof(b"")
Found = list[tuple[Recent, Match]]


class RecentTexts:
    """Finds the cached texts that a new one resembles. Every match is confirmed by comparing text.

    A key stands for a text's first characters, a position, and the characters before that. Each
    text is filed under a position near its end, which tells it from the other conversations behind
    its system prompt. It is also filed under the powers of two, for texts that share less of it.
    """

    def __init__(self, sizes: Sizes, cache: Cache, owner: object) -> None:
        self._cache, self._owner = cache, owner
        self._context, self._step, self._most = sizes.context, sizes.least, sizes.most
        self._keys: dict[int, Recent] = {}
        self._landmarks = Landmarks(sizes)
        self._latest, self._granted = Recent(), 0  # The bytes that it may come to hold.

    def likeliest(self, text: str) -> tuple[Recent | None, EncodedText, int]:
        """A text that begins like this one, and for how many characters the two agree."""
        old = self._latest.encoded
        if 0 <= len(text) - len(old.text) <= self._most and old.text and text.startswith(old.text):
            return self._latest, old, len(old.text)
        context, step, find = self._context, self._step, self._keys.get
        head, end = hash(text[:context]), (len(text) // step - 1) * step
        if len(text) <= self._most and not find(head):  # A search would cost more than a miss.
            return None, NOTHING, 0
        for at in range(end, max(end - 2 * self._most, context), -step):
            if recent := find(hash(text[at - context : at]) + head + at):
                break
        else:
            keys = reversed(self._front_keys(text))
            if not (recent := next(filter(None, map(find, keys)), None)):
                return None, NOTHING, 0
        old = recent.encoded
        if text.startswith(old.text):
            return recent, old, len(old.text)
        return recent, old, matching.forward(old.text, 0, text, 0)

    def moved(self, text: str, same: int, akin: Recent | None, *, thorough: bool) -> Found:
        """What the text shares with recent ones past its first `same` characters, in order."""
        if len(text) - same <= self._landmarks.shortest:
            return []
        return self._landmarks.search(text, same, akin, thorough=thorough)[::-1]

    def add(self, new: EncodedText, found: Found) -> None:
        """Remember a text, unless it only repeats parts of others, and drop those it continues."""
        kept: dict[Recent, int] = {}
        for recent, (_, start, end, _) in found:
            kept[recent] = kept.get(recent, 0) + end - start
            self._cache.get((self._owner, recent))
        if sum(kept.values()) >= len(new.text):
            return
        with LOCK:
            heir = None
            for recent, match in reversed(found):
                if self._continues(recent, match.old, match.end, kept[recent]):
                    if heir is None:
                        heir = recent
                        self._landmarks.follow(recent, match)
                    elif recent is not heir:
                        self._cache.discard((self._owner, recent))
            heir = heir or Recent()
            heir.encoded = new
            self._make_latest(heir)

    def add_grown(
        self, new: EncodedText, recent: Recent | None, old: EncodedText, same: int
    ) -> None:
        """`add` for the usual text, which shares only the beginning that `likeliest` found."""
        with LOCK:
            latest = self._latest
            has_grown = recent is latest and latest.encoded is old and 0 < same == len(old.text)
            if has_grown and _size_of(new) <= self._granted:
                latest.encoded = new  # It is found without its keys, so those can wait.
                self._landmarks.note(latest)
                self._cache.get((self._owner, latest))
            elif recent is None:
                self._make_latest(Recent(new))
            else:
                self.add(new, [(recent, Match(old, 0, same, 0))])

    def pin(self, new: EncodedText) -> None:
        """Keep a text for good, outside the limit."""
        with LOCK:
            self._index(Recent(new, is_pinned=True))

    def _continues(self, recent: Recent, old: EncodedText, end: int, kept: int) -> bool:
        """A text may lose a little of its end, such as a generation prompt, and be continued."""
        chars = len(old.text)
        is_replaceable = recent.encoded is old and not recent.is_pinned
        return is_replaceable and chars - end <= self._step and kept >= chars * 7 / 8

    def _make_latest(self, recent: Recent) -> None:
        """The latest text, if it is long, is granted room to grow. The one before gives it back."""
        former, self._latest = self._latest, recent
        if self._granted and former is not recent and former.encoded is not NOTHING:
            self._file(former, 0)
        is_long = len(recent.encoded.text) > self._most
        ahead = int(min(_AHEAD, self._cache.limit / 64)) if is_long else 0
        self._granted = _size_of(recent.encoded) + ahead if ahead else 0
        self._file(recent, ahead)

    def _file(self, recent: Recent, ahead: int) -> None:
        key, new = (self._owner, recent), recent.encoded
        size = _size_of(new) + ahead
        if self._cache.put(key, recent, size, shared=new.filed, on_drop=self._forget):
            self._index(recent)
        else:
            self._forget(recent)

    def _index(self, recent: Recent) -> None:
        text, context, step = recent.encoded.text, self._context, self._step
        end = (len(text) // step - 1) * step
        if recent.keys:
            self._unfile(recent)
        recent.keys = keys = self._front_keys(text)
        keys.append(hash(text[end - context : end]) + keys[0] + end)
        for key in keys:
            self._keys[key] = recent
        self._landmarks.note(recent)

    def _front_keys(self, text: str) -> list[int]:
        context = self._context
        keys, at = [head := hash(text[:context])], 4 * context
        while at <= len(text):
            keys.append(hash(text[at - context : at]) + head + at)
            at *= 2
        return keys

    def _unfile(self, recent: Recent) -> None:
        for key in recent.keys:
            if self._keys.get(key) is recent:
                self._keys.pop(key, None)
        recent.keys = []

    def _forget(self, recent: Recent) -> None:
        recent.encoded = NOTHING
        self._unfile(recent)
        self._landmarks.forget(recent)


def _size_of(new: EncodedText) -> int:
    index = len(new.text) // CHARS_PER_BYTE + _PER_TEXT
    return new.text.__sizeof__() + new.size + len(new.ends) * _PER_PIECE + index
