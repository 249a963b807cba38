"""Session logs over any backend: what is written, and what is checked before it is believed.

A session is a head, which says where its log ends, a label, which repeats its name, and numbered
records. Each record's seal covers the nonce of the record before it, and the head holds the last
nonce, so records cannot be dropped, reordered or taken from another history unnoticed.
"""

import hashlib
import math
import os
import reprlib
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from tokseam._counters import Counters
from tokseam._errors import SessionConflict, StoreError
from tokseam._stores.contract import NONCE_BYTES, Log, Version
from tokseam._stores.envelope import Damaged, NewerFormat, seal, unseal

_HEAD = struct.Struct("<8sQ8sdd")  # epoch, count, nonce, ttl, expiry; the name follows.
_PAST_EVERY_RECORD = 2**53


@dataclass(frozen=True)
class LogRows:
    head: bytes | None
    records: list[bytes]


@dataclass(frozen=True)
class LogChange:
    head: bytes
    label: bytes | None  # Given when the log starts over: whatever the key held is removed first.
    index: int
    record: bytes
    ttl: float | None


class SessionBackend(Protocol):
    """Sealed values by session key. Each call is atomic, and fails with a `StoreError`."""

    def read(self, key: bytes, first: int) -> LogRows | None:
        """The head and the records from number `first` on, or None if the key holds nothing."""

    def swap(self, key: bytes, head: bytes | None, change: LogChange) -> bool:
        """Make the change if the key's head is still `head`."""

    def remove(self, key: bytes) -> bool: ...

    def index(self) -> list[tuple[bytes, bytes | None, bytes | None]]:
        """Every key, with its head and its label."""

    def has_expired(self, expiry: float) -> bool: ...


@dataclass(frozen=True)
class LogHead:
    name: str
    version: Version
    ttl: float | None
    expiry: float

    @classmethod
    def parse(cls, key: bytes, value: bytes | None) -> "LogHead":
        if value is None:
            raise Damaged("its head is missing")
        payload = unseal(b"h" + key, value)
        if len(payload) < _HEAD.size:
            raise Damaged("its head is cut short")
        epoch, count, nonce, ttl, expiry = _HEAD.unpack_from(payload)
        name = _decode(payload[_HEAD.size :])
        return cls(name, Version(epoch, count, nonce), None if ttl == math.inf else ttl, expiry)


class SessionLogs:
    """A `SessionStore`."""

    def __init__(self, backend: SessionBackend, location: str, counters: Counters) -> None:
        self._backend = backend
        self._location, self._counters = location, counters

    def read(self, name: str, since: Version | None = None) -> Log | None:
        key = _key(name)
        with self._failing_to("read", name):
            if since is not None:
                # A log that has left `since` behind looks damaged from there. A full read decides.
                with suppress(Damaged):
                    return self._read(key, since)
            return self._read(key, None)

    def version(self, name: str) -> Version | None:
        key = _key(name)
        with self._failing_to("read", name):
            rows = self._backend.read(key, _PAST_EVERY_RECORD)
            head = self._living(key, rows.head) if rows else None
        return head.version if head else None

    def write(
        self,
        name: str,
        base: Version | None,
        record: bytes,
        *,
        restart: bool,
        ttl: float | None,
        nonce: bytes | None = None,
    ) -> Version:
        key = _key(name)
        start = Version(epoch := os.urandom(NONCE_BYTES), 0, epoch) if restart or not base else base
        version = Version(start.epoch, start.count + 1, nonce or os.urandom(NONCE_BYTES))
        life = math.inf if ttl is None else ttl
        head = _HEAD.pack(version.epoch, version.count, version.nonce, life, time.time() + life)
        change = LogChange(
            head=seal(b"h" + key, head + _encode(name)),
            label=None if start.count else seal(b"n" + key, _encode(name)),
            index=start.count,
            record=seal(_place(key, start.count, start.nonce), version.nonce + record),
            ttl=ttl,
        )
        with self._failing_to("save", name):
            rows = self._backend.read(key, _PAST_EVERY_RECORD)
            found = rows and self._living(key, rows.head)
            heads = [rows.head if rows else None]
            if rows and not found:
                heads.append(None)  # An expired head may be swept before the swap.
            if (found and found.version) == base and any(
                self._backend.swap(key, expected, change) for expected in heads
            ):
                return version
        cause = "was deleted or expired" if base and not found else "was saved by another handle"
        raise SessionConflict(
            f"Session {reprlib.repr(name)} {cause} after this handle read it. This handle keeps "
            "its text: open the name again and call update() with it."
        )

    def delete(self, name: str) -> bool:
        key = _key(name)
        with self._failing_to("delete", name):
            expired = False
            if rows := self._backend.read(key, _PAST_EVERY_RECORD):
                with suppress(Damaged, NewerFormat):
                    expired = self._living(key, rows.head) is None
            return self._backend.remove(key) and not expired

    def names(self) -> list[str]:
        names = []
        with self._failing_to("list the sessions", None):
            for key, value, label in self._backend.index():
                try:
                    if head := self._living(key, value):
                        names.append(head.name)
                except (Damaged, NewerFormat):
                    if label is None:
                        raise
                    names.append(_decode(unseal(b"n" + key, label)))
        return sorted(names)

    def _living(self, key: bytes, value: bytes | None) -> LogHead | None:
        head = LogHead.parse(key, value)
        return None if self._backend.has_expired(head.expiry) else head

    def _read(self, key: bytes, since: Version | None) -> Log | None:
        first = since.count if since else 0
        rows = self._backend.read(key, first)
        if rows is None or (head := self._living(key, rows.head)) is None:
            return None
        found = first + len(rows.records)
        if found != head.version.count:
            raise Damaged(f"its log has {found} records where {head.version.count} were saved")
        nonce = since.nonce if since else head.version.epoch
        records = []
        for index, value in enumerate(rows.records, first):
            payload = unseal(_place(key, index, nonce), value)
            nonce = bytes(payload[:NONCE_BYTES])
            records.append(bytes(payload[NONCE_BYTES:]))
        if nonce != head.version.nonce:
            raise Damaged("its log does not end at its head")
        return Log(head.version, records, head.ttl)

    @contextmanager
    def _failing_to(self, action: str, name: str | None) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._counters.store_errors += 1
            subject = action if name is None else f"{action} session {reprlib.repr(name)}"
            cause = str(error)
            if isinstance(error, Damaged):
                mend = "Restore it from a backup, or delete what is damaged"
                cause = f"the store is damaged: {error}. {mend}"
            elif isinstance(error, NewerFormat):
                cause = f"{error}. Upgrade tokseam; if no newer one wrote here, this is damage"
            raise StoreError(f"Cannot {subject} in {self._location}: {cause}.") from error


def _encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")


def _decode(name: memoryview) -> str:
    try:
        return str(name, "utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise Damaged("a name is not UTF-8") from None


def _key(name: str) -> bytes:
    """Names never reach a path, a pattern or a query: only their digests do."""
    return hashlib.sha256(_encode(name)).digest()


def _place(key: bytes, index: int, previous_nonce: bytes) -> bytes:
    return b"r" + key + index.to_bytes(8, "big") + previous_nonce
