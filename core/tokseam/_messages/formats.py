"""Recognises each format by its shape, and gives its messages the outline of OpenAI's."""

from enum import Enum
from typing import Any, NamedTuple

from tokseam._messages.calls import call_in, calls_in_json, is_whole_call
from tokseam._messages.form import REASONING_FIELDS, Json, as_json, as_list
from tokseam._messages.leftovers import unread
from tokseam._messages.opaque import is_encoded, readable_json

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
OTHER_CONTENT = ("parts", "blocks", "text", "value")  # Where other formats keep the content.
_ENVELOPES = ("message", "payload")
_ITEMS = ("_call", "_output", "_request", "_response", "_list_tools", "reasoning")
# The Responses API's items whose types have none of those endings.
_OTHER_ITEMS = (
    *("program", "compaction", "compaction_trigger", "item_reference", "configuration_update"),
    *("reasoning_deadline", "current_time_reminder"),
)


class MessageOutline(NamedTuple):
    fields: Json
    is_item: bool = False  # A call or reasoning that stands alone, and is a part of one reply.
    reply: object = None  # The id of a reply that a log spreads over several records.
    is_stream: bool = False  # Its text blocks are stretches of one text, with nothing between.
    lacks_ids: bool = False  # Its format need not give calls an id.
    # A released version skipped this content or took it for text, so nothing in it is refused.
    is_lenient: bool = False


def outline_of(fields: Json) -> MessageOutline:
    if (enveloped := _enveloped(fields)) is not None:
        return enveloped
    match fields:
        case {"blocks": list()} if not fields.get("content"):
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
            return MessageOutline({**_sent(extra), **fields})
        case {"parts": parts} if parts is not None and not fields.get("content"):
            return _gemini(fields)
        case {"type": "additional_tools", "role": role} if "content" not in fields:
            return MessageOutline(
                {"role": role, "content": [unread(fields, ("role",))]}, is_lenient=True
            )
        case {"role": _}:
            return MessageOutline(fields)
        case {"from": str(), "value": _}:
            return _sharegpt(fields)
        case {"type": str(kind)} if kind.endswith(_ITEMS) or kind in _OTHER_ITEMS:
            return _item(kind, fields)
        case {"id": str()} if fields.keys() <= {"id", "type"} and fields.get("type") is None:
            return _item("item_reference", {**fields, "type": "item_reference"})
    return MessageOutline(fields)


def is_message(value: object) -> bool:
    """Whether this is a message in a format that we know."""
    return isinstance(value, dict) and "role" in outline_of(value).fields


def is_enveloped(value: object) -> bool:
    return isinstance(value, dict) and _enveloped(value) is not None


def _enveloped(fields: Json) -> MessageOutline | None:
    """Returns the message in a log's record. The rest of the record is the log's own."""
    if "role" in fields and "content" in fields:
        return None
    for key in _ENVELOPES:
        if isinstance(inner := fields.get(key), dict):
            # Some logs name the role on the envelope.
            inner = {"role": fields["role"], **inner} if "role" in fields else dict(inner)
            if key == "message" or "role" in inner or _is_item(inner):
                outline = outline_of(inner)
                if "role" in outline.fields:
                    return outline._replace(reply=inner.get("id"))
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


def _others(fields: Json, *read: str) -> Json:
    return {key: value for key, value in fields.items() if key not in read}


def _gemini(fields: Json) -> MessageOutline:
    message = {"role": _role(fields.get("role") or "user"), "content": as_list(fields["parts"])}
    message.update(_with_odd_calls_aside(_others(fields, "role", "content", "parts")))
    is_usual = isinstance(fields["parts"], list) and fields.get("content") is None
    return MessageOutline(message, lacks_ids=True, is_lenient=not is_usual)


def _with_odd_calls_aside(fields: Json) -> Json:
    """In a format that has no such fields, a value that is no call is just an unknown field."""
    for key in ("tool_calls", "function_call"):
        if not all(map(_is_named_call, as_list(fields.get(key)))):
            fields[f"unread_{key}"] = fields.pop(key)
    return fields


def _is_named_call(call: Any) -> bool:
    if not isinstance(call, dict):
        return False
    named = call.get("function") or call.get("custom") or call
    return isinstance(named, dict) and is_whole_call(named)


def _llama_index(fields: Json) -> MessageOutline:
    message = _sent(fields.get("additional_kwargs"))
    message.update(_with_odd_calls_aside(_others(fields, "blocks", "additional_kwargs")))
    message.update(role=_role(fields.get("role")), content=fields["blocks"])
    return MessageOutline(message, is_lenient=fields.get("content") is not None)


def _langchain(fields: Json) -> MessageOutline:
    extra = fields.get("additional_kwargs")
    extra = extra if isinstance(extra, dict) else {}
    role = extra.get("__openai_role__") or _LANGCHAIN_ROLES[fields["type"]] or fields.get("role")
    message = {"role": role, "content": fields.get("content"), **_sent(extra)}
    message.update({key: fields[key] for key in OTHER_CONTENT if key in fields})
    if outputs := extra.get("tool_outputs"):  # Of the provider's own tools.
        message["content"] = [*as_list(message["content"]), *as_list(outputs)]
    is_screen = extra.get("type") == "computer_call_output"
    has_screenshot = is_screen and any(map(_is_screenshot, as_list(message["content"])))
    if is_screen:
        message["content"] = list(map(_screenshot, as_list(message["content"])))
    if role == "tool":
        message["tool_call_id"] = fields.get("tool_call_id")
    elif fields.get("name"):
        message["name"] = fields["name"]
    if calls := [*as_list(fields.get("tool_calls")), *as_list(fields.get("invalid_tool_calls"))]:
        message.pop("function_call", None)
        message["tool_calls"] = [_langchain_call(call) for call in calls]
        if isinstance(message["content"], list):
            names = {as_json(call["function"]["name"]) for call in message["tool_calls"]}
            message["content"] = [_without_call(block, names) for block in message["content"]]
    return MessageOutline(message, is_stream=role == "assistant", is_lenient=has_screenshot)


def _langchain_call(given: Any) -> Json:
    call, left = call_in(given)
    function = call["function"]
    function = {"name": function.get("name") or "", "arguments": as_json(function["arguments"])}
    left.pop("error", None)  # LangChain's own note on an invalid call, which is not sent.
    return {**left, **call, "function": function}


def _without_call(block: Any, names: set[str]) -> Any:
    """Removes the copy of a call that LangChain merged into a streamed block of the same index."""
    match block:
        case {"type": "text" | "reasoning", "index": _, "name": str(name), "args": _}:
            return _others(block, "name", "args") if name in names else block
    return block


def _is_screenshot(output: Any) -> bool:
    """The output of a computer's call may be the bare data URL or base64 of an image."""
    return isinstance(output, str) and (output.startswith("data:image/") or is_encoded(output))


def _screenshot(output: Any) -> Any:
    return {"type": "image"} if _is_screenshot(output) else output


def _sharegpt(fields: Json) -> MessageOutline:
    message = _others(fields, "from", "value")
    message.update(role=_role(fields["from"]), content=fields["value"])
    if fields.get("content"):
        message.update(content=fields["content"], value=fields["value"])
    if fields["from"] not in ("function_call", "tool_call"):
        return MessageOutline(message)
    message["role"] = "assistant"
    if calls := calls_in_json(message["content"]):
        message.update(content="", tool_calls=[*as_list(fields.get("tool_calls")), *calls])
    return MessageOutline(message, is_item=True, lacks_ids=True)


def _item(kind: str, item: Json) -> MessageOutline:
    """Reads an item of the Responses API that is not a message."""
    call_id = item.get("call_id")
    rest = _others(item, "type", "id", "call_id")
    if kind == "local_shell_call_output" and call_id is None:
        call_id = item.get("id")
    if kind.endswith("_call_output") or (call_id is not None and kind.endswith("_output")):
        is_lenient = item.get("call_id") is None or isinstance(item.get("output"), str)
        result = {"role": "tool", "tool_call_id": call_id, "content": _output(kind, rest)}
        return MessageOutline(result, is_lenient=is_lenient)
    if call_id is not None and "name" not in item:  # A built-in tool that the app has to run.
        item = {"type": "function_call", "call_id": call_id, "name": kind}
        item["arguments"] = readable_json(rest)
    return MessageOutline({"role": "assistant", "content": [item]}, is_item=True)


def _output(kind: str, rest: Json) -> str | list[Any]:
    if "output" not in rest:
        return readable_json(rest)
    output = rest.pop("output")
    if kind == "computer_call_output":
        output = _screenshot(output)
    if left := unread(rest):
        return [*as_list(output), readable_json(left)]
    return output if isinstance(output, str) else as_list(output)
