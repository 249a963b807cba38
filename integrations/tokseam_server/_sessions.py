"""Serves the session routes, where a change to a text comes in and a patch to its ids goes out.

Each change opens the session, edits it and saves it, so that any worker can take the next one. The
session's name travels in the body, as clients and proxies rewrite `..` and slashes in a path.
"""

import json
import math
import random
import threading
import time
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel, ConfigDict, Field

from tokseam import Patch, Session, SessionConflict, SessionNotFound, StatefulTokenizer
from tokseam.extension import with_sessions_in_memory
from tokseam_server._bodies import Body, Chat, Text, reply
from tokseam_server._errors import ApiError, errors_as
from tokseam_server._settings import ServiceSettings

# Sessions share locks by the hash of their names, so no lock is ever made or removed. There are
# far more than FastAPI's 40 threads, so two sessions seldom wait for each other.
_LOCK_COUNT = 256
# A change that loses to other workers so often gets a 409. Its pauses come to under a second.
_MAX_ATTEMPTS = 20
_BACKOFF_SECONDS = 0.005  # Each lost attempt makes the longest pause this much longer.


class Named(Body):
    """Names a session. Any string will do."""

    model_config = ConfigDict(extra="forbid")  # A misspelt `version` must not go unchecked.
    session: str


class Change(Named):
    """The base of every request that changes a session, or creates it."""

    # The change applies only to this version, or with "" only to a new session.
    version: str | None = None
    # The session expires so many seconds after each change. 0 removes the limit, and None keeps it.
    ttl: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


class Append(Change):
    """Adds `text` to the end of a session."""

    text: Text


class Replace(Append):
    """Replaces the characters from `start` up to `end` by `text`. They count code points."""

    start: Annotated[int, Field(ge=0)]
    end: Annotated[int, Field(ge=0)]


class Update(Chat, Change):
    """Sets a session's whole text, from either `text` or `messages`."""

    model_config = ConfigDict(extra="forbid")
    text: Text | None = None


class Get(Named):
    """Asks for a session's ids, and with `return_text` for its text too."""

    return_text: bool = False


class Patched(BaseModel):
    """A patch: the first `keep` of the old ids stay, and `tokens` follow. That makes `count`."""

    keep: int
    tokens: list[int]
    count: int
    version: str


class State(BaseModel):
    """All of a session's ids, with its version. `text` is null unless it was asked for."""

    tokens: list[int]
    count: int
    version: str
    ttl: float | None
    text: str | None


class _SessionWriter:
    """Applies the changes to each session one after another.

    Within a worker, a lock sees to that. Between workers, a save fails if another came first, and
    the change is then made again on what that one saved.
    """

    def __init__(self, tok: StatefulTokenizer) -> None:
        self._tok = tok
        self._locks = [threading.Lock() for _ in range(_LOCK_COUNT)]

    def change(self, body: Change, edit: Callable[[Session], Patch]) -> Response:
        """Applies `edit` to the request's session, saves it, and replies with the patch."""
        for attempt in range(_MAX_ATTEMPTS - 1):
            try:
                return self._change_once(body, edit)
            except SessionConflict:
                # The pause is random, so that the same workers do not meet again.
                time.sleep(random.uniform(0, _BACKOFF_SECONDS * attempt))
        return self._change_once(body, edit)

    def delete(self, name: str) -> None:
        with self._lock_for(name):
            if not self._tok.delete_session(name):
                raise SessionNotFound(name)

    def _change_once(self, body: Change, edit: Callable[[Session], Patch]) -> Response:
        """Raises `SessionConflict` if another worker saves the session in the meantime."""
        ttl = math.inf if body.ttl == 0 else body.ttl
        with self._lock_for(body.session):
            session = self._tok.session(body.session, ttl=ttl)
            _check_version(body.version, session)
            patch = edit(session)
            session.save()
        # `model_construct` spares validating each id.
        patched = Patched.model_construct(
            keep=patch.keep, tokens=patch.ids.tolist(), count=len(session), version=session.version
        )
        return reply(patched)

    def _lock_for(self, name: str) -> threading.Lock:
        return self._locks[hash(name) % _LOCK_COUNT]


def routes(tok: StatefulTokenizer, settings: ServiceSettings) -> APIRouter:
    """Returns the session routes.

    Without a store, sessions live in the worker's memory. Several workers would then each have
    their own, so in that case every route refuses.
    """
    dependencies = []
    if tok.store is None:
        tok = with_sessions_in_memory(tok, evictable=False)
        if settings.workers > 1:
            dependencies.append(Depends(_refuse_without_store))
    router = APIRouter(dependencies=dependencies)
    writer = _SessionWriter(tok)

    @router.post("/sessions/append", response_model=Patched)
    def append(body: Append) -> Response:
        """Adds text to the end of a session, and returns the patch to its ids."""
        with errors_as("text"):
            return writer.change(body, lambda session: session.append(body.text))

    @router.post("/sessions/replace", response_model=Patched)
    def replace(body: Replace) -> Response:
        """Replaces a part of a session's text, and returns the patch to its ids."""
        field_to_blame = "start" if body.start > body.end else "end"
        with errors_as(field_to_blame):
            return writer.change(
                body, lambda session: session.replace(body.start, body.end, body.text)
            )

    @router.post("/sessions/update", response_model=Patched)
    def update(body: Update) -> Response:
        """Sets a session's whole text, and returns the patch to its ids."""
        with errors_as("text" if body.messages is None else "messages"):
            text = body.given_or_rendered_text(body.text, "text", tok, settings)
            return writer.change(body, lambda session: session.update(text))

    @router.post("/sessions/get", response_model=State)
    def get(body: Get) -> Response:
        """Returns a session as it is now."""
        session = tok.session(body.session, create=False)
        state = {
            "tokens": session.ids.tolist(),
            "count": len(session),
            "version": session.version,
            "ttl": session.ttl,
            "text": session.text if body.return_text else None,
        }
        return _reply_in_ascii(state)

    @router.post("/sessions/delete", status_code=204)
    def delete(body: Named) -> None:
        """Deletes a session."""
        writer.delete(body.session)

    @router.get("/sessions", response_model=dict[str, list[str]])
    def names() -> Response:
        """Lists the names of the sessions."""
        return _reply_in_ascii({"sessions": tok.sessions()})

    return router


def _check_version(expected: str | None, session: Session) -> None:
    """Refuses a change that was meant for another version. A new session's is the empty string."""
    if expected is None or expected == (session.version or ""):
        return
    what_happened = "has changed since" if session.version else "was deleted or has expired"
    raise ApiError(409, f"the session {what_happened}. Nothing was applied.", "version")


def _reply_in_ascii(body: object) -> Response:
    """Replies with JSON in which all but ASCII is escaped.

    A name, or a text that a Python program saved, may hold lone surrogates, which UTF-8 cannot.
    """
    return Response(json.dumps(body, separators=(",", ":")), media_type="application/json")


def _refuse_without_store() -> None:
    raise ApiError(400, "several workers share sessions only through a --store.", "session")
