"""The segment cache over any backend: written behind the caller's back, and never failing."""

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

QUEUE_LIMIT = 128 * 2**20
REST_SECONDS = 2.0  # How long a backend that failed is left alone.
_FLUSH_SECONDS = 20.0
_GATHER_SECONDS = 0.05  # How long a writer waits for more items before it starts.
_ITEM_OVERHEAD = 150
_BATCH = 490  # Items. Each binds two variables, and SQLite before 3.32 allows 999.

Items = Sequence[tuple[bytes, bytes]]


class _Batch(NamedTuple):
    items: Items
    start: int  # Bytes queued before it, since the queue was last empty,
    end: int  # and with it.


class SegmentBackend(Protocol):
    """Sealed values by key, within a size limit. Each call may fail with a `StoreError`."""

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def add(self, items: Items) -> None: ...

    def clear(self) -> None: ...


class SegmentCache:
    """A `SegmentStore`. One that is not `enabled` neither reads nor writes its backend.

    A writer thread lives only until the queue is empty, so an app that joins its threads never
    waits for an idle one. `put` takes no lock for an exception or a signal handler to trip on.
    """

    def __init__(
        self, backend: SegmentBackend, location: str, counters: Counters, *, enabled: bool
    ) -> None:
        self._backend = backend
        self._location, self._counters = location, counters
        self._enabled = enabled
        self._warned = False
        self._readable = True
        self._rest_until = 0.0
        self._next_write = 0.0
        self.start_empty()
        _CACHES.add(self)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found: list[bytes | None] = []
        try:
            while self._enabled and self._readable and len(found) < len(keys):
                batch = keys[len(found) : len(found) + _BATCH]
                found += map(self._open, batch, self._backend.get(batch))
        except StoreError as error:
            # Only the writer tries again, so a dead store costs callers one timeout in all.
            self._readable = False
            self._fail(error)
        return found + [None] * (len(keys) - len(found))

    def put(self, items: Items) -> None:
        if not self._enabled:
            return
        for at in range(0, len(items), _BATCH):
            self._enqueue(items[at : at + _BATCH])
        now = time.monotonic()
        if now < self._next_write:
            return
        try:
            if threading.main_thread().is_alive():
                # Not a daemon: the interpreter then waits for the last writes at exit, as
                # multiprocessing's children do, which skip atexit.
                threading.Thread(
                    target=self._write_soon, name="tokseam-store", daemon=False
                ).start()
                self._next_write = now + _GATHER_SECONDS
                return
        except RuntimeError:
            pass
        self.flush()  # The process is ending, or has no thread to spare.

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
        """Forget the queue and its writer, as a forked child must."""
        self._writing = threading.RLock()
        self._queue: deque[_Batch] = deque()
        self._next_write = 0.0  # Until then, a writer that has not yet looked is waiting.

    def _enqueue(self, items: Items) -> None:
        try:
            oldest, start = self._queue[0].start, self._queue[-1].end
        except IndexError:
            oldest = start = 0
        end = start + sum(len(value) + _ITEM_OVERHEAD for _, value in items)
        if end - oldest <= QUEUE_LIMIT:
            self._queue.append(_Batch(items, start, end))

    def _open(self, key: bytes, value: bytes | None) -> bytes | None:
        try:
            return None if value is None else bytes(unseal(b"s" + key, value))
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
        """Write the oldest items, or drop them all while the backend is left alone."""
        if time.monotonic() < self._rest_until:
            self._queue.clear()
        items: list[tuple[bytes, bytes]] = []
        with suppress(IndexError):
            while len(items) + len(self._queue[0].items) <= _BATCH:
                items += self._queue.popleft().items
        try:
            if items and not self._readable:
                self._backend.get([items[0][0]])
                self._readable = True
            if items:
                self._backend.add([(key, seal(b"s" + key, value)) for key, value in items])
        except StoreError as error:
            self._fail(error)

    def _fail(self, error: StoreError) -> None:
        self._rest_until = time.monotonic() + REST_SECONDS
        self._warn(error)

    def _warn(self, error: StoreError) -> None:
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
