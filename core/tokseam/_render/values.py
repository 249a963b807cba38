"""Tells plain data from all else, and compares it as strictly as a template can tell it apart."""

import marshal
import math
from collections.abc import Sequence
from itertools import chain, compress, count
from operator import ne
from typing import Any

_SCALARS = frozenset({str, int, bool, type(None)})
_NO_CONTENT = {"content": None}

Spelling = tuple[bytes, str | None]


def size_if_plain(value: Any, limit: float = math.inf) -> int | None:
    """The value's bytes. None if they pass the limit, or if it is anything but JSON-like data.

    No template that we run can change plain data. NaN is not plain: `in` finds it by identity.
    """
    size, waiting = 0, [value]
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if kind is dict:
            waiting += value
            waiting += value.values()
        elif kind is list or kind is tuple:
            waiting += value
        elif kind not in _SCALARS and (kind is not float or math.isnan(value)):
            return None
        size += value.__sizeof__() + 16
        if size > limit:
            return None
    return size


def spelled(value: Any) -> bytes:
    """Bytes that differ for 1, 1.0 and True, and for another order of keys. They are never stored.

    Raises `ValueError` for most that is not plain. Version 2 ignores which objects are shared.
    """
    return marshal.dumps(value, 2)


def spellings_of(messages: list[Any]) -> list[Spelling]:
    """A text as content is most of a message, and is compared as it is, without being copied."""
    dumps = marshal.dumps
    return [
        (dumps(message | _NO_CONTENT, 2), text)
        if type(message) is dict and type(text := message.get("content")) is str
        else (dumps(message, 2), None)
        for message in messages
    ]


def outline_of(messages: list[Any]) -> object:
    """A compact key for a block of messages: equal for two only if their spellings are."""
    if set(map(type, messages)) != {dict}:
        return None
    values = list(chain.from_iterable(map(dict.values, messages)))
    keys, sizes = list(chain.from_iterable(messages)), list(map(len, messages))
    others = spelled((keys, sizes, [value for value in values if type(value) is not str]))
    return others, [value if type(value) is str else None for value in values]


def copy_of(spelling: Spelling) -> Any:
    message, text = marshal.loads(spelling[0]), spelling[1]
    return message if text is None else message | {"content": text}


def shared_length(old: Sequence[Any], new: Sequence[Any]) -> int:
    """How many leading items are equal."""
    size = min(len(old), len(new))
    return size if old[:size] == new[:size] else next(compress(count(), map(ne, old, new)))
