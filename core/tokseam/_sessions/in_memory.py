"""Sessions that end with the process, for the service and the callback handler with no store."""

import time
from typing import NamedTuple

from tokseam._cache.budget import LOCK, Cache
from tokseam._stores.logs import LogChange, LogRows

_SWEEP_SECONDS = 10.0
_PER_RECORD = 50  # Bytes beside the record's own.


class _InMemoryLog(NamedTuple):
    head: bytes
    label: bytes
    records: tuple[bytes, ...]
    size: int
    expiry: float | None


class InMemorySessions:
    """A `SessionBackend` over a cache, whose limit decides how many sessions are kept."""

    def __init__(self, cache: Cache, owner: object) -> None:
        self._cache, self._owner = cache, owner
        self._next_sweep = time.time() + _SWEEP_SECONDS

    def read(self, key: bytes, first: int) -> LogRows | None:
        log: _InMemoryLog | None = self._cache.get((self._owner, key))
        return log and LogRows(log.head, list(log.records[first:]))

    def swap(self, key: bytes, head: bytes | None, change: LogChange) -> bool:
        now = time.time()
        with LOCK:
            log: _InMemoryLog | None = self._cache.get((self._owner, key))
            if (log and log.head) != head:
                return False
            if change.label is not None or log is None:
                log = _InMemoryLog(b"", change.label or b"", (), 2 * len(change.head), None)
            size = log.size + len(change.record) + _PER_RECORD
            expiry = None if change.ttl is None else now + change.ttl
            log = _InMemoryLog(change.head, log.label, (*log.records, change.record), size, expiry)
            self._cache.put((self._owner, key), log, size)
        if now > self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self.index()
        return True

    def remove(self, key: bytes) -> bool:
        with LOCK:
            found = self._cache.get((self._owner, key)) is not None
            self._cache.discard((self._owner, key))
        return found

    def index(self) -> list[tuple[bytes, bytes | None, bytes | None]]:
        """Also removes what has expired."""
        living: list[tuple[bytes, bytes | None, bytes | None]] = []
        with LOCK:
            for key, log in self._cache.items_of(self._owner):
                if isinstance(log, _InMemoryLog) and isinstance(key, bytes):
                    if log.expiry is not None and self.has_expired(log.expiry):
                        self._cache.discard((self._owner, key))
                    else:
                        living.append((key, log.head, log.label))
        return living

    def has_expired(self, expiry: float) -> bool:
        return expiry <= time.time()
