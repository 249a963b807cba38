"""Recognises each format by its shape, and gives its messages the outline of OpenAI's."""

import json
from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

from tokseam._messages.blocks import as_list, call_in
from tokseam._messages.form import REASONING_FIELDS, Json, as_json, block_as_json, fields_of

_LANGCHAIN_ROLES = {
    **dict.fromkeys(("human", "HumanMessage", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("ai", "AIMessage", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "SystemMessage", "SystemMessageChunk"), "system"),
    **dict.fromkeys(("tool", "ToolMessage", "ToolMessageChunk"), "tool"),
    **dict.fromkeys(("function", "FunctionMessage", "FunctionMessageChunk"), "function"),
    **dict.fromkeys(("chat", "ChatMessage", "ChatMessageChunk"), None),  # These name their own.
}
_OTHER_ROLES = {
    "human": "user",
    **dict.fromkeys(("model", "chatbot", "gpt", "chatgpt", "bing", "bard", "bot"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
}
# What the frameworks keep in `additional_kwargs` and send to a model.
_SENT = (
    *(*REASONING_FIELDS, "reasoning_details", "thinking_blocks", "refusal", "audio"),
    *("tool_calls", "function_call", "tool_call_id", "name"),
)
_ENVELOPES = ("message", "payload")
_ITEMS = ("_call", "_output", "_request", "_response", "_list_tools", "reasoning")


class Outline(NamedTuple):
    fields: Json
    is_item: bool = False  # A call or reasoning that stands alone, and is a part of one reply.
    reply: object = None  # The id of a reply that a log spreads over several records.
    is_stream: bool = False  # Its text blocks are stretches of one text, with nothing between.
    lacks_ids: bool = False  # Its format need not give calls an id.


def outline_of(fields: Json) -> Outline:
    if (inner := _enveloped(fields)) is not None:
        outline = outline_of(inner)
        return outline._replace(reply=inner.get("id"))
    match fields:
        case {"blocks": list()} if fields.get("content") is None:
            return _llama_index(fields)
        case {"lc": _, "id": [*_, str(cls)], "kwargs": dict(kwargs)} if cls in _LANGCHAIN_ROLES:
            return _langchain({"type": cls, **kwargs})
        case {"type": str(kind), "data": dict(data)} if kind in _LANGCHAIN_ROLES:
            return _langchain({**data, "type": kind})
        case {"type": str(kind), "content": _} if kind in _LANGCHAIN_ROLES and (
            "role" not in fields or "additional_kwargs" in fields
        ):
            return _langchain(fields)
        case {"additional_kwargs": dict(extra), "role": _}:
            return Outline({**_sent(extra), **fields})
        case {"parts": list(parts)} if fields.get("content") is None:
            message = {"role": _role(fields.get("role") or "user"), "content": parts}
            return Outline(message, lacks_ids=True)
        case {"role": _}:
            return Outline(fields)
        case {"from": str(), "value": _}:
            return _sharegpt(fields)
        case {"type": str(kind)} if kind.endswith(_ITEMS):
            return _item(kind, fields)
    return Outline(fields)


def is_message(value: object) -> bool:
    """Whether this is a message in a format that we know."""
    return isinstance(value, dict) and "role" in outline_of(value).fields


def is_enveloped(value: object) -> bool:
    return isinstance(value, dict) and _enveloped(value) is not None


def _enveloped(fields: Json) -> Json | None:
    if "role" in fields and "content" in fields:
        return None
    for key in _ENVELOPES:
        if isinstance(inner := fields.get(key), dict):
            # Some logs name the role on the envelope.
            inner = {"role": fields["role"], **inner} if "role" in fields else dict(inner)
            if "role" in inner or (key == "message" and is_message(inner)) or _is_item(inner):
                return inner
    return None


def _is_item(fields: Json) -> bool:
    """Logs also hold events that repeat an item's text, under types that end alike."""
    return fields.get("type") == "reasoning" or (
        str(fields.get("type")).endswith(("_call", "_call_output"))
    )


def _role(given: Any) -> Any:
    role = given.value if isinstance(given, Enum) else given
    return _OTHER_ROLES.get(role, role) if isinstance(role, str) else role


def _sent(extra: Any) -> Json:
    return {key: extra[key] for key in _SENT if extra.get(key)} if isinstance(extra, dict) else {}


def _llama_index(fields: Json) -> Outline:
    message = _sent(fields.get("additional_kwargs"))
    return Outline({**message, "role": _role(fields.get("role")), "content": fields["blocks"]})


def _langchain(fields: Json) -> Outline:
    extra = fields.get("additional_kwargs")
    extra = extra if isinstance(extra, dict) else {}
    role = extra.get("__openai_role__") or _LANGCHAIN_ROLES[fields["type"]] or fields.get("role")
    message = {"role": role, "content": fields.get("content"), **_sent(extra)}
    if outputs := extra.get("tool_outputs"):  # Of the provider's own tools.
        message["content"] = [*as_list(message["content"]), *as_list(outputs)]
    if role == "tool":
        message["tool_call_id"] = fields.get("tool_call_id")
    elif fields.get("name"):
        message["name"] = fields["name"]
    if calls := [*as_list(fields.get("tool_calls")), *as_list(fields.get("invalid_tool_calls"))]:
        message.pop("function_call", None)
        message["tool_calls"] = [_langchain_call(call) for call in calls]
    return Outline(message, is_stream=role == "assistant")


def _langchain_call(given: Any) -> Json:
    call = call_in(fields_of(given, "A tool call of {}"))
    name, arguments = call["function"].values()
    return {**call, "function": {"name": name or "", "arguments": as_json(arguments)}}


def _sharegpt(fields: Json) -> Outline:
    message = {key: value for key, value in fields.items() if key not in ("from", "value")}
    message.update(role=_role(fields["from"]), content=fields["value"])
    if fields["from"] not in ("function_call", "tool_call"):
        return Outline(message)
    message["role"] = "assistant"
    try:
        calls = as_list(json.loads(as_json(fields["value"])))
    except (ValueError, RecursionError):
        calls = []
    if calls and all(
        isinstance(call, Mapping) and {"name"} <= call.keys() <= {"name", "arguments", "id"}
        for call in calls
    ):
        message.update(content="", tool_calls=calls)
    return Outline(message, is_item=True, lacks_ids=True)


def _item(kind: str, item: Json) -> Outline:
    """An item of the Responses API that is not a message."""
    call_id = item.get("call_id")
    rest = {key: value for key, value in item.items() if key not in ("type", "id", "call_id")}
    if call_id is not None and kind.endswith("_output"):
        content = rest["output"] if "output" in rest else block_as_json(rest)
        content = content if isinstance(content, str) else as_list(content)
        return Outline({"role": "tool", "tool_call_id": call_id, "content": content})
    if call_id is not None and "name" not in item:  # A built-in tool that the app has to run.
        item = {"type": "function_call", "call_id": call_id, "name": kind}
        item["arguments"] = block_as_json(rest)
    return Outline({"role": "assistant", "content": [item]}, is_item=True)
