"""What every store promises. A store holds bytes, and knows nothing of text or ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeGuard

from tokseam._counters import Counters

NONCE_BYTES = 8


@dataclass(frozen=True)
class Version:
    """A point in a session's log."""

    epoch: bytes  # Random, and new whenever the log starts over, so that a version never recurs.
    count: int  # Records in the log.
    nonce: bytes = (
        b""  # Random for each write: a log restored from a backup may reach `count` anew.
    )


@dataclass(frozen=True)
class Log:
    version: Version
    records: list[bytes]  # The last records of the log: all of them if there are `version.count`.
    ttl: float | None


@dataclass(frozen=True)
class Usage:
    sessions: int
    session_bytes: int
    segments: int
    segment_bytes: int


class SessionStore(Protocol):
    """The user's data: an ordered log of records for each name. Any failure is a `StoreError`."""

    def read(self, name: str, since: Version | None = None) -> Log | None:
        """One consistent view of the log, or None if there is no such session.

        If the log still passes through `since`, only the later records are read.
        """

    def version(self, name: str) -> Version | None:
        """Where the log ends, or None if there is no such session."""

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
        """Add a record, durably and atomically, or with `restart` replace the log by it.

        Raises `SessionConflict` unless the log is at `base` (None: does not exist). The session
        expires `ttl` seconds from now, or never. A caller that chooses the new version's `nonce`
        can recognise its write later.
        """

    def delete(self, name: str) -> bool:
        """Remove a session, even a damaged one. False if there was none."""

    def names(self) -> list[str]:
        """The sessions that have not expired, sorted."""


class SegmentStore(Protocol):
    """Disposable values by key. A failure is a miss with one warning, never an error."""

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def put(self, items: Sequence[tuple[bytes, bytes]]) -> None:
        """Queue the items and return at once: they are written off the caller's path."""

    def flush(self) -> None:
        """Wait, for a bounded time, until what was queued is written."""

    def clear(self) -> None:
        """Remove every value. The user asked for it, so here a failure is a `StoreError`."""


class Store(Protocol):
    """Sessions and a segment cache in one place."""

    counters: Counters  # For its errors, which may happen in the background.
    lookup_ms: float  # About what one look in its segment cache takes.

    @property
    def location(self) -> str:
        """The folder, or the URL without its credentials: fit to print."""

    @property
    def sessions(self) -> SessionStore: ...

    @property
    def segments(self) -> SegmentStore: ...

    def usage(self) -> Usage:
        """How much the store holds, and about how much space that takes."""

    def close(self) -> None:
        """Flush and release files or connections. A later call opens them again."""


def is_system_error(error: BaseException) -> TypeGuard[OSError]:
    """False for the TimeoutError that an app raises from its alarm handler, which must reach it."""
    return isinstance(error, OSError) and error.errno is not None
