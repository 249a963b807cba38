"""Where one tokenizer's sessions are opened and saved."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace

from tokseam._errors import (
    InvalidInput,
    InvalidType,
    SessionConflict,
    SessionNotFound,
    StoreError,
    check_size,
)
from tokseam._ids import to_bytes
from tokseam._segments.engine import Engine
from tokseam._sessions import history, snapshots
from tokseam._sessions.content import EMPTY, Content
from tokseam._sessions.history import Saved
from tokseam._sessions.records import NO_IDS, Record
from tokseam._stores.contract import MARK_BYTES, Log, SessionStore, Store, Version
from tokseam._stores.seal import Damaged, NewerFormat


class Home:
    """Keeps the last save of each name in the cache, so that opening reads only later records."""

    def __init__(self, engine: Engine, store: Store | None, max_chars: int) -> None:
        self.engine, self.max_chars = engine, max_chars
        self._store = store

    def mode(self, split: bool | None) -> bool:
        return self.engine.reference.default_split if split is None else split

    def blank(self, split: bool | None) -> Saved:
        engine = self.engine
        return Saved(engine.lane(self.mode(split)).fingerprint if engine.reuses else NO_IDS, split)

    def open(self, name: str | None, *, create: bool, split: bool | None) -> Saved:
        """`split` None means as the session was saved."""
        check_name(name)
        saved = self._read(name, split) if name is not None and self._store else None
        if saved is None and not create:
            where = f"in {self._store.location}" if self._store else "as there is no store"
            raise SessionNotFound(f"There is no saved session {name!r:.200} {where}.")
        return saved or self.blank(split)

    def restore(self, snapshot: bytes) -> Saved:
        try:
            record = Record.parse(snapshots.unwrap(snapshot))
            return self._advance(self.blank(record.split), [record])
        except (Damaged, NewerFormat) as error:
            raise StoreError(f"The snapshot cannot be restored: {error}.") from error

    def save(
        self, name: str | None, base: Saved, content: Content, ttl: float | None, marks: set[bytes]
    ) -> Saved:
        """Write a flat content over `base`.

        `marks` names the handle's writes since the last one that it saw succeed. An exception may
        have hidden that one of them reached the store, and a handle must not conflict with itself.
        """
        sessions = self._sessions("save a session")
        if name is None:
            raise InvalidInput("An anonymous session cannot be saved. Name it with fork(name).")
        blank = self.blank(base.split)
        is_unchanged = base.own is base.now and content.texts == base.now.texts
        has_ttl = ttl is not None or base.ttl is not None
        is_idle = is_unchanged and not has_ttl and base.split is base.logged_split
        if is_idle and base.version and sessions.version(name) == base.version:
            return base  # Writing would only make other handles lose.

        def write(start: Saved, over: Version | None) -> Saved:
            record, mark = history.record(start, content, base.split), os.urandom(MARK_BYTES)
            earlier = set(marks)
            marks.add(mark)
            version = sessions.write(
                name, over, record.pack(), restart=start is blank, ttl=ttl, mark=mark
            )
            marks.difference_update(earlier)
            weight, split = start.weight + history.weigh(record), base.split
            return Saved(start.fingerprint, split, content, content, weight, version, ttl, split)

        restart = (
            not base.version or base.is_bloated(content) or base.fingerprint != blank.fingerprint
        )
        try:
            saved = write(blank if restart else base, base.version)
        except SessionConflict:
            latest = sessions.version(name)
            if latest is None or latest.mark not in marks:
                raise
            saved = write(blank, latest)
        return self._cache(name, saved)

    def delete(self, name: str) -> bool:
        if name is None:
            raise InvalidType("A session's name must be a str, not None.")
        check_name(name)
        self.engine.memory.discard((self, name))
        return self._sessions("delete a session").delete(name)

    def whole(self, text: str, split: bool | None) -> Content:
        """The content of a tokenizer that reuses nothing."""
        if not text:
            return EMPTY
        (ids,) = self.engine.whole([text], self.mode(split), False)
        return Content.of([text], [to_bytes(ids)], 0)

    def _read(self, name: str, split: bool | None) -> Saved | None:
        sessions = self._sessions("open a session")
        cached: Saved | None = self.engine.memory.get((self, name))
        log = sessions.read(name, cached.version if cached else None)
        try:
            saved = log and self._catch_up(cached, log, split)
            if log and not saved:  # The cached state is of another mode.
                log = sessions.read(name)
                saved = log and self._catch_up(None, log, split)
        except Damaged as error:
            raise StoreError(f"Session {name!r:.200} is damaged: {error}.") from error
        if not saved:
            self.engine.memory.discard((self, name))
            return None
        return self._cache(name, saved)

    def _catch_up(self, cached: Saved | None, log: Log, split: bool | None) -> Saved | None:
        records = list(map(Record.parse, log.records))
        logged = records[-1].split if records else cached.logged_split if cached else None
        split = logged if split is None else split
        base = self.blank(split)
        if len(records) < log.version.count:
            if not cached or (cached.fingerprint, cached.split) != (base.fingerprint, split):
                return None
            base = cached
        saved = self._advance(base, records)
        return replace(saved, version=log.version, ttl=log.ttl, logged_split=logged)

    def _advance(self, base: Saved, records: Sequence[Record]) -> Saved:
        engine, started = self.engine, time.perf_counter()
        now, own = base.now, base.own
        if records:
            own, text = history.replay(base, records)
            check_size(own.chars if text is None else len(text), self.max_chars)
            now = own
            if text is not None and not engine.reuses:
                now = self.whole(text.joined(), base.split)
            elif text is not None:  # Another tokenizer saved it last.
                nearest = own if own is not base.own else base.now
                lane = engine.lane(self.mode(base.split))
                now, _ = nearest.update(lane, text.joined(), keep_loose=True)
                if self._store:
                    self._store.segments.flush()
        if engine.reuses and engine.is_due():
            engine.checked("".join(now.texts), now.ids(), self.mode(base.split), False)
            if not engine.reuses:
                now = self.whole("".join(now.texts), base.split)
        engine.tally.calls += 1
        engine.tally.chars += now.chars
        engine.tally.seconds += time.perf_counter() - started
        return replace(
            base, now=now, own=own, weight=base.weight + sum(map(history.weigh, records))
        )

    def _cache(self, name: str, saved: Saved) -> Saved:
        size = saved.now.bytes_held + (0 if saved.own is saved.now else saved.own.bytes_held)
        self.engine.memory.put((self, name), saved, size + 4 * len(name) + 1024)
        return saved

    def _sessions(self, action: str) -> SessionStore:
        if self._store is None:
            raise StoreError(f"Cannot {action} without a store. Pass store= to the tokenizer.")
        return self._store.sessions


def check_name(name: object) -> None:
    if name is not None and not isinstance(name, str):
        raise InvalidType(f"A session's name must be a str, not {type(name).__name__}.")


def check_ttl(ttl: float | None, stored: float | None) -> float | None:
    """None keeps the stored setting, and infinity removes it."""
    if ttl is None:
        return stored
    if isinstance(ttl, bool) or not isinstance(ttl, int | float) or not ttl > 0:
        raise InvalidInput(f"ttl must be a positive number of seconds, not {ttl!r}.")
    return None if ttl == math.inf else float(ttl)
