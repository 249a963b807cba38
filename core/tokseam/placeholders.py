"""Finds the placeholders of images, audio and the like in a prompt's ids, and expands them.

A chat template writes one placeholder for an image, and the model wants many ids there: one for
each patch, say. `expand` puts those in, and `locate` finds them in ids that already have them.

To be searched, ids are turned into a string with one character for each. `str.find` runs in C, and
takes linear time even where the first id of a target is everywhere.
"""

import operator
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokseam._errors import InvalidInput, InvalidType
from tokseam._ids import TokenIds, from_buffers

__all__ = ["Expanded", "Placeholder", "expand", "find_matches", "locate"]

_Array = NDArray[np.integer[Any]]
_Ids = Sequence[int] | _Array
_Target = tuple[int, ...]  # A placeholder's ids, in a form that can be a key.
# For each target, the items that wait for its matches, each behind the name of its modality.
_Queues = dict[_Target, deque[tuple[str, object]]]
# Unicode has 0x110000 code points, and `_IdsAsString` cannot use the first.
_USABLE_CODE_POINTS = 0x110000 - 1


@dataclass(frozen=True)
class Placeholder:
    """Says which ids stand for one modality in a prompt, and what its items become.

    Args:
        target: The ids that stand for one item.
        items: The items, in the prompt's order.
        content: Gives an item's own ids. Without it, each item is its ids.
        insert: Keep the target and put the item's ids after it, instead of replacing it.
    """

    target: _Ids
    items: Sequence[Any]
    _: KW_ONLY
    content: Callable[[Any], _Ids] | None = None
    insert: bool = False


class Expanded(NamedTuple):
    """The new ids, and for each modality the range of each of its items in them."""

    ids: TokenIds
    ranges: dict[str, list[range]]


def find_matches(ids: _Ids, target: _Ids, start: int = 0) -> Iterator[range]:
    """Yields a range for each match from `start` on: leftmost first, and never overlapping.

    >>> list(find_matches([7, 7, 7, 1, 7, 7], [7, 7]))
    [range(0, 2), range(4, 6)]
    """
    # This is no generator itself, so that a bad argument is refused at once.
    if not hasattr(start, "__index__"):
        raise InvalidType(f"start must be an integer, not {type(start).__name__}.")
    if start < 0:
        raise InvalidInput(f"start must not be negative, and is {start}.")
    prompt = _IdsAsString(_as_array(ids, "ids"))
    needle = prompt.to_string(_as_array(target, "target"))
    return _matches(prompt.text, needle, operator.index(start))


def expand(ids: _Ids, placeholders: Mapping[str, Placeholder]) -> Expanded:
    """Puts each item's ids at its placeholder. `content` is called once an item, left to right.

    Modalities that share a target take its matches in the mapping's order. Of two targets that
    start at the same id, the longer wins.

    >>> images = Placeholder([7], items=[2, 3], content=lambda patches: [9] * patches)
    >>> ids, ranges = expand([1, 7, 2, 7], {"image": images})
    >>> ids.tolist(), ranges
    ([1, 9, 9, 2, 9, 9, 9], {'image': [range(1, 3), range(4, 7)]})

    Raises:
        InvalidInput: The ids hold more or fewer placeholders than there are items.
    """
    old_ids = _as_array(ids, "ids")
    queues = _queue_items(placeholders)
    prompt = _IdsAsString(old_ids)
    needles = {target: prompt.needle_for(target) for target in queues}
    matches = list(_scan(prompt.text, needles))
    # `content` may be costly, so the counts are checked before it is called at all.
    for target, queue in queues.items():
        count = sum(matched == target for matched, _ in matches)
        if count != len(queue):
            raise InvalidInput(
                f"The ids hold {count} placeholders for {_names_for(target, placeholders)}, "
                f"and {len(queue)} items were given."
            )

    parts: list[_Array] = []
    ranges: dict[str, list[range]] = {name: [] for name in placeholders}
    position = 0  # How far the old ids have been dealt with.
    new_length = 0
    for target, match in matches:
        name, item = queues[target].popleft()
        keep_until = match.stop if placeholders[name].insert else match.start
        kept = old_ids[position:keep_until]
        content = _content_of(item, name, placeholders[name])
        parts += [kept, content]
        position = match.stop
        new_length += len(kept) + len(content)
        ranges[name].append(range(new_length - len(content), new_length))
    parts.append(old_ids[position:])
    return Expanded(_join_as_ids(parts), ranges)


def locate(ids: _Ids, placeholders: Mapping[str, Placeholder]) -> dict[str, list[range]]:
    """Returns each item's range in ids that are already expanded, like a processor's `input_ids`.

    >>> images = Placeholder([7], items=[2, 3], content=lambda patches: [9] * patches)
    >>> locate([1, 9, 9, 2, 9, 9, 9], {"image": images})
    {'image': [range(1, 3), range(4, 7)]}

    Raises:
        InvalidInput: An item's ids are missing, or a placeholder is left outside every item.
    """
    prompt = _IdsAsString(_as_array(ids, "ids"))
    queues = _queue_items(placeholders)
    # For each target, the scan looks for the next item in its queue, as `expand` would write it.
    needles: dict[_Target, str] = {}
    content_lengths: dict[_Target, int] = {}

    def look_for_next_item(target: _Target) -> None:
        """Sets the target's needle to the first item in its queue, or to "" if there is none."""
        if not queues[target]:
            needles[target] = ""
            return
        name, item = queues[target][0]
        content = _content_of(item, name, placeholders[name])
        kept = np.array(target if placeholders[name].insert else (), np.int64)
        needles[target] = prompt.to_string(np.concatenate([kept, content], dtype=np.int64))
        content_lengths[target] = len(content)

    for target in queues:
        look_for_next_item(target)
    ranges: dict[str, list[range]] = {name: [] for name in placeholders}
    gaps = []  # What lies between the items.
    position = 0
    for target, match in _scan(prompt.text, needles):
        name, _ = queues[target].popleft()
        # With `insert`, the match begins with the target, which is no part of the item.
        ranges[name].append(range(match.stop - content_lengths[target], match.stop))
        gaps.append(prompt.text[position : match.start])
        position = match.stop
        look_for_next_item(target)
    gaps.append(prompt.text[position:])

    _check_all_located(ranges, placeholders)
    for target in queues:
        _check_none_left(target, prompt.needle_for(target), gaps, placeholders)
    return ranges


class _IdsAsString:
    """Holds ids as a string with one character for each, and converts what is sought in it alike.

    An id is usually its own code point, plus one. If any is negative or too large for that, as
    LLaVA's placeholder -200 is, each id goes by its rank among the distinct ids instead.
    """

    def __init__(self, ids: _Array) -> None:
        self._distinct_ids: _Array | None = None  # Sorted. None unless ids go by rank.
        if len(ids) and not _fit_code_points(ids):
            self._distinct_ids = np.unique(ids)
            if len(self._distinct_ids) > _USABLE_CODE_POINTS:
                raise InvalidInput(
                    f"ids may hold at most {_USABLE_CODE_POINTS:,} distinct numbers."
                )
        self.text = self.to_string(ids)

    def to_string(self, ids: _Array) -> str:
        """Converts ids. If the text cannot hold one of them it returns "", which never matches."""
        if self._distinct_ids is not None:
            ranks = np.searchsorted(self._distinct_ids, ids)
            if (self._distinct_ids.take(ranks, mode="clip") != ids).any():
                return ""
            ids = ranks
        if not len(ids) or not _fit_code_points(ids):
            return ""
        points = ids.astype(np.uint32)
        points += 1  # numpy drops the NULs at a string's end.
        return str(points.view(f"U{len(ids)}").item())

    def needle_for(self, target: _Target) -> str:
        return self.to_string(np.array(target, np.int64))


def _fit_code_points(ids: _Array) -> bool:
    return bool(ids.min() >= 0 and ids.max() < _USABLE_CODE_POINTS)


def _matches(text: str, needle: str, start: int) -> Iterator[range]:
    """Yields the matches of one needle from `start` on. An empty needle has none."""
    if not needle:
        return
    position = text.find(needle, start)
    while position >= 0:
        end = position + len(needle)
        yield range(position, end)
        position = text.find(needle, end)


def _scan(text: str, needles: dict[_Target, str]) -> Iterator[tuple[_Target, range]]:
    """Yields the matches of several needles: leftmost first, then longest, and never overlapping.

    Between two matches, the caller may replace the needle that has just matched.
    """
    # Where each needle next occurs. It is sought again only once the scan has passed that
    # position, so a rare needle does not have the text searched anew for each match of another.
    next_starts = dict.fromkeys(needles, -1)
    end = 0
    while True:
        passed = [target for target, start in next_starts.items() if start < end]
        for target in passed:
            start = text.find(needles[target], end)
            if needles[target] and start >= 0:
                next_starts[target] = start
            else:
                del next_starts[target]
        if not next_starts:
            return
        first = min(next_starts, key=lambda target: (next_starts[target], -len(needles[target])))
        end = next_starts[first] + len(needles[first])
        yield first, range(next_starts[first], end)


def _queue_items(placeholders: Mapping[str, Placeholder]) -> _Queues:
    """Checks the argument, and lines up the items behind their targets in the mapping's order."""
    if not isinstance(placeholders, Mapping) or not all(
        isinstance(placeholder, Placeholder) for placeholder in placeholders.values()
    ):
        raise InvalidType("placeholders must map each modality's name to a Placeholder.")
    queues: _Queues = {}
    for name, placeholder in placeholders.items():
        if not hasattr(placeholder.items, "__len__"):
            kind = type(placeholder.items).__name__
            raise InvalidType(f"The items of {name!r} must be a sequence, not {kind}.")
        queue = queues.setdefault(_target_of(placeholder), deque())
        queue.extend((name, item) for item in placeholder.items)
    return queues


def _check_all_located(
    ranges: dict[str, list[range]], placeholders: Mapping[str, Placeholder]
) -> None:
    """Raises `InvalidInput` if a modality has fewer ranges than items."""
    for name, placeholder in placeholders.items():
        if len(ranges[name]) < len(placeholder.items):
            raise InvalidInput(
                f"The ids hold {len(ranges[name])} expanded items for {name!r}, "
                f"and {len(placeholder.items)} items were given."
            )


def _check_none_left(
    target: _Target, needle: str, gaps: list[str], placeholders: Mapping[str, Placeholder]
) -> None:
    """Raises `InvalidInput` if the target, whose string is `needle`, occurs between the items."""
    if not needle:
        return
    left = sum(gap.count(needle) for gap in gaps)
    if left:
        given = sum(len(each.items) for each in placeholders.values() if _target_of(each) == target)
        raise InvalidInput(
            f"The ids hold {left} placeholders for {_names_for(target, placeholders)} "
            f"beside the {given} items that were given."
        )


def _target_of(placeholder: Placeholder) -> _Target:
    return tuple(_as_array(placeholder.target, "target").tolist())


def _names_for(target: _Target, placeholders: Mapping[str, Placeholder]) -> str:
    """Names the modalities that have this target, for an error's message."""
    names = [name for name, each in placeholders.items() if _target_of(each) == target]
    return " and ".join(map(repr, names))


def _content_of(item: object, name: str, placeholder: Placeholder) -> _Array:
    """Returns the ids of an item of the modality `name`."""
    ids = item
    if placeholder.content is not None:
        ids = placeholder.content(item)
    return _as_array(ids, f"The content of an item of {name!r}")


def _join_as_ids(parts: list[_Array]) -> TokenIds:
    """Joins the parts. A placeholder may be any integer, but a result must hold only 32-bit ids."""
    joined = np.concatenate(parts, dtype=np.int64)
    packed = joined.astype(np.uint32)
    is_out_of_range = packed != joined
    if is_out_of_range.any():
        raise InvalidInput(f"The result would hold {joined[is_out_of_range][0]}, which is no id.")
    return from_buffers([packed.tobytes()])


def _as_array(ids: object, name: str) -> _Array:
    """Returns one row of integers, or raises `InvalidType` with `name` as the message's subject."""
    if hasattr(ids, "__array__") or isinstance(ids, array):
        numbers = np.asarray(ids)
        if numbers.ndim == 1 and numbers.dtype.kind in "iu":
            return numbers
        if numbers.shape == (0,):  # `np.array([])` holds floats.
            return np.empty(0, np.int64)
        raise InvalidType(
            f"{name} must be one row of integers, not {numbers.dtype} of shape {numbers.shape}."
        )
    if isinstance(ids, str | bytes | bytearray) or not isinstance(ids, Iterable):
        raise InvalidType(f"{name} must be a sequence of ids, not {type(ids).__name__}.")
    listed = ids if isinstance(ids, list) else list(ids)
    try:
        return _list_as_array(listed)
    except (TypeError, OverflowError) as error:
        raise InvalidType(f"{name} must hold integers of at most 64 bits: {error}.") from error


def _list_as_array(ids: list[int]) -> _Array:
    try:
        unsigned = array("I")
        unsigned.fromlist(ids)  # This is twice as quick as any other way out of a list.
        return np.frombuffer(unsigned, np.uint32)
    except OverflowError:  # A number is negative, or has more than 32 bits.
        return np.frombuffer(array("q", ids), np.int64)
