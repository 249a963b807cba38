"""A SQLite connection that threads take in turn, that never crosses a fork, and fails in words."""

import atexit
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokseam._errors import StoreError
from tokseam._stores.seal import Damaged

# By what SQLite's message holds.
_MENDS = {
    "is locked": "Another program holds the lock: stop it, or try again",
    "is full": "Free some space, and try again",
    "readonly": "The disk or the file is read-only: make it writable",
    "unable to open": "Check that the folder is there, and is not read-only for this user",
    "I/O error": "The disk may be full, read-only or failing",
    "too big": "One save can hold at most 1 GB",
    "locking protocol": "Try again",
}


class Connection:
    def __init__(self, path: Path, pragmas: dict[str, str | int], timeout: float) -> None:
        self._lock = threading.RLock()
        self._open: sqlite3.Connection | None = None
        self._inode = 0
        self._path = path
        self._pragmas = pragmas
        self._timeout = timeout
        with _REGISTRY_LOCK:
            _CONNECTIONS.add(self)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=self._timeout):
            raise _explain(sqlite3.OperationalError("database is locked"))
        try:
            # A save into a file that was removed or replaced would succeed, and be lost.
            inode = self._path.stat().st_ino
            if self._open is None or inode != self._inode:
                self.close()
                self._open, self._inode = self._connect(), inode
            yield self._open
        except BaseException as error:
            self.close()  # Which also rolls back.
            # What a damaged schema or row makes sqlite3 and diskcache raise has no common base.
            if isinstance(error, Exception) and not isinstance(error, StoreError):
                raise _explain(error) from error
            raise
        finally:
            self._lock.release()

    def close(self) -> None:
        """The last connection to close moves the write-ahead log into the database."""
        with self._lock, suppress(sqlite3.Error):
            connection, self._open = self._open, None
            if connection is not None:
                connection.close()

    __del__ = close

    def _connect(self) -> sqlite3.Connection:
        deadline = time.monotonic() + self._timeout
        while True:
            connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=rw",
                uri=True,
                timeout=self._timeout,
                isolation_level=None,
                check_same_thread=False,
            )
            try:
                for name, value in self._pragmas.items():
                    connection.execute(f"PRAGMA {name} = {value}").fetchall()
                return connection
            except sqlite3.Error as error:
                connection.close()
                # A change of journal mode fails at once where other statements wait.
                if "is locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)


def _explain(error: BaseException) -> StoreError:
    # diskcache hides SQLite's error behind a Timeout, or behind the failure of its rollback.
    while isinstance(error.__context__, sqlite3.Error):
        error = error.__context__
    if isinstance(error, FileNotFoundError):
        return Damaged(f"{error.filename} is missing")
    if isinstance(error, OSError):
        return StoreError(str(error))
    for words, mend in _MENDS.items():
        if words in str(error):
            return StoreError(f"{error}. {mend}")
    return Damaged(str(error) or type(error).__name__)


_CONNECTIONS: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_REGISTRY_LOCK = threading.RLock()
_HELD: list[Connection] = []


def _close_before_fork() -> None:
    """A child inherits SQLite's belief that it holds the file's locks, but not the locks."""
    _REGISTRY_LOCK.acquire()
    for connection in list(_CONNECTIONS):
        connection._lock.acquire()
        _HELD.append(connection)
        connection.close()


def _release_after_fork() -> None:
    while _HELD:
        _HELD.pop()._lock.release()
    _REGISTRY_LOCK.release()


@atexit.register
def _close_at_exit() -> None:
    with _REGISTRY_LOCK:
        for connection in list(_CONNECTIONS):
            connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_release_after_fork,
        after_in_child=_release_after_fork,
    )
