"""A web app that keeps a session for each user, to hold their transcript to a token budget.

    TOKEN_STORE=tokens uvicorn --app-dir examples --factory web_sessions:create_app
    curl localhost:8000/users/u1/messages --json '{"text": "Hello."}'

Sessions are saved before each reply, so they outlive the server and any worker can serve any user.
A real app would take the user from its authentication, and not from the path.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Path
from pydantic import BaseModel

from tokseam import SessionConflict, SessionNotFound, StatefulTokenizer

BUDGET = 100_000
WEEK = 7 * 24 * 3600
USER = Path(pattern=r"^[\w.@-]{1,64}$")


class Message(BaseModel):
    text: str


def create_app() -> FastAPI:
    tokenizer = StatefulTokenizer.from_tiktoken("gpt-4o", store=os.getenv("TOKEN_STORE", "tokens"))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with tokenizer:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/users/{user}/messages")
    def add_message(message: Message, user: str = USER) -> dict[str, int]:
        while True:
            # A special token that a user types is counted as the text that it is.
            session = tokenizer.session(user, ttl=WEEK, split_special_tokens=True)
            before = len(session)
            session.append(f"user: {message.text}\n")
            if len(session) > BUDGET:
                raise HTTPException(413, f"The transcript would pass {BUDGET:,} tokens.")
            try:
                session.save()
            except SessionConflict:  # Another request saved first, so build on what it saved.
                continue
            return {"tokens": len(session), "added": len(session) - before}

    @app.get("/users/{user}")
    def usage(user: str = USER) -> dict[str, int]:
        try:
            return {"tokens": len(tokenizer.session(user, create=False))}
        except SessionNotFound:
            raise HTTPException(404, "This user has sent no message.") from None

    return app
