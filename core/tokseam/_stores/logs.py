"""Keeps sessions' logs over any backend, and checks what it reads before it is believed.

A session is stored as three kinds of sealed value:

- Its *head* says where the log ends, and when it expires. A save replaces the head only if it is
  still the one that was read, which is how two writers learn of their conflict.
- Its *label* repeats its name, so that a session with a damaged head can still be listed.
- Its *records* are numbered from 0, and each has a random nonce.

Each record's seal covers the nonce of the record before it, and the head holds the last nonce. So
records cannot be dropped, reordered or taken from another history unnoticed.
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
from typing import NamedTuple, Protocol

from tokseam._counters import Counters
from tokseam._errors import SessionConflict, StoreError
from tokseam._stores.contract import NONCE_BYTES, Log, Version
from tokseam._stores.envelope import Damaged, NewerFormat, seal, unseal

_HEAD = struct.Struct("<8sQ8sdd")  # epoch, count, nonce, ttl, expiry; the name follows.
# A read from this index on gives the head alone. Redis's Lua can still hold the number exactly.
_PAST_EVERY_RECORD = 2**53


@dataclass(frozen=True)
class LogRows:
    """A session's values as a backend holds them: sealed, and not yet checked."""

    head: bytes | None  # None if it is lost, though something else of the session is there.
    records: list[bytes]


class LogListing(NamedTuple):
    """One session in a backend's list. Damage may have taken either of its sealed values."""

    key: bytes
    head: bytes | None
    label: bytes | None


@dataclass(frozen=True)
class LogChange:
    """The sealed values that one save writes."""

    head: bytes
    label: bytes | None  # Given when the log starts over: whatever the key held is removed first.
    index: int  # The record's number in the log.
    record: bytes
    ttl: float | None


class SessionBackend(Protocol):
    """Holds sealed values by session key. Each call is atomic, and may raise a `StoreError`."""

    def read(self, key: bytes, first: int) -> LogRows | None:
        """Returns the head and the records from index `first` on, or None if the key is unused."""

    def swap(self, key: bytes, head: bytes | None, change: LogChange) -> bool:
        """Makes the change if the key's head is still `head`, and tells whether it did."""

    def remove(self, key: bytes) -> bool:
        """Removes all that the key holds, and tells whether that was anything."""

    def list_logs(self) -> list[LogListing]:
        """Lists every session. Some may have expired."""

    def has_expired(self, expiry: float) -> bool:
        """Tells whether a session that is still stored, with this expiry, counts as gone."""


@dataclass(frozen=True)
class LogHead:
    """What a session's head says."""

    name: str
    version: Version
    ttl: float | None
    expiry: float  # A Unix time, or infinity.

    @classmethod
    def parse(cls, key: bytes, value: bytes | None) -> "LogHead":
        """Reads a sealed head. Raises `Damaged` or `NewerFormat`."""
        if value is None:
            raise Damaged("its head is missing")
        payload = unseal(b"h" + key, value)
        if len(payload) < _HEAD.size:
            raise Damaged("its head is cut short")
        epoch, count, nonce, ttl, expiry = _HEAD.unpack_from(payload)
        name = _decode(payload[_HEAD.size :])
        if ttl == math.inf:
            ttl = None
        return cls(name, Version(epoch, count, nonce), ttl, expiry)


class SessionLogs:
    """A `SessionStore` over a backend. That protocol says what each public method does.

    Args:
        location: Names the store in messages.
    """

    def __init__(self, backend: SessionBackend, location: str, counters: Counters) -> None:
        self._backend = backend
        self._location = location
        self._counters = counters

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
            head = self._live_head(key, rows)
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
        if base is None or restart:
            epoch = os.urandom(NONCE_BYTES)
            previous = Version(epoch, count=0, nonce=epoch)  # The chain of nonces starts here.
        else:
            previous = base
        if not nonce:
            nonce = os.urandom(NONCE_BYTES)
        version = Version(previous.epoch, previous.count + 1, nonce)

        lifetime = math.inf if ttl is None else ttl
        head = _HEAD.pack(version.epoch, version.count, nonce, lifetime, time.time() + lifetime)
        label = None
        if previous.count == 0:
            label = seal(b"n" + key, _encode(name))
        change = LogChange(
            head=seal(b"h" + key, head + _encode(name)),
            label=label,
            index=previous.count,
            record=seal(_record_context(key, previous.count, previous.nonce), nonce + record),
            ttl=ttl,
        )
        self._commit(name, key, base, change)
        return version

    def delete(self, name: str) -> bool:
        key = _key(name)
        with self._failing_to("delete", name):
            rows = self._backend.read(key, _PAST_EVERY_RECORD)
            had_expired = False
            with suppress(Damaged, NewerFormat):  # Such a session must be removable too.
                had_expired = rows is not None and self._live_head(key, rows) is None
            was_removed = self._backend.remove(key)
            return was_removed and not had_expired

    def names(self) -> list[str]:
        names = []
        with self._failing_to("list the sessions", None):
            for key, sealed_head, label in self._backend.list_logs():
                try:
                    head = LogHead.parse(key, sealed_head)
                    if not self._backend.has_expired(head.expiry):
                        names.append(head.name)
                except (Damaged, NewerFormat):
                    if label is None:
                        raise
                    names.append(_decode(unseal(b"n" + key, label)))
        return sorted(names)

    def _commit(self, name: str, key: bytes, base: Version | None, change: LogChange) -> None:
        """Makes the change if the log is still at `base`, or else raises `SessionConflict`."""
        with self._failing_to("save", name):
            rows = self._backend.read(key, _PAST_EVERY_RECORD)
            head = self._live_head(key, rows)
            current = head.version if head else None
            if current == base:
                sealed_head = rows.head if rows else None
                if self._backend.swap(key, sealed_head, change):
                    return
                # An expired head may have been swept between the read and the swap.
                had_expired = rows is not None and head is None
                if had_expired and self._backend.swap(key, None, change):
                    return

        cause = "was saved by another handle"
        if base is not None and head is None:
            cause = "was deleted or expired"
        raise SessionConflict(
            f"Session {reprlib.repr(name)} {cause} after this handle read it. This handle keeps "
            "its text: open the name again and call update() with it."
        )

    def _live_head(self, key: bytes, rows: LogRows | None) -> LogHead | None:
        """Returns the session's head, or None if there is no session or it has expired."""
        if rows is None:
            return None
        head = LogHead.parse(key, rows.head)
        if self._backend.has_expired(head.expiry):
            return None
        return head

    def _read(self, key: bytes, since: Version | None) -> Log | None:
        """Reads the records after `since`, and checks that their chain ends in the head."""
        first = since.count if since else 0
        rows = self._backend.read(key, first)
        head = self._live_head(key, rows)
        if rows is None or head is None:
            return None
        found = first + len(rows.records)
        if found != head.version.count:
            raise Damaged(f"its log has {found} records where {head.version.count} were saved")
        nonce = since.nonce if since else head.version.epoch
        records = []
        for index, value in enumerate(rows.records, first):
            payload = unseal(_record_context(key, index, nonce), value)
            nonce = bytes(payload[:NONCE_BYTES])
            records.append(bytes(payload[NONCE_BYTES:]))
        if nonce != head.version.nonce:
            raise Damaged("its log does not end at its head")
        return Log(head.version, records, head.ttl)

    @contextmanager
    def _failing_to(self, action: str, name: str | None) -> Iterator[None]:
        """Counts a `StoreError`, and raises it again with what failed, where, and what to do."""
        try:
            yield
        except StoreError as error:
            self._counters.store_errors += 1
            subject = action
            if name is not None:
                subject += f" session {reprlib.repr(name)}"
            cause = str(error)
            if isinstance(error, Damaged):
                advice = "Restore it from a backup, or delete what is damaged"
                cause = f"the store is damaged: {error}. {advice}"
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
    """Returns a session's key. It is a digest, so no name reaches a path, a pattern or a query."""
    return hashlib.sha256(_encode(name)).digest()


def _record_context(key: bytes, index: int, previous_nonce: bytes) -> bytes:
    """Returns what a record is sealed for: its session, its index, and the record before it."""
    return b"r" + key + index.to_bytes(8, "big") + previous_nonce
