"""The store in a folder, which has a database of sessions and a disposable one of segments.

They are apart so that only sessions pay for a sync with each commit, and so that the cache can be
removed whole.
"""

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
from tokseam._stores.logs import LogChange, LogHead, LogListing, LogRows, SessionLogs
from tokseam._stores.table import ReadTransaction, Table, WriteTransaction

# The seconds to wait for a locked database. A session that gives up raises, so it waits longer than
# the cache, which merely misses.
SESSION_TIMEOUT = 10.0
SEGMENT_TIMEOUT = 2.0
# A save removes up to this many expired sessions. That is more than it can add, and yet quick.
_SWEPT_PER_SAVE = 16
_NO_LIMIT = -1  # As SQLite's LIMIT takes it.
_MAX_INDEX = 2**64 - 1  # The most that a record's key has room for.

T = TypeVar("T")


class DiskStore:
    """A `Store` in a folder, which any number of processes on one machine may share.

    Args:
        cache_limit: The bytes that the segment cache may take. 0 turns it off.
        create: If false, a folder that holds no store yet is an error.
    """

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
        self.segments.get([b""])  # This opens the cache now, and warns if that fails.

    def usage(self) -> Usage:
        sessions = len(self.sessions.names())
        session_bytes = self._sessions.table.view(ReadTransaction.size)
        segments, segment_bytes = self._segments.usage()
        return Usage(sessions, session_bytes, segments, segment_bytes)

    def close(self) -> None:
        self.segments.flush()
        self._segments.table.close()
        self._sessions.table.close()


class _DiskSessions:
    """A `SessionBackend` over a table.

    A session has the rows `b"h" + key` for its head, `b"n" + key` for its label, and `b"r" + key +
    index` for each record. The index is big-endian, so that records sort in order. Each row is also
    tagged with the key, so that one statement deletes them all.
    """

    def __init__(self, folder: Path) -> None:
        self.table = Table(folder / "sessions", size_limit=None, timeout=SESSION_TIMEOUT)
        # Written once the database exists. Without it, an emptied database would pass for new.
        self.format_file = folder / "sessions" / "FORMAT"
        self._folder = folder

    def prepare(self) -> None:
        """Creates the database if it was never made, and checks that this release can read it."""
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
        version = int(found[1])
        if version > FORMAT:
            raise NewerFormat(f"it has format {version}, newer than this release's {FORMAT}")

    def read(self, key: bytes, first: int) -> LogRows | None:
        def read(view: ReadTransaction) -> LogRows | None:
            (head,) = view.get([b"h" + key])
            if head is None:
                # Tags have an index of their own, so damage to one index hides no session.
                if view.has_tag(key):
                    return LogRows(head=None, records=[])
                return None
            rows = view.between(_record_key(key, first), _record_key(key, _MAX_INDEX))
            return LogRows(head, [value for _, value in rows])

        self.prepare()
        return self.table.view(read)

    def swap(self, key: bytes, head: bytes | None, change: LogChange) -> bool:
        def swap(edit: WriteTransaction) -> bool:
            if edit.get([b"h" + key]) != [head]:
                return False
            if change.label is not None:
                edit.delete_tag(key)
                edit.set([(b"n" + key, change.label)], tag=key)
            edit.set([(_record_key(key, change.index), change.record)], tag=key)
            edit.set([(b"h" + key, change.head)], tag=key, ttl=change.ttl)
            self._sweep(edit, _SWEPT_PER_SAVE)
            return True

        return self.table.edit(swap)

    def remove(self, key: bytes) -> bool:
        def remove(edit: WriteTransaction) -> bool:
            removed = edit.delete_tag(key)
            # Records that are still found by key are ones that the index of tags has lost.
            if edit.between(b"r" + key, _record_key(key, _MAX_INDEX)):
                raise Damaged("its indexes disagree")
            return removed

        removed = self.table.edit(remove)
        self.table.scrub()
        return removed

    def list_logs(self) -> list[LogListing]:
        """Lists every session, and removes those that have expired."""

        def read(view: ReadTransaction) -> tuple[list[LogListing], bool]:
            heads = {key[1:]: value for key, value in view.between(b"h", b"i")}
            labels = {key[1:]: value for key, value in view.between(b"n", b"o")}
            listings = [LogListing(key, heads.get(key), labels.get(key)) for key in heads | labels]
            return listings, bool(view.expired(1))

        self.prepare()
        listings, has_expired_rows = self.table.view(read)
        if has_expired_rows:
            with suppress(StoreError):  # Listing does not depend on being able to write.
                self.table.edit(lambda edit: self._sweep(edit, _NO_LIMIT))
                self.table.scrub()
        return listings

    def has_expired(self, expiry: float) -> bool:
        return expiry <= time.time()

    def _sweep(self, edit: WriteTransaction, limit: int) -> None:
        """Removes up to `limit` expired sessions."""
        # The row's expiry has no checksum, so it only nominates. The sealed head decides.
        for row_key, head in edit.expired(limit):
            key = row_key[1:]
            with suppress(Damaged, NewerFormat):
                if self.has_expired(LogHead.parse(key, head).expiry):
                    edit.delete_tag(key)

    def _create(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.table.create()
        # The file is written aside and then renamed, so that no process sees half of it.
        with tempfile.NamedTemporaryFile(dir=self.format_file.parent, delete=False) as draft:
            draft.write(b"tokseam store %d\n" % FORMAT)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, self.format_file)


def _record_key(key: bytes, index: int) -> bytes:
    return b"r" + key + index.to_bytes(8, "big")


class _DiskSegments:
    """A `SegmentBackend` over a table, which starts again empty if it is damaged."""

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
        """Removes the files whole, which is quick at any size and leaves no page with a value."""
        try:
            self.table.destroy()
        except StoreError:  # Windows removes no file that another process has open.
            self.table.edit(WriteTransaction.delete_all)
            self.table.scrub()

    def usage(self) -> tuple[int, int]:
        """Returns the number of values, and the bytes that the database takes."""
        return self._healing(lambda: self.table.view(lambda view: (view.count(), view.size())))

    def _healing(self, work: Callable[[], T]) -> T:
        """Calls `work`, and creates the database first if it turns out not to be there.

        If it is really damaged, this call fails and removes it, so that the next one starts afresh.
        """
        try:
            return work()
        except Damaged:
            pass  # It may only be missing, or another process may be creating it just now.
        try:
            self.table.create()
            return work()
        except Damaged:
            self.table.destroy()
            raise
