"""The difference between two strings that are held in parts, and a rope to apply it to."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import AnyStr, Generic

from tokseam._engine.matching import common_prefix_length, common_suffix_length
from tokseam._sessions.content import ends_of
from tokseam._stores.envelope import Damaged

NEW = -1
# A start in the old string and a length, or NEW and the length of the next stretch of new data.
Span = tuple[int, int]


def diff(
    kept: int, old: Sequence[AnyStr], new: Sequence[AnyStr]
) -> tuple[list[Span], list[AnyStr]]:
    """Spans and new data that give `new` from `old`, both of which follow `kept` shared units."""
    spans: list[Span] = []
    data: list[AnyStr] = []
    starts = [kept, *ends_of(old, kept)]

    def add(start: int, length: int) -> None:
        last, reach = spans[-1] if spans else (NEW - 1, 0)
        if last == start == NEW or (last >= 0 and start == last + reach):
            spans[-1] = last, reach + length
        elif length:
            spans.append((start, length))

    add(0, kept)
    places = {part: index for index, part in reversed(list(enumerate(old)))}
    taken: set[int] = set()  # Each old part is copied once, so no log can grow by copying.
    index = 0
    for number, part in enumerate(new):
        if not (index < len(old) and index not in taken and old[index] == part):
            index = places.get(part, len(old))
        if index < len(old) and index not in taken:
            add(starts[index], len(part))
        else:
            head = tail = 0
            if number == 0 and old:  # The first part to change has mostly just grown.
                index, head = 0, common_prefix_length(old[0], 0, part, 0)
                room = min(len(old[0]), len(part)) - head
                tail = common_suffix_length(old[0], len(old[0]), part, len(part), room)
            data.append(part[head : len(part) - tail])
            add(kept, head)
            add(NEW, len(data[-1]))
            if tail:
                add(starts[1] - tail, tail)
        taken.add(index)
        index += 1
    return spans, data


class Rope(Generic[AnyStr]):
    def __init__(
        self, empty: AnyStr, parts: list[AnyStr], ends: "array[int] | None" = None
    ) -> None:
        self._empty: AnyStr = empty
        self.parts: list[AnyStr] = parts[:]
        self.ends = ends_of(parts) if ends is None else ends[:]

    def __len__(self) -> int:
        return self.ends[-1] if self.ends else 0

    def joined(self) -> AnyStr:
        return self._empty.join(self.parts)

    def apply(self, spans: Sequence[Span], data: AnyStr) -> None:
        """Takes time for what follows the shared beginning, and none for that."""
        length, used, copied = len(self), 0, 0
        whole = bisect_right(self.ends, spans[0][1]) if spans and spans[0][0] == 0 else 0
        kept = self.ends[whole - 1] if whole else 0
        parts: list[AnyStr] = []
        for number, (start, count) in enumerate(spans):
            if start == NEW and 0 < count <= len(data) - used:
                parts.append(data[used : used + count])
                used += count
            elif start >= 0 and 0 < count <= length - max(start, copied):
                parts += self._between(start if number else start + kept, start + count)
                copied += count
            else:
                raise Damaged("a record points outside its text")
        if used != len(data):
            raise Damaged("a record holds data that it does not use")
        self.parts[whole:] = parts
        self.ends[whole:] = ends_of(parts, kept)

    def regroup(self, ends: "array[int]") -> list[AnyStr]:
        """The same string in parts that end as given."""
        same: int = common_prefix_length(self.ends.tobytes(), 0, ends.tobytes(), 0) // ends.itemsize
        offset = ends[same - 1] if same else 0
        rest = self._empty.join(self.parts[same:])
        edges = pairwise([offset, *ends[same:]])
        return self.parts[:same] + [rest[start - offset : end - offset] for start, end in edges]

    def _between(self, start: int, end: int) -> list[AnyStr]:
        if start == end:
            return []
        first, last = bisect_right(self.ends, start), bisect_left(self.ends, end)
        parts = self.parts[first : last + 1]
        parts[-1] = parts[-1][: end - (self.ends[last - 1] if last else 0)]
        parts[0] = parts[0][start - (self.ends[first - 1] if first else 0) :]
        return parts
