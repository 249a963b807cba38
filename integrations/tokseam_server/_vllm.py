"""Prepares messages and tools as vLLM does for a chat template, so that the two give the same ids.

This follows vLLM 0.35 down to the order of keys, since a template may print a whole message or tool
as JSON. tests/server/vllm_requests.py holds the requests whose answers were recorded from vLLM.

vLLM refuses some conversations, and silently leaves text out of others. Three things here notice
that, so that the caller can adapt the messages in tokseam's own way instead:

- `conversation` raises `NotVllmCompatible` for a message that vLLM cannot take whole.
- `drops_extra_text` finds text in fields of parts and calls that vLLM ignores.
- `lost_from` finds text that the template was given and did not print.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tokseam.extension import read

Json = dict[str, Any]

# This finds `for part in message.content`, `for part in m["content"]`, `for part in content`.
_LOOPS_OVER_CONTENT = re.compile(
    r"""\bfor\s+\w+\s+in\s+\(?(?:(?:message|msg|m)(?:\.content|\[["']content["']\])|content)(?!\w)"""
)
# The groups are a macro's name, its first parameter, and the rest of it.
_MACRO = re.compile(r"(?s)\bmacro\s+(\w+)\s*\(\s*(\w+)(.*?)\bendmacro")
# Each type of part that vLLM reads as text, and the key that holds the text.
_TEXT_KEYS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "refusal": "refusal",
    "thinking": "thinking",
}
_REASONING_FIELDS = ("reasoning", "reasoning_content")
_ASSISTANT_FIELDS = {"tool_calls", *_REASONING_FIELDS}
_KNOWN_FIELDS = {"role", "content", "name", "task", "tool_call_id", "refusal", *_ASSISTANT_FIELDS}
_BOOLEAN = TypeAdapter(bool)
# A text is recognised by words from so many of its last characters, which is about ten words.
_TAIL_CHARS = 60
# Each lost text costs a search of the whole prompt, and a few are enough to decide by.
_MAX_LOST_TEXTS = 16


class NotVllmCompatible(Exception):
    """vLLM would refuse this, or leave out some of its text."""


def conversation(messages: list[Json], template: str) -> list[Json]:
    r"""Returns the messages as vLLM would hand them to this template.

    >>> parts = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]
    >>> conversation([{"role": "developer", "content": parts}], "{{ messages[0].content }}")
    [{'role': 'system', 'content': 'Be brief.\nBe kind.'}]

    Raises:
        NotVllmCompatible: vLLM would refuse a message, or leave out some of its text.
    """
    as_parts = takes_parts(template)
    chat = [_convert_message(message, as_parts=as_parts) for message in messages]
    knows_developer = re.search(r"""["']developer["']""", template)
    if knows_developer or all(message["role"] != "developer" for message in chat):
        return chat
    return _developer_as_system(chat)


def tools_of(tools: list[Json]) -> list[Json]:
    """Returns the tools with their keys in vLLM's order, and null for those that are missing."""
    return list(map(_convert_tool, tools))


@lru_cache(16)  # A service has one template, unless it trusts those of requests.
def takes_parts(template: str) -> bool:
    """Tells whether the template gets a message's content as a list of parts, and not as a string.

    It does if it loops over the content, by itself or in a macro to which it passes the content.
    """
    for name, parameter, body in _MACRO.findall(template):
        is_given_content = re.search(rf"""\b{name}\(\s*\w+(\.content|\[["']content)""", template)
        if is_given_content and re.search(rf"\bfor\s+\w+\s+in\s+{parameter}\b", body):
            return True
    return bool(_LOOPS_OVER_CONTENT.search(_MACRO.sub("", template)))


def lost_from(rendered: str, chat: list[Json]) -> list[str]:
    """Returns a few words from the end of each text that the template left out of `rendered`.

    Reasoning is not looked for, since a template may drop that by design.

    >>> chat = [{"content": "Hello"}, {"content": "Well, let me look."}]
    >>> lost_from("<user>Hello<assistant>", chat)
    ['let me look']
    """
    lost = []
    position = 0
    for text in chain.from_iterable(map(_texts_in, chat)):
        # Take the longest run of plain words, which no template trims or escapes.
        runs = re.findall(r"\w[\w ]*\w|\w", text[-_TAIL_CHARS:])
        words = max(runs, key=len, default="")
        # Texts mostly come in order, so searching on from the last one spares rereading the prompt.
        found = rendered.find(words, position)
        if found < 0:
            found = rendered.find(words)
        if found >= 0:
            position = found
            continue
        lost.append(words)
        if len(lost) == _MAX_LOST_TEXTS:
            break
    return lost


def _texts_in(message: Json) -> Iterator[str]:
    """Yields the texts of a converted message that any template should print."""
    content = message["content"]
    if isinstance(content, str):
        yield content.rpartition("</think>")[2]
    else:
        for part in content:
            yield part["text"].rpartition("</think>")[2]
    for call in message.get("tool_calls", ()):
        yield call["function"]["name"]
        for value in call["function"]["arguments"].values():
            if type(value) in (str, int):  # Templates differ in how they print the other types.
                yield str(value)


def drops_extra_text(messages: list[Json]) -> bool:
    """Tells whether tokseam's reader finds text in a field of a part or a call that vLLM ignores.

    The messages must be ones that `conversation` took.
    """
    for message in messages:
        content = message.get("content")
        if isinstance(content, list) and any(map(_part_has_extra_text, content)):
            return True
        if any(map(_call_has_extra_text, message.get("tool_calls") or ())):
            return True
    return False


def _part_has_extra_text(part: str | Json) -> bool:
    """Tells whether the reader makes more of the part than of its type and text alone."""
    if isinstance(part, str):
        return False
    bare = {key: part[key] for key in ("type", _TEXT_KEYS[part["type"]])}
    if part == bare:
        return False
    return _content_as_read(content=[part]) != _content_as_read(content=[bare])


def _call_has_extra_text(call: Json) -> bool:
    """Tells whether the reader finds text in extra fields, which it moves to the content."""
    # `conversation` has seen to it that the function has its name and its arguments.
    is_bare = call.keys() <= {"id", "type", "function"} and len(call["function"]) == 2
    if is_bare:
        return False
    return bool(_content_as_read(role="assistant", tool_calls=[call]))


def _content_as_read(**fields: object) -> object:
    """Returns the content that tokseam's reader gives to a message with these fields."""
    return read([{"role": "user", **fields}], lenient=True).chat[0]["content"]


def _developer_as_system(chat: list[Json]) -> list[Json]:
    """Merges the developer and system messages into one system message at the start."""
    roles = ("system", "developer")
    if all(message["role"] not in roles for message in chat[1:]):
        return [{**chat[0], "role": "system"}, *chat[1:]]
    texts = [_as_one_text(message["content"]) for message in chat if message["role"] in roles]
    others = [message for message in chat if message["role"] not in roles]
    return [{"role": "system", "content": "\n\n".join(filter(None, texts))}, *others]


def _as_one_text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["text"])


def _convert_message(given: Json, *, as_parts: bool) -> Json:
    """Returns one message as vLLM hands it to a template, or raises `NotVllmCompatible`."""
    role = given.get("role")
    if not isinstance(role, str) or role == "function":
        raise NotVllmCompatible
    # Clients send many fields that are null or empty, and to drop those loses nothing.
    filled = {key for key, value in given.items() if value}
    is_misplaced = role != "assistant" and not filled.isdisjoint(_ASSISTANT_FIELDS)
    if is_misplaced or not filled <= _KNOWN_FIELDS:
        raise NotVllmCompatible

    content = given.get("content")
    if "refusal" in filled:
        if content:
            raise NotVllmCompatible
        content = given["refusal"]
    # A tool's result is one string for every template.
    content = _convert_content(content, as_parts=as_parts and role != "tool")
    message = {"role": role, "content": content}

    if "tool_calls" in filled:
        if not isinstance(given["tool_calls"], list):
            raise NotVllmCompatible
        message["tool_calls"] = list(map(_convert_call, given["tool_calls"]))
    if role == "assistant":
        message = _with_reasoning(message, given)
    if role == "tool" and isinstance(given.get("tool_call_id"), str):
        message["tool_call_id"] = given["tool_call_id"]
    for key in ("name", "task"):
        if isinstance(given.get(key), str):
            message[key] = given[key]
    return message


def _convert_content(content: object, *, as_parts: bool) -> str | list[Json]:
    """Returns a message's texts as a list of parts, or else joined by newlines."""
    if content is None:
        texts = []
    elif isinstance(content, str):
        texts = [content]
    elif isinstance(content, list):
        texts = list(map(_text_of_part, content))
    else:
        raise NotVllmCompatible
    if as_parts:
        return [{"type": "text", "text": text} for text in texts]
    return "\n".join(filter(None, texts))


def _text_of_part(part: Any) -> str:
    """Returns a part's text. An image, or a part of an unknown type, is `NotVllmCompatible`."""
    match part:
        case str():
            return part
        case {"type": str(kind)} if kind in _TEXT_KEYS:
            text = part.get(_TEXT_KEYS[kind])
            if isinstance(text, str):
                return text
    raise NotVllmCompatible


def _with_reasoning(message: Json, given: Json) -> Json:
    """Adds the reasoning of `given`, if it has any, under each name that a template may read."""
    values = [given[key] for key in _REASONING_FIELDS if given.get(key) is not None]
    if not values:
        return message
    reasoning = values[0]
    # If the two fields say different things, one would be lost.
    if not isinstance(reasoning, str) or values[-1] not in ("", reasoning):
        raise NotVllmCompatible
    # gpt-oss reads `thinking`, which only newer versions of transformers fill in.
    return {"thinking": reasoning, **message, **dict.fromkeys(_REASONING_FIELDS, reasoning)}


def _convert_call(given: object) -> Json:
    """Returns a tool call with its arguments parsed, which must be a JSON object or nothing."""
    match given:
        case {"id": str(call_id), "function": {"name": str(name), "arguments": str(arguments)}}:
            try:
                parsed = json.loads(arguments or "{}")
            except (ValueError, RecursionError):
                raise NotVllmCompatible from None  # vLLM would replace them with {}.
            if isinstance(parsed, dict | None):
                function = {"arguments": parsed or {}, "name": name}
                return {"id": call_id, "function": function, "type": "function"}
    raise NotVllmCompatible


def _convert_tool(tool: Json) -> Json:
    """Returns a tool as vLLM's pydantic model of it dumps it. Unknown keys are dropped."""
    given = {**tool["function"]}
    if given.get("defer_loading") is None:  # The function inherits the tool's flag.
        given["defer_loading"] = tool.get("defer_loading")
    function = {key: given.get(key) for key in ("name", "description", "parameters")}
    for key in ("strict", "defer_loading"):
        if given.get(key) is not None:
            function[key] = _as_flag(given[key])

    result: Json = {"type": "function", "function": function}
    if tool.get("defer_loading") is not None:
        result["defer_loading"] = _as_flag(tool["defer_loading"])
    return result


def _as_flag(value: object) -> object:
    """Reads `"yes"` or 1 as true, as vLLM does. A value that is no flag stays as it is."""
    try:
        return _BOOLEAN.validate_python(value)
    except ValidationError:
        return value
