"""The session routes: a change comes in, and a patch goes out.

The name travels in the body, as clients and proxies rewrite `..` and slashes in a path.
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

_LOCKS = 256
_TRIES = 20


class Named(Body):
    model_config = ConfigDict(extra="forbid")  # A misspelt `version` must not go unchecked.
    session: str


class Change(Named):
    version: str | None = None
    ttl: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None  # 0 removes it.


class Append(Change):
    text: Text


class Replace(Append):
    start: Annotated[int, Field(ge=0)]
    end: Annotated[int, Field(ge=0)]


class Update(Chat, Change):
    model_config = ConfigDict(extra="forbid")
    text: Text | None = None


class Get(Named):
    return_text: bool = False


class Patched(BaseModel):
    keep: int
    tokens: list[int]
    count: int
    version: str


class State(BaseModel):
    tokens: list[int]
    count: int
    version: str
    ttl: float | None
    text: str | None


def routes(tok: StatefulTokenizer, settings: ServiceSettings) -> APIRouter:
    unshared = settings.workers > 1 and tok.store is None
    if tok.store is None:
        tok = with_sessions_in_memory(tok, evictable=False)
    router = APIRouter(dependencies=[Depends(_refuse_unshared)] if unshared else [])
    locks = [threading.Lock() for _ in range(_LOCKS)]

    def change(body: Change, edit: Callable[[Session], Patch]) -> Response:
        ttl = math.inf if body.ttl == 0 else body.ttl
        for tries in range(_TRIES):
            with locks[hash(body.session) % _LOCKS]:
                session = tok.session(body.session, ttl=ttl)
                if body.version not in (None, session.version or ""):
                    what = "has changed since" if session.version else "was deleted or has expired"
                    raise ApiError(409, f"the session {what}. Nothing was applied.", "version")
                patch = edit(session)
                try:
                    session.save()
                    break
                except SessionConflict:  # Another worker came first: edit what it saved.
                    if tries == _TRIES - 1:
                        raise
            time.sleep(random.uniform(0, 0.005 * tries))
        return reply(
            Patched.model_construct(
                keep=patch.keep,
                tokens=patch.ids.tolist(),
                count=len(session),
                version=session.version,
            )
        )

    @router.post("/sessions/append", response_model=Patched)
    def append(body: Append) -> Response:
        with errors_as("text"):
            return change(body, lambda session: session.append(body.text))

    @router.post("/sessions/replace", response_model=Patched)
    def replace(body: Replace) -> Response:
        with errors_as("start" if body.start > body.end else "end"):
            return change(body, lambda session: session.replace(body.start, body.end, body.text))

    @router.post("/sessions/update", response_model=Patched)
    def update(body: Update) -> Response:
        with errors_as("text" if body.messages is None else "messages"):
            text = body.text_or_messages(body.text, "text", tok, settings)
            return change(body, lambda session: session.update(text))

    @router.post("/sessions/get", response_model=State)
    def get(body: Get) -> Response:
        session = tok.session(body.session, create=False)
        state = {"tokens": session.ids.tolist(), "count": len(session), "version": session.version}
        text = session.text if body.return_text else None
        return _escaped({**state, "ttl": session.ttl, "text": text})

    @router.post("/sessions/delete", status_code=204)
    def delete(body: Named) -> None:
        with locks[hash(body.session) % _LOCKS]:
            if not tok.delete_session(body.session):
                raise SessionNotFound(body.session)

    @router.get("/sessions", response_model=dict[str, list[str]])
    def names() -> Response:
        return _escaped({"sessions": tok.sessions()})

    return router


def _escaped(body: object) -> Response:
    """What a Python program saved may hold lone surrogates, which UTF-8 cannot carry."""
    return Response(json.dumps(body, separators=(",", ":")), media_type="application/json")


def _refuse_unshared() -> None:
    raise ApiError(400, "several workers share sessions only through a --store.", "session")
