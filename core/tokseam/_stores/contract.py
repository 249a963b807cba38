"""Says what every store promises. A store holds bytes, and knows nothing of text or ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeGuard

from tokseam._counters import Counters

NONCE_BYTES = 8  # With 64 random bits, two writes to one log will not have the same by chance.


@dataclass(frozen=True)
class Version:
    """A point in a session's log."""

    epoch: bytes  # Random, and new whenever the log starts over, so that a version never recurs.
    count: int  # Records in the log.
    # Random for each write, as a log that was restored from a backup may reach `count` anew.
    nonce: bytes = b""


@dataclass(frozen=True)
class Log:
    """What one read of a session found."""

    version: Version
    records: list[bytes]  # The last records of the log: all of them if there are `version.count`.
    ttl: float | None


@dataclass(frozen=True)
class Usage:
    """How many sessions and segments a store holds, and about how much space they take."""

    sessions: int
    session_bytes: int
    segments: int
    segment_bytes: int


class SessionStore(Protocol):
    """Holds the user's data: a log of records for each name. Any failure raises a `StoreError`."""

    def read(self, name: str, since: Version | None = None) -> Log | None:
        """Returns one consistent view of the log, or None if there is no such session.

        If the log still passes through `since`, only the later records are read.
        """

    def version(self, name: str) -> Version | None:
        """Returns where the log ends, or None if there is no such session."""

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
        """Adds a record, durably and atomically, or with `restart` replaces the log by it.

        Raises `SessionConflict` unless the log is at `base` (None: does not exist). The session
        expires `ttl` seconds from now, or never. A caller that chooses the new version's `nonce`
        can recognise its write later.
        """

    def delete(self, name: str) -> bool:
        """Removes a session, even a damaged one, and tells whether there was one."""

    def names(self) -> list[str]:
        """Returns the names of the sessions that have not expired, sorted."""


class SegmentStore(Protocol):
    """Holds disposable values by key. A failure is a miss with one warning, never an error."""

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Returns each key's value, or None where it has none."""

    def put(self, items: Sequence[tuple[bytes, bytes]]) -> None:
        """Queues the items and returns at once. They are written in the background."""

    def flush(self) -> None:
        """Waits, for a bounded time, until what was queued is written."""

    def clear(self) -> None:
        """Removes every value. The user asked for it, so here a failure is a `StoreError`."""


class Store(Protocol):
    """Holds sessions and a segment cache, in one folder or on one server."""

    counters: Counters  # For its errors, which may happen in the background.
    lookup_ms: float  # About what one lookup in its segment cache takes.

    @property
    def location(self) -> str:
        """The folder, or the URL without its credentials, so that it is fit to print."""

    @property
    def sessions(self) -> SessionStore: ...

    @property
    def segments(self) -> SegmentStore: ...

    def usage(self) -> Usage:
        """Returns how much the store holds, and about how much space that takes."""

    def close(self) -> None:
        """Flushes, and releases files or connections. A later call opens them again."""


def is_system_error(error: BaseException) -> TypeGuard[OSError]:
    """Tells whether an error comes from the operating system, and so is the store's to report.

    The `TimeoutError` that an app raises from its alarm handler is an `OSError` too, but has no
    `errno`. It must reach the app as it is.
    """
    return isinstance(error, OSError) and error.errno is not None
