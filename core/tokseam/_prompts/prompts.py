"""Reduces a request's body to what decides whether a cache can serve it.

A prompt is a model, its tools, its system prompt and its messages. Each tool and each message
becomes a `Part`, whose digest ignores what the provider ignores: breakpoints, nulls, the order of a
message's own keys, and whether a text is given as a string or as one block.
"""

import json
import sys
from collections.abc import Iterable, Mapping
from itertools import accumulate, compress
from operator import attrgetter
from typing import Any, NamedTuple

from tokseam._base.digest import serialized
from tokseam._cache.budget import Cache
from tokseam._cache.memo import Memo
from tokseam._errors import InvalidInput
from tokseam._messages import Json, media_of, read, read_tools, texts_of
from tokseam._messages.estimate import TOKENS_PER_MEDIA_ITEM, estimate_from_bytes
from tokseam._messages.form import SYSTEM_ROLES, as_list
from tokseam._messages.requests import requests_in
from tokseam._prompts.bodies import BodyParser
from tokseam._prompts.providers import HOUR
from tokseam._prompts.replies import reply_key, said_in_parts

_BREAKPOINTS = ("cache_control", "prompt_cache_breakpoint")
# The keys whose values are more of the API's own structure. Any other value is the app's JSON, such
# as a schema or a call's arguments, which is shown to the model with its keys in their order.
_STRUCTURE = ("content", "parts", "tool_calls", "function", "source", "image_url")
# With one of these, the provider holds a part of the prompt that we do not see.
_HELD_BY_PROVIDER = ("previous_response_id", "cachedContent", "cached_content")
_MARKUP_TOKENS = 4
_PART_BYTES = 300  # About what a part holds beside its text.


class Part(NamedTuple):
    """One tool or one message. Its digests are good within one process."""

    label: str  # A tool's name, or a message's role.
    digest: int
    gist: int  # The digest without a reply's reasoning, which apps drop as they trim.
    tokens: int  # An estimate.
    text: str  # What it says, to find the character at which two differ.
    reply_key: int | None  # For an assistant's message, what `SeenReply.key` was for it.
    lifetime: int  # If it has a breakpoint, the seconds that this asks for. Otherwise 0.
    size: int  # In bytes.


_DIGEST, _TOKENS, _LIFETIME, _BYTES = map(attrgetter, ("digest", "tokens", "lifetime", "size"))


class SentPrompt:
    """The parts of one request.

    Args:
        system_fields: How many of the system's parts are fields of the body, and not messages.
    """

    def __init__(
        self,
        model: str,
        tools: list[Part],
        system: list[Part],
        messages: list[Part],
        body: Json,
        system_fields: int,
    ) -> None:
        self.model = model
        self.tools = tools
        self.system = system
        self.messages = messages
        # The number of the first message after the system prompt, in the list that was sent.
        self.first_number = 1 + len(system) - system_fields
        self.is_partial = any(body.get(key) for key in _HELD_BY_PROVIDER)
        self.is_partial |= isinstance(body.get("conversation"), str | dict)

        head = [*tools, *system]
        self.head_digest = hash((model, len(tools), *(part.digest for part in head)))
        # These steps go over every message of every call, so none has a loop in Python.
        self._digests = tuple(map(_DIGEST, messages))
        # At an index, this has the estimate of the head and the messages before that index.
        self.tokens = list(accumulate(map(_TOKENS, messages), initial=sum(map(_TOKENS, head))))
        parts = head + messages
        self.held_bytes = sum(map(_BYTES, parts))

        # How far its breakpoints reach, in estimated tokens, and the shortest lifetime among them.
        lifetimes = list(map(_LIFETIME, parts))
        lifetimes.append(_lifetime_of(body.get("cache_control")))  # This stands at the very end.
        marked = list(compress(range(len(lifetimes)), lifetimes))
        self.marked_tokens = sum(map(_TOKENS, parts[: marked[-1] + 1])) if marked else 0
        self.lifetime = min((lifetimes[index] for index in marked), default=0)

    def digest_before(self, end: int) -> int:
        """Returns the digest of the head and of the messages before this index."""
        return hash((self.head_digest, self._digests[:end]))


class PromptReader:
    """Reads requests. It remembers their parts, since most come again in the next request."""

    def __init__(self, cache: Cache, owner: object) -> None:
        self._known: Memo[tuple[bool, int], Part] = Memo(cache, lambda _, part: part.size, owner)
        following: Memo[tuple[int, int], tuple[str, Part]] = Memo(
            cache, lambda _, guess: sys.getsizeof(guess[0]) + guess[1].size, owner
        )
        self._parser = BodyParser(_message_part, following)

    def read(self, body: Json | bytes, model: str) -> SentPrompt:
        """Returns the prompt of a request, or raises `ValueError` if it has none."""
        if isinstance(body, bytes):
            body = self._parser.parse(body)
        requests = requests_in(body)
        if not requests:
            raise InvalidInput("it holds no messages")
        request = requests[0]
        offered = (tool for tools in request.tools.values() for tool in as_list(tools))
        tools = self._parts(_in_the_prompt(offered), are_tools=True)
        parts = self._parts(request.system.values(), are_tools=False)
        is_parsed = bool(request.messages) and isinstance(request.messages[0], Part)
        parts += request.messages if is_parsed else self._parts(request.messages, are_tools=False)
        system_end = 0
        while system_end < len(parts) and parts[system_end].label in SYSTEM_ROLES:
            system_end += 1
        model = str(body.get("model") or model)
        return SentPrompt(
            model, tools, parts[:system_end], parts[system_end:], body, len(request.system)
        )

    def _parts(self, values: Iterable[object], *, are_tools: bool) -> list[Part]:
        parts = []
        for value in values:
            key = are_tools, hash(serialized(value))
            part = self._known.get(key)
            if part is None:
                part = _tool_part(value) if are_tools else _message_part(value)
                self._known.put(key, part)
            parts.append(part)
        return parts


def _in_the_prompt(tools: Iterable[object]) -> Iterable[object]:
    """Yields the tools that the model is shown, with each of Gemini's declarations as one."""
    for tool in tools:
        match tool:
            case {"functionDeclarations": list()} | {"function_declarations": list()}:
                yield from read_tools([tool])
            case {"defer_loading": True}:
                pass
            case _:
                yield tool


def _tool_part(tool: Any) -> Part:
    lifetimes: list[int] = []
    text = json.dumps(_canonical(tool, lifetimes), ensure_ascii=False)
    name = ""
    if isinstance(tool, Mapping):
        named = tool.get("function") or tool.get("custom") or tool
        name = str(named.get("name") or tool.get("type") or next(iter(tool), ""))
    digest = hash(text)
    return Part(
        name,
        digest,
        digest,
        estimate_from_bytes(text),
        text,
        None,
        min(lifetimes, default=0),
        sys.getsizeof(text) + _PART_BYTES,
    )


def _message_part(message: Any) -> Part:
    if not isinstance(message, dict):
        message = {"role": "user", "content": message}
    lifetimes: list[int] = []
    digest = gist = hash(serialized(_canonical(message, lifetimes)))
    chat = read([message], lenient=True).chat
    role = chat[0]["role"]
    text = "\n".join(filter(None, (text for each in chat for text in texts_of(each))))
    key = None
    if role == "assistant":
        call_ids = [call.get("id") for call in chat[0].get("tool_calls", ())]
        said = "".join(texts_of({"content": chat[0]["content"]}))
        if "parts" in message:  # The reader makes up the ids that Gemini's calls lack.
            call_ids, said = [], said_in_parts(as_list(message["parts"]))
        key = reply_key(call_ids, said)
        if key is not None:
            gist = hash((said, *call_ids))
    media = sum(len(media_of(each)) for each in chat)
    tokens = estimate_from_bytes(text) + _MARKUP_TOKENS + TOKENS_PER_MEDIA_ITEM * media
    return Part(
        role,
        digest,
        gist,
        tokens,
        text,
        key,
        min(lifetimes, default=0),
        sys.getsizeof(text) + _PART_BYTES,
    )


def _canonical(value: object, lifetimes: list[int]) -> object:
    """Returns one form for all the ways to write the same prompt, and collects its breakpoints.

    >>> marked = {"text": "Hi", "type": "text", "cache_control": {"type": "ephemeral"}}
    >>> _canonical({"content": [marked], "name": None}, []) == _canonical({"content": "Hi"}, [])
    True
    """
    if isinstance(value, list):
        return [_canonical(each, lifetimes) for each in value]
    if not isinstance(value, dict):
        return value
    fields = {}
    for key, inner in sorted(value.items()):
        if key in _BREAKPOINTS:
            lifetimes.append(_lifetime_of(inner))
        elif inner not in (None, "", []):
            fields[key] = _canonical(inner, lifetimes) if key in _STRUCTURE else inner
    if fields.get("type") == "message":  # The Responses API lets a message say so, or not.
        del fields["type"]
    match fields.get("content"):
        case [{"type": "text" | "input_text", "text": text, **rest}] if not rest:
            fields["content"] = text
    return fields


def _lifetime_of(breakpoint: object) -> int:
    if not breakpoint:
        return 0
    if isinstance(breakpoint, dict) and breakpoint.get("ttl") == "1h":
        return HOUR
    return 300
