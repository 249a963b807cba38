"""`/tokenize` and `/detokenize`, as vLLM's clients call them."""

from collections.abc import Iterable
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from tokseam import StatefulTokenizer
from tokseam.extension import NoSuchText
from tokseam_server._bodies import Body, Chat, Text, check_model, reply
from tokseam_server._errors import ApiError, errors_as
from tokseam_server._leniency import LeniencyLog
from tokseam_server._settings import ServiceSettings

_THREADS = 40
_LAX = ConfigDict(strict=False)  # As in vLLM: 0 and "no" are false, and true is the id 1.


class Tokenize(Chat):
    model_config = _LAX
    model: str | None = None
    prompt: Text | None = None
    add_special_tokens: bool | None = None  # True for a prompt. A template writes its own.
    return_token_strs: bool | None = None


class Tokens(BaseModel):
    count: int
    max_model_len: int | None
    tokens: list[int]
    token_strs: list[str | None] | None


class Detokenize(Body):
    model_config = _LAX
    model: str | None = None
    tokens: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(fail_fast=True)]


class Prompt(BaseModel):
    prompt: str


def routes(tok: StatefulTokenizer, settings: ServiceSettings, window: int | None) -> APIRouter:
    router, source = APIRouter(), tok.reference
    # Threads of their own, since the session routes' may all be waiting for a store.
    threads = CapacityLimiter(_THREADS)
    leniency = LeniencyLog()

    def tokens_of(body: Tokenize) -> Response:
        check_model(body.model, settings.model_names)
        is_prompt = body.messages is None
        special = is_prompt if body.add_special_tokens is None else body.add_special_tokens
        with errors_as("prompt" if is_prompt else "messages"):
            try:
                text = body.text_or_messages(body.prompt, "prompt", tok, settings)
                ids = tok.encode(text, add_special_tokens=special, truncate=False).tolist()
            except NoSuchText:
                if special:
                    raise
                ids = body.ids(tok, settings).tolist()
        leniency.check({name: getattr(body, name) for name in body.model_fields_set})
        strs = list(map(_spellings(source, ids).get, ids)) if body.return_token_strs else None
        return reply(
            Tokens.model_construct(
                count=len(ids), max_model_len=window, tokens=ids, token_strs=strs
            )
        )

    def prompt_of(body: Detokenize) -> Response:
        check_model(body.model, settings.model_names)
        # The tokenizers library would leave an unknown id out without a word.
        for id, spelling in _spellings(source, body.tokens).items():
            if spelling is None:
                raise ApiError(400, f"{id} is no token's id.", f"tokens[{body.tokens.index(id)}]")
        with errors_as("tokens"):
            return reply(Prompt(prompt=tok.decode(body.tokens)))

    @router.post("/tokenize", response_model=Tokens)
    async def tokenize(body: Tokenize) -> Response:
        return await to_thread.run_sync(tokens_of, body, limiter=threads)

    @router.post("/detokenize", response_model=Prompt)
    async def detokenize(body: Detokenize) -> Response:
        return await to_thread.run_sync(prompt_of, body, limiter=threads)

    return router


def _spellings(source: Any, ids: Iterable[int]) -> dict[int, str | None]:
    return {id: _spelling(source, id) for id in dict.fromkeys(ids)}


def _spelling(source: Any, id: int) -> Any:
    try:
        if hasattr(source, "convert_ids_to_tokens"):
            return source.convert_ids_to_tokens(id)
        if hasattr(source, "id_to_token"):
            return source.id_to_token(id)
        return source.decode_single_token_bytes(id).decode(errors="backslashreplace")
    except LookupError:
        return None
