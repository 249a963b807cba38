"""Provides threads and locks that neither a fork nor the interpreter's exit can trip over."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")
_MOST_THREADS = 8  # Each call starts its own, so one call should not take all of a large machine.


class ProcessLock:
    """A reentrant lock of which each process has its own. Use it as `with lock():`.

    A fork may copy a lock that another thread holds, and the child would wait on it for good. So
    this suits only data that is whole at every moment. For other data, see `forks`.
    """

    def __init__(self) -> None:
        self._locks = {os.getpid(): threading.RLock()}

    def __call__(self) -> threading.RLock:
        pid = os.getpid()
        lock = self._locks.get(pid)
        if lock is None:  # If two threads get here, `setdefault` gives both the same lock.
            lock = self._locks.setdefault(pid, threading.RLock())
        return lock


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
    """Returns `encode(text)` for each text, from as many threads as the texts repay.

    The threads end with the call. A pool would leave idle threads behind, and takes no work once
    the main thread has ended.

    Args:
        chars_per_thread: The least text for which it is worth starting a thread.
    """
    thread_count = min(sum(map(len, texts)) // chars_per_thread, _MOST_THREADS, len(texts))
    if thread_count > 1:  # Most calls are small, and are spared asking the system.
        thread_count = min(thread_count, os.cpu_count() or 1)
    if thread_count < 2:
        return list(map(encode, texts))
    return _map_in_threads(encode, texts, thread_count)


def _map_in_threads(encode: Callable[[str], T], texts: Sequence[str], thread_count: int) -> list[T]:
    """Has each of so many new threads take the next text until none is left.

    The calling thread only waits. tiktoken chooses its regex's working memory by the thread's
    number. Threads that start together keep out of each other's way, but one new thread in four
    gets in the way of an older one, and both then run at half speed.
    """
    waiting = deque(enumerate(texts))
    done: dict[int, T] = {}  # By the text's index.

    def work() -> None:
        # An `IndexError` says that no text is left. Any other is met again by the caller, below.
        with suppress(BaseException):
            while True:
                index, text = waiting.popleft()
                done[index] = encode(text)

    threads = []
    try:
        with suppress(RuntimeError):  # The interpreter is ending, or has no thread to spare.
            for _ in range(thread_count):
                thread = threading.Thread(target=work, name="tokseam-encode")
                thread.start()
                threads.append(thread)
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()  # If the caller is interrupted, the threads need not go on.
    return [done[index] if index in done else encode(text) for index, text in enumerate(texts)]
