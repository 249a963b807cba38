"""Runs a model behind an OpenAI-compatible `/v1/completions`, which takes its prompt as ids."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import urlsplit

from tokseam import InvalidInput
from tokseam.extension import cached_property, require, warn
from tokseam_langchain import _hooks as hooks
from tokseam_langchain._models import fields
from tokseam_langchain._models.answers import ModelInfo, StreamedReply, refusal
from tokseam_langchain._models.contract import Failure, Finish, GenerationRequest

if TYPE_CHECKING:
    from openai import APIError, AsyncOpenAI, OpenAI, RequestOptions

OpenAIClient = TypeVar("OpenAIClient", "OpenAI", "AsyncOpenAI")

# For a question that can go unanswered, and so must not keep the app waiting.
_IMPATIENT: "RequestOptions" = {"timeout": 5.0, "max_retries": 0}
# With fewer tokens than this left for a reply, it pays to ask again how long the context is.
_LITTLE_ROOM = 256
_TEMPORARY_STATUSES = (429, 500, 502, 503, 504)
_RESERVED_FIELDS = {"prompt", "stream", "n", "echo"}  # We rely on how these are set.
_ABOUT_A_CONSTRAINT = re.compile(r"schema|grammar|response_format|structured|guided", re.I)
_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": "tokseam",
}


class Server:
    """The `Backend` for a server such as vLLM, SGLang or llama.cpp.

    Requests go through the openai client's `post`, since `completions.create` would inspect every
    id of the prompt. Pickles name this class, and hold its arguments.
    """

    def __init__(
        self, name: str, base_url: str, api_key: str | None, timeout: float, max_retries: int
    ) -> None:
        self.name = name
        self.address = _address(base_url)
        self._openai = require("openai", "langchain")
        self._arguments = (name, base_url, api_key, timeout, max_retries)
        self._options: dict[str, Any] = {
            "base_url": base_url,
            # Without a key the client would send OPENAI_API_KEY, which is for another host.
            "api_key": api_key or "none",
            "timeout": timeout,
            "max_retries": max_retries,
        }
        self._infos: dict[str, ModelInfo] = {}  # By model name. A call may name another model.

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, self._arguments

    def context(self) -> int | None:
        with suppress(self._openai.APIError):
            return self._info(self.name, _IMPATIENT).context
        return None

    def stream(self, request: GenerationRequest) -> Generator[str | Finish, None, None]:
        """Streams the reply. A request that is refused is sent again if `_second_try` has one."""
        while True:
            with self._explained(request):
                body, reply = self._prepare(request)
                arguments = _post_arguments(body, self._openai.Stream)
                try:
                    with self._client.post("/completions", **arguments) as chunks:
                        for chunk in chunks:
                            text = reply.take(chunk)
                            if text:
                                yield text
                            if reply.stops.met:
                                break
                except self._openai.APIError as error:
                    if reply.has_begun:
                        raise
                    request = self._second_try(request, body, error)
                    continue
            break
        yield from self._finish(reply)

    async def astream(self, request: GenerationRequest) -> AsyncGenerator[str | Finish, None]:
        """Does what `stream` does. The steps that may ask `/v1/models` block, so get a thread."""
        while True:
            with self._explained(request):
                body, reply = await asyncio.to_thread(self._prepare, request)
                arguments = _post_arguments(body, self._openai.AsyncStream)
                try:
                    async with await self._async_client.post("/completions", **arguments) as chunks:
                        async for chunk in chunks:
                            text = reply.take(chunk)
                            if text:
                                yield text
                            if reply.stops.met:
                                break
                except self._openai.APIError as error:
                    if reply.has_begun:
                        raise
                    request = await asyncio.to_thread(self._second_try, request, body, error)
                    continue
            break
        for item in self._finish(reply):
            yield item

    @cached_property
    def _client(self) -> "OpenAI":
        stock: type[OpenAI] = self._openai.OpenAI
        return _with_only_headers(stock, _HEADERS)(**self._options)

    @cached_property
    def _async_client(self) -> "AsyncOpenAI":
        stock: type[AsyncOpenAI] = self._openai.AsyncOpenAI
        # A connection that stayed open would belong to one event loop, and fail in the next.
        headers = {**_HEADERS, "Connection": "close"}
        return _with_only_headers(stock, headers)(**self._options)

    def _prepare(self, request: GenerationRequest) -> tuple[dict[str, Any], StreamedReply]:
        """Returns the body to send, and a reader for the reply."""
        reserved = _RESERVED_FIELDS.intersection(request.extra)
        if reserved:
            raise InvalidInput(f"{min(reserved)} cannot be set: each request streams one reply.")
        name = request.extra.get("model", self.name)
        we_find_stops = bool(request.stop) and self._loses_held_text(name)

        body: dict[str, Any] = {
            "model": self.name,
            "prompt": request.ids.tolist(),
            "max_tokens": request.max_tokens or self._room(request),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
        }
        if we_find_stops:
            # We may hang up before the usage comes, so each chunk must carry the counts so far.
            body["timings_per_token"] = True
        elif request.stop:
            body["stop"] = list(request.stop)
        body["stream"] = True
        body["stream_options"] = {"include_usage": True}
        if request.markers is not None:
            # vLLM reads the first two, SGLang the first, and llama.cpp the last.
            body["skip_special_tokens"] = False
            body["spaces_between_special_tokens"] = False
            body["preserved_tokens"] = list(request.markers)
        if fields.depends_on_kind(request):
            kind = self._kind(name)
            body.update(fields.fields_for(request, kind))
            given = [field for field, value in request.extra.items() if value is not None]
            fields.warn_of_ignored(given, kind)
        body.update(request.extra)

        body = {key: value for key, value in body.items() if value is not None}
        our_stops = request.stop if we_find_stops else ()
        return body, StreamedReply(len(request.ids), our_stops, request.details)

    def _room(self, request: GenerationRequest) -> int:
        """Returns how many tokens of the context are left for the reply."""
        name = request.extra.get("model", self.name)
        prompt_tokens = len(request.ids)
        known = self._infos.get(name)
        if known and known.room(prompt_tokens) < _LITTLE_ROOM:
            self._infos.pop(name, None)  # The server may have restarted with a longer context.
        return self._info(name).room(prompt_tokens)

    def _second_try(
        self, request: GenerationRequest, body: dict[str, Any], error: "APIError"
    ) -> GenerationRequest:
        """Returns the request to send after a refusal, or raises the error if none would help."""
        if self._has_shrunk(request, body, error):
            return request
        status = getattr(error, "status_code", None)
        refuses_schema = status in (400, 422, 500) and _ABOUT_A_CONSTRAINT.search(error.message)
        if request.constraint is None or not refuses_schema:
            raise error
        # llama.cpp takes any `response_format`. It can refuse only the field that we added.
        if not request.constraint.is_optional and "json_schema" not in body:
            raise error
        warn(f"Decoding is not constrained, as the server refused: {error.message:.300}")
        return replace(request, constraint=None)

    def _has_shrunk(
        self, request: GenerationRequest, body: dict[str, Any], error: "APIError"
    ) -> bool:
        """Tells whether our own `max_tokens` overflowed a server that restarted with less room."""
        if request.max_tokens or refusal(error, "", 0).cause != "overflow":
            return False
        self._infos.clear()
        return bool(self._room(request) < body["max_tokens"])

    def _finish(self, reply: StreamedReply) -> list[str | Finish]:
        """Returns the last items of a stream."""
        rest = reply.rest(self.address)
        if isinstance(rest[-1], Finish) and rest[-1].reason == "length":
            self._infos.clear()  # The limit may have come from a context length that is outdated.
        return rest

    def _loses_held_text(self, name: str) -> bool:
        """Tells whether the server can lose the end of a reply if it is given stop sequences.

        llama.cpp holds back what may begin a stop, and drops it if `max_tokens` comes first.
        """
        return self._kind(name) == "llamacpp"

    def _kind(self, name: str) -> str:
        """Returns the kind of server, such as "vllm", or "" if it does not tell."""
        with suppress(self._openai.APIStatusError):
            return self._info(name).server
        return ""

    def _info(self, name: str, options: "RequestOptions | None" = None) -> ModelInfo:
        """Returns what `/v1/models` says of a model, and remembers it."""
        info = self._infos.get(name)
        if info is not None:
            return info
        try:
            cards = self._client.get("/models", cast_to=object, options=options or {})
        except self._openai.APIStatusError as error:
            if error.status_code in _TEMPORARY_STATUSES:
                raise  # It may tell once it is up, so this must not be remembered as silence.
            cards = None
        except ValueError:  # The answer is not JSON.
            cards = None
        info = ModelInfo.among(cards, name)
        if info.context or not options:  # An impatient question may have met a server starting up.
            self._infos[name] = info
        return info

    @contextmanager
    def _explained(self, request: GenerationRequest) -> Iterator[None]:
        """Turns the client's errors into a `Failure` that names the server and says what to do."""
        openai = self._openai
        server = f"The server at {self.address}"
        try:
            yield
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise Failure(f"{server} sent something other than JSON ({error}).") from error
        except (openai.APITimeoutError, *hooks.httpx_errors("TimeoutException")) as error:
            seconds = self._options["timeout"]
            raise Failure(
                f"{server} was silent for {seconds:g} seconds. Pass a larger timeout to wait.",
                "timeout",
            ) from error
        except (openai.APIConnectionError, *hooks.httpx_errors("RequestError")) as error:
            raise Failure(
                f"{server} cannot be reached, or dropped the connection "
                f"({error.__cause__ or error}). Check base_url, and that it is running.",
                "connection",
            ) from error
        except openai.APIError as error:
            raise refusal(error, server, len(request.ids)) from error


def _post_arguments(body: dict[str, Any], stream_class: Any) -> dict[str, Any]:
    """Returns the arguments with which the client's `post` yields each chunk as plain JSON."""
    return {"body": body, "cast_to": object, "stream": True, "stream_cls": stream_class[object]}


def _with_only_headers(client: type[OpenAIClient], headers: dict[str, str]) -> type[OpenAIClient]:
    """Returns a subclass of the client that sends its key and these headers, and no others.

    Its own come partly from the environment: OpenAI's organization and project, and a gateway's
    credentials. Those are meant for another host.
    """
    default_headers = property(lambda self: {**headers, "Authorization": f"Bearer {self.api_key}"})
    subclass = type(client.__name__, (client,), {"default_headers": default_headers})
    return cast(type[OpenAIClient], subclass)


def _address(base_url: str) -> str:
    """Checks the URL, and returns it for messages and traces, without credentials or a query."""
    try:
        parts = urlsplit(base_url)
        is_http = parts.scheme in ("http", "https")
        # Reading `port` raises ValueError unless it is a number in range.
        if is_http and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    except ValueError:
        pass
    raise InvalidInput("base_url must be an http or https URL, such as http://localhost:8000/v1.")
