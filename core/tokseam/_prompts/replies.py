"""Reads a reply's usage, and enough of its start to recognise it in a later request.

A reply is one JSON object, or a stream of them. It may be OpenAI's chat completion or response,
Anthropic's message or Gemini's candidates.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_KEY_CHARS = 200  # So much of a reply's text identifies it.


class InputUsage(NamedTuple):
    input_tokens: int  # With those that were read from the cache, or written to it.
    cached_tokens: int | None  # None if the server does not say.
    written_tokens: int


class SeenReply(NamedTuple):
    usage: InputUsage | None = None
    keys: tuple[int, ...] = ()  # What `reply_key` may give for it as a message.
    call_id_key: int | None = None  # The key by its first call's id, which no other reply has.


def reply_key(call_ids: Sequence[object], text: str) -> int | None:
    """Identifies an assistant's message by its first call, or else by how its text begins."""
    if call_ids and call_ids[0]:
        return hash(("call", str(call_ids[0])))
    start = text.strip()[:_KEY_CHARS].strip()
    return hash(start) if start else None


def said_in_parts(parts: Iterable[object]) -> str:
    """Returns the text in Gemini's parts. Its calls need have no id, so they count as text."""
    said = []
    for part in parts:
        match part:
            case {"thought": True}:
                pass
            case {"text": str(text)}:
                said.append(text)
            case {"functionCall": dict(call)} | {"function_call": dict(call)}:
                said.append(json.dumps([call.get("name"), call.get("args") or {}], sort_keys=True))
    return "".join(said)


def read_reply(first_events: Iterable[Any], last_events_reversed: Iterable[Any]) -> SeenReply:
    """Reads a reply from its two ends. It takes no more events from either than it needs."""
    counts: dict[str, Any] = {}
    text, call_id = "", None
    for event in first_events:
        counts = counts or _counts_in(event)  # Anthropic gives the input's usage first.
        for piece, found_id in _pieces_of(event):
            text += piece
            call_id = call_id or found_id
        if call_id or len(text) > 2 * _KEY_CHARS:
            break
    for event in last_events_reversed:
        latest = _counts_in(event)
        if latest:
            counts = counts | latest
            break
    call_id_key = reply_key([call_id], "")
    keys = filter(None, [call_id_key, reply_key([], text)])
    return SeenReply(_usage_of(counts), tuple(keys), call_id_key)


def events_in(data: bytes, *, reverse: bool = False) -> Iterator[Any]:
    """Yields the JSON values in a reply's body, or in a part of it, but for any that is cut off."""
    if data.lstrip().startswith((b"{", b"[")):
        with suppress(ValueError):
            value = json.loads(data)
            values = value if isinstance(value, list) else [value]  # Gemini can stream a list.
            yield from values[::-1] if reverse else values
            return
    lines = data.splitlines()
    for line in lines[::-1] if reverse else lines:
        is_wanted = not reverse or b'"usage' in line
        if line.startswith(b"data:") and is_wanted:
            with suppress(ValueError):
                yield json.loads(line.removeprefix(b"data:"))


def _counts_in(event: object) -> dict[str, Any]:
    """Returns the fields of the usage in an event that have a value."""
    match event:
        case (
            {"usage": dict(usage)}
            | {"usageMetadata": dict(usage)}
            | {"usage_metadata": dict(usage)}
            | {"message": {"usage": dict(usage)}}
            | {"response": {"usage": dict(usage)}}
        ):
            return {key: value for key, value in usage.items() if value is not None}
    return {}


def _usage_of(counts: dict[str, Any]) -> InputUsage | None:
    match counts:
        case {"promptTokenCount": int(tokens)}:  # Gemini leaves out a count of zero.
            return InputUsage(tokens, _number(counts, "cachedContentTokenCount") or 0, 0)
        case {"prompt_token_count": int(tokens)}:  # The same, as its SDK logs it.
            return InputUsage(tokens, _number(counts, "cached_content_token_count") or 0, 0)
        case {"prompt_tokens": int(tokens)}:
            details = counts.get("prompt_tokens_details")
        case {"input_tokens": int(tokens), "input_tokens_details": details}:
            pass
        case {"input_tokens": int(tokens)}:  # Anthropic's leaves out what the cache had or took.
            read = _number(counts, "cache_read_input_tokens")
            written = _number(counts, "cache_creation_input_tokens")
            if read is None and written is None:
                return InputUsage(tokens, None, 0)
            return InputUsage(tokens + (read or 0) + (written or 0), read or 0, written or 0)
        case _:
            return None
    cached = _number(details, "cached_tokens")
    if cached is None:
        cached = _number(counts, "prompt_cache_hit_tokens")  # DeepSeek's name for it.
    return InputUsage(tokens, cached, _number(details, "cache_write_tokens") or 0)


def _number(fields: object, key: str) -> int | None:
    value = fields.get(key) if isinstance(fields, dict) else None
    return value if isinstance(value, int) else None


def _pieces_of(event: object) -> Iterator[tuple[str, object]]:
    """Yields the pieces of a reply in an event: each is some text, or the id of a call."""
    match event:
        case {"choices": [{"message": dict(said)} | {"delta": dict(said)}, *_]}:
            if isinstance(said.get("content"), str):
                yield said["content"], None
            for call in said.get("tool_calls") or ():
                yield "", call.get("id")
        case {"candidates": [{"content": {"parts": list(parts)}}, *_]}:
            yield said_in_parts(parts), None
        case {"type": "response.output_text.delta", "delta": str(text)}:
            yield text, None
        case {"type": "text" | "text_delta" | "output_text", "text": str(text)}:
            yield text, None
        case {"type": "tool_use", "id": call_id} | {"call_id": call_id}:
            yield "", call_id
        case (
            {"content_block": dict(inner)}
            | {"delta": dict(inner)}
            | {"type": "response.output_item.added", "item": dict(inner)}
        ):
            yield from _pieces_of(inner)
        case {"content": list(blocks)} | {"output": list(blocks)}:
            for block in blocks:
                yield from _pieces_of(block)
