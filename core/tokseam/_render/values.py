"""Tells plain data from everything else, and compares it as strictly as a template could.

Python's `==` is too lenient for that. It takes 1, 1.0 and True for equal, and two dicts whose keys
are in another order, though a template prints each of them differently.
"""

import gc
import marshal
import math
from collections.abc import Sequence
from itertools import compress, count
from operator import ne
from typing import Any

from tokseam._base.digest import MARSHAL_VERSION, serialized

_SCALARS = frozenset({str, int, bool, type(None)})
_PLAIN_TYPES = _SCALARS | {float, dict, list, tuple}
_BYTES_PER_REFERENCE = 16
# Data past either of these is taken to refer to itself.
_MAX_DEPTH = 200
_MAX_OBJECTS = 2**22
_NO_CONTENT = {"content": None}

# A message in a form that `==` compares strictly: everything but its text serialized, and the text.
MessageKey = tuple[bytes, str | None]


def size_if_plain(value: object, limit: float = math.inf) -> int | None:
    """Returns the value's size in bytes. It returns None past the limit, or for what is not plain.

    Plain data is what JSON can hold, and tuples. NaN is not plain, as `in` finds it by identity.
    """
    size = 0
    waiting: list[Any] = [value]
    while waiting:
        item = waiting.pop()
        kind = type(item)
        if kind is dict:
            waiting += item
            waiting += item.values()
        elif kind is list or kind is tuple:
            waiting += item
        elif kind not in _SCALARS and (kind is not float or math.isnan(item)):
            return None
        size += item.__sizeof__() + _BYTES_PER_REFERENCE
        if size > limit:
            return None
    return size


def require_plain(values: list[Any]) -> None:
    """Raises `ValueError` unless these are plain data that does not refer to itself.

    `serialized` would take exponential time over such a cycle, and lets through a NumPy array. This
    walks the data one level at a time, all in C, and so is far quicker than `size_if_plain`.
    """
    level, object_count = values, 0
    for _ in range(_MAX_DEPTH):
        object_count += len(level)
        if object_count > _MAX_OBJECTS or not _PLAIN_TYPES.issuperset(map(type, level)):
            break
        level = gc.get_referents(*level)  # The items of each list, tuple and dict.
        if not level:
            return
    raise ValueError("The data is not plain.")


def deep_copy(value: Any) -> Any:
    """Copies plain data, several times as fast as `copy.deepcopy`."""
    return marshal.loads(serialized(value))


def message_keys(messages: list[Any]) -> list[MessageKey]:
    """Returns a key for each message. It raises `ValueError` unless they are plain data.

    Most of a message is its text. That is kept beside the serialized rest, and so is never copied.
    """
    require_plain(messages)
    dumps = marshal.dumps  # This loop is much of a turn's time, so it calls marshal directly.
    keys: list[MessageKey] = []
    for message in messages:
        text = message.get("content") if type(message) is dict else None
        if type(text) is str:
            keys.append((dumps(message | _NO_CONTENT, MARSHAL_VERSION), text))
        else:
            keys.append((dumps(message, MARSHAL_VERSION), None))
    return keys


def message_from(key: MessageKey) -> Any:
    """Returns a private copy of the message that the key was made of."""
    rest, text = key
    message = marshal.loads(rest)
    if text is not None:
        message["content"] = text
    return message


def shared_length(old: Sequence[object], new: Sequence[object]) -> int:
    """Returns how many leading items are equal."""
    length = min(len(old), len(new))
    if old[:length] == new[:length]:
        return length
    differing_indices = compress(count(), map(ne, old, new))
    return next(differing_indices)
