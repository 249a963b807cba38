"""A model behind an OpenAI-compatible `/v1/completions`, which gets its prompt as ids."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from tokseam import InvalidInput
from tokseam.extension import cached_property, require
from tokseam_langchain._models.answers import ModelInfo, StreamedReply, refusal
from tokseam_langchain._models.contract import Failure, Finish, GenerationRequest

_GLANCE = {"timeout": 5.0, "max_retries": 0}  # For a question that can go unanswered.
_LITTLE_ROOM = 256  # Tokens.
_OURS = {"prompt", "stream", "n", "echo"}
_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": "tokseam",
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
        self._cards: dict[str, ModelInfo] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, self._arguments

    def context(self) -> int | None:
        with suppress(self._openai.APIError):
            return self._card(self.name, _GLANCE).context
        return None

    def stream(self, request: GenerationRequest) -> Generator[str | Finish, None, None]:
        while True:
            with self._explained(request):
                call, reading = self._call(request, self._openai.Stream)
                try:
                    with self._client.post("/completions", **call) as chunks:
                        for chunk in chunks:
                            if text := reading.take(chunk):
                                yield text
                            if reading.stops.met:
                                break
                except self._openai.APIError as error:
                    if not reading.has_begun and self._has_shrunk(request, call, error):
                        continue
                    raise
            break
        yield from self._ended(reading)

    async def astream(self, request: GenerationRequest) -> AsyncGenerator[str | Finish, None]:
        while True:
            with self._explained(request):
                stream = self._openai.AsyncStream
                call, reading = await asyncio.to_thread(self._call, request, stream)
                try:
                    async with await self._async_client.post("/completions", **call) as chunks:
                        async for chunk in chunks:
                            if text := reading.take(chunk):
                                yield text
                            if reading.stops.met:
                                break
                except self._openai.APIError as error:
                    ask = partial(self._has_shrunk, request, call, error)
                    if not reading.has_begun and await asyncio.to_thread(ask):
                        continue
                    raise
            break
        for item in self._ended(reading):
            yield item

    @cached_property
    def _client(self) -> Any:
        return _with_only(self._openai.OpenAI, _HEADERS)(**self._options)

    @cached_property
    def _async_client(self) -> Any:
        # A connection that stayed open would belong to one event loop, and fail in the next.
        headers = {**_HEADERS, "Connection": "close"}
        return _with_only(self._openai.AsyncOpenAI, headers)(**self._options)

    def _call(
        self, request: GenerationRequest, stream: Any
    ) -> tuple[dict[str, Any], StreamedReply]:
        if taken := _OURS.intersection(request.extra):
            raise InvalidInput(f"{min(taken)} cannot be set: each request streams one reply.")
        name = request.extra.get("model", self.name)
        own_stops = request.stop if request.stop and self._loses_held_text(name) else ()
        body = {
            "model": self.name,
            "prompt": request.ids.tolist(),
            "max_tokens": request.max_tokens or self._room(request),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
            "stop": None if own_stops else list(request.stop) or None,
            "timings_per_token": bool(own_stops) or None,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.markers is not None:
            # vLLM and SGLang read the first two, and llama.cpp the last. Each ignores the rest.
            body["skip_special_tokens"] = body["spaces_between_special_tokens"] = False
            body["preserved_tokens"] = list(request.markers)
        body = {key: value for key, value in {**body, **request.extra}.items() if value is not None}
        call = {"body": body, "cast_to": object, "stream": True, "stream_cls": stream[object]}
        return call, StreamedReply(len(request.ids), own_stops)

    def _room(self, request: GenerationRequest) -> int:
        name, used = request.extra.get("model", self.name), len(request.ids)
        known = self._cards.get(name)
        if known and known.room(used) < _LITTLE_ROOM:  # The server may have grown since.
            self._cards.pop(name, None)
        return self._card(name).room(used)

    def _has_shrunk(
        self, request: GenerationRequest, call: dict[str, Any], error: Exception
    ) -> bool:
        """Whether our own `max_tokens` overflowed a server that has restarted with less room."""
        if request.max_tokens or refusal(error, "", 0).cause != "overflow":
            return False
        self._cards.clear()
        return bool(self._room(request) < call["body"]["max_tokens"])

    def _ended(self, reading: StreamedReply) -> list[str | Finish]:
        rest = reading.rest(self.address)
        if isinstance(rest[-1], Finish) and rest[-1].reason == "length":
            self._cards.clear()
        return rest

    def _loses_held_text(self, name: str) -> bool:
        """llama.cpp holds back what may begin a stop, and drops it if `max_tokens` comes first."""
        with suppress(self._openai.APIStatusError):
            return self._card(name).server == "llamacpp"
        return False

    def _card(self, name: str, options: dict[str, Any] | None = None) -> ModelInfo:
        card = self._cards.get(name)
        if card is None:
            try:
                cards = self._client.get("/models", cast_to=object, options=options or {})
            except self._openai.APIStatusError as error:
                if error.status_code == 429 or error.status_code in (500, 502, 503, 504):
                    raise  # It may tell once it is up, so this must not be remembered as silence.
                cards = None
            except ValueError:
                cards = None
            card = ModelInfo.among(cards, name)
            if card.context or not options:  # A glance may have met a server that is starting.
                self._cards[name] = card
        return card

    @contextmanager
    def _explained(self, request: GenerationRequest) -> Iterator[None]:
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
            raise refusal(error, server, len(request.ids)) from error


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


def _address(base_url: str) -> str:
    """The URL as messages and traces show it, without credentials or a query."""
    try:
        parts = urlsplit(base_url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    except ValueError:
        pass
    raise InvalidInput("base_url must be an http or https URL, such as http://localhost:8000/v1.")
