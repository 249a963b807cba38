"""Serves `/tokenize` and `/detokenize`, as vLLM's clients call them."""

from collections.abc import Iterable
from typing import Annotated, Any, cast

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from tokseam import StatefulTokenizer, TokenIds
from tokseam.extension import NoSuchText
from tokseam_server._bodies import Body, Chat, Text, check_model, reply
from tokseam_server._errors import ApiError, errors_as
from tokseam_server._leniency import LeniencyLog
from tokseam_server._settings import ServiceSettings

# These routes have threads of their own, as many as FastAPI has for all the others. Those may all
# be waiting for a store on behalf of the session routes.
_THREADS = 40
_LAX = ConfigDict(strict=False)  # As in vLLM: 0 and "no" are false, and true is the id 1.


class Tokenize(Chat):
    """Asks for the ids of either a `prompt` or `messages`."""

    model_config = _LAX
    model: str | None = None
    prompt: Text | None = None
    add_special_tokens: bool | None = None  # By default only for a prompt: a template has its own.
    return_token_strs: bool | None = None


class Tokens(BaseModel):
    """The ids. `token_strs` is null unless it was asked for."""

    count: int
    max_model_len: int | None
    tokens: list[int]
    token_strs: list[str | None] | None


class Detokenize(Body):
    """Asks for the text of some ids."""

    model_config = _LAX
    model: str | None = None
    tokens: Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(fail_fast=True)]


class Prompt(BaseModel):
    """The text of the ids."""

    prompt: str


def routes(
    tok: StatefulTokenizer, settings: ServiceSettings, context_length: int | None
) -> APIRouter:
    """Returns the two routes. `/tokenize` only reports `context_length`, and never truncates."""
    router = APIRouter()
    threads = CapacityLimiter(_THREADS)
    leniency = LeniencyLog()

    def answer_tokenize(body: Tokenize) -> Response:
        check_model(body.model, settings.model_names)
        with errors_as("prompt" if body.messages is None else "messages"):
            ids = _encode(body, tok, settings).tolist()
        leniency.check({name: getattr(body, name) for name in body.model_fields_set})
        token_strs = None
        if body.return_token_strs:
            tokens_by_id = _tokens_by_id(tok, ids)
            token_strs = list(map(tokens_by_id.get, ids))
        # `model_construct` spares validating each id.
        tokens = Tokens.model_construct(
            count=len(ids), max_model_len=context_length, tokens=ids, token_strs=token_strs
        )
        return reply(tokens)

    def answer_detokenize(body: Detokenize) -> Response:
        check_model(body.model, settings.model_names)
        # The tokenizers library would leave an unknown id out without a word.
        for token_id, token in _tokens_by_id(tok, body.tokens).items():
            if token is None:
                field = f"tokens[{body.tokens.index(token_id)}]"
                raise ApiError(400, f"{token_id} is no token's id.", field)
        with errors_as("tokens"):
            return reply(Prompt(prompt=tok.decode(body.tokens)))

    @router.post("/tokenize", response_model=Tokens)
    async def tokenize(body: Tokenize) -> Response:
        """Returns the ids of a prompt or of messages, with no truncation or padding."""
        return await to_thread.run_sync(answer_tokenize, body, limiter=threads)

    @router.post("/detokenize", response_model=Prompt)
    async def detokenize(body: Detokenize) -> Response:
        """Returns the text of the ids. A number that is no token's id is refused."""
        return await to_thread.run_sync(answer_detokenize, body, limiter=threads)

    return router


def _encode(body: Tokenize, tok: StatefulTokenizer, settings: ServiceSettings) -> TokenIds:
    """Returns the ids of the request's prompt or messages."""
    add_special_tokens = body.add_special_tokens
    if add_special_tokens is None:
        add_special_tokens = body.messages is None
    try:
        text = body.given_or_rendered_text(body.prompt, "prompt", tok, settings)
        return tok.encode(text, add_special_tokens=add_special_tokens, truncate=False)
    except NoSuchText:
        # The tokenizer's own chat code gives the ids, and it has no way to add special ids.
        if add_special_tokens:
            raise
        return body.ids(tok, settings)


def _tokens_by_id(tok: StatefulTokenizer, ids: Iterable[int]) -> dict[int, str | None]:
    """Looks each distinct id up once, in the order in which they first occur."""
    reference = tok.reference
    return {token_id: _token_of(reference, token_id) for token_id in dict.fromkeys(ids)}


def _token_of(reference: Any, token_id: int) -> str | None:
    """Returns the vocabulary's string for an id, or None if it has no such id."""
    try:
        if hasattr(reference, "convert_ids_to_tokens"):  # transformers
            token = reference.convert_ids_to_tokens(token_id)
        elif hasattr(reference, "id_to_token"):  # tokenizers
            token = reference.id_to_token(token_id)
        else:  # tiktoken, whose tokens may be parts of a character.
            token = reference.decode_single_token_bytes(token_id).decode(errors="backslashreplace")
    except LookupError:
        return None
    return cast("str | None", token)
