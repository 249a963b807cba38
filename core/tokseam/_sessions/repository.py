"""Opens and saves one tokenizer's sessions."""

import os
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from tokseam._base.checks import check_name, check_size
from tokseam._engine.handle import EngineHandle
from tokseam._errors import InvalidInput, InvalidType, SessionConflict, SessionNotFound, StoreError
from tokseam._ids import TokenIds, to_bytes
from tokseam._sessions import history
from tokseam._sessions.content import EMPTY, EditResult, Patch, SessionContent
from tokseam._sessions.history import SavedSession
from tokseam._sessions.records import NO_IDS, Record, from_snapshot
from tokseam._stores.contract import NONCE_BYTES, Log, SessionStore, Version
from tokseam._stores.envelope import Damaged, NewerFormat


class SessionRepository:
    """Turns the logs in a store into contents, and contents into their next records.

    It caches the last save of each name, so that opening reads only later records. Throughout,
    `split` is a session's `split_special_tokens`, and None the reference's default.
    """

    def __init__(self, handle: EngineHandle, logs: SessionStore | None, location: str) -> None:
        self.handle = handle
        self._logs, self._location = logs, location

    def blank(self, split: bool | None) -> SavedSession:
        encoder = self.handle.encoder(split=split)
        return SavedSession(encoder.cached.fingerprint if encoder.reuses else NO_IDS, split)

    def open(self, name: str | None, *, create: bool, split: bool | None) -> SavedSession:
        """The last save under `name`. Here a `split` of None means as the session was saved."""
        check_name(name)
        saved = self._read(self._logs, name, split) if name is not None and self._logs else None
        if saved is None and not create:
            where = f"in {self._location}" if self._logs else "as there is no store"
            raise SessionNotFound(f"There is no saved session {name!r:.200} {where}.")
        return saved or self.blank(split)

    def restore(self, snapshot: bytes) -> SavedSession:
        try:
            record = Record.parse(from_snapshot(snapshot))
            return self._advance(self.blank(record.split), [record])
        except (Damaged, NewerFormat) as error:
            raise StoreError(f"The snapshot cannot be restored: {error}.") from error

    def save(
        self,
        name: str | None,
        base: SavedSession,
        content: SessionContent,
        ttl: float | None,
        nonces: set[bytes],
    ) -> SavedSession:
        """Write a flat content over `base`.

        `nonces` names the handle's writes since the last one that it saw succeed. An exception may
        have hidden that one of them reached the store, and a handle must not conflict with itself.
        """
        logs = self._logs_to("save a session")
        if name is None:
            raise InvalidInput("An anonymous session cannot be saved. Name it with fork(name).")
        blank = self.blank(base.split)
        is_unchanged = base.last_own is base.latest and content.texts == base.latest.texts
        has_ttl = ttl is not None or base.ttl is not None
        is_idle = is_unchanged and not has_ttl and base.split is base.logged_split
        if is_idle and base.version and logs.version(name) == base.version:
            return base  # Writing would only make other handles lose.

        def write(start: SavedSession, over: Version | None) -> SavedSession:
            record, nonce = history.record(start, content, base.split), os.urandom(NONCE_BYTES)
            earlier = set(nonces)
            nonces.add(nonce)
            restart = start is blank
            version = logs.write(name, over, record.pack(), restart=restart, ttl=ttl, nonce=nonce)
            nonces.difference_update(earlier)
            log_cost, split = start.log_cost + history.record_cost(record), base.split
            return SavedSession(
                start.fingerprint, split, content, content, log_cost, version, ttl, split
            )

        can_append = base.version and base.fingerprint == blank.fingerprint
        try:
            saved = write(
                base if can_append and not base.needs_compaction(content) else blank, base.version
            )
        except SessionConflict:
            latest = logs.version(name)
            if latest is None or latest.nonce not in nonces:
                raise
            saved = write(blank, latest)
        return self._cached(name, saved)

    def delete(self, name: str) -> bool:
        if name is None:
            raise InvalidType("A session's name must be a str, not None.")
        check_name(name)
        self.handle.engine.cache.discard(self._key(name))
        return self._logs_to("delete a session").delete(name)

    def names(self) -> list[str]:
        return self._logs.names() if self._logs else []

    def updated(
        self, old: SessionContent, text: str, split: bool | None, *, cache_provisional: bool = False
    ) -> EditResult:
        """`old` with `text` as its whole text, whether or not the engine may reuse anything."""
        encoder = self.handle.encoder(split=split)
        if encoder.reuses:
            return old.update(encoder, text, cache_provisional=cache_provisional)
        encoder.check_uncut_length(len(text))
        self.handle.counters.fallbacks += 1
        old, texts = old.flat(), [text] if text else []
        buffers = self.handle.reference.encode(texts, split=encoder.split)
        return EditResult(*old.splice(0, len(old.texts), texts, buffers, 0), len(text))

    def verified(self, edited: EditResult, split: bool | None) -> EditResult:
        """The edit, or the reference's ids in its place if `verify` finds that they differ."""
        encoder = self.handle.encoder(split=split)
        if not encoder.is_verify_due(edited.content.chars):
            return edited
        text, ids = edited.content.text(), edited.content.ids()
        right = encoder.verified(text, ids)
        if right is ids:
            return edited
        content = SessionContent.of([text], [to_bytes(right)], 0) if text else EMPTY
        return EditResult(content, Patch(0, right), edited.encoded)

    def _read(self, logs: SessionStore, name: str, split: bool | None) -> SavedSession | None:
        cached: SavedSession | None = self.handle.engine.cache.get(self._key(name))
        log = logs.read(name, cached.version if cached else None)
        try:
            saved = log and self.catch_up(cached, log, split)
            if log and not saved:  # The cached save is under another fingerprint.
                log = logs.read(name)
                saved = log and self.catch_up(None, log, split)
        except Damaged as error:
            self.handle.counters.store_errors += 1
            raise StoreError(f"Session {name!r:.200} is damaged: {error}.") from error
        if not saved:
            self.handle.engine.cache.discard(self._key(name))
            return None
        return self._cached(name, saved)

    def catch_up(
        self, cached: SavedSession | None, log: Log, split: bool | None
    ) -> SavedSession | None:
        """Replay the log. None if it holds only later records, and `cached` is no base for them."""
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

    def _advance(self, base: SavedSession, records: Sequence[Record]) -> SavedSession:
        started, own = perf_counter(), base.last_own
        opened = EditResult(base.latest, Patch(0, TokenIds()), 0)
        if records:
            own, text = history.replay(base, records)
            check_size(own.chars if text is None else len(text), self.handle.max_chars)
            opened = opened._replace(content=own)
            if text is not None:  # Another tokenizer saved it last.
                nearest = base.latest if own is base.last_own else own
                opened = self.updated(nearest, text.joined(), base.split, cache_provisional=True)
                if store := self.handle.engine.store:
                    store.segments.flush()
        latest = self.verified(opened, base.split).content
        self.handle.counters.count(latest.chars, opened.encoded, started)
        log_cost = base.log_cost + sum(map(history.record_cost, records))
        return replace(base, latest=latest, last_own=own, log_cost=log_cost)

    def _cached(self, name: str, saved: SavedSession) -> SavedSession:
        size = sum(content.bytes_held for content in {saved.latest, saved.last_own})
        self.handle.engine.cache.put(self._key(name), saved, size + 4 * len(name) + 1024)
        return saved

    def _key(self, name: str) -> tuple[object, tuple[str, str]]:
        return self.handle.engine.owner, (self._location, name)

    def _logs_to(self, action: str) -> SessionStore:
        if self._logs is None:
            raise StoreError(f"Cannot {action} without a store. Pass store= to the tokenizer.")
        return self._logs
