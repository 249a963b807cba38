"""Reads the tools that a request offers, in any provider's format."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tokseam._errors import InvalidType
from tokseam._messages.form import Json, as_json

# What Anthropic, MCP, Bedrock and Gemini call a function's `parameters`.
_SCHEMAS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")


def read_tools(tools: Iterable[object] | None, *, keep_bare: bool = False) -> list[Any]:
    """Returns the tools in OpenAI's chat format.

    Python functions and built-in tools stay as they are. With `keep_bare`, so does a function that
    has only its name, description and parameters.
    """
    if isinstance(tools, str | bytes | Mapping) or not isinstance(tools, Iterable | None):
        raise InvalidType(f"tools must be a list of tools, not {type(tools).__name__}.")
    return [each for tool in tools or () for each in _tools_in(tool, keep_bare=keep_bare)]


def _tools_in(tool: Any, *, keep_bare: bool) -> Iterator[Any]:
    """Yields the tools in one entry of a list of tools, which may hold none or several."""
    match tool:
        case {"function": Mapping()}:  # It is in OpenAI's chat format already.
            yield tool
        case {"functionDeclarations": list(declared)} | {"function_declarations": list(declared)}:
            for each in declared:
                yield from _tools_in(each, keep_bare=False)
            # Gemini's built-in tools may stand in the same object.
            rest = {
                key: value
                for key, value in tool.items()
                if value is not None and value is not declared
            }
            if rest:
                yield rest
        case {"toolSpec": {"name": str()} as spec}:  # Bedrock's.
            schema = spec.get("inputSchema")
            if isinstance(schema, Mapping) and schema.keys() == {"json"}:
                schema = schema["json"]
            yield _function({**spec, "inputSchema": schema})
        case {"cachePoint": _} if len(tool) == 1:  # Bedrock lists this among the tools.
            pass
        case {"type": "custom", "custom": Mapping() as custom}:
            yield _custom(custom)
        case {"name": str()} if any(tool.get(key) for key in _SCHEMAS):
            yield _function(tool)
        case {"type": "custom", "name": str()}:
            yield _custom(tool)
        case {"type": "function", "name": str()}:  # The Responses API's.
            yield _function(tool)
        case {"name": str()} if "type" not in tool and not keep_bare:
            yield _function(tool)
        case _:
            yield tool


def _function(tool: Mapping[str, Any]) -> Json:
    """Wraps a function whose name, description and schema stand side by side."""
    function = {}
    for key, value in tool.items():
        if value is None or key in ("type", "cache_control"):
            continue
        name = "parameters" if key in _SCHEMAS else key
        function[name] = value
    return {"type": "function", "function": function}


def _custom(tool: Mapping[str, Any]) -> Json:
    """Turns a tool that takes free text into a function of one string, as `calls` does."""
    text = {"type": "string", "description": as_json(tool.get("format") or "")}
    schema = {"type": "object", "properties": {"input": text}, "required": ["input"]}
    return _function({**tool, "format": None, "parameters": schema})
