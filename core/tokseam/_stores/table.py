"""A diskcache database of bytes. No other module knows diskcache, or its schema.

diskcache lays the database out, measures it and evicts. Rows are read and written with SQL, many in
one statement: a read is then one consistent view without the write lock, and never reaches the code
that would unpickle a row, or open a file that a row names.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import diskcache

from tokseam._errors import StoreError
from tokseam._stores.connection import Connection
from tokseam._stores.envelope import Damaged

T = TypeVar("T")
_ROWS = "SELECT CAST(key AS BLOB), CAST(ifnull(value, '') AS BLOB) FROM Cache"
_FILES = ("cache.db", "cache.db-wal", "cache.db-shm")
# When SQLite moves a row between pages it may leave a copy that even secure_delete never zeroes.
# Only a row's first page is moved that way, so durable values begin with a page of zeros. The
# other cure, a VACUUM after each delete, would cost as much as the whole database.
_DURABLE_PAGE = 1024


class _InlineDisk(diskcache.Disk):  # type: ignore[misc]
    """Values in files do not survive a rollback, so there are none, whatever a row says."""

    def __init__(self, directory: str, **_: object) -> None:
        super().__init__(directory, min_file_size=sys.maxsize)

    def remove(self, file_path: str) -> None:
        pass


class _SharedConnectionCache(diskcache.Cache):  # type: ignore[misc]
    """diskcache on our connection, where it would open one a thread and retry for a minute."""

    def __init__(self, connection: sqlite3.Connection, folder: Path, size_limit: int | None):
        self.connection = connection
        self._settings = {
            "eviction_policy": "none" if size_limit is None else "least-recently-stored",
            "size_limit": min(size_limit or sys.maxsize, sys.maxsize),
            "cull_limit": 0,
            "statistics": 0,
            "tag_index": int(size_limit is None),
        }
        # diskcache expands variables in the folder's name and creates the result, so it is given
        # a folder that is sure to exist. It keeps nothing there.
        super().__init__(folder.anchor, disk=_InlineDisk, **self._settings)

    @property
    def _con(self) -> sqlite3.Connection:
        return self.connection

    @property
    def _sql_retry(self) -> Any:
        return self.connection.execute

    def reset(self, key: str, *args: Any, **options: Any) -> Any:
        """Stored settings would become attributes and pragmas: only our own are taken."""
        if key in self._settings or key == "size":
            return super().reset(key, *args, **options)
        return None


class ReadTransaction:
    """Reads within one transaction."""

    def __init__(self, connection: sqlite3.Connection, padding: int) -> None:
        self._sql = connection.execute
        self._padding = padding

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found = dict(self._rows(f"key IN ({','.join('?' * len(keys))})", *keys))
        return [found.get(key) for key in keys]

    def between(self, low: bytes, high: bytes) -> list[tuple[bytes, bytes]]:
        return self._rows("key >= ? AND key < ? ORDER BY key", low, high)

    def has_tag(self, tag: bytes) -> bool:
        return bool(self._sql("SELECT 1 FROM Cache WHERE tag = ? LIMIT 1", (tag,)).fetchall())

    def expired(self, limit: int) -> list[tuple[bytes, bytes]]:
        return self._rows("expire_time <= ? ORDER BY expire_time LIMIT ?", time.time(), limit)

    def count(self) -> int:
        return int(self._sql("SELECT count(*) FROM Cache").fetchone()[0])

    def size(self) -> int:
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
        """Write rows in one statement: beside a busy thread, each would wait 5 ms for the GIL."""
        now = time.time()
        self._sql(
            "INSERT INTO Cache (store_time, access_time, expire_time, tag, mode, raw, key, value) "
            f"SELECT ?, ?, ?, ?, {diskcache.core.MODE_RAW}, 1, column1, column2 "
            f"FROM (VALUES {','.join(['(?, ?)'] * len(items))}) WHERE true "
            "ON CONFLICT (key, raw) DO UPDATE SET store_time = excluded.store_time, "
            "expire_time = excluded.expire_time, tag = excluded.tag, mode = excluded.mode, "
            "value = excluded.value",
            [
                *(now, now, None if ttl is None else now + ttl, tag),
                *(part for key, value in items for part in (key, bytes(self._padding) + value)),
            ],
        )

    def delete_all(self) -> None:
        self._sql("DELETE FROM Cache")

    def delete_tag(self, tag: bytes) -> bool:
        return self._sql("DELETE FROM Cache WHERE tag = ?", (tag,)).rowcount > 0


class Table:
    """With a `size_limit` it is a cache. Without, nothing is evicted and commits are synced."""

    def __init__(self, folder: Path, *, size_limit: int | None, timeout: float) -> None:
        self._folder = folder
        self._size_limit = size_limit
        self._timeout = timeout
        self._padding = _DURABLE_PAGE if size_limit is None else 0
        self._cache: _SharedConnectionCache | None = None
        pragmas: dict[str, str | int] = {
            "synchronous": "FULL" if size_limit is None else "NORMAL",
            "fullfsync": int(size_limit is None),  # On macOS, fsync stops at the drive's cache.
            "secure_delete": "ON",
            "cell_size_check": "ON",
            "mmap_size": 0,  # Reading a mapped file that was truncated kills the process.
            "journal_size_limit": 4 * 2**20,
        }
        # Two, so that a read never queues behind a write that is waiting for the lock.
        self._reader = Connection(folder / _FILES[0], pragmas, timeout)
        self._writer = Connection(folder / _FILES[0], pragmas, timeout)

    def create(self) -> None:
        """Make the database unless it is there. Several processes may do so at once."""
        layout: dict[str, str | int] = {
            "page_size": self._padding or 4096,
            "auto_vacuum": "FULL",
            "journal_mode": "WAL",
        }
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            # Closing a file that SQLite has open would drop its locks, hence O_EXCL.
            with suppress(FileExistsError):
                os.close(os.open(self._folder / _FILES[0], os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise StoreError(str(error)) from error
        founder = Connection(self._folder / _FILES[0], layout, self._timeout)
        founder.run(self._attach)
        founder.close()

    def destroy(self) -> None:
        self.close()
        try:
            for name in reversed(_FILES):
                (self._folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(str(error)) from error

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """One statement is one consistent view, so it is spared the cost of a transaction."""
        return self._reader.run(
            lambda connection: ReadTransaction(connection, self._padding).get(keys)
        )

    def view(self, read: Callable[[ReadTransaction], T]) -> T:
        """Run `read` in one transaction."""

        def work(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN")
            result = read(ReadTransaction(connection, self._padding))
            connection.execute("COMMIT")
            return result

        return self._reader.run(work)

    def edit(self, change: Callable[[WriteTransaction], T]) -> T:
        """Run `change` in one transaction, and then evict what is past the size limit."""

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
        """Empty the write-ahead log, which holds earlier copies of the pages that were zeroed."""
        deadline = time.monotonic() + self._timeout

        def work(connection: sqlite3.Connection) -> None:
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise StoreError(
                        "it is removed, but a copy stays in the write-ahead log while another "
                        "program has the database locked. Stop that program, and try again"
                    )
                time.sleep(0.005)

        self._writer.run(work)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _attach(self, connection: sqlite3.Connection) -> _SharedConnectionCache:
        connection.execute("BEGIN IMMEDIATE")  # One commit, where diskcache would make dozens.
        with _diskcache_errors():
            cache = _SharedConnectionCache(connection, self._folder, self._size_limit)
        connection.execute("COMMIT")
        return cache


@contextmanager
def _diskcache_errors() -> Iterator[None]:
    """Raise SQLite's own error where diskcache hides it, and `Damaged` for a setting it rejects."""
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
