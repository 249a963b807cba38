"""Runs the segment cache over any backend. It writes in the background, and a failure is a miss."""

import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from tokseam._counters import Counters
from tokseam._errors import StoreError
from tokseam._stores.envelope import seal, unseal

# Past this many queued bytes, new items are dropped, so that a slow store cannot fill the memory.
QUEUE_LIMIT = 128 * 2**20
_BYTES_PER_ITEM = 150  # What a queued item takes beside its value: its key, a tuple and headers.
# A backend that failed is left alone for this long, so that not every batch waits for a timeout.
REST_SECONDS = 2.0
# `flush` starts no batch after this long, so that a slow store cannot hold up its caller for good.
_FLUSH_SECONDS = 20.0
# A writer waits this long before it starts, so that a burst of calls shares a thread and a commit.
_GATHER_SECONDS = 0.05
_BATCH_ITEMS = 490  # Each item binds two variables, and SQLite before 3.32 allows 999.

Items = Sequence[tuple[bytes, bytes]]  # Keys with their values.


class _Batch(NamedTuple):
    """Items that wait to be written.

    The queue's size is the last batch's `end` less the first one's `start`. A running total would
    need a lock.
    """

    items: Items
    start: int  # Bytes queued before it, since the queue was last empty,
    end: int  # and with it.


class SegmentBackend(Protocol):
    """Holds sealed values by key, within a size limit. Each call may raise a `StoreError`."""

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def add(self, items: Items) -> None: ...

    def clear(self) -> None: ...


class SegmentCache:
    """A `SegmentStore` over a backend.

    `put` only queues its items, and starts a thread to write them. It takes no lock for an
    exception or a signal handler to trip on. The thread lives only until the queue is empty, so an
    app that joins its threads never waits for an idle one.

    Args:
        location: Names the store in messages.
        enabled: If false, `get` and `put` do not touch the backend.
    """

    def __init__(
        self, backend: SegmentBackend, location: str, counters: Counters, *, enabled: bool
    ) -> None:
        self._backend = backend
        self._location = location
        self._counters = counters
        self._enabled = enabled
        self._warned = False
        self._readable = True  # False from a failed read until the writer has seen one work.
        self._rest_until = 0.0  # Until then, queued items are dropped instead of written.
        self._next_write = 0.0
        self.start_empty()
        _CACHES.add(self)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found: list[bytes | None] = []
        try:
            while self._enabled and self._readable and len(found) < len(keys):
                batch = keys[len(found) : len(found) + _BATCH_ITEMS]
                found += map(self._unsealed, batch, self._backend.get(batch))
        except StoreError as error:
            # Only the writer tries again, so a dead store costs callers one timeout in all.
            self._readable = False
            self._fail(error)
        return found + [None] * (len(keys) - len(found))

    def put(self, items: Items) -> None:
        if not self._enabled:
            return
        for start in range(0, len(items), _BATCH_ITEMS):
            self._enqueue(items[start : start + _BATCH_ITEMS])
        now = time.monotonic()
        if now < self._next_write:  # A writer has yet to look at the queue, and will find these.
            return
        if self._start_writer():
            self._next_write = now + _GATHER_SECONDS
        else:
            self.flush()

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        with self._writing:
            while self._queue and time.monotonic() < deadline:
                self._write_batch()

    def clear(self) -> None:
        with self._writing:
            self._queue.clear()
            try:
                self._backend.clear()
            except StoreError as error:
                message = f"Cannot clear the segment cache in {self._location}: {error}."
                raise StoreError(message) from error

    def start_empty(self) -> None:
        """Forgets the queue and its writer, as a forked child must: its parent writes those."""
        self._writing = threading.RLock()
        self._queue: deque[_Batch] = deque()
        self._next_write = 0.0  # Until then, a writer that has not yet looked is waiting.

    def _enqueue(self, items: Items) -> None:
        """Queues one batch, or drops it if the queue is full."""
        try:
            oldest = self._queue[0].start
            start = self._queue[-1].end
        except IndexError:  # The writer may empty the queue at any moment, so we cannot ask first.
            oldest = start = 0
        end = start + sum(len(value) + _BYTES_PER_ITEM for _, value in items)
        if end - oldest <= QUEUE_LIMIT:
            self._queue.append(_Batch(items, start, end))

    def _start_writer(self) -> bool:
        """Starts a writer, or returns False if the process is ending or has no thread to spare."""
        try:
            if not threading.main_thread().is_alive():
                return False
            # It is no daemon, so the interpreter waits for the last writes at exit. That holds in
            # multiprocessing's children too, which skip atexit.
            threading.Thread(target=self._write_soon, name="tokseam-store", daemon=False).start()
        except RuntimeError:
            return False
        return True

    def _unsealed(self, key: bytes, value: bytes | None) -> bytes | None:
        """Returns a stored value's payload, or None if the value is missing or damaged."""
        if value is None:
            return None
        try:
            return bytes(unseal(b"s" + key, value))
        except StoreError as error:  # The caller encodes the segment, and its put mends the value.
            self._warn(error)
            return None

    def _write_soon(self) -> None:
        time.sleep(_GATHER_SECONDS)
        # Whoever holds the lock looks at the queue again before it leaves.
        while self._queue and self._writing.acquire(blocking=False):
            try:
                self._write_batch()
            finally:
                self._writing.release()

    def _write_batch(self) -> None:
        """Writes the oldest items, or drops them all while the backend is left alone."""
        if time.monotonic() < self._rest_until:
            self._queue.clear()
        items: list[tuple[bytes, bytes]] = []
        with suppress(IndexError):  # The queue has run empty.
            while len(items) + len(self._queue[0].items) <= _BATCH_ITEMS:
                items += self._queue.popleft().items
        if not items:
            return
        try:
            if not self._readable:  # Try a read here, where no caller waits for it.
                first_key, _ = items[0]
                self._backend.get([first_key])
                self._readable = True
            self._backend.add([(key, seal(b"s" + key, value)) for key, value in items])
        except StoreError as error:
            self._fail(error)

    def _fail(self, error: StoreError) -> None:
        self._rest_until = time.monotonic() + REST_SECONDS
        self._warn(error)

    def _warn(self, error: StoreError) -> None:
        """Counts an error. Only the first is logged, as a store that is down fails every call."""
        self._counters.store_errors += 1
        if not self._warned:
            self._warned = True
            logging.getLogger("tokseam").warning(
                "The segment cache in %s failed: %s. Ids stay exact: what it cannot supply is "
                "encoded again.",
                self._location,
                error,
            )


_CACHES: "weakref.WeakSet[SegmentCache]" = weakref.WeakSet()


def _leave_queues_to_parent() -> None:
    for cache in _CACHES:
        cache.start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_queues_to_parent)
