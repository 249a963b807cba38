"""The long texts seen lately, and how a new one finds those that it resembles."""

import sys

from tokseam._cuts.marks import marks
from tokseam._cuts.rule import Cuts
from tokseam._segments import matching
from tokseam._segments.layout import Sizes
from tokseam._segments.memory import LOCK, Memory
from tokseam._segments.runs import Match, Run

_HEAD = 64  # Characters by which runs are filed.
_PER_HEAD = 256  # Conversations that share a system prompt share a head.
_RIVALS = 8  # How many of those are searched if none of them simply continues.
_CONTEXT = 48  # Characters that identify a landmark.
_LANDMARKS = (1, 3, 12, 48)  # Which boundaries, from the end, are landmarks.
_SLACK = 256  # A text may lose this much of its end, such as a generation prompt, and continue.
_INDEX = 3000  # Bytes for a run's head and landmarks.
_PER_PIECE = 16 + sys.getsizeof(b"")


class Recents:
    """An index of runs. It only suggests: every match is confirmed by comparing text."""

    def __init__(self, cuts: Cuts, sizes: Sizes, memory: Memory) -> None:
        self._cuts, self._sizes, self._memory = cuts, sizes, memory
        self._heads: dict[str, tuple[Run, ...]] = {}
        self._landmarks: dict[str, Run] = {}

    def matches(self, text: str) -> list[Match]:
        """What the text shares with recent ones: its beginning, and a stretch near its end."""
        found = []
        at = 0
        run = self._likeliest(text)
        if run is not None:
            at = (
                len(run.text)
                if text.startswith(run.text)
                else matching.forward(run.text, 0, text, 0)
            )
            found.append(Match(run, 0, at, 0))
        if len(text) - at > self._sizes.most and (shifted := self._shifted(text, at)):
            found.append(shifted)
        for match in found:
            self._memory.get(match.run)
        return found

    def add(self, run: Run, matches: list[Match]) -> None:
        """Remember a run, unless it only repeats parts of others, and drop those it continues."""
        kept: dict[Run, int] = {}
        for old, start, end, _ in matches:
            kept[old] = kept.get(old, 0) + end - start
        if sum(kept.values()) >= len(run.text):
            return
        with LOCK:
            for old, _, end, _ in matches:
                if len(old.text) - end <= _SLACK and kept[old] * 8 >= len(old.text) * 7:
                    self._memory.discard(old)
            size = sys.getsizeof(run.text) + run.size + len(run.ends) * _PER_PIECE + _INDEX
            if self._memory.put(run, run, size, self._forget):
                self._index(run)

    def pin(self, run: Run) -> None:
        with LOCK:
            self._memory.pin(run, run)
            self._forget(run)
            self._index(run)

    def _likeliest(self, text: str) -> Run | None:
        runs = self._heads.get(text[:_HEAD], ())
        if len(runs) < 2:
            return runs[0] if runs else None
        best, reach = runs[0], -1
        for run in runs:
            # A conversation is told from its neighbours by what stands near its end.
            end = min(len(run.text) - _SLACK, len(text))
            if len(run.text) >= reach and _agree(run.text, text, end):
                agreed = matching.guess(run.text, text)
                if agreed > reach or (agreed == reach and len(run.text) == len(text)):
                    best, reach = run, agreed
                if reach == len(text) == len(run.text):
                    break
        if reach < 0:
            best = max(runs[:_RIVALS], key=lambda run: matching.guess(run.text, text))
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
                if cut and (run := self._landmarks.get(context)):
                    old, at = run.text, run.landmarks[context]
                    back = matching.backward(old, at, text, cut, cut - floor)
                    ahead = matching.forward(old, at, text, cut)
                    tries -= 1
                    if back + ahead >= self._sizes.gap or not tries:
                        return Match(run, at - back, at + ahead, cut - at)
            high, step = low, step * 4
        return None

    def _index(self, run: Run) -> None:
        head = run.text[:_HEAD]
        runs = self._heads[head] = (run, *self._heads.get(head, ()))
        places = [run.ends[run.closed - back] for back in _LANDMARKS if back <= run.closed]
        run.landmarks = {run.text[max(at - _CONTEXT, 0) : at]: at for at in places}
        self._landmarks.update(dict.fromkeys(run.landmarks, run))
        for stale in runs[_PER_HEAD:]:
            self._memory.discard(stale)

    def _forget(self, run: Run) -> None:
        head = run.text[:_HEAD]
        others = tuple(other for other in self._heads.get(head, ()) if other is not run)
        if others:
            self._heads[head] = others
        else:
            self._heads.pop(head, None)
        for context in run.landmarks:
            if self._landmarks.get(context) is run:
                self._landmarks.pop(context, None)


def _agree(old: str, new: str, end: int) -> bool:
    start = max(end - _CONTEXT, 0)
    return new.startswith(old[start : max(end, 0)], start)
