"""What one client keeps for each of a library's objects."""

import logging
from collections.abc import Callable
from time import perf_counter
from typing import Any, Generic, TypeVar

from tokseam._base.attached import Attached
from tokseam._counters import Counters
from tokseam._engine.registry import EngineLease

T = TypeVar("T")


class Attachments(Generic[T]):
    """The objects that a drop-in, or `install`, serves. With no client it serves none."""

    def __init__(self, lease: EngineLease | None = None) -> None:
        self.lease = lease
        self._attached: Attached[T] = Attached()

    def serve(self, lease: EngineLease | None) -> None:
        """Start anew, for another client."""
        self.lease = lease
        self._attached.clear()


def built_or_none(build: Callable[[], T]) -> T | None:
    """The app would have run without an engine, so it must run if none can be built."""
    try:
        return build()
    except Exception as error:
        logging.getLogger("tokseam").warning("A tokenizer stays as it was: %s", error)
        return None


def counted(
    counters: Counters, text: object, call: Callable[..., T], /, *args: Any, **kwargs: Any
) -> T:
    """Make a call that is left to the library, and count its text as encoded."""
    started = perf_counter()
    result = call(*args, **kwargs)
    chars = chars_in(text)
    counters.count(chars, chars, started)
    return result


def chars_in(text: object) -> int:
    if isinstance(text, list | tuple):
        return sum(map(chars_in, text))
    return len(text) if isinstance(text, str) else 0
