"""The store in a folder: a database of sessions, and beside it a disposable one of segments."""

import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tokseam._counters import Counters
from tokseam._errors import StoreError
from tokseam._stores.cache import Items, SegmentCache
from tokseam._stores.contract import Usage, is_system_error
from tokseam._stores.envelope import FORMAT, Damaged, NewerFormat
from tokseam._stores.logs import LogChange, LogHead, LogRows, SessionLogs
from tokseam._stores.table import ReadTransaction, Table, WriteTransaction

SESSION_TIMEOUT = 10.0
SEGMENT_TIMEOUT = 2.0
_SWEEP = 16  # Expired sessions removed by one save: more than it can add.

T = TypeVar("T")


class DiskStore:
    lookup_ms = 0.05

    def __init__(self, location: str, cache_limit: int, *, create: bool) -> None:
        folder = Path(location)
        self.location = str(folder)
        self._sessions = _DiskSessions(folder)
        self._segments = _DiskSegments(folder, cache_limit)
        self.counters = Counters()
        self.sessions = SessionLogs(self._sessions, self.location, self.counters)
        self.segments = SegmentCache(
            self._segments, self.location, self.counters, enabled=cache_limit > 0
        )
        if any(os.path.isfile(path) for path in (folder, *folder.parents)):
            raise StoreError(f"The store {folder} is a file, or lies under one. Pass a folder.")
        if not create and not os.path.exists(self._sessions.format_file):
            raise StoreError(f"There is no tokseam store in {folder}. Check the path.")
        with suppress(StoreError):  # The first session to need the database says why it failed.
            self._sessions.prepare()
        self.segments.get([b""])

    def usage(self) -> Usage:
        sessions = len(self.sessions.names())
        return Usage(
            sessions, self._sessions.table.view(ReadTransaction.size), *self._segments.usage()
        )

    def close(self) -> None:
        self.segments.flush()
        self._segments.table.close()
        self._sessions.table.close()


class _DiskSessions:
    """The sessions' database. Each row is tagged with its session's key."""

    def __init__(self, folder: Path) -> None:
        self.table = Table(folder / "sessions", size_limit=None, timeout=SESSION_TIMEOUT)
        # Written once the database exists. Without it, an emptied database would pass for new.
        self.format_file = folder / "sessions" / "FORMAT"
        self._folder = folder

    def prepare(self) -> None:
        try:
            if not self.format_file.exists():
                self._create()
            found = re.fullmatch(rb"tokseam store (\d{1,9})\s*", self.format_file.read_bytes())
        except OSError as error:
            if not is_system_error(error):
                raise
            raise StoreError(f"{error}. Check that this user may write there") from error
        if found is None:
            raise Damaged(f"{self.format_file} does not name a format")
        if int(found[1]) > FORMAT:
            raise NewerFormat(f"it has format {int(found[1])}, newer than this release's {FORMAT}")

    def read(self, key: bytes, first: int) -> LogRows | None:
        def read(view: ReadTransaction) -> LogRows | None:
            (head,) = view.get([b"h" + key])
            if head is None:
                # Tags have an index of their own, so damage to one index hides no session.
                return LogRows(None, []) if view.has_tag(key) else None
            prefix = b"r" + key
            rows = view.between(prefix + first.to_bytes(8, "big"), prefix + b"\xff" * 8)
            return LogRows(head, [value for _, value in rows])

        self.prepare()
        return self.table.view(read)

    def swap(self, key: bytes, head: bytes | None, change: LogChange) -> bool:
        def swap(edit: WriteTransaction) -> bool:
            if edit.get([b"h" + key]) != [head]:
                return False
            if change.label is not None:
                edit.delete_tag(key)
                edit.set([(b"n" + key, change.label)], key)
            edit.set([(b"r" + key + change.index.to_bytes(8, "big"), change.record)], key)
            edit.set([(b"h" + key, change.head)], key, change.ttl)
            self._sweep(edit, _SWEEP)
            return True

        return self.table.edit(swap)

    def remove(self, key: bytes) -> bool:
        def remove(edit: WriteTransaction) -> bool:
            removed = edit.delete_tag(key)
            if edit.between(b"r" + key, b"r" + key + b"\xff" * 8):
                raise Damaged("its indexes disagree")
            return removed

        removed = self.table.edit(remove)
        self.table.scrub()
        return removed

    def index(self) -> list[tuple[bytes, bytes | None, bytes | None]]:
        self.prepare()
        head_rows, label_rows, due = self.table.view(
            lambda view: (view.between(b"h", b"i"), view.between(b"n", b"o"), view.expired(1))
        )
        if due:
            with suppress(StoreError):  # Listing does not depend on being able to write.
                self.table.edit(lambda edit: self._sweep(edit, -1))
                self.table.scrub()
        heads, labels = (
            {key[1:]: value for key, value in rows} for rows in (head_rows, label_rows)
        )
        return [(key, heads.get(key), labels.get(key)) for key in heads | labels]

    def has_expired(self, expiry: float) -> bool:
        return expiry <= time.time()

    def _sweep(self, edit: WriteTransaction, limit: int) -> None:
        # The row's expiry has no checksum, so it only nominates. The sealed head decides.
        for key, value in edit.expired(limit):
            with suppress(Damaged, NewerFormat):
                if self.has_expired(LogHead.parse(key[1:], value).expiry):
                    edit.delete_tag(key[1:])

    def _create(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.table.create()
        with tempfile.NamedTemporaryFile(dir=self.format_file.parent, delete=False) as draft:
            draft.write(b"tokseam store %d\n" % FORMAT)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, self.format_file)


class _DiskSegments:
    """The segment cache's database, which starts again empty if it is damaged."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.table = Table(folder / "segments", size_limit=limit, timeout=SEGMENT_TIMEOUT)
        self._folder = folder

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return self._healing(lambda: self.table.get(keys))

    def add(self, items: Items) -> None:
        # The last writes come after an app has ended, and has perhaps removed a temporary folder.
        if not threading.main_thread().is_alive() and not os.path.exists(self._folder):
            return
        self._healing(lambda: self.table.edit(lambda edit: edit.set(items)))

    def clear(self) -> None:
        """Remove the files whole: quick at any size, and no page is left to hold a value."""
        try:
            self.table.destroy()
        except StoreError:  # Windows removes no file that another process has open.
            self.table.edit(WriteTransaction.delete_all)
            self.table.scrub()

    def usage(self) -> tuple[int, int]:
        return self._healing(lambda: self.table.view(lambda view: (view.count(), view.size())))

    def _healing(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except Damaged:
            pass  # Or only not made yet, cleared, or being made by another process.
        try:
            self.table.create()
            return work()
        except Damaged:
            self.table.destroy()
            raise
