"""Finds the stretches of a text that stand anywhere in a recent one.

A landmark is the text before a mark. Marks move with the text around them, so a stretch that two
texts share has the same landmarks in both. They only suggest: comparing the texts decides.
"""

from collections.abc import Iterator

from tokseam._cache.budget import LOCK
from tokseam._cuts.hints import boundary_hints
from tokseam._engine import matching
from tokseam._engine.encoded_text import Match, Recent
from tokseam._engine.layout import Sizes

CHARS_PER_BYTE = 8  # Characters of text for each byte that its landmarks take.
_NEWEST = 24  # A text that nothing is known to resemble has landmarks in its last so many windows.


class Landmarks:
    """An index that is filled only when a search needs it, so a text that just grows pays none."""

    def __init__(self, sizes: Sizes) -> None:
        self._context, self._gap, self._window = sizes.context, 2 * sizes.gap, sizes.most
        self.shortest = 2 * sizes.most  # No shorter stretch repays a search.
        self._places: dict[int, tuple[Recent, int]] = {}  # Positions are less the text's `offset`.
        self._waiting: dict[Recent, None] = {}

    def note(self, recent: Recent) -> None:
        """Say that the text is new, or has changed."""
        if len(recent.encoded.text) > self.shortest:
            self._waiting[recent] = None

    def follow(self, recent: Recent, last: Match) -> None:
        """Move a text's landmarks to where its successor has them, going by their last match."""
        _, start, end, shift = last
        low, high = recent.marked
        recent.astray += len(recent.encoded.text) - (end - start)
        recent.marked = max(low, start) + shift, min(high, end) + shift
        recent.offset += shift
        if recent.astray > len(recent.encoded.text) // 4:
            self.forget(recent)

    def forget(self, recent: Recent) -> None:
        self._waiting.pop(recent, None)
        for key in recent.landmarks:
            if self._places.get(key, (None,))[0] is recent:
                self._places.pop(key, None)
        recent.landmarks, recent.marked, recent.astray = [], (0, 0), 0

    def search(
        self, text: str, floor: int, akin: Recent | None, *, thorough: bool
    ) -> list[tuple[Recent, Match]]:
        """The matches after `floor`, from right to left. `akin` shares the text's beginning.

        Unless it is `thorough`, it looks less closely the further it gets from the last match.
        """
        with LOCK:
            while self._waiting:
                recent, _ = self._waiting.popitem()
                newest = len(recent.encoded.text) - _NEWEST * self._window
                self._index(recent, 0 if thorough else newest)
        found: list[tuple[Recent, Match]] = []
        high = ceiling = len(text)
        window = self._window
        while ceiling - floor > self._window and high > floor and (self._places or akin):
            low = max(floor, high - window)
            if hit := self._match(text, low, high, floor, ceiling):
                found.append(hit)
                akin, window = hit[0], self._window
                high = ceiling = hit[1].start + hit[1].shift
            elif akin and akin.marked[0] > 0:
                with LOCK:
                    self._index(akin, 0)
                akin = None
            elif thorough:
                high, window = low, min(2 * window, 8 * self._window)
            else:
                high = low - (ceiling - high) // 4
        return found

    def _match(
        self, text: str, low: int, high: int, floor: int, ceiling: int
    ) -> tuple[Recent, Match] | None:
        half = self._window // 2
        for key, mark in reversed(list(self._landmarks(text, low, high))):
            if place := self._places.get(key):
                recent = place[0]
                old, at = recent.encoded, place[1] + recent.offset
                # Measuring a match, and splicing it in, costs as much as encoding a short one.
                if not any(
                    0 <= at + step <= len(old.text) - half
                    and floor <= mark + step <= ceiling - half
                    and text.startswith(old.text[at + step : at + step + half], mark + step)
                    for step in (0, -half)
                ):
                    continue
                back = matching.backward(old.text, at, text, mark, mark - floor)
                ahead = matching.forward(old.text, at, text, mark, ceiling - mark)
                if back + ahead >= half:
                    return recent, Match(old, at - back, at + ahead, mark - at)
        return None

    def _index(self, recent: Recent, start: int) -> None:
        """Give the text landmarks from `start` on, where it has none."""
        text, (low, high), start = recent.encoded.text, recent.marked, max(start, 0)
        if high <= max(low, start):
            low = high = start
        recent.marked = min(low, start), len(text)
        for stretch in (start, low), (high, len(text)):
            for key, mark in self._landmarks(text, *stretch):
                recent.landmarks.append(key)
                self._places[key] = recent, mark - recent.offset

    def _landmarks(self, text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
        for mark in boundary_hints(text, max(start, self._context), end, self._gap):
            yield hash(text[mark - self._context : mark]), mark
