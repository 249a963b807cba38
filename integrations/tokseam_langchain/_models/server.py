"""A model behind an OpenAI-compatible `/v1/completions`, which gets its prompt as ids."""

import asyncio
import json
import re
import sys
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from tokseam import InvalidInput
from tokseam.extension import require
from tokseam_langchain._models.contract import Failure, Finish, Request

_DEFAULT_REPLY = 4096  # Tokens, where the server does not tell its context length.
_SLACK = 16  # Tokens of the context that a server may keep for itself.
_QUOTED = 500  # Characters of a server's complaint, which may echo the whole prompt.
_OVERFLOW = re.compile(r"context[ _](length|size|window)|maximum model length|max_model_len", re.I)
_OURS = {"prompt", "stream", "n", "echo"}
_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": "tokseam",
}
_MENDS = {
    401: " Check api_key.",
    403: " Check api_key.",
    404: " Check model, and that base_url ends in /v1.",
}


class Server:
    """Requests go through the client's `post`: `completions.create` would inspect every id."""

    def __init__(
        self, name: str, base_url: str, api_key: str | None, timeout: float, max_retries: int
    ) -> None:
        self.name, self.address = name, _address(base_url)
        self._openai = require("openai", "langchain")
        self._arguments = (name, base_url, api_key, timeout, max_retries)
        self._options = {
            "base_url": base_url,
            # Without a key the client would send OPENAI_API_KEY, which is for another host.
            "api_key": api_key or "none",
            "timeout": timeout,
            "max_retries": max_retries,
        }
        self._contexts: dict[str, int | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, self._arguments

    def stream(self, request: Request) -> Generator[str | Finish, None, None]:
        reading = _Reading(len(request.ids))
        with self._explained(request):
            call = self._call(request, self._openai.Stream)
            with self._client.post("/completions", **call) as chunks:
                for chunk in chunks:
                    if text := reading.take(chunk):
                        yield text
        yield reading.finish(self.address)

    async def astream(self, request: Request) -> AsyncGenerator[str | Finish, None]:
        reading = _Reading(len(request.ids))
        with self._explained(request):
            call = await asyncio.to_thread(self._call, request, self._openai.AsyncStream)
            async with await self._async_client.post("/completions", **call) as chunks:
                async for chunk in chunks:
                    if text := reading.take(chunk):
                        yield text
        yield reading.finish(self.address)

    @cached_property
    def _client(self) -> Any:
        return _with_only(self._openai.OpenAI, _HEADERS)(**self._options)

    @cached_property
    def _async_client(self) -> Any:
        # A connection that stayed open would belong to one event loop, and fail in the next.
        headers = {**_HEADERS, "Connection": "close"}
        return _with_only(self._openai.AsyncOpenAI, headers)(**self._options)

    def _call(self, request: Request, stream: Any) -> dict[str, Any]:
        if taken := _OURS.intersection(request.extra):
            raise InvalidInput(f"{min(taken)} cannot be set: each request streams one reply.")
        body = {
            "model": self.name,
            "prompt": request.ids.tolist(),
            "max_tokens": request.max_tokens or self._room(request),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
            "stop": list(request.stop) or None,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.markers is not None:
            # vLLM and SGLang read the first two, and llama.cpp the last. Each ignores the rest.
            body["skip_special_tokens"] = body["spaces_between_special_tokens"] = False
            body["preserved_tokens"] = list(request.markers)
        body = {key: value for key, value in {**body, **request.extra}.items() if value is not None}
        return {"body": body, "cast_to": object, "stream": True, "stream_cls": stream[object]}

    def _room(self, request: Request) -> int:
        """The rest of the context. Left to themselves, vLLM and SGLang stop after 16 tokens."""
        name = request.extra.get("model", self.name)
        if name not in self._contexts:
            self._contexts[name] = self._context(name)
        context = self._contexts[name]
        return _DEFAULT_REPLY if context is None else max(context - len(request.ids) - _SLACK, 1)

    def _context(self, name: str) -> int | None:
        try:
            cards = self._client.get("/models", cast_to=object)["data"]
            card = next((card for card in cards if card["id"] == name), cards[0])
            return int(card.get("max_model_len") or card["meta"]["n_ctx"])
        except self._openai.APIStatusError as error:
            if error.status_code == 429 or error.status_code in (500, 502, 503, 504):
                raise  # It may tell once it is up, so this must not be remembered as silence.
        except (LookupError, TypeError, ValueError):
            pass
        return None

    @contextmanager
    def _explained(self, request: Request) -> Iterator[None]:
        openai, server = self._openai, f"The server at {self.address}"
        try:
            yield
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise Failure(f"{server} sent something other than JSON ({error}).") from error
        except (openai.APITimeoutError, *_from_httpx("TimeoutException")) as error:
            seconds = self._options["timeout"]
            raise Failure(
                f"{server} was silent for {seconds:g} seconds. Pass a larger timeout to wait.",
                "timeout",
            ) from error
        except (openai.APIConnectionError, *_from_httpx("RequestError")) as error:
            raise Failure(
                f"{server} cannot be reached, or dropped the connection "
                f"({error.__cause__ or error}). Check base_url, and that it is running.",
                "connection",
            ) from error
        except openai.APIError as error:
            raise _refusal(error, server, len(request.ids)) from error


class _Reading:
    """One reply's chunks."""

    def __init__(self, prompt_tokens: int) -> None:
        self._prompt_tokens = prompt_tokens
        self._reason: str | None = None
        self._usage: dict[str, Any] = {}

    def take(self, chunk: Any) -> str:
        try:
            self._usage = dict(chunk.get("usage") or self._usage)
            if not chunk.get("choices"):
                return ""
            choice = chunk["choices"][0]
            self._reason = choice.get("finish_reason") or self._reason
            return "" + (choice["text"] or "")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Failure(
                f"The server sent something other than a text completion ({error!r})."
            ) from error

    def finish(self, address: str) -> Finish:
        if self._reason in (None, "abort", "error"):
            raise Failure(
                f"The server at {address} ended its stream before the reply was finished.",
                "incomplete",
            )
        return Finish(
            str(self._reason),
            self._usage.get("prompt_tokens") or self._prompt_tokens,
            self._usage.get("completion_tokens"),
            (self._usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        )


def _from_httpx(name: str) -> list[type[Exception]]:
    """Older versions of openai let this error out of a stream, where newer ones raise their own."""
    return [getattr(sys.modules["httpx"], name)] if "httpx" in sys.modules else []


def _with_only(client: type, headers: dict[str, str]) -> type:
    """The client's class, sending its key and these headers alone.

    Its own come partly from the environment: OpenAI's organization and project, and a gateway's
    credentials. Those are meant for another host.
    """
    default_headers = property(lambda self: {**headers, "Authorization": f"Bearer {self.api_key}"})
    return type(client.__name__, (client,), {"default_headers": default_headers})


def _refusal(error: Any, server: str, prompt_tokens: int) -> Failure:
    body = error.body
    said = str((body.get("message") if isinstance(body, dict) else body) or error.message)
    said = repr(said[:_QUOTED])
    status = getattr(error, "status_code", None)  # An error inside a stream has none.
    if status == 413 or _OVERFLOW.search(said):
        return Failure(
            f"The prompt of {prompt_tokens:,} tokens and its reply do not fit the model's context. "
            f"Trim the history or lower max_tokens. {server} said: {said}",
            "overflow",
        )
    if status is None:
        return Failure(f"{server} failed during the reply: {said}", 500)
    return Failure(f"{server} answered HTTP {status}: {said}.{_MENDS.get(status, '')}", status)


def _address(base_url: str) -> str:
    """The URL as messages and traces show it, without credentials or a query."""
    try:
        parts = urlsplit(base_url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    except ValueError:
        pass
    raise InvalidInput("base_url must be an http or https URL, such as http://localhost:8000/v1.")
