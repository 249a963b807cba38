"""LangChain's messages as the OpenAI-format dicts that `normalize=True` takes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from tokseam.extension import InvalidType
from tokseam_langchain._hooks import content_blocks

_ROLES = (
    (HumanMessage, "user"),
    (AIMessage, "assistant"),
    (ToolMessage, "tool"),
    (SystemMessage, "system"),
    (FunctionMessage, "function"),
)
_MEDIA = ("image", "audio", "video", "file")


def to_openai(messages: Iterable[BaseMessage]) -> list[dict[str, Any]]:
    """Reasoning goes to `reasoning_content`. Media become parts with a type and no data."""
    return [_convert(message) for message in messages]


def _convert(message: BaseMessage) -> dict[str, Any]:
    converted: dict[str, Any] = {"role": _role(message), "content": message.content}
    extra = message.additional_kwargs
    reasoning = extra.get("reasoning_content") or extra.get("reasoning")
    if not isinstance(message.content, str):
        # LangChain translates each provider's own blocks, and may lose bare strings on the way.
        content = [
            {"type": "text", "text": b} if isinstance(b, str) else b for b in message.content
        ]
        blocks = content_blocks(message.model_copy(update={"content": content}))
        parts = [part for block in blocks if (part := _part(block))]
        converted["content"] = parts
        if isinstance(message, AIMessage):  # Its blocks are stretches of one stream of text.
            converted["content"] = "".join(part.get("text", "") for part in parts)
            reasoning = "".join(map(_reasoning, blocks)) or reasoning
    if isinstance(message, ToolMessage):
        converted["tool_call_id"] = message.tool_call_id
    elif name := message.name or extra.get("name"):
        converted["name"] = name
    if isinstance(message, AIMessage):
        if reasoning and isinstance(reasoning, str):
            converted["reasoning_content"] = reasoning
        if calls := [*message.tool_calls, *message.invalid_tool_calls]:
            converted["tool_calls"] = [_call(call) for call in calls]
        else:
            converted.update({k: extra[k] for k in ("tool_calls", "function_call") if extra.get(k)})
    return converted


def _role(message: BaseMessage) -> str:
    for cls, role in _ROLES:
        if isinstance(message, cls):
            return str(message.additional_kwargs.get("__openai_role__", role))
    if isinstance(message, ChatMessage):
        return message.role
    raise InvalidType(f"Expected a LangChain chat message, not {type(message).__name__}.")


def _part(block: Mapping[str, Any]) -> dict[str, str] | None:
    inner = block.get("value", block) if block.get("type") == "non_standard" else block
    kind = str(inner.get("type")).removeprefix("input_").removesuffix("_url")
    if kind in ("text", "text-plain", "output_text") and isinstance(inner.get("text"), str):
        return {"type": "text", "text": inner["text"]}
    return {"type": kind} if kind in _MEDIA else None


def _reasoning(block: Mapping[str, Any]) -> str:
    inner = block.get("value", block) if block.get("type") == "non_standard" else block
    kind = inner.get("type")
    text = inner.get(kind) if kind in ("reasoning", "thinking", "reasoning_content") else None
    return text if isinstance(text, str) else ""


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    arguments = call["args"]
    if not isinstance(arguments, str):  # Only an invalid call holds the model's own text.
        arguments = json.dumps(arguments or {}, ensure_ascii=False, default=str)
    function = {"name": call["name"] or "", "arguments": arguments}
    return {"id": call["id"], "type": "function", "function": function}
