"""Keeps rows of bytes in a diskcache database. No other module knows diskcache, or its schema.

diskcache lays the database out, measures it and evicts. Rows are read and written with SQL, many in
one statement. A read is then one consistent view without the write lock, and never reaches the code
that would unpickle a row, or open a file that a row names.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import diskcache

from tokseam._errors import StoreError
from tokseam._stores.connection import LOCK_POLL_SECONDS, SharedConnection
from tokseam._stores.envelope import Damaged

T = TypeVar("T")
# The casts give bytes whatever a damaged or foreign row holds, which then fails its checksum.
_ROWS = "SELECT CAST(key AS BLOB), CAST(ifnull(value, '') AS BLOB) FROM Cache"
_DATABASE = "cache.db"
_FILES = (_DATABASE, "cache.db-wal", "cache.db-shm")
# When SQLite moves a row between pages it may leave a copy that even secure_delete never zeroes.
# Only a row's first page is moved that way, so durable values begin with a page of zeros. The
# other cure, a VACUUM after each delete, would cost as much as the whole database.
# Their pages are small, to keep that padding small.
_DURABLE_PAGE = 1024
_CACHE_PAGE = 4096  # This is SQLite's default.
# After a large write, the write-ahead log shrinks back to this, which is about the size at which
# SQLite empties it anyway.
_MAX_WAL_BYTES = 4 * 2**20


class _InlineDisk(diskcache.Disk):  # type: ignore[misc]
    """Keeps diskcache from writing a value to a file, or removing a file that a row names.

    Values in files would not survive a rollback, so there are none, whatever a row says.
    """

    def __init__(self, directory: str, **_: object) -> None:
        super().__init__(directory, min_file_size=sys.maxsize)

    def remove(self, file_path: str) -> None:
        pass


class _SharedConnectionCache(diskcache.Cache):  # type: ignore[misc]
    """Runs diskcache on our connection. It would open one per thread, and retry for a minute."""

    def __init__(self, connection: sqlite3.Connection, folder: Path, size_limit: int | None):
        self.connection = connection
        is_durable = size_limit is None
        self._settings = {
            "eviction_policy": "none" if is_durable else "least-recently-stored",
            "size_limit": min(size_limit or sys.maxsize, sys.maxsize),
            "cull_limit": 0,  # `Table.edit` decides when to evict.
            "statistics": 0,
            "tag_index": int(is_durable),  # Only sessions' rows have tags.
        }
        # diskcache expands variables in the folder's name and creates the result, so it is given
        # a folder that is sure to exist. It keeps nothing there.
        super().__init__(folder.anchor, disk=_InlineDisk, **self._settings)

    @property
    def _con(self) -> sqlite3.Connection:
        return self.connection

    @property
    def _sql_retry(self) -> Callable[..., sqlite3.Cursor]:
        return self.connection.execute

    def reset(self, key: str, *args: object, **options: object) -> object:
        """Takes only our own settings. diskcache makes attributes and pragmas of stored ones."""
        if key in self._settings or key == "size":
            return super().reset(key, *args, **options)
        return None


class ReadTransaction:
    """Reads rows within one transaction.

    Args:
        padding: How many zeros come before each value. See `_DURABLE_PAGE`.
    """

    def __init__(self, connection: sqlite3.Connection, padding: int) -> None:
        self._sql = connection.execute
        self._padding = padding

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Returns each key's value, or None where it has no row."""
        placeholders = ",".join("?" * len(keys))
        found = dict(self._rows(f"key IN ({placeholders})", *keys))
        return [found.get(key) for key in keys]

    def between(self, low: bytes, high: bytes) -> list[tuple[bytes, bytes]]:
        """Returns the keys from `low` up to `high` with their values, in order."""
        return self._rows("key >= ? AND key < ? ORDER BY key", low, high)

    def has_tag(self, tag: bytes) -> bool:
        return bool(self._sql("SELECT 1 FROM Cache WHERE tag = ? LIMIT 1", (tag,)).fetchall())

    def expired(self, limit: int) -> list[tuple[bytes, bytes]]:
        """Returns up to `limit` rows whose TTL has run out, the oldest first."""
        return self._rows("expire_time <= ? ORDER BY expire_time LIMIT ?", time.time(), limit)

    def count(self) -> int:
        return int(self._sql("SELECT count(*) FROM Cache").fetchone()[0])

    def size(self) -> int:
        """Returns the bytes of the whole database."""
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._sql(query).fetchone()[0])

    def _rows(self, where: str, *values: object) -> list[tuple[bytes, bytes]]:
        rows = self._sql(f"{_ROWS} WHERE {where}", values)
        return [(key, value[self._padding :]) for key, value in rows]


class WriteTransaction(ReadTransaction):
    """Reads and writes within one transaction."""

    def set(
        self,
        items: Sequence[tuple[bytes, bytes]],
        tag: bytes | None = None,
        ttl: float | None = None,
    ) -> None:
        """Adds or replaces rows. The `ttl` only makes them show in `expired`, and removes none.

        It is one statement for all, as beside a busy thread each would wait 5 ms for the GIL.
        """
        now = time.time()
        expiry = None if ttl is None else now + ttl
        padding = bytes(self._padding)
        parameters: list[object] = [now, now, expiry, tag]
        for key, value in items:
            parameters += (key, padding + value)
        placeholders = ",".join(["(?, ?)"] * len(items))
        # Without "WHERE true", SQLite would read the ON as the start of a join's condition.
        self._sql(
            "INSERT INTO Cache (store_time, access_time, expire_time, tag, mode, raw, key, value) "
            f"SELECT ?, ?, ?, ?, {diskcache.core.MODE_RAW}, 1, column1, column2 "
            f"FROM (VALUES {placeholders}) WHERE true "
            "ON CONFLICT (key, raw) DO UPDATE SET store_time = excluded.store_time, "
            "expire_time = excluded.expire_time, tag = excluded.tag, mode = excluded.mode, "
            "value = excluded.value",
            parameters,
        )

    def delete_all(self) -> None:
        self._sql("DELETE FROM Cache")

    def delete_tag(self, tag: bytes) -> bool:
        """Deletes the rows with this tag, and tells whether there were any."""
        return self._sql("DELETE FROM Cache WHERE tag = ?", (tag,)).rowcount > 0


class Table:
    """One database in a folder of its own. Nothing is opened until it is needed.

    A function that is passed to `view` or `edit` may be called again: see `SharedConnection.run`.

    Args:
        size_limit: With one, the table is a cache, and evicts its oldest rows past so many bytes.
            With None it is *durable*: nothing is evicted, and each commit is synced to disk.
        timeout: The seconds to wait for a database that is locked.
    """

    def __init__(self, folder: Path, *, size_limit: int | None, timeout: float) -> None:
        is_durable = size_limit is None
        self._folder = folder
        self._size_limit = size_limit
        self._timeout = timeout
        self._padding = _DURABLE_PAGE if is_durable else 0
        self._page_size = _DURABLE_PAGE if is_durable else _CACHE_PAGE
        self._cache: _SharedConnectionCache | None = None
        pragmas: dict[str, str | int] = {
            "synchronous": "FULL" if is_durable else "NORMAL",
            "fullfsync": int(is_durable),  # On macOS, fsync stops at the drive's cache.
            "secure_delete": "ON",  # What is deleted is overwritten with zeros.
            "cell_size_check": "ON",  # A damaged page is noticed as it is read.
            "mmap_size": 0,  # Reading a mapped file that was truncated kills the process.
            "journal_size_limit": _MAX_WAL_BYTES,
        }
        # There are two, so that a read never queues behind a write that is waiting for the lock.
        self._reader = SharedConnection(folder / _DATABASE, pragmas, timeout)
        self._writer = SharedConnection(folder / _DATABASE, pragmas, timeout)

    def create(self) -> None:
        """Makes the database unless it is there. Several processes may do so at once."""
        layout: dict[str, str | int] = {
            "page_size": self._page_size,
            "auto_vacuum": "FULL",  # The file shrinks as rows are deleted.
            "journal_mode": "WAL",  # Readers and a writer do not wait for each other.
        }
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            # We create the file, so that only this user can read it. O_EXCL keeps us from opening
            # one that exists: closing a file that SQLite has open would drop its locks.
            with suppress(FileExistsError):
                os.close(os.open(self._folder / _DATABASE, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise StoreError(str(error)) from error
        creator = SharedConnection(self._folder / _DATABASE, layout, self._timeout)
        creator.run(self._attach)
        creator.close()

    def destroy(self) -> None:
        """Removes the database's files."""
        self.close()
        try:
            for name in reversed(_FILES):
                (self._folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(str(error)) from error

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Returns each key's value. One statement is consistent, so it is spared a transaction."""
        return self._reader.run(
            lambda connection: ReadTransaction(connection, self._padding).get(keys)
        )

    def view(self, read: Callable[[ReadTransaction], T]) -> T:
        """Calls `read` in one transaction, and returns its result."""

        def work(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN")
            result = read(ReadTransaction(connection, self._padding))
            connection.execute("COMMIT")
            return result

        return self._reader.run(work)

    def edit(self, change: Callable[[WriteTransaction], T]) -> T:
        """Calls `change` in one transaction, and then evicts what is past the size limit."""

        def work(connection: sqlite3.Connection) -> T:
            cache = self._cache
            if cache is None or cache.connection is not connection:
                cache = self._cache = self._attach(connection)
            connection.execute("BEGIN IMMEDIATE")
            result = change(WriteTransaction(connection, self._padding))
            connection.execute("COMMIT")
            with _diskcache_errors():
                if self._size_limit and cache.volume() > self._size_limit:
                    cache.cull()
            return result

        return self._writer.run(work)

    def scrub(self) -> None:
        """Empties the write-ahead log, which holds earlier copies of the pages that were zeroed."""
        deadline = time.monotonic() + self._timeout

        def work(connection: sqlite3.Connection) -> None:
            # The first column tells whether another connection was in the way.
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise StoreError(
                        "it is removed, but a copy stays in the write-ahead log while another "
                        "program has the database locked. Stop that program, and try again"
                    )
                time.sleep(LOCK_POLL_SECONDS)

        self._writer.run(work)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _attach(self, connection: sqlite3.Connection) -> _SharedConnectionCache:
        """Puts diskcache on a connection. That creates its tables, if they are not there yet."""
        connection.execute("BEGIN IMMEDIATE")  # One commit, where diskcache would make dozens.
        with _diskcache_errors():
            cache = _SharedConnectionCache(connection, self._folder, self._size_limit)
        connection.execute("COMMIT")
        return cache


@contextmanager
def _diskcache_errors() -> Iterator[None]:
    """Raises SQLite's own error where diskcache hides it, and `Damaged` for a rejected setting."""
    try:
        yield
    except diskcache.Timeout:
        raise sqlite3.OperationalError("database is locked") from None
    except sqlite3.Error as error:
        if isinstance(error.__context__, sqlite3.Error):  # Its rollback failed too.
            raise error.__context__ from None
        raise
    except (TypeError, ValueError, LookupError) as error:
        raise Damaged(f"its settings cannot be read ({error})") from error
