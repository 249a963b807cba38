"""Hands LangChain's messages and tools to the core's reader."""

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

_TYPES = (
    (HumanMessage, "human"),
    (AIMessage, "ai"),
    (ToolMessage, "tool"),
    (SystemMessage, "system"),
    (FunctionMessage, "function"),
    (ChatMessage, "chat"),
)


def to_openai(messages: Iterable[BaseMessage], *, text_only: bool = False) -> list[dict[str, Any]]:
    """The messages in the reader's form, which `normalize=True` takes too."""
    return read(map(fields_of, messages), text_only=text_only).chat


def fields_of(message: BaseMessage) -> dict[str, Any]:
    """As in a dump, but not copied. A subclass may have a `type` of its own."""
    for cls, name in _TYPES:
        if isinstance(message, cls):
            return {**vars(message), "type": name}
    raise InvalidType(f"Expected a LangChain chat message, not {type(message).__name__}.")


def tool_schemas(tools: Sequence[Any] | None) -> list[dict[str, Any]]:
    return [_schema(tool) for tool in read_tools(tools, keep_bare=True)]


def _schema(tool: Any) -> dict[str, Any]:
    """LangChain refuses some providers' built-in tools, which have only a type."""
    is_built_in = isinstance(tool, dict) and tool.get("type") not in (None, "function", "object")
    return tool if is_built_in else convert_to_openai_tool(tool)
