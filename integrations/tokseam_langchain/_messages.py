"""Converts LangChain's messages and tools to OpenAI's format, by way of the core's reader."""

from collections.abc import Iterable, Sequence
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
from langchain_core.utils.function_calling import convert_to_openai_tool

from tokseam.extension import InvalidType, read, read_tools

Chat = list[dict[str, Any]]  # Messages in OpenAI's format.
ToolSchemas = list[dict[str, Any]]  # Tools in OpenAI's format.

# The `type` by which the reader knows each class of message.
_TYPES = (
    (HumanMessage, "human"),
    (AIMessage, "ai"),
    (ToolMessage, "tool"),
    (SystemMessage, "system"),
    (FunctionMessage, "function"),
    (ChatMessage, "chat"),
)


def to_openai(messages: Iterable[BaseMessage], *, text_only: bool = False) -> Chat:
    """Returns the messages as the core's reader gives them, which `normalize=True` takes too."""
    return read(map(fields_of, messages), text_only=text_only).chat


def fields_of(message: BaseMessage) -> dict[str, Any]:
    """Returns the message's fields as `model_dump` would, but does not copy their values.

    The `type` is that of the stock class, since a subclass may have one of its own, such as
    "AIMessageChunk".
    """
    for cls, name in _TYPES:
        if isinstance(message, cls):
            return {**vars(message), "type": name}
    raise InvalidType(f"Expected a LangChain chat message, not {type(message).__name__}.")


def tool_schemas(tools: Sequence[object] | None) -> ToolSchemas:
    """Returns the schemas of tools in any form that LangChain or a provider takes."""
    return [_schema(tool) for tool in read_tools(tools, keep_bare=True)]


def _schema(tool: Any) -> dict[str, Any]:
    # A provider's built-in tool may have only a type, and LangChain refuses some of those.
    if isinstance(tool, dict) and tool.get("type") not in (None, "function", "object"):
        return tool
    return convert_to_openai_tool(tool)
