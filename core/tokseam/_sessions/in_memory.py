"""Keeps sessions' logs in this process, for a service or a callback handler that has no store."""

import time
from typing import NamedTuple

from tokseam._cache.budget import LOCK, Cache
from tokseam._stores.logs import LogChange, LogListing, LogRows

# A sweep for expired logs goes through the whole cache, so only one save in this time makes one.
_SWEEP_SECONDS = 10.0
_BYTES_PER_RECORD = 50  # For the header of its `bytes`, and its slot in the tuple.


class _InMemoryLog(NamedTuple):
    head: bytes
    label: bytes
    records: tuple[bytes, ...]
    size: int  # In bytes.
    expiry: float | None  # A Unix time.


class InMemorySessions:
    """A `SessionBackend` over a cache, whose limit decides how many sessions are kept.

    Each log is one entry of the cache. So it is replaced or evicted whole, and a read needs no
    lock.
    """

    def __init__(self, cache: Cache, owner: object) -> None:
        self._cache = cache
        self._owner = owner
        self._next_sweep = time.time() + _SWEEP_SECONDS

    def read(self, key: bytes, first: int) -> LogRows | None:
        log: _InMemoryLog | None = self._cache.get((self._owner, key))
        if log is None:
            return None
        return LogRows(log.head, list(log.records[first:]))

    def swap(self, key: bytes, head: bytes | None, change: LogChange) -> bool:
        now = time.time()
        with LOCK:
            log: _InMemoryLog | None = self._cache.get((self._owner, key))
            current_head = None if log is None else log.head
            if current_head != head:
                return False
            if change.label is not None or log is None:
                # The log starts over. Its label is no longer than its head.
                size = 2 * len(change.head)
                log = _InMemoryLog(b"", change.label or b"", records=(), size=size, expiry=None)
            size = log.size + len(change.record) + _BYTES_PER_RECORD
            expiry = None if change.ttl is None else now + change.ttl
            log = _InMemoryLog(change.head, log.label, (*log.records, change.record), size, expiry)
            self._cache.put((self._owner, key), log, size)
        if now > self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self.list_logs()  # This removes the expired logs.
        return True

    def remove(self, key: bytes) -> bool:
        with LOCK:
            found = self._cache.get((self._owner, key)) is not None
            self._cache.discard((self._owner, key))
        return found

    def list_logs(self) -> list[LogListing]:
        """Lists the logs that have not expired, and removes those that have."""
        listings = []
        with LOCK:
            for key, log in self._cache.items_of(self._owner):
                if not isinstance(log, _InMemoryLog) or not isinstance(key, bytes):
                    continue  # The owner is an engine, which caches other things too.
                if log.expiry is not None and self.has_expired(log.expiry):
                    self._cache.discard((self._owner, key))
                else:
                    listings.append(LogListing(key, log.head, log.label))
        return listings

    def has_expired(self, expiry: float) -> bool:
        return expiry <= time.time()
