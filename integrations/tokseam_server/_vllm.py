"""Messages and tools as vLLM hands them to a chat template, so that the two give the same ids."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tokseam.extension import read

Json = dict[str, Any]
# A template that loops over a message's content gets it as parts, and any other as one string.
_LOOPS_OVER_CONTENT = re.compile(
    r"""\bfor\s+\w+\s+in\s+\(?(?:(?:message|msg|m)(?:\.content|\[["']content["']\])|content)(?!\w)"""
)
_MACRO = re.compile(r"(?s)\bmacro\s+(\w+)\s*\(\s*(\w+)(.*?)\bendmacro")
_TEXT_KEYS = {"refusal": "refusal", "thinking": "thinking"} | dict.fromkeys(
    ["text", "input_text", "output_text"], "text"
)
_FIELDS = {"role", "content", "name", "task", "tool_calls", "tool_call_id", "refusal"}
_BOOLEAN = TypeAdapter(bool)
_PROBE, _MOST_LOST = 60, 16
_REASONING = ("reasoning", "reasoning_content")


class NotVllmCompatible(Exception):
    """vLLM would refuse this, or leave out some of its text."""


def tools_of(tools: list[Json]) -> list[Json]:
    """vLLM's own order of keys, with null for those that are missing."""
    return list(map(_tool, tools))


def conversation(messages: list[Json], template: str) -> list[Json]:
    """Raises `NotVllmCompatible`."""
    chat = [_message(message, as_parts=takes_parts(template)) for message in messages]
    knows_developer = re.search(r"""["']developer["']""", template)
    if knows_developer or all(message["role"] != "developer" for message in chat):
        return chat
    is_system = [message["role"] in ("system", "developer") for message in chat]
    if not any(is_system[1:]):
        return [{**chat[0], "role": "system"}, *chat[1:]]
    texts = (
        _joined(each["content"]) for each, chosen in zip(chat, is_system, strict=True) if chosen
    )
    others = (each for each, chosen in zip(chat, is_system, strict=True) if not chosen)
    return [{"role": "system", "content": "\n\n".join(filter(None, texts))}, *others]


def lost_from(rendered: str, chat: list[Json]) -> list[str]:
    """The last words of some texts that the template left out. It may drop reasoning by design."""
    lost, at = [], 0
    for text in chain.from_iterable(map(_texts, chat)):
        # Plain words, which no template trims or escapes.
        words = max(re.findall(r"\w[\w ]*\w|\w", text[-_PROBE:]), key=len, default="")
        if (found := rendered.find(words, at)) >= 0 or (found := rendered.find(words)) >= 0:
            at = found
            continue
        lost.append(words)
        if len(lost) == _MOST_LOST:
            break
    return lost


def drops_extra_text(messages: list[Json]) -> bool:
    """Says whether the reader finds text in a field of a part or a call that vLLM ignores.

    The messages must be ones that `conversation` took.
    """
    for message in messages:
        content = message.get("content")
        parts = content if isinstance(content, list) else []
        if any(map(_part_says_more, parts)):
            return True
        if any(map(_call_says_more, message.get("tool_calls") or ())):
            return True
    return False


def _part_says_more(part: str | Json) -> bool:
    if isinstance(part, str):
        return False
    bare = {key: part[key] for key in ("type", _TEXT_KEYS[part["type"]])}
    return part != bare and _content_read(content=[part]) != _content_read(content=[bare])


def _call_says_more(call: Json) -> bool:
    """The reader moves the text of a call's extra fields to its message's content."""
    is_bare = call.keys() <= {"id", "type", "function"} and len(call["function"]) == 2
    return not is_bare and bool(_content_read(role="assistant", tool_calls=[call]))


def _content_read(**fields: Any) -> Any:
    return read([{"role": "user", **fields}], lenient=True).chat[0]["content"]


def _texts(message: Json) -> Iterator[str]:
    content = message["content"]
    for text in [content] if isinstance(content, str) else (part["text"] for part in content):
        yield text.rpartition("</think>")[2]
    for call in message.get("tool_calls", ()):
        yield call["function"]["name"]
        yield from (str(v) for v in call["function"]["arguments"].values() if type(v) in (str, int))


@lru_cache(16)
def takes_parts(template: str) -> bool:
    for name, parameter, body in _MACRO.findall(template):
        is_given_content = re.search(rf"""\b{name}\(\s*\w+(\.content|\[["']content)""", template)
        if is_given_content and re.search(rf"\bfor\s+\w+\s+in\s+{parameter}\b", body):
            return True
    return bool(_LOOPS_OVER_CONTENT.search(_MACRO.sub("", template)))


def _tool(tool: Json) -> Json:
    given = {**tool["function"]}
    if given.get("defer_loading") is None:
        given["defer_loading"] = tool.get("defer_loading")
    function = {key: given.get(key) for key in ("name", "description", "parameters")}
    function |= {
        key: _flag(given[key]) for key in ("strict", "defer_loading") if given.get(key) is not None
    }
    result: Json = {"type": "function", "function": function}
    if tool.get("defer_loading") is not None:
        result["defer_loading"] = _flag(tool["defer_loading"])
    return result


def _flag(value: Any) -> Any:
    """Reads `"yes"` or 1 as true, which is what vLLM's template then prints."""
    try:
        return _BOOLEAN.validate_python(value)
    except ValidationError:
        return value


def _message(given: Json, *, as_parts: bool) -> Json:
    role, content = given.get("role"), given.get("content")
    said = {key for key, value in given.items() if value}
    if not isinstance(role, str) or role == "function" or said - _FIELDS - set(_REASONING):
        raise NotVllmCompatible
    is_misplaced = role != "assistant" and said & {"tool_calls", *_REASONING}
    if is_misplaced or ("refusal" in said and content):
        raise NotVllmCompatible
    content = given["refusal"] if "refusal" in said else content
    if not isinstance(content, str | list | None):
        raise NotVllmCompatible
    texts = [content] if isinstance(content, str) else list(map(_text, content or ()))
    parts = [{"type": "text", "text": text} for text in texts]
    message = {"role": role, "content": parts if as_parts and role != "tool" else _joined(parts)}
    if "tool_calls" in said:
        if not isinstance(given["tool_calls"], list):
            raise NotVllmCompatible
        message["tool_calls"] = list(map(_call, given["tool_calls"]))
    thoughts = [given[key] for key in _REASONING if given.get(key) is not None]
    if thoughts and role == "assistant":
        if not isinstance(thoughts[0], str) or thoughts[-1] not in ("", thoughts[0]):
            raise NotVllmCompatible
        # gpt-oss reads `thinking`, which only newer versions of transformers fill in.
        message = {"thinking": thoughts[0], **message, **dict.fromkeys(_REASONING, thoughts[0])}
    names = ["tool_call_id", "name", "task"] if role == "tool" else ["name", "task"]
    return message | {key: given[key] for key in names if isinstance(given.get(key), str)}


def _text(part: Any) -> str:
    match part:
        case str():
            return part
        case {"type": str(kind)} if isinstance(text := part.get(_TEXT_KEYS.get(kind)), str):
            return text
    raise NotVllmCompatible


def _joined(content: str | list[Json]) -> str:
    return (
        content
        if isinstance(content, str)
        else "\n".join(filter(None, (p["text"] for p in content)))
    )


def _call(given: Any) -> Json:
    match given:
        case {"id": str(id_), "function": {"name": str(name), "arguments": str(arguments)}}:
            try:
                parsed = json.loads(arguments or "{}")
            except (ValueError, RecursionError):
                raise NotVllmCompatible from None  # vLLM would put {} in their place.
            if isinstance(parsed, dict | None):
                function = {"arguments": parsed or {}, "name": name}
                return {"id": id_, "function": function, "type": "function"}
    raise NotVllmCompatible
