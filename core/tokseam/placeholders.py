"""Finds the placeholders of images, audio and the like in a prompt's ids, and expands them.

Ids are spelled as a string, a character each, because `str.find` runs in C and is linear even
where the first id of a target is everywhere.
"""

from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import index
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokseam._errors import InvalidInput, InvalidType
from tokseam._ids import TokenIds, from_buffers

__all__ = ["Expanded", "Placeholder", "expand", "find_matches", "locate"]

_Array = NDArray[np.integer[Any]]
_Ids = Sequence[int] | _Array
_CHARACTERS = 0x110000


@dataclass(frozen=True)
class Placeholder:
    """How one modality is marked in a prompt, and what its items become.

    Args:
        target: The ids that stand for one item.
        items: The items, in the prompt's order.
        content: Gives an item's own ids. Without it, each item is its ids.
        insert: Keep the target and put the item's ids after it, rather than in its place.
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
    """Yield a range for each match from `start` on: leftmost first, and never overlapping."""
    if not hasattr(start, "__index__"):
        raise InvalidType(f"start must be an integer, not {type(start).__name__}.")
    if start < 0:
        raise InvalidInput(f"start must not be negative, and is {start}.")
    spelling = _IdsAsString(_array(ids, "ids"))
    return _matches(spelling.text, spelling.of(_array(target, "target")), index(start))


def expand(ids: _Ids, placeholders: Mapping[str, Placeholder]) -> Expanded:
    """Put each item's ids at its placeholder. `content` is called once an item, left to right.

    Modalities that share a target take its matches in the mapping's order. Of two targets that
    start at the same id, the longer wins.
    """
    numbers, queues = _array(ids, "ids"), _queues(placeholders)
    spelling = _IdsAsString(numbers)
    needles = {target: spelling.of(np.array(target, np.int64)) for target in queues}
    found = list(_scan(spelling.text, needles))
    for target, queue in queues.items():
        count = sum(match == target for match, _ in found)
        if count != len(queue):
            raise InvalidInput(
                f"The ids hold {count} placeholders for {_names(placeholders, target)}, "
                f"and {len(queue)} items were given."
            )
    parts: list[_Array] = []
    ranges: dict[str, list[range]] = {name: [] for name in placeholders}
    copied = length = 0
    for target, match in found:
        name, item = queues[target].popleft()
        kept = numbers[copied : match.stop if placeholders[name].insert else match.start]
        content = _content(placeholders[name], name, item)
        parts += kept, content
        copied, length = match.stop, length + len(kept) + len(content)
        ranges[name].append(range(length - len(content), length))
    joined = np.concatenate([*parts, numbers[copied:]], dtype=np.int64)
    packed = joined.astype(np.uint32)
    if (packed != joined).any():
        raise InvalidInput(f"The result would hold {joined[packed != joined][0]}, which is no id.")
    return Expanded(from_buffers([packed.tobytes()]), ranges)


def locate(ids: _Ids, placeholders: Mapping[str, Placeholder]) -> dict[str, list[range]]:
    """Each item's range in ids that are already expanded, such as a processor's `input_ids`."""
    spelling, queues = _IdsAsString(_array(ids, "ids")), _queues(placeholders)
    ranges: dict[str, list[range]] = {name: [] for name in placeholders}
    needles: dict[tuple[int, ...], str] = {}
    sizes: dict[tuple[int, ...], int] = {}

    def look_for_next(target: tuple[int, ...]) -> None:
        needles[target] = ""
        if queues[target]:
            name, item = queues[target][0]
            content = _content(placeholders[name], name, item)
            kept = np.array(target if placeholders[name].insert else (), np.int64)
            needles[target] = spelling.of(np.concatenate([kept, content], dtype=np.int64))
            sizes[target] = len(content)

    for target in queues:
        look_for_next(target)
    gaps, end = [], 0
    for target, match in _scan(spelling.text, needles):
        name, _ = queues[target].popleft()
        ranges[name].append(match[len(match) - sizes[target] :])
        gaps.append(spelling.text[end : match.start])
        end = match.stop
        look_for_next(target)
    gaps.append(spelling.text[end:])
    for name, placeholder in placeholders.items():
        if len(ranges[name]) < len(placeholder.items):
            raise InvalidInput(
                f"The ids hold {len(ranges[name])} expanded items for {name!r}, "
                f"and {len(placeholder.items)} items were given."
            )
    for target in queues:
        needle = spelling.of(np.array(target, np.int64))
        if stray := needle and sum(gap.count(needle) for gap in gaps):
            given = sum(len(p.items) for p in placeholders.values() if _target(p) == target)
            raise InvalidInput(
                f"The ids hold {stray} placeholders for {_names(placeholders, target)} "
                f"beside the {given} items that were given."
            )
    return ranges


class _IdsAsString:
    """A string with one character for each id, and the same spelling for what is sought in it."""

    def __init__(self, ids: _Array) -> None:
        self._alphabet: _Array | None = None
        if len(ids) and (ids.min() < 0 or ids.max() >= _CHARACTERS - 1):
            self._alphabet = np.unique(ids)
            if len(self._alphabet) >= _CHARACTERS:
                raise InvalidInput(f"ids may hold at most {_CHARACTERS - 1:,} distinct numbers.")
        self.text = self.of(ids)

    def of(self, ids: _Array) -> str:
        """Empty, and so matching nothing, if the text cannot hold one of the ids."""
        if self._alphabet is not None:
            places = np.searchsorted(self._alphabet, ids)
            if (self._alphabet.take(places, mode="clip") != ids).any():
                return ""
            ids = places
        if not len(ids) or ids.min() < 0 or ids.max() >= _CHARACTERS - 1:
            return ""
        points = ids.astype(np.uint32)
        points += 1  # numpy drops the NULs at a string's end.
        return str(points.view(f"U{len(ids)}").item())


def _matches(text: str, needle: str, start: int) -> Iterator[range]:
    while needle and (at := text.find(needle, start)) >= 0:
        start = at + len(needle)
        yield range(at, start)


def _scan(text: str, needles: dict[tuple[int, ...], str]) -> Iterator[tuple[Any, range]]:
    """The matches of several needles. The caller may swap the needle that has just matched."""
    ahead = dict.fromkeys(needles, -1)  # A needle is sought again only once the scan passes it.
    end = 0
    while True:
        for key in [key for key, at in ahead.items() if at < end]:
            ahead[key] = text.find(needles[key], end) if needles[key] else -1
            if ahead[key] < 0:
                del ahead[key]
        if not ahead:
            return
        key = min(ahead, key=lambda key: (ahead[key], -len(needles[key])))
        end = ahead[key] + len(needles[key])
        yield key, range(ahead[key], end)


def _queues(placeholders: Mapping[str, Placeholder]) -> dict[Any, deque[tuple[str, Any]]]:
    """For each target, the items that wait for it, with their modality."""
    if not isinstance(placeholders, Mapping) or not all(
        isinstance(placeholder, Placeholder) for placeholder in placeholders.values()
    ):
        raise InvalidType("placeholders must map each modality's name to a Placeholder.")
    queues: dict[tuple[int, ...], deque[tuple[str, Any]]] = {}
    for name, placeholder in placeholders.items():
        if not hasattr(placeholder.items, "__len__"):
            kind = type(placeholder.items).__name__
            raise InvalidType(f"The items of {name!r} must be a sequence, not {kind}.")
        queue = queues.setdefault(_target(placeholder), deque())
        queue.extend((name, item) for item in placeholder.items)
    return queues


def _target(placeholder: Placeholder) -> tuple[int, ...]:
    return tuple(_array(placeholder.target, "target").tolist())


def _names(placeholders: Mapping[str, Placeholder], target: tuple[int, ...]) -> str:
    return " and ".join(repr(name) for name, p in placeholders.items() if _target(p) == target)


def _content(placeholder: Placeholder, name: str, item: Any) -> _Array:
    ids = item if placeholder.content is None else placeholder.content(item)
    return _array(ids, f"The content of an item of {name!r}")


def _array(ids: object, name: str) -> _Array:
    if hasattr(ids, "__array__") or isinstance(ids, array):
        numbers = np.asarray(ids)
        if numbers.ndim == 1 and numbers.dtype.kind in "iu":
            return numbers
        if numbers.shape == (0,):
            return np.empty(0, np.int64)
        raise InvalidType(
            f"{name} must be one row of integers, not {numbers.dtype} of shape {numbers.shape}."
        )
    if isinstance(ids, str | bytes | bytearray) or not isinstance(ids, Iterable):
        raise InvalidType(f"{name} must be a sequence of ids, not {type(ids).__name__}.")
    listed = ids if isinstance(ids, list) else list(ids)
    try:
        try:
            unsigned = array("I")
            unsigned.fromlist(listed)  # Twice as quick as any other way out of a list.
            return np.frombuffer(unsigned, np.uint32)
        except OverflowError:
            return np.frombuffer(array("q", listed), np.int64)
    except (TypeError, OverflowError) as error:
        raise InvalidType(f"{name} must hold integers of at most 64 bits: {error}.") from error
