"""Reads a tool call in any provider's spelling."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokseam._messages.form import Json, as_json, as_list, fields_of
from tokseam._messages.leftovers import take, unread

CALL_BLOCKS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")
_NAMES = ("name", "tool_name")
_ARGUMENTS = ("arguments", "args", "input", "tool_kwargs", "parameters")
_IDS = ("call_id", "tool_call_id", "toolUseId", "tool_id", "id")


class ToolCall(NamedTuple):
    fields: Json  # In OpenAI's format. The name is None if the call has none.
    left: Json  # Its other fields that hold text, for which that format has no place.


def call_in(given: Any) -> ToolCall:
    """Reads a call that has a `function` or a `custom`, or its name and arguments side by side."""
    call = fields_of(given, "A tool call of {}", ".tool_calls")
    if isinstance(call.get("custom"), Mapping):
        custom = call.pop("custom")
        inner = _flat_call({**custom, "type": "custom", "id": call.get("id")})
        return ToolCall(inner.fields, _left_around(call, inner.left))
    if call.get("function") is None:
        return _flat_call(call)
    function = fields_of(call["function"], "A tool call of {}", ".tool_calls")
    rest = dict(function)
    rest.pop("name", None)
    function["arguments"] = _take_arguments(rest)
    left = unread(rest)
    # A template may read a field that holds no text, such as `index`, so those stay in order.
    function = {
        key: value
        for key, value in function.items()
        if key in ("name", "arguments") or (key in rest and key not in left)
    }
    outer = unread(call, ("function",))
    call = {key: value for key, value in call.items() if key not in outer}
    outer = {key: value for key, value in outer.items() if value != function.get(key)}
    call.update(type=call.get("type") or "function", function=function)
    return ToolCall(call, _left_around(outer, left))


def is_whole_call(block: Mapping[str, Any]) -> bool:
    has_name = any(isinstance(block.get(key), str) for key in _NAMES)
    return has_name or block.get("type") == "invalid_tool_call"


def calls_in_json(text: Any) -> list[Json]:
    """Returns the calls that a data set wrote as JSON in a string, or none if it holds more."""
    try:
        calls = as_list(json.loads(as_json(text)))
    except (ValueError, RecursionError):
        return []
    known = {"name", "id", "arguments", "parameters"}
    are_calls = all(isinstance(call, dict) and {"name"} <= call.keys() <= known for call in calls)
    return calls if are_calls else []


def _flat_call(rest: Json) -> ToolCall:
    name = take(rest, *_NAMES)
    if name is None and is_whole_call(rest):
        name = ""
    arguments = _take_arguments(rest)
    streamed = rest.pop("partial_json", None)  # LangChain leaves it beside the parsed arguments.
    arguments = arguments or streamed or {}
    if rest.get("type") in ("custom", "custom_tool_call"):  # Its input is free text.
        arguments = {"input": arguments or ""}
    if rest.get("type") == "invalid_tool_call":
        rest.pop("error", None)  # LangChain's own note on it, which is not sent.
    ids = [rest.pop(key) for key in _IDS if rest.get(key) is not None]
    call = {"id": ids[0]} if ids else {}
    call.update(type="function", function={"name": name, "arguments": arguments})
    return ToolCall(call, unread(rest))


def _take_arguments(rest: Json) -> Any:
    arguments = take(rest, *_ARGUMENTS)
    for key in _ARGUMENTS:
        if key in rest and rest[key] == arguments:
            del rest[key]
    return arguments or {}


def _left_around(call: Json, inner: Json) -> Json:
    outer = unread(call)
    return {**outer, "function": inner} if outer and inner else outer or inner
