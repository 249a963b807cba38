"""Threads and locks that neither a fork nor the interpreter's exit can trip over."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")
_MOST_THREADS = 8


class ProcessLock:
    """Gives a lock of the calling process. A fork may copy one that another thread holds."""

    def __init__(self) -> None:
        self._locks = {os.getpid(): threading.RLock()}

    def __call__(self) -> threading.RLock:
        pid = os.getpid()
        return self._locks.get(pid) or self._locks.setdefault(pid, threading.RLock())


class cached_property(Generic[T]):
    """Computes an attribute on first use and keeps it on the instance, without taking a lock.

    On Python 3.11, `functools.cached_property` holds one lock for all instances of a class while
    it computes. A child forked at that moment inherits the lock, and waits on it for good. Here,
    two threads may both compute the value, and both are given the one that was stored first.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...

    def __get__(self, instance: object, owner: type | None = None) -> Self | T:
        if instance is None:
            return self
        value: T = vars(instance).setdefault(self._name, self._compute(instance))
        return value


def map_texts(encode: Callable[[str], T], texts: Sequence[str], chars_per_thread: int) -> list[T]:
    """`encode` for each text, in as many threads as the texts repay. They end with the call.

    A pool would leave idle threads behind, and takes no work once the main thread has ended.
    """
    count = min(sum(map(len, texts)) // chars_per_thread, _MOST_THREADS, len(texts))
    if count < 2 or (count := min(count, os.cpu_count() or 1)) < 2:
        return list(map(encode, texts))
    size = -(-len(texts) // count)
    done: dict[int, list[T]] = {}

    def share(start: int) -> list[T]:
        return list(map(encode, texts[start : start + size]))

    def help_with(start: int) -> None:
        try:
            done[start] = share(start)
        except BaseException:  # The caller does this share again, and so meets the error itself.
            return

    starts, helpers = range(0, len(texts), size), []
    for start in starts[1:]:
        helper = threading.Thread(target=help_with, args=(start,), name="tokseam-encode")
        try:
            helper.start()
        except RuntimeError:  # The interpreter is ending, or has no thread to spare.
            break
        helpers.append(helper)
    try:
        done[0] = share(0)
    finally:
        for helper in helpers:
            helper.join()
    return [ids for start in starts for ids in done.get(start) or share(start)]
