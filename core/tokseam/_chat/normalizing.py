"""Turns messages that were read into the form that one template takes."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tokseam._chat import omissions
from tokseam._chat.capabilities import Capabilities, with_reasoning
from tokseam._chat.schemas import repaired
from tokseam._messages import Json, as_json, media_of, read, read_tools
from tokseam._messages.form import text_part

_USUAL_ROLES = ("system", "user", "assistant", "tool")
_SOURCES = "\0sources"  # The key under which a message carries them while it is adapted.
# The given messages that one was made from: each one's index and, if several, its first text.
Sources = tuple[tuple[int, str], ...]


class Normalized(NamedTuple):
    messages: list[Json]
    tools: list[Any] | None
    losses: list[str]  # The kinds of things in them for which the template has no place.
    sources: list[Sources]  # For each message.
    marked: omissions.MarkedChat  # A copy that shows what else the template leaves out.


def normalized(
    messages: Iterable[Any], tools: Iterable[Any] | None, template: Capabilities
) -> Normalized:
    """The inputs are not changed."""
    # The first release normalized a message with no content, so such a message must not raise.
    chat, origins = read(messages, needs_content=False)
    fields = omissions.count_fields(chat)
    for message, origin in zip(chat, origins, strict=True):
        message[_SOURCES] = ((origin, ""),)
        if message["role"] == "developer" and template.lacks_developer:
            message["role"] = "system"
    offered = _tools(tools, template)
    losses = list(dict.fromkeys(_losses(chat, offered, template)))
    marked = omissions.MarkedChat(chat, fields)
    marked.messages, _ = _adapted(marked.messages, template, has_tools=bool(offered))
    chat, sources = _adapted(chat, template, has_tools=bool(offered))
    no_tools: list[Any] | None = [] if template.needs_tool_list else None
    return Normalized(chat, offered or no_tools, losses, sources, marked)


def _adapted(
    chat: list[Json], template: Capabilities, *, has_tools: bool
) -> tuple[list[Json], list[Sources]]:
    """Gives the messages in the template's form, and each one's sources. It changes `chat`."""
    if has_tools and template.needs_system_for_tools and chat[0]["role"] != "system":
        chat.insert(0, {"role": "system", "content": ""})
    for message in chat:
        if not isinstance(message["content"], str):
            message["content"] = _content(message, template)
    if any(message["role"] == "system" for message in chat):
        chat = _with_system_placed(chat, template)
    if template.needs_alternation:
        chat = _merged(chat, ("user", "assistant"))
    if any("tool_calls" in message or message["role"] == "tool" for message in chat):
        chat = _with_calls_adapted(chat, template)
    chat = [
        _with_reasoning_placed(message, template) if message["role"] == "assistant" else message
        for message in _with_results_answered(chat, template)
    ]
    if template.needs_parts:
        chat = [{**message, "content": _parts(message["content"])} for message in chat]
    sources = [message.pop(_SOURCES, ()) for message in chat]
    return chat, sources


def _tools(given: Iterable[Any] | None, template: Capabilities) -> list[Any]:
    if not given:
        return []
    tools = read_tools(given, keep_bare=template.takes_bare_tools)
    return list(map(repaired, tools, template.schema_repairs(tools)))


def _losses(chat: list[Json], tools: list[Any], template: Capabilities) -> Iterator[str]:
    if tools and template.lacks_tools:
        yield "tools"
    for message in chat:
        role = message["role"]
        if "tool_calls" in message:
            if template.lacks_calls:
                yield omissions.CALLS
            elif message["content"] and _drops_text_beside_calls(template):
                yield omissions.TEXT_BESIDE_CALLS
        if role == "tool" and template.lacks_results:
            yield omissions.RESULTS
        if role not in _USUAL_ROLES and template.lacks_role(role):
            yield omissions.OTHER_ROLES
        if message.get("reasoning_content") and template.lacks_reasoning:
            yield "reasoning"
        for kind in media_of(message):
            if role != "user" or kind not in template.part_types:
                yield "media"


def _drops_text_beside_calls(template: Capabilities) -> bool:
    return template.lacks_text_beside_calls and not template.takes_text_before_calls


def _content(message: Json, template: Capabilities) -> str | list[Json]:
    kinds = template.part_types if message["role"] == "user" else frozenset()
    parts = [part for part in message["content"] if part["type"] == "text" or part["type"] in kinds]
    # vLLM and llama.cpp put a newline between the parts too.
    return parts if parts and kinds else "\n".join(part["text"] for part in parts)


def _parts(content: str | list[Json]) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else content


def _with_calls_adapted(chat: list[Json], template: Capabilities) -> list[Json]:
    adapted: list[Json] = []
    names: dict[str, str] = {}  # By the call's id.
    for message in chat:
        for call in message.get("tool_calls", ()):
            function = call["function"]
            function["arguments"] = _arguments(function["arguments"], template)
            names[str(call.get("id"))] = function["name"]
            if template.needs_short_ids:
                call["id"] = _short_id(call.get("id"))
        if message["role"] == "tool":
            if template.needs_result_names and not message.get("name"):
                message["name"] = names.get(str(message.get("tool_call_id")), "")
            if template.needs_short_ids:
                message["tool_call_id"] = _short_id(message.get("tool_call_id"))
        elif "tool_calls" in message and message["content"]:
            if message.get("reasoning_content") and template.needs_calls_without_text:
                thought = _joined([message["reasoning_content"], message["content"]])
                message.update(reasoning_content=thought, content="")
            elif template.lacks_text_beside_calls and template.takes_text_before_calls:
                adapted.append({key: message[key] for key in ("role", "content", _SOURCES)})
                message["content"] = ""
        adapted.append(message)
    return list(_with_single_calls(adapted)) if template.needs_single_calls else adapted


def _arguments(arguments: Any, template: Capabilities) -> Any:
    if isinstance(arguments, str) and arguments.strip() in ("", "null"):
        arguments = {}
    if template.call_form.as_json:
        return as_json(arguments)
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = None
    if hasattr(parsed, "items"):
        return parsed
    # Models do write broken arguments, and the conversation has to go on past them.
    return {"arguments": arguments} if template.needs_object_arguments else arguments


def _short_id(given: object) -> str:
    """Mistral's templates want nine letters or digits."""
    text = str(given)
    if len(text) == 9 and text.isascii() and text.isalnum():
        return text
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:9]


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
            message = {"role": message["role"], "content": "", _SOURCES: message[_SOURCES]}
        for unclaimed in results.values():
            yield from unclaimed


def _with_system_placed(chat: list[Json], template: Capabilities) -> list[Json]:
    """System text for which the template has no place is said by the user."""
    if not template.lacks_system and not template.lacks_later_system:
        return chat
    chat = _merged(chat, ("system",))
    first = 0 if template.lacks_system else 1
    for message in chat[first:]:
        if message["role"] == "system":
            message["role"] = "user"
    return chat


def _with_results_answered(chat: list[Json], template: Capabilities) -> Iterator[Json]:
    """Some templates let the user speak only once the assistant has."""
    previous = None
    for message in chat:
        is_abrupt = previous == "tool" and message["role"] == "user"
        if is_abrupt and template.reply_after_result is not None:
            yield {"role": "assistant", "content": template.reply_after_result}
        previous = message["role"]
        yield message


def _with_reasoning_placed(message: Json, template: Capabilities) -> Json:
    calls = "tool_calls" in message
    if thought := message.get("reasoning_content"):
        key = template.call_reasoning_key if calls else template.reasoning_key
        key = key or template.named_reasoning_key or "reasoning_content"
        message = with_reasoning(message, key, thought)
    required = template.call_form.reasoning_key if calls else template.required_reasoning_key
    if required and message.get(required) is None:
        message[required] = ""
    return message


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
    return [run[0] if len(run) == 1 else _as_one(run) for run in runs]


def _as_one(run: list[Json]) -> Json:
    message = {**run[-1], "content": _joined([each["content"] for each in run])}
    message[_SOURCES] = tuple(source for each in run for source in _sources_of(each))
    if thought := _joined([each.get("reasoning_content") or "" for each in run]):
        message["reasoning_content"] = thought
    return message


def _sources_of(message: Json) -> Sources:
    sources: Sources = message.get(_SOURCES, ())
    if len(sources) != 1:
        return sources
    return (
        (sources[0][0], next((part.get("text", "") for part in _parts(message["content"])), "")),
    )


def _joined(contents: list[Any]) -> str | list[Json]:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(filter(None, contents))
    return [part for content in contents for part in _parts(content)]
