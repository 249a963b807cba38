"""A SQLite connection that threads take in turn, that never crosses a fork, and explains errors."""

import atexit
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import TypeVar
from urllib.parse import quote

from tokseam._base.forks import hold_during_forks
from tokseam._errors import StoreError
from tokseam._stores.contract import is_system_error
from tokseam._stores.envelope import Damaged

T = TypeVar("T")
# Another process holds a lock for about one commit, so it is worth asking again this soon.
LOCK_POLL_SECONDS = 0.005
# Advice for the user, by words in SQLite's message. Any other error of SQLite's counts as damage.
_ADVICE = {
    "is locked": "Another program holds the lock: stop it, or try again",
    "is full": "Free some space, and try again",
    "readonly": "The disk or the file is read-only: make it writable",
    "unable to open": "Check that the folder is there, and is not read-only for this user",
    "I/O error": "The disk may be full, read-only or failing",
    "too big": "One save can hold at most 1 GB",
    "locking protocol": "Try again",
}


class SharedConnection:
    """Opens a database when it is needed, and again after an error, a fork or `close`.

    It never creates the file, so a database that has gone missing is an error, and not an empty
    one.

    Args:
        pragmas: These are set on each new connection.
        timeout: The seconds to wait for a database that is locked.
    """

    def __init__(self, path: Path, pragmas: dict[str, str | int], timeout: float) -> None:
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._inode = 0  # That of the file which is open.
        self._path = path
        self._pragmas = pragmas
        self._timeout = timeout
        with _REGISTRY_LOCK:
            _CONNECTIONS.add(self)

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Calls `work` with the connection to itself, and turns SQLite's errors into `StoreError`.

        A signal handler that uses the store in mid-transaction cannot wait for the work that it
        interrupted. So it rolls that work back, which starts again once the handler returns.
        `work` must therefore be safe to repeat.
        """
        deadline = time.monotonic() + self._timeout
        with self.lock:
            # Threads that queue for a locked database must not each wait out the timeout in turn.
            if time.monotonic() > deadline:
                raise _explain(sqlite3.OperationalError("database is locked"))
            while True:
                connection = None
                try:
                    connection = self._ready()
                    return work(connection)
                except BaseException as error:
                    # A signal handler that has used the store has closed our connection.
                    was_displaced = connection is not None and connection is not self._connection
                    self.close()
                    if was_displaced and isinstance(error, sqlite3.ProgrammingError):
                        continue
                    if isinstance(error, sqlite3.Error) or is_system_error(error):
                        raise _explain(error) from error
                    if isinstance(error, UnicodeDecodeError):
                        # SQLite's message quotes damaged bytes, so Python could not decode it.
                        raise Damaged(error.object.decode(errors="replace")) from error
                    raise

    def close(self) -> None:
        """Rolls back and closes. The last connection to do so empties the write-ahead log."""
        with self.lock, suppress(sqlite3.Error):
            connection, self._connection = self._connection, None
            if connection is not None:
                try:
                    connection.rollback()  # Closing alone would wait for every cursor to go.
                finally:
                    connection.close()

    def __del__(self) -> None:
        # At exit the interpreter may have set this module's names to None, so this uses none.
        # It takes no lock: nothing else can reach the object, and a finalizer must never wait.
        if self._connection is not None:
            self._connection.close()

    def _ready(self) -> sqlite3.Connection:
        """Returns a connection to the file that is now at the path, outside any transaction."""
        inode = self._path.stat().st_ino
        connection = self._connection
        # A save into a file that was removed or replaced would succeed, and be lost.
        is_same_file = inode == self._inode
        if connection is not None and is_same_file and not connection.in_transaction:
            return connection
        self.close()
        connection = self._connect()
        self._connection, self._inode = connection, inode  # A signal handler sees both or neither.
        return connection

    def _connect(self) -> sqlite3.Connection:
        """Opens the file and sets the pragmas. Transactions are left to the caller to begin."""
        deadline = time.monotonic() + self._timeout
        while True:
            connection = sqlite3.connect(
                f"{uri_of(self._path)}?mode=rw",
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
                time.sleep(LOCK_POLL_SECONDS)


def uri_of(path: PurePath) -> str:
    r"""Returns the URI by which SQLite opens a file.

    SQLite takes no host in a URI, so that of a Windows share becomes part of the path:

    >>> from pathlib import PureWindowsPath
    >>> uri_of(PureWindowsPath(r"\\wsl.localhost\Debian\a b?.db"))
    'file:////wsl.localhost/Debian/a%20b%3F.db'
    """
    return "file:///" + quote(os.fsencode(path.as_posix().removeprefix("/")), safe="/:")


def _explain(error: sqlite3.Error | OSError) -> StoreError:
    """Returns the error to raise in this one's stead, with advice where we have some."""
    if isinstance(error, FileNotFoundError):
        return Damaged(f"{error.filename} is missing")
    if isinstance(error, OSError):
        return StoreError(str(error))
    for words, advice in _ADVICE.items():
        if words in str(error):
            return StoreError(f"{error}. {advice}")
    return Damaged(str(error) or type(error).__name__)


_CONNECTIONS: "weakref.WeakSet[SharedConnection]" = weakref.WeakSet()
_REGISTRY_LOCK = threading.RLock()


@contextmanager
def _all_closed() -> Iterator[None]:
    """Keeps every connection closed during a fork.

    A child would inherit SQLite's belief that it holds the file's locks, but not the locks.
    """
    with _REGISTRY_LOCK, ExitStack() as held:
        for connection in list(_CONNECTIONS):
            held.enter_context(connection.lock)
            connection.close()
        yield


@atexit.register
def _close_at_exit() -> None:
    with _REGISTRY_LOCK:
        for connection in list(_CONNECTIONS):
            connection.close()


hold_during_forks(_all_closed)
