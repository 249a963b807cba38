"""The long texts seen lately, and how a new one finds those that it resembles."""

import sys

from tokseam._cache.budget import LOCK, Cache
from tokseam._cuts.marks import marks
from tokseam._cuts.rule import Cuts
from tokseam._engine import matching
from tokseam._engine.encoded_text import EncodedText, Match
from tokseam._engine.layout import Sizes

_HEAD = 64  # Characters by which texts are filed.
_PER_HEAD = 256  # Conversations that share a system prompt share a head.
_RIVALS = 8  # How many of those are searched if none of them simply continues.
_CONTEXT = 48  # Characters that identify a landmark.
_LANDMARKS = (1, 3, 12, 48)  # Which boundaries, from the end, are landmarks.
_SLACK = 256  # A text may lose this much of its end, such as a generation prompt, and continue.
_INDEX = 3000  # Bytes for a text's head and landmarks.
_PER_PIECE = 16 + sys.getsizeof(b"")


class RecentTexts:
    """Finds the cached texts that a new one resembles.

    It only suggests: every match is confirmed by comparing text.
    """

    def __init__(self, cuts: Cuts, sizes: Sizes, cache: Cache, owner: object) -> None:
        self._cuts, self._sizes, self._cache, self._owner = cuts, sizes, cache, owner
        self._heads: dict[str, tuple[EncodedText, ...]] = {}
        self._landmarks: dict[str, EncodedText] = {}

    def matches(self, text: str) -> list[Match]:
        """What the text shares with recent ones: its beginning, and a stretch near its end."""
        found = []
        at = 0
        known = self._likeliest(text)
        if known is not None:
            at = (
                len(known.text)
                if text.startswith(known.text)
                else matching.forward(known.text, 0, text, 0)
            )
            found.append(Match(known, 0, at, 0))
        if len(text) - at > self._sizes.most and (shifted := self._shifted(text, at)):
            found.append(shifted)
        for match in found:
            self._cache.get((self._owner, match.old))
        return found

    def add(self, known: EncodedText, matches: list[Match]) -> None:
        """Remember a text, unless it only repeats parts of others, and drop those it continues."""
        kept: dict[EncodedText, int] = {}
        for old, start, end, _ in matches:
            kept[old] = kept.get(old, 0) + end - start
        if sum(kept.values()) >= len(known.text):
            return
        with LOCK:
            for old, _, end, _ in matches:
                reaches_its_end = len(old.text) - end <= _SLACK
                if reaches_its_end and kept[old] >= len(old.text) * 7 / 8:
                    self._cache.discard((self._owner, old))
            size = sys.getsizeof(known.text) + known.size + len(known.ends) * _PER_PIECE + _INDEX
            in_segments = known.size - sum(map(len, known.chunks[-2:]))
            key = self._owner, known
            if self._cache.put(key, known, size, shared=in_segments, on_drop=self._forget):
                self._index(known)

    def pin(self, known: EncodedText) -> None:
        """Keep a text for good, outside the limit."""
        with LOCK:
            self._index(known)

    def _likeliest(self, text: str) -> EncodedText | None:
        texts = self._heads.get(text[:_HEAD], ())
        if len(texts) < 2:
            return texts[0] if texts else None
        best, reach = texts[0], -1
        for known in texts:
            # A conversation is told from its neighbours by what stands near its end.
            end = min(len(known.text) - _SLACK, len(text))
            if len(known.text) >= reach and _agree(known.text, text, end):
                agreed = matching.guess(known.text, text)
                if agreed > reach or (agreed == reach and len(known.text) == len(text)):
                    best, reach = known, agreed
                if reach == len(text) == len(known.text):
                    break
        if reach < 0:
            best = max(texts[:_RIVALS], key=lambda known: matching.guess(known.text, text))
        return best

    def _shifted(self, text: str, floor: int) -> Match | None:
        """Look for a landmark, from the end back. Past a point, the segment cache is cheaper."""
        high, step, tries = len(text), self._sizes.most, 4
        longest = min(max(len(text) // 4, step), step * 16)
        while self._landmarks and high > floor and step <= longest:
            low = max(floor, high - step)
            for mark in reversed(marks(text, low, high, self._sizes.gap)):
                cut = self._cuts.after(text, mark, min(mark + self._sizes.gap, len(text)))
                context = text[max(cut - _CONTEXT, 0) : cut] if cut else ""
                if cut and (known := self._landmarks.get(context)):
                    old, at = known.text, known.landmarks[context]
                    back = matching.backward(old, at, text, cut, cut - floor)
                    ahead = matching.forward(old, at, text, cut)
                    tries -= 1
                    if back + ahead >= self._sizes.gap or not tries:
                        return Match(known, at - back, at + ahead, cut - at)
            high, step = low, step * 4
        return None

    def _index(self, known: EncodedText) -> None:
        head = known.text[:_HEAD]
        texts = self._heads[head] = (known, *self._heads.get(head, ()))
        places = [known.ends[known.closed - back] for back in _LANDMARKS if back <= known.closed]
        known.landmarks = {known.text[max(at - _CONTEXT, 0) : at]: at for at in places}
        self._landmarks.update(dict.fromkeys(known.landmarks, known))
        for stale in texts[_PER_HEAD:]:
            self._cache.discard((self._owner, stale))

    def _forget(self, known: EncodedText) -> None:
        head = known.text[:_HEAD]
        others = tuple(other for other in self._heads.get(head, ()) if other is not known)
        if others:
            self._heads[head] = others
        else:
            self._heads.pop(head, None)
        for context in known.landmarks:
            if self._landmarks.get(context) is known:
                self._landmarks.pop(context, None)


def _agree(old: str, new: str, end: int) -> bool:
    start = max(end - _CONTEXT, 0)
    return new.startswith(old[start : max(end, 0)], start)
