"""Finds the difference between two strings that are held in parts, and applies it to the old one.

A difference is a list of *spans*, and some new data. Each span either copies a range of the old
string, or takes the next so much of the data. Here 9 characters are copied, 3 are new, 4 more
are copied from position 9, and the last is new:

>>> spans, data = diff(3, [" small", " now", "."], [" smallest", " now", "!"])
>>> spans, data
([(0, 9), (-1, 3), (9, 4), (-1, 1)], ['est', '!'])
>>> rope = Rope("", ["One", " small", " now", "."])
>>> rope.apply(spans, "".join(data))
>>> rope.joined()
'One smallest now!'

All of this works on `bytes` too, which is how ids are saved.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import AnyStr, Generic

from tokseam._engine.matching import common_prefix_length, common_suffix_length
from tokseam._sessions.content import ends_of
from tokseam._stores.envelope import Damaged

NEW = -1  # The start of a span that takes new data.
# A start in the old string and a length, or NEW and how much of the new data to take.
Span = tuple[int, int]
# Turns often end alike, as with a template's marker. To copy a shorter ending than this would save
# hardly more than its span takes, and would keep the save from the shortcut in `Rope.apply`.
_MIN_COPIED_ENDING = 64


def diff(
    kept: int, old: Sequence[AnyStr], new: Sequence[AnyStr]
) -> tuple[list[Span], list[AnyStr]]:
    """Returns the spans and the new data that make one string out of another.

    Whole parts are compared. That finds most of what is shared, as an edit leaves the pieces that
    it does not touch as they were.

    Args:
        kept: The length of a beginning that the two strings are known to share.
        old: The parts of the old string after that beginning.
        new: Those of the new string.
    """
    spans: list[Span] = []
    data: list[AnyStr] = []
    _add_span(spans, 0, kept)

    starts = [kept, *ends_of(old, kept)]
    first_index_of = {part: index for index, part in reversed(list(enumerate(old)))}
    # Each old part is copied only once, so that no log can grow by copying. See `Rope.apply`.
    unused = set(range(len(old)))
    old_index = 0  # The old part that is likely to come next.
    for new_index, part in enumerate(new):
        is_next = old_index in unused and old[old_index] == part
        if not is_next:
            old_index = first_index_of.get(part, len(old))

        is_short_ending = new_index == len(new) - 1 and len(part) < _MIN_COPIED_ENDING
        if old_index in unused and not is_short_ending:
            _add_span(spans, starts[old_index], len(part))
        elif new_index == 0 and old:
            # The first part to change has usually just grown, so copy what is left of its ends.
            old_index = 0
            head, tail = _shared_ends(old[0], part)
            if tail < _MIN_COPIED_ENDING:
                tail = 0
            data.append(part[head : len(part) - tail])
            _add_span(spans, kept, head)
            _add_span(spans, NEW, len(data[-1]))
            _add_span(spans, starts[1] - tail, tail)
        else:
            data.append(part)
            _add_span(spans, NEW, len(part))
        unused.discard(old_index)
        old_index += 1
    return spans, data


def _shared_ends(old: AnyStr, new: AnyStr) -> tuple[int, int]:
    """Returns how much two strings share at their start, and how much more at their end."""
    head = common_prefix_length(old, 0, new, 0)
    rest = min(len(old), len(new)) - head
    return head, common_suffix_length(old, len(old), new, len(new), rest)


def _add_span(spans: list[Span], start: int, length: int) -> None:
    """Adds a span, or lengthens the last one if this one continues it."""
    if length == 0:
        return
    if spans:
        last_start, last_length = spans[-1]
        are_both_new = start == last_start == NEW
        are_adjacent_copies = last_start != NEW and start == last_start + last_length
        if are_both_new or are_adjacent_copies:
            spans[-1] = last_start, last_length + length
            return
    spans.append((start, length))


class Rope(Generic[AnyStr]):
    """A string held in parts, so that a change near its end copies nothing that comes before.

    A log has a record for each save. With a plain string, replaying it would copy the whole text
    once for each.

    Args:
        empty: "" or b"", whichever the parts are.
        ends: Where each part ends, if the caller has that at hand.
    """

    def __init__(
        self, empty: AnyStr, parts: list[AnyStr], ends: "array[int] | None" = None
    ) -> None:
        self._empty: AnyStr = empty
        self.parts: list[AnyStr] = parts[:]
        if ends is None:
            self.ends = ends_of(parts)
        else:
            self.ends = ends[:]

    def __len__(self) -> int:
        return self.ends[-1] if self.ends else 0

    def joined(self) -> AnyStr:
        return self._empty.join(self.parts)

    def apply(self, spans: Sequence[Span], data: AnyStr) -> None:
        """Changes the string as the spans say. A beginning that stays costs no time.

        The spans come from a store, so they are checked, and `Damaged` is raised if they do not
        fit. Together they may copy no more than the string holds. Otherwise each of a few small
        records could double it.
        """
        length = len(self)
        # Most saves keep a beginning and add a turn, and a log has hundreds of them to replay.
        if len(spans) == 2 and data and spans[1] == (NEW, len(data)):
            start, count = spans[0]
            if start == 0 and 0 < count <= length:
                self._replace_from(count, data)
                return

        # If the first span copies the beginning, the parts that it covers can stay where they are.
        kept_parts = 0
        if spans and spans[0][0] == 0:
            kept_parts = bisect_right(self.ends, spans[0][1])
        kept_length = start_of(self.ends, kept_parts)

        parts: list[AnyStr] = []
        used = copied = 0  # How much has been taken from `data`, and from the old string.
        for index, (start, count) in enumerate(spans):
            if start == NEW and 0 < count <= len(data) - used:
                parts.append(data[used : used + count])
                used += count
            elif start >= 0 and 0 < count <= length - max(start, copied):
                skipped = kept_length if index == 0 else 0
                parts += self._between(start + skipped, start + count)
                copied += count
            else:
                raise Damaged("a record points outside its text")
        if used != len(data):
            raise Damaged("a record holds data that it does not use")
        self.parts[kept_parts:] = parts
        self.ends[kept_parts:] = ends_of(parts, kept_length)

    def regroup(self, ends: "array[int]") -> list[AnyStr]:
        """Returns the same string in parts that end at `ends`."""
        # The leading parts that already end there are taken as they are.
        same_bytes: int = common_prefix_length(self.ends.tobytes(), 0, ends.tobytes(), 0)
        same_count: int = same_bytes // ends.itemsize
        offset = start_of(ends, same_count)
        rest = self._empty.join(self.parts[same_count:])
        bounds = pairwise([offset, *ends[same_count:]])
        regrouped = [rest[start - offset : end - offset] for start, end in bounds]
        return self.parts[:same_count] + regrouped

    def _replace_from(self, position: int, data: AnyStr) -> None:
        """Replaces all that follows a position, which is not the first, by `data`."""
        parts, ends = self.parts, self.ends
        last = bisect_left(ends, position)
        parts[last:] = parts[last][: position - start_of(ends, last)], data
        del ends[last:]
        ends.extend((position, position + len(data)))

    def _between(self, start: int, end: int) -> list[AnyStr]:
        """Returns the string from `start` up to `end`, in parts."""
        if start == end:
            return []
        first = bisect_right(self.ends, start)
        last = bisect_left(self.ends, end)
        parts = self.parts[first : last + 1]
        # The end is trimmed first, since the first and the last part may be the same one.
        parts[-1] = parts[-1][: end - start_of(self.ends, last)]
        parts[0] = parts[0][start - start_of(self.ends, first) :]
        return parts


def start_of(ends: Sequence[int], index: int) -> int:
    """Returns where a part starts, given where each part ends."""
    return ends[index - 1] if index else 0
