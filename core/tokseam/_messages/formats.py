"""Recognises each format by its shape, and gives its messages the outline of OpenAI's.

An *outline* has OpenAI's fields, such as `role`, `content` and `tool_calls`. The blocks in its
content are still in their own format, for `blocks` to read. An *item* is the Responses API's word
for a call, a result or reasoning that stands in the list of messages by itself. An *envelope* is a
log's record that holds a message.
"""

from enum import Enum
from typing import Any, NamedTuple

from tokseam._messages.calls import call_in, calls_in_json, is_whole_call
from tokseam._messages.form import (
    REASONING_DETAILS_FIELDS,
    REASONING_FIELDS,
    Json,
    as_json,
    as_list,
)
from tokseam._messages.leftovers import unread
from tokseam._messages.opaque import is_encoded, readable_json

# The role for each `type` of a LangChain message, and for each name of its class.
_LANGCHAIN_ROLES = {
    **dict.fromkeys(("human", "HumanMessage", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("ai", "AIMessage", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "SystemMessage", "SystemMessageChunk"), "system"),
    **dict.fromkeys(("tool", "ToolMessage", "ToolMessageChunk"), "tool"),
    **dict.fromkeys(("function", "FunctionMessage", "FunctionMessageChunk"), "function"),
    **dict.fromkeys(("chat", "ChatMessage", "ChatMessageChunk"), None),  # These name their own.
}
# The roles of Gemini, LlamaIndex and ShareGPT's data sets.
_OTHER_ROLES = {
    "human": "user",
    **dict.fromkeys(("model", "chatbot", "gpt", "chatgpt", "bing", "bard", "bot"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
}
# What the frameworks keep in `additional_kwargs` and send to a model.
_SENT = (
    *(*REASONING_FIELDS, *REASONING_DETAILS_FIELDS, "refusal", "audio"),
    *("tool_calls", "function_call", "tool_call_id", "name"),
)
OTHER_CONTENT = ("parts", "blocks", "text", "value")  # Where other formats keep the content.
_ENVELOPES = ("message", "payload")  # Where a log's record keeps its message.
# The endings of the types of items. They also match built-in tools that do not exist yet.
_ITEM_ENDINGS = ("_call", "_output", "_request", "_response", "_list_tools", "reasoning")
# The Responses API's items whose types have none of those endings.
_OTHER_ITEMS = (
    *("program", "compaction", "compaction_trigger", "item_reference", "configuration_update"),
    *("reasoning_deadline", "current_time_reminder"),
)


class MessageOutline(NamedTuple):
    """A message with OpenAI's fields, and what its format implies about how to read them."""

    fields: Json
    is_item: bool = False  # A call or reasoning that stands alone, and is a part of one reply.
    reply: object = None  # The id of a reply that a log spreads over several records.
    is_stream: bool = False  # Its text blocks are parts of one text, with nothing between.
    lacks_ids: bool = False  # Its format need not give calls an id.
    # A released version skipped this content or took it for text, so nothing in it is refused.
    is_lenient: bool = False


def outline_of(fields: Json) -> MessageOutline:
    """Returns a message's outline. One in no known format comes back as it is.

    The first shape that fits wins, so those that may also have a `role` come before OpenAI's.

    >>> outline_of({"from": "gpt", "value": "Hello"}).fields
    {'role': 'assistant', 'content': 'Hello'}
    """
    enveloped = _enveloped(fields)
    if enveloped is not None:
        return enveloped
    match fields:
        case {"blocks": list()} if not fields.get("content"):
            return _llama_index(fields)
        # LangChain has three shapes: that of `dumpd`, that of `message_to_dict`, and plain fields.
        case {"lc": _, "id": [*_, str(cls)], "kwargs": dict(kwargs)} if cls in _LANGCHAIN_ROLES:
            return _langchain({"type": cls, **kwargs})
        case {"type": str(kind), "data": dict(data)} if kind in _LANGCHAIN_ROLES:
            return _langchain({**data, "type": kind})
        case {"type": str(kind), "content": _} if _is_langchain(kind, fields):
            return _langchain(fields)
        case {"additional_kwargs": dict(extra), "role": _}:
            return MessageOutline({**_sent(extra), **fields})
        case {"parts": parts} if parts is not None and not fields.get("content"):
            return _gemini(fields)
        case {"type": "additional_tools", "role": role} if "content" not in fields:
            message = {"role": role, "content": [unread(fields, ("role",))]}
            return MessageOutline(message, is_lenient=True)
        case {"role": _}:  # OpenAI's, Anthropic's and Bedrock's differ only in their blocks.
            return MessageOutline(fields)
        case {"from": str(), "value": _}:
            return _sharegpt(fields)
        case {"type": str(kind)} if kind.endswith(_ITEM_ENDINGS) or kind in _OTHER_ITEMS:
            return _item(kind, fields)
        case {"id": str()} if fields.keys() <= {"id", "type"} and fields.get("type") is None:
            return _item("item_reference", {**fields, "type": "item_reference"})
    return MessageOutline(fields)


def is_message(value: object) -> bool:
    """Tells whether this is a message in a format that we know."""
    return isinstance(value, dict) and "role" in outline_of(value).fields


def is_enveloped(value: object) -> bool:
    """Tells whether this is a log's record that holds a message."""
    return isinstance(value, dict) and _enveloped(value) is not None


def _is_langchain(kind: str, fields: Json) -> bool:
    """Tells a LangChain message from a log's record that has a `type` such as "system" too."""
    if kind not in _LANGCHAIN_ROLES:
        return False
    return "role" not in fields or "additional_kwargs" in fields


def _enveloped(fields: Json) -> MessageOutline | None:
    """Returns the message in a log's record. The rest of the record is the log's own."""
    if "role" in fields and "content" in fields:
        return None
    for key in _ENVELOPES:
        if not isinstance(fields.get(key), dict):
            continue
        inner = dict(fields[key])
        if "role" in fields:  # Some logs name the role on the envelope.
            inner = {"role": fields["role"], **inner}
        # A payload may be any event of the log, so it has to look like a message.
        may_be_message = key == "message" or "role" in inner or _is_item(inner)
        if may_be_message:
            outline = outline_of(inner)
            if "role" in outline.fields:
                return outline._replace(reply=inner.get("id"))
    return None


def _is_item(fields: Json) -> bool:
    """Tells whether a log's payload is an item, by a narrower rule than `outline_of` has.

    Logs also hold events that repeat an item's text, under types that end alike.
    """
    kind = fields.get("type")
    return kind == "reasoning" or str(kind).endswith(("_call", "_call_output"))


def _role(role: object) -> object:
    """Returns OpenAI's name for a role. One that is no string is left for the reader to refuse."""
    if isinstance(role, Enum):
        role = role.value
    if isinstance(role, str):
        return _OTHER_ROLES.get(role, role)
    return role


def _sent(extra: object) -> Json:
    """Returns those of a framework's `additional_kwargs` that it would send to a model."""
    if not isinstance(extra, dict):
        return {}
    return {key: extra[key] for key in _SENT if extra.get(key)}


def _others(fields: Json, *read: str) -> Json:
    return {key: value for key, value in fields.items() if key not in read}


def _gemini(fields: Json) -> MessageOutline:
    """Outlines Gemini's message, whose content is its `parts` and whose role may be missing."""
    message = {"role": _role(fields.get("role") or "user"), "content": as_list(fields["parts"])}
    message.update(_with_odd_calls_aside(_others(fields, "role", "content", "parts")))
    is_usual = isinstance(fields["parts"], list) and fields.get("content") is None
    return MessageOutline(message, lacks_ids=True, is_lenient=not is_usual)


def _with_odd_calls_aside(fields: Json) -> Json:
    """Renames a `tool_calls` or `function_call` that holds no calls, so that it is not refused.

    It is for formats that have no such fields, in which that is just an unknown field.
    """
    for key in ("tool_calls", "function_call"):
        if not all(map(_is_named_call, as_list(fields.get(key)))):
            fields[f"unread_{key}"] = fields.pop(key)
    return fields


def _is_named_call(call: object) -> bool:
    if not isinstance(call, dict):
        return False
    named = call.get("function") or call.get("custom") or call
    return isinstance(named, dict) and is_whole_call(named)


def _llama_index(fields: Json) -> MessageOutline:
    """Outlines LlamaIndex's message, whose content is its `blocks`."""
    message = _sent(fields.get("additional_kwargs"))
    message.update(_with_odd_calls_aside(_others(fields, "blocks", "additional_kwargs")))
    message.update(role=_role(fields.get("role")), content=fields["blocks"])
    return MessageOutline(message, is_lenient=fields.get("content") is not None)


def _langchain(fields: Json) -> MessageOutline:
    """Outlines LangChain's message, and leaves out the metadata that it does not send."""
    extra = fields.get("additional_kwargs")
    if not isinstance(extra, dict):
        extra = {}
    # langchain-openai keeps the "developer" role of a system message under this key.
    role = extra.get("__openai_role__") or _LANGCHAIN_ROLES[fields["type"]] or fields.get("role")
    message = {"role": role, "content": fields.get("content"), **_sent(extra)}
    message.update({key: fields[key] for key in OTHER_CONTENT if key in fields})
    outputs = extra.get("tool_outputs")  # These come from the provider's own tools.
    if outputs:
        message["content"] = [*as_list(message["content"]), *as_list(outputs)]

    has_screenshot = False
    if extra.get("type") == "computer_call_output":
        blocks = as_list(message["content"])
        has_screenshot = any(map(_is_screenshot, blocks))
        message["content"] = list(map(_screenshot, blocks))

    if role == "tool":
        message["tool_call_id"] = fields.get("tool_call_id")
    elif fields.get("name"):
        message["name"] = fields["name"]

    calls = [*as_list(fields.get("tool_calls")), *as_list(fields.get("invalid_tool_calls"))]
    if calls:  # These parsed calls replace the raw ones from `additional_kwargs`.
        message.pop("function_call", None)
        message["tool_calls"] = [_langchain_call(call) for call in calls]
        if isinstance(message["content"], list):
            names = {as_json(call["function"]["name"]) for call in message["tool_calls"]}
            message["content"] = [_without_call(block, names) for block in message["content"]]
    return MessageOutline(message, is_stream=role == "assistant", is_lenient=has_screenshot)


def _langchain_call(given: object) -> Json:
    """Returns a call in OpenAI's format, with its arguments as JSON and its other text kept."""
    call, left = call_in(given)
    function = call["function"]
    function = {"name": function.get("name") or "", "arguments": as_json(function["arguments"])}
    left.pop("error", None)  # LangChain's own note on an invalid call, which is not sent.
    return {**left, **call, "function": function}


def _without_call(block: Any, names: set[str]) -> Any:
    """Removes the copy of a call that LangChain merged into a streamed block of the same index."""
    match block:
        case {"type": "text" | "reasoning", "index": _, "name": str(name), "args": _}:
            if name in names:
                return _others(block, "name", "args")
    return block


def _is_screenshot(output: object) -> bool:
    """Tells whether the output of a computer's call is an image's bare data URL or base64."""
    if not isinstance(output, str):
        return False
    return output.startswith("data:image/") or is_encoded(output)


def _screenshot(output: object) -> object:
    if _is_screenshot(output):
        return {"type": "image"}
    return output


def _sharegpt(fields: Json) -> MessageOutline:
    """Outlines a turn of a ShareGPT data set, which has `from` and `value`."""
    message = _others(fields, "from", "value")
    message.update(role=_role(fields["from"]), content=fields["value"])
    if fields.get("content"):  # Then `value` stays, and the reader adds it unless it is a copy.
        message.update(content=fields["content"], value=fields["value"])
    if fields["from"] not in ("function_call", "tool_call"):
        return MessageOutline(message)
    message["role"] = "assistant"
    calls = calls_in_json(message["content"])
    if calls:
        message.update(content="", tool_calls=[*as_list(fields.get("tool_calls")), *calls])
    return MessageOutline(message, is_item=True, lacks_ids=True)


def _item(kind: str, item: Json) -> MessageOutline:
    """Outlines an item: a result as a tool's message, and anything else as a part of a reply."""
    call_id = item.get("call_id")
    rest = _others(item, "type", "id", "call_id")
    if kind == "local_shell_call_output" and call_id is None:
        call_id = item.get("id")
    answers_a_call = call_id is not None and kind.endswith("_output")
    if answers_a_call or kind.endswith("_call_output"):
        is_lenient = item.get("call_id") is None or isinstance(item.get("output"), str)
        result = {"role": "tool", "tool_call_id": call_id, "content": _output(kind, rest)}
        return MessageOutline(result, is_lenient=is_lenient)
    if call_id is not None and "name" not in item:  # A built-in tool that the app has to run.
        item = {"type": "function_call", "call_id": call_id, "name": kind}
        item["arguments"] = readable_json(rest)
    return MessageOutline({"role": "assistant", "content": [item]}, is_item=True)


def _output(kind: str, rest: Json) -> str | list[Any]:
    """Returns the content of a result's item, with the text of its other fields as JSON."""
    if "output" not in rest:
        return readable_json(rest)
    output = rest.pop("output")
    if kind == "computer_call_output":
        output = _screenshot(output)
    left = unread(rest)
    if left:
        return [*as_list(output), readable_json(left)]
    if isinstance(output, str):
        return output
    return as_list(output)
