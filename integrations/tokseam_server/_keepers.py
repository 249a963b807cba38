"""Where the service keeps sessions between requests: in the store, or else in this process."""

import heapq
import math
import os
import threading
import time
from typing import NamedTuple, Protocol

from tokseam._errors import SessionNotFound
from tokseam._sessions.session import Session
from tokseam._tokenizer import StatefulTokenizer


class Keeper(Protocol):
    """A version names one state of a session, and never recurs. Callers lock the name."""

    def open(self, name: str, *, ttl: float | None, create: bool) -> tuple[Session, str | None]:
        """A handle of the caller's own, and its version unless the session is new."""

    def keep(self, name: str, session: Session) -> str:
        """The new version. Raises `SessionConflict` if another worker came first."""

    def delete(self, name: str) -> bool: ...

    def names(self) -> list[str]: ...


class InStore:
    def __init__(self, tok: StatefulTokenizer) -> None:
        self._tok = tok

    def open(self, name: str, *, ttl: float | None, create: bool) -> tuple[Session, str | None]:
        session = self._tok.session(name, ttl=ttl, create=create)
        return session, self._version(session) or None

    def keep(self, name: str, session: Session) -> str:
        session.save()
        return self._version(session)

    def delete(self, name: str) -> bool:
        return self._tok.delete_session(name)

    def names(self) -> list[str]:
        return self._tok.sessions()

    def _version(self, session: Session) -> str:
        """It covers the tokenizer too: a patch does not apply to the ids of another."""
        saved = session._saved
        if saved.version is None:
            return ""
        return (saved.version.mark + self._tok._reference.fingerprint[:4]).hex()


class _Held(NamedTuple):
    session: Session
    version: str
    expiry: float


class InMemory:
    def __init__(self, tok: StatefulTokenizer) -> None:
        self._tok = tok
        self._lock = threading.Lock()
        self._held: dict[str, _Held] = {}
        self._due: list[tuple[float, str]] = []  # A heap, in which a name's older entries linger.

    def open(self, name: str, *, ttl: float | None, create: bool) -> tuple[Session, str | None]:
        with self._lock:
            held = self._living().get(name)
        if held is None and not create:
            raise SessionNotFound(name)
        session = held.session.fork(name) if held else self._tok.session(name)
        if ttl is not None:
            session._ttl = None if ttl == math.inf else ttl
        return session, held.version if held else None

    def keep(self, name: str, session: Session) -> str:
        held = _Held(session, os.urandom(12).hex(), time.monotonic() + (session.ttl or math.inf))
        with self._lock:
            self._held[name] = held
            if session.ttl:
                heapq.heappush(self._due, (held.expiry, name))
            if len(self._due) > 2 * len(self._held):
                self._due = sorted((h.expiry, n) for n, h in self._held.items() if h.session.ttl)
        return held.version

    def delete(self, name: str) -> bool:
        with self._lock:
            return self._living().pop(name, None) is not None

    def names(self) -> list[str]:
        with self._lock:
            return sorted(self._living())

    def _living(self) -> dict[str, _Held]:
        now = time.monotonic()
        while self._due and self._due[0][0] <= now:
            name = heapq.heappop(self._due)[1]
            if name in self._held and self._held[name].expiry <= now:
                del self._held[name]
        return self._held
