"""Opens and saves one tokenizer's sessions, between `Session` and the store."""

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

# What a cached save holds beside its contents: a few small objects, and the session's name.
_BYTES_PER_SAVE = 1024
_MAX_BYTES_PER_CHAR = 4


class SessionRepository:
    """Turns the logs in a store into contents, and contents into their next records.

    It caches the last save of each name, so that opening a session reads only the records that have
    been added since. Throughout, `split` is a session's `split_special_tokens`, and None stands for
    the reference's default.

    Args:
        logs: None if there is no store. Sessions can then be edited, but not saved.
        location: Names the store, in messages and in the keys of cached saves.
    """

    def __init__(self, handle: EngineHandle, logs: SessionStore | None, location: str) -> None:
        self.handle = handle
        self._logs = logs
        self._location = location

    def blank(self, split: bool | None) -> SavedSession:
        """Returns the state of a session that was never saved."""
        encoder = self.handle.encoder(split=split)
        # If reuse is off, stored ids are neither believed nor written.
        if not encoder.reuses:
            return SavedSession(NO_IDS, split)
        return SavedSession(encoder.cached.fingerprint, split)

    def open(self, name: str | None, *, create: bool, split: bool | None) -> SavedSession:
        """Returns the last save under `name` or, with `create`, a blank one if there is none.

        Here a `split` of None means the setting that the session was saved with.
        """
        check_name(name)
        if name is not None and self._logs:
            saved = self._read(self._logs, name, split)
            if saved is not None:
                return saved
        if create:
            return self.blank(split)
        where = f"in {self._location}" if self._logs else "as there is no store"
        raise SessionNotFound(f"There is no saved session {name!r:.200} {where}.")

    def restore(self, snapshot: bytes) -> SavedSession:
        """Returns what a snapshot holds. If another tokenizer made it, its text is encoded."""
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
        """Saves a flat content, and returns the base for the next save.

        Raises `SessionConflict` if another handle has saved or deleted the session since `base`.

        Args:
            base: What the handle last read or wrote.
            nonces: Those of the handle's writes, from the last one that it saw succeed. An
                exception may have hidden that one of them reached the store, and a handle must not
                conflict with itself. This call keeps the set up to date.
        """
        logs = self._require_store("save a session")
        if name is None:
            raise InvalidInput("An anonymous session cannot be saved. Name it with fork(name).")
        blank = self.blank(base.split)
        if _has_nothing_to_save(base, content, ttl) and logs.version(name) == base.version:
            return base  # Writing would only make other handles conflict.

        def write(expected: Version | None, *, restart: bool) -> SavedSession:
            """Adds a record to the log or, with `restart`, replaces the log by one."""
            start = blank if restart else base
            record = history.record(start, content, base.split)
            nonce = os.urandom(NONCE_BYTES)
            # The nonce is noted before the write, since an exception may come right after that.
            earlier_nonces = set(nonces)
            nonces.add(nonce)
            packed = record.pack()
            version = logs.write(name, expected, packed, restart=restart, ttl=ttl, nonce=nonce)
            nonces.difference_update(earlier_nonces)
            return SavedSession(
                start.fingerprint,
                base.split,
                latest=content,
                last_own=content,
                log_cost=start.log_cost + history.record_cost(record),
                version=version,
                ttl=ttl,
                logged_split=base.split,
            )

        # The fingerprints differ if reuse has been stopped since `base`.
        can_append = base.version is not None and base.fingerprint == blank.fingerprint
        try:
            saved = write(base.version, restart=not can_append or base.needs_compaction(content))
        except SessionConflict:
            latest = logs.version(name)
            if latest is None or latest.nonce not in nonces:
                raise
            # The last write is our own, but we no longer know what it held. So start the log over.
            saved = write(latest, restart=True)
        return self._remember(name, saved)

    def delete(self, name: str) -> bool:
        if name is None:
            raise InvalidType("A session's name must be a str, not None.")
        check_name(name)
        self.handle.engine.cache.discard(self._key(name))
        return self._require_store("delete a session").delete(name)

    def names(self) -> list[str]:
        if self._logs is None:
            return []
        return self._logs.names()

    def updated(
        self, old: SessionContent, text: str, split: bool | None, *, cache_provisional: bool = False
    ) -> EditResult:
        """Returns `old` with `text` as its whole text. If reuse is off, all of it is encoded."""
        encoder = self.handle.encoder(split=split)
        if encoder.reuses:
            return old.update(encoder, text, cache_provisional=cache_provisional)
        encoder.check_uncut_length(len(text))
        self.handle.counters.fallbacks += 1
        old = old.flat()
        texts = [text] if text else []
        buffers = self.handle.reference.encode(texts, split=encoder.split)
        content, patch = old.splice(0, len(old.texts), texts, buffers, final_count=0)
        return EditResult(content, patch, len(text))

    def verified(self, edited: EditResult, split: bool | None) -> EditResult:
        """Returns the edit as it is or, if `verify` finds it wrong, with the reference's ids."""
        encoder = self.handle.encoder(split=split)
        if not encoder.is_verify_due(edited.content.chars):
            return edited
        text = edited.content.text()
        ids = edited.content.ids()
        right_ids = encoder.verified(text, ids)
        if right_ids is ids:
            return edited
        content = EMPTY
        if text:
            content = SessionContent.of([text], [to_bytes(right_ids)], final_count=0)
        return EditResult(content, Patch(0, right_ids), edited.encoded)

    def _read(self, logs: SessionStore, name: str, split: bool | None) -> SavedSession | None:
        """Returns the last save in the store, or None. It reads only what is not cached."""
        cached: SavedSession | None = self.handle.engine.cache.get(self._key(name))
        log = logs.read(name, since=cached.version if cached else None)
        saved = None
        try:
            if log is not None:
                saved = self.catch_up(cached, log, split)
            if log is not None and saved is None:  # The cached save is of no use: read it all.
                log = logs.read(name)
                if log is not None:
                    saved = self.catch_up(None, log, split)
        except Damaged as error:
            self.handle.counters.store_errors += 1
            raise StoreError(f"Session {name!r:.200} is damaged: {error}.") from error
        if saved is None:
            self.handle.engine.cache.discard(self._key(name))
            return None
        return self._remember(name, saved)

    def catch_up(
        self, cached: SavedSession | None, log: Log, split: bool | None
    ) -> SavedSession | None:
        """Replays a whole log, or on top of `cached` the records that have followed it.

        In the second case it returns None if `cached` has another fingerprint or `split` than is
        needed now. The caller must then read the whole log.
        """
        records = list(map(Record.parse, log.records))
        logged_split = None
        if records:
            logged_split = records[-1].split
        elif cached is not None:
            logged_split = cached.logged_split
        if split is None:
            split = logged_split

        base = self.blank(split)
        is_partial = len(records) < log.version.count
        if is_partial:
            if cached is None or (cached.fingerprint, cached.split) != (base.fingerprint, split):
                return None
            base = cached
        saved = self._advance(base, records)
        return replace(saved, version=log.version, ttl=log.ttl, logged_split=logged_split)

    def _advance(self, base: SavedSession, records: Sequence[Record]) -> SavedSession:
        """Applies records to `base`, and encodes any text for which they hold no ids of ours."""
        started = perf_counter()
        own = base.last_own
        # Opening counts as an edit, so that it is verified and counted as one. Its patch is unused.
        opened = EditResult(base.latest, Patch(0, TokenIds()), 0)
        if records:
            own, later_text = history.replay(base, records)
            if later_text is None:
                check_size(own.chars, self.handle.max_chars)
                opened = opened._replace(content=own)
            else:  # Another tokenizer saved it last.
                check_size(len(later_text), self.handle.max_chars)
                newest = base.latest if own is base.last_own else own
                opened = self._encode_foreign_text(newest, later_text.joined(), base.split)
        latest = self.verified(opened, base.split).content
        self.handle.counters.count(latest.chars, opened.encoded, started)
        log_cost = base.log_cost + sum(map(history.record_cost, records))
        return replace(base, latest=latest, last_own=own, log_cost=log_cost)

    def _encode_foreign_text(
        self, old: SessionContent, text: str, split: bool | None
    ) -> EditResult:
        """Updates `old` to a text that was saved without our ids.

        The log gets these ids only with our next save, which may never come. So they are written
        to the store's segment cache at once, where the next process to open the session finds them.
        """
        edited = self.updated(old, text, split, cache_provisional=True)
        store = self.handle.engine.store
        if store is not None:
            store.segments.flush()
        return edited

    def _remember(self, name: str, saved: SavedSession) -> SavedSession:
        """Caches the last save under a name, and returns it."""
        contents = {saved.latest, saved.last_own}  # They are usually one object.
        size = sum(content.bytes_held for content in contents)
        size += _BYTES_PER_SAVE + _MAX_BYTES_PER_CHAR * len(name)
        self.handle.engine.cache.put(self._key(name), saved, size)
        return saved

    def _key(self, name: str) -> tuple[object, tuple[str, str]]:
        return self.handle.engine.owner, (self._location, name)

    def _require_store(self, action: str) -> SessionStore:
        if self._logs is None:
            raise StoreError(f"Cannot {action} without a store. Pass store= to the tokenizer.")
        return self._logs


def _has_nothing_to_save(base: SavedSession, content: SessionContent, ttl: float | None) -> bool:
    """Tells whether a save would add nothing to the log as it was at `base`."""
    if base.version is None:  # Even an empty session must be written once.
        return False
    if ttl is not None or base.ttl is not None:  # The save renews the expiry, or removes it.
        return False
    has_our_ids = base.last_own is base.latest and base.split is base.logged_split
    return has_our_ids and content.texts == base.latest.texts
