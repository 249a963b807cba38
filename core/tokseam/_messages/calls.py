"""Reads a tool call in any provider's format."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokseam._messages.form import Json, as_json, as_list, fields_of
from tokseam._messages.leftovers import take, unread

CALL_BLOCKS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")
# The providers' and frameworks' keys for a call's name, arguments and id, in order of preference.
_NAMES = ("name", "tool_name")
_ARGUMENTS = ("arguments", "args", "input", "tool_kwargs", "parameters")
_IDS = ("call_id", "tool_call_id", "toolUseId", "tool_id", "id")


class ToolCall(NamedTuple):
    """A call that was read."""

    fields: Json  # In OpenAI's format. The name is None if the call has none.
    left: Json  # Its other fields that hold text, for which that format has no place.


def call_in(given: object) -> ToolCall:
    """Reads a call that has a `function` or a `custom`, or its name and arguments side by side."""
    call = fields_of(given, "A tool call of {}", ".tool_calls")
    if isinstance(call.get("custom"), Mapping):
        custom = call.pop("custom")
        inner = _flat_call({**custom, "type": "custom", "id": call.get("id")})
        return ToolCall(inner.fields, _left_around(call, inner.left))
    if call.get("function") is None:
        return _flat_call(call)
    return _nested_call(call)


def _nested_call(call: Json) -> ToolCall:
    """Reads a call in OpenAI's chat format, whose name and arguments stand under `function`."""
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
    # A field that only repeats the function's name or arguments adds no text.
    outer = {key: value for key, value in outer.items() if value != function.get(key)}
    call.update(type=call.get("type") or "function", function=function)
    return ToolCall(call, _left_around(outer, left))


def is_whole_call(block: Mapping[str, Any]) -> bool:
    """Tells whether a block can be read as a call: it has a name, or is known to be broken."""
    has_name = any(isinstance(block.get(key), str) for key in _NAMES)
    return has_name or block.get("type") == "invalid_tool_call"


def calls_in_json(text: object) -> list[Json]:
    """Returns the calls that a data set wrote as JSON in a string, or none if it holds more."""
    try:
        calls = as_list(json.loads(as_json(text)))
    except (ValueError, RecursionError):
        return []
    if all(map(_is_only_a_call, calls)):
        return calls
    return []


def _is_only_a_call(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return "name" in value and value.keys() <= {"name", "id", "arguments", "parameters"}


def _flat_call(rest: Json) -> ToolCall:
    """Reads a call whose name, arguments and id stand side by side. It changes `rest`."""
    name = take(rest, *_NAMES)
    if name is None and is_whole_call(rest):
        name = ""
    arguments = _take_arguments(rest)
    streamed = rest.pop("partial_json", None)  # LangChain leaves it beside the parsed arguments.
    if streamed and not arguments:
        arguments = streamed
    if rest.get("type") in ("custom", "custom_tool_call"):  # Its input is free text.
        arguments = {"input": arguments or ""}
    if rest.get("type") == "invalid_tool_call":
        rest.pop("error", None)  # LangChain's own note on it, which is not sent.
    ids = [rest.pop(key) for key in _IDS if rest.get(key) is not None]
    call: Json = {}
    if ids:
        call["id"] = ids[0]
    call.update(type="function", function={"name": name, "arguments": arguments})
    return ToolCall(call, unread(rest))


def _take_arguments(rest: Json) -> Any:
    """Removes and returns the arguments, and removes any copy of them under another key."""
    arguments = take(rest, *_ARGUMENTS)
    for key in _ARGUMENTS:
        if key in rest and rest[key] == arguments:
            del rest[key]
    return arguments or {}


def _left_around(call: Json, inner: Json) -> Json:
    """Returns a call's unread fields together with `inner`, which are those of its function."""
    outer = unread(call)
    if not outer:
        return inner
    if not inner:
        return outer
    return {**outer, "function": inner}
