"""A diskcache database of bytes. No other module knows diskcache, or its schema.

diskcache lays the database out, and writes, measures and evicts. Rows are read with SQL, many in
one statement: that is one consistent view without the write lock, and it never reaches the code
that would unpickle a row, or open a file that a row names.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import diskcache

from tokseam._errors import StoreError
from tokseam._stores.connection import Connection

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


class _Cache(diskcache.Cache):  # type: ignore[misc]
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


class View:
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


class Edit(View):
    """Reads and writes within one transaction."""

    def __init__(self, cache: _Cache, padding: int) -> None:
        super().__init__(cache.connection, padding)
        self._cache = cache

    def set(self, key: bytes, value: bytes, tag: bytes, ttl: float | None = None) -> None:
        self._cache.set(key, bytes(self._padding) + value, expire=ttl, tag=tag)

    def set_many(self, items: Sequence[tuple[bytes, bytes]]) -> None:
        """One statement: beside a busy thread, each would wait 5 ms to get the GIL back."""
        row = f"(?, 1, {time.time()}, {diskcache.core.MODE_RAW}, ?)"
        self._sql(
            "INSERT INTO Cache (key, raw, store_time, mode, value) "
            f"VALUES {','.join([row] * len(items))} ON CONFLICT (key, raw) DO UPDATE SET "
            "store_time = excluded.store_time, mode = excluded.mode, value = excluded.value",
            [part for key, value in items for part in (key, bytes(self._padding) + value)],
        )

    def delete_tag(self, tag: bytes) -> bool:
        return self._sql("DELETE FROM Cache WHERE tag = ?", (tag,)).rowcount > 0


class Table:
    """With a `size_limit` it is a cache. Without, nothing is evicted and commits are synced."""

    def __init__(self, folder: Path, *, size_limit: int | None, timeout: float) -> None:
        self._folder = folder
        self._size_limit = size_limit
        self._timeout = timeout
        self._padding = _DURABLE_PAGE if size_limit is None else 0
        self._cache: _Cache | None = None
        pragmas: dict[str, str | int] = {
            "synchronous": "FULL" if size_limit is None else "NORMAL",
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
        with founder.use() as connection:
            self._attach(connection)
        founder.close()

    def destroy(self) -> None:
        self.close()
        try:
            for name in reversed(_FILES):
                (self._folder / name).unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(str(error)) from error

    @contextmanager
    def view(self) -> Iterator[View]:
        with self._reader.use() as connection:
            connection.execute("BEGIN")
            yield View(connection, self._padding)
            connection.execute("COMMIT")

    @contextmanager
    def edit(self) -> Iterator[Edit]:
        with self._writer.use() as connection:
            if self._cache is None or self._cache.connection is not connection:
                self._cache = self._attach(connection)
            with self._cache.transact():
                yield Edit(self._cache, self._padding)
            if self._size_limit and self._cache.volume() > self._size_limit:
                self._cache.cull()

    def scrub(self) -> None:
        """Empty the write-ahead log, which holds earlier copies of the pages that were zeroed."""
        deadline = time.monotonic() + self._timeout
        with self._writer.use() as connection:
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise StoreError(
                        "it is removed, but a copy stays in the write-ahead log while another "
                        "program has the database locked. Stop that program, and try again"
                    )
                time.sleep(0.005)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _attach(self, connection: sqlite3.Connection) -> _Cache:
        connection.execute("BEGIN IMMEDIATE")  # One commit, where diskcache would make dozens.
        cache = _Cache(connection, self._folder, self._size_limit)
        connection.execute("COMMIT")
        return cache
