"""Turns OpenAI-format messages into the form that one template takes. Inputs are never changed."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from tokseam._chat.capabilities import Capabilities
from tokseam._errors import InvalidInput, InvalidType

Json = dict[str, Any]

_TEXT = ("text", "input_text", "output_text", "refusal")
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
    **dict.fromkeys(("file", "input_file"), "file"),
}
_REASONING = ("reasoning_content", "thinking", "reasoning")


def normalize_messages(messages: Sequence[Any], template: Capabilities) -> list[Json]:
    chat = [_message(message, f"messages[{at}]", template) for at, message in enumerate(messages)]
    if template.needs_single_calls:
        chat = list(_with_single_calls(chat))
    if template.lacks_system or template.lacks_later_system:
        chat = _with_system_placed(chat, template)
    if template.needs_alternation:
        chat = _merged(chat, ("user", "assistant"))
    if template.needs_parts:
        chat = [{**message, "content": _parts(message["content"])} for message in chat]
    return chat


def normalize_tools(tools: Iterable[Any], template: Capabilities) -> list[Any]:
    """A function's description and parameters are optional to OpenAI, and not to all templates."""
    empty = {"description": "", "parameters": {"type": "object", "properties": {}}}
    complete = []
    for tool in tools:
        if template.needs_full_tools and isinstance(tool, Mapping) and "function" in tool:
            missing = {k: v for k, v in empty.items() if tool["function"].get(k) is None}
            tool = {**tool, "function": {**tool["function"], **missing}}
        complete.append(tool)
    return complete


def as_dict(value: Any, where: str) -> Json:
    """A shallow copy of a mapping, or the fields of an SDK's object."""
    if isinstance(value, Mapping):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if callable(getattr(value, "model_dump", None)):
        return dict(value.model_dump())
    raise InvalidType(f"{where} must be a dict, not {type(value).__name__}.")


def _message(given: Any, where: str, template: Capabilities) -> Json:
    message = as_dict(given, where)
    role = message.get("role")
    if not isinstance(role, str):
        raise InvalidInput(f'{where} has no "role", such as "user" or "assistant".')
    if role == "function":
        message["role"] = "tool"
    elif role == "developer" and template.lacks_developer:
        message["role"] = "system"
    content = message.get("content")
    if not isinstance(content, str):
        kinds = template.part_types if role == "user" else frozenset()
        message["content"] = _content(content or message.get("refusal") or "", where, kinds)
    calls, legacy = message.pop("tool_calls", None), message.pop("function_call", None)
    if calls or legacy:
        calls = calls or [{"function": legacy}]
        message["tool_calls"] = [_call(call, f"A tool call of {where}", template) for call in calls]
        if template.needs_silent_calls:
            _fold_text_into_reasoning(message)
    if template.needs_short_ids and message["role"] == "tool":
        message["tool_call_id"] = _short_id(message.get("tool_call_id"))
    return message


def _content(content: Any, where: str, kinds: frozenset[str]) -> str | list[Json]:
    """Media become bare placeholders, so that no template can print their data."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        raise InvalidType(
            f"The content of {where} must be a str, a list of parts or None, "
            f"not {type(content).__name__}."
        )
    parts = []
    for given in content:
        part = _parts(given)[0] if isinstance(given, str) else as_dict(given, f"A part of {where}")
        kind = str(part.get("type"))
        if kind in _TEXT and isinstance(text := part.get("text", part.get("refusal")), str):
            parts.append({"type": "text", "text": text})
        elif kind not in _MEDIA:
            raise InvalidInput(f"{where} has a part of type {kind!r:.80} with no text or media.")
        elif _MEDIA[kind] in kinds:
            parts.append({"type": _MEDIA[kind]})
    # vLLM and llama.cpp put a newline between the parts too.
    return parts if parts and kinds else "\n".join(part["text"] for part in parts)


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _call(given: Any, where: str, template: Capabilities) -> Json:
    call = as_dict(given, where)
    if call.get("function") is None:
        call["function"] = {key: call.pop(key, None) for key in ("name", "arguments")}
    function = as_dict(call["function"], where)
    if not isinstance(function.get("name"), str):
        raise InvalidInput(f"{where} has no function name.")
    function["arguments"] = _arguments(function.get("arguments") or {}, template)
    if template.needs_short_ids:
        call["id"] = _short_id(call.get("id"))
    return {**call, "type": call.get("type") or "function", "function": function}


def _arguments(arguments: Any, template: Capabilities) -> Any:
    if template.needs_json_arguments:
        return (
            arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        )
    if not isinstance(arguments, str):
        return arguments
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        parsed = None
    if isinstance(parsed, dict):
        return parsed
    # Models do write broken arguments, and the conversation has to go on past them.
    return {"arguments": arguments} if template.needs_object_arguments else arguments


def _short_id(given: object) -> str:
    """Mistral's templates want nine letters or digits."""
    text = str(given)
    if len(text) == 9 and text.isascii() and text.isalnum():
        return text
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:9]


def _fold_text_into_reasoning(message: Json) -> None:
    thoughts = [thought for key in _REASONING if (thought := message.pop(key, None))]
    if thoughts:
        message["reasoning_content"] = _joined([thoughts[0], message["content"]])
        message["content"] = ""


def _with_single_calls(chat: list[Json]) -> Iterator[Json]:
    """Parallel calls become one call after another, each followed by its result."""
    at = 0
    while at < len(chat):
        message, at = chat[at], at + 1
        calls = message.get("tool_calls", ())
        if len(calls) < 2:
            yield message
            continue
        results: dict[Any, list[Json]] = {}
        while at < len(chat) and chat[at]["role"] == "tool":
            results.setdefault(chat[at].get("tool_call_id"), []).append(chat[at])
            at += 1
        for call in calls:
            yield {**message, "tool_calls": [call]}
            if answers := results.get(call.get("id")):
                yield answers.pop(0)
            message = {"role": message["role"], "content": ""}
        for unclaimed in results.values():
            yield from unclaimed


def _with_system_placed(chat: list[Json], template: Capabilities) -> list[Json]:
    """System text for which the template has no place is said by the user."""
    chat = _merged(chat, ("system",))
    first = 0 if template.lacks_system else 1
    for message in chat[first:]:
        if message["role"] == "system":
            message["role"] = "user"
    return chat


def _merged(chat: list[Json], roles: tuple[str, ...]) -> list[Json]:
    """Each run of messages in one of these roles becomes one message."""
    runs: list[list[Json]] = []
    for message in chat:
        last = runs[-1][-1] if runs else {}
        role = message["role"]
        if role in roles and role == last.get("role") and "tool_calls" not in last:
            runs[-1].append(message)
        else:
            runs.append([message])
    return [
        run[0] if len(run) == 1 else {**run[-1], "content": _joined([m["content"] for m in run])}
        for run in runs
    ]


def _joined(contents: list[Any]) -> str | list[Json]:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(filter(None, contents))
    return [part for content in contents for part in _parts(content)]
