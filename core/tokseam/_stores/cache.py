"""The segment cache over any bin of bytes: written behind the caller's back, and never failing."""

import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from tokseam._errors import StoreError
from tokseam._stores.seal import seal, unseal

QUEUE_LIMIT = 128 * 2**20
REST_SECONDS = 2.0  # How long a bin that failed is left alone.
_FLUSH_SECONDS = 20.0
_TICK_SECONDS = 0.05
_IDLE_SECONDS = 10.0
_ITEM_OVERHEAD = 150
_BATCH = 500

Items = Sequence[tuple[bytes, bytes]]


class Bin(Protocol):
    """Sealed values by key, within a size limit. Each call may fail with a `StoreError`."""

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def add(self, items: Items) -> None: ...

    def clear(self) -> None: ...


class SegmentCache:
    """A `SegmentStore`. One that is not `enabled` neither reads nor writes its bin."""

    _writer: threading.Thread | None

    def __init__(self, bin: Bin, location: str, *, enabled: bool) -> None:
        self._bin = bin
        self._location = location
        self._enabled = enabled
        self._warned = False
        self._readable = True
        self._rest_until = 0.0
        self._start_empty()
        _CACHES.add(self)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found: list[bytes | None] = []
        try:
            while self._enabled and self._readable and len(found) < len(keys):
                batch = keys[len(found) : len(found) + _BATCH]
                found += map(self._open, batch, self._bin.get(batch))
        except StoreError as error:
            # Only the writer tries again, so a dead store costs callers one timeout in all.
            self._readable = False
            self._fail(error)
        return found + [None] * (len(keys) - len(found))

    def put(self, items: Items) -> None:
        if not self._enabled:
            return
        with self._lock:
            for item in items:
                size = len(item[1]) + _ITEM_OVERHEAD
                if self._queued + size <= QUEUE_LIMIT:
                    self._queue.append(item)
                    self._queued += size
            if self._writer is None:
                # Not a daemon: the interpreter then waits for the last writes at exit, as
                # multiprocessing's children do, which skip atexit.
                writer = threading.Thread(target=self._run, name="tokseam-store", daemon=False)
                try:
                    writer.start()
                except RuntimeError:  # No thread can start now. The items wait for a flush.
                    return
                self._writer = writer

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._write_batch() and time.monotonic() < deadline:
            pass

    def clear(self) -> None:
        with self._writing:
            self._take(len(self._queue))
            try:
                self._bin.clear()
            except StoreError as error:
                message = f"Cannot clear the segment cache in {self._location}: {error}."
                raise StoreError(message) from error

    def close(self) -> None:
        """Flush, and let the writer go."""
        self.flush()
        with self._lock:
            self._writer = None

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._queue: deque[tuple[bytes, bytes]] = deque()
        self._queued = 0
        self._writer = None

    def _open(self, key: bytes, value: bytes | None) -> bytes | None:
        try:
            return None if value is None else bytes(unseal(b"s" + key, value))
        except StoreError as error:  # The caller encodes the segment, and its put mends the value.
            self._warn(error)
            return None

    def _run(self) -> None:
        """Poll rather than be woken: a wake-up would cost each put more than all else it does."""
        busy_at = time.monotonic()
        while self._writer in (threading.current_thread(), None):
            time.sleep(_TICK_SECONDS)
            if self._queue:
                self.flush()
                busy_at = time.monotonic()
            exiting = not threading.main_thread().is_alive()
            with self._lock:
                if self._writer is not threading.current_thread():
                    return
                if not self._queue and (exiting or time.monotonic() > busy_at + _IDLE_SECONDS):
                    self._writer = None
                    return

    def _write_batch(self) -> bool:
        """Write the oldest items. False if none were waiting."""
        with self._writing:
            if time.monotonic() < self._rest_until:
                self._take(len(self._queue))
            items = self._take(_BATCH)
            if not items:
                return False
            try:
                if not self._readable:
                    self._bin.get([items[0][0]])
                    self._readable = True
                self._bin.add([(key, seal(b"s" + key, value)) for key, value in items])
            except StoreError as error:
                self._fail(error)
            return True

    def _take(self, count: int) -> Items:
        with self._lock:
            items = [self._queue.popleft() for _ in range(min(count, len(self._queue)))]
            self._queued -= sum(len(value) + _ITEM_OVERHEAD for _, value in items)
        return items

    def _fail(self, error: StoreError) -> None:
        self._rest_until = time.monotonic() + REST_SECONDS
        self._warn(error)

    def _warn(self, error: StoreError) -> None:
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
        cache._start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_queues_to_parent)
