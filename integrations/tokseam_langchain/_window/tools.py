"""Sorts a request's tools by whether, and how, they take room in the prompt."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tokseam.extension import read_tools
from tokseam_langchain._messages import ToolSchemas, tool_schemas


class RequestTools(NamedTuple):
    """The tools of a request. Functions are in OpenAI's format."""

    functions: ToolSchemas
    # A provider's own tools, such as its web search. No counter takes them, and only the provider
    # knows what they add to the prompt.
    built_in: ToolSchemas
    deferred: dict[str, dict[str, Any]]  # By name. Each is left out until a search loads it.

    def functions_with(self, loaded: Iterable[str]) -> ToolSchemas:
        """Returns the functions that are in the prompt once these names have been loaded."""
        names = dict.fromkeys(name for name in loaded if name in self.deferred)
        return [*self.functions, *(self.deferred[name] for name in names)]


def sorted_tools(
    given: Sequence[object], answer_format: object, *, is_claude: bool
) -> RequestTools:
    """Sorts the tools, and adds the schemas of a structured answer, which are sent like them."""
    tools = RequestTools([], [], {})
    # Other providers know nothing of deferring, or need a tool that searches.
    may_defer = is_claude or any(map(_is_tool_search, given))
    for tool in given:
        for each in read_tools([tool], keep_bare=True):
            if _is_built_in(each):
                tools.built_in.append(each)
                continue
            (schema,) = tool_schemas([each])
            if may_defer and _is_deferred(tool) and "function" in schema:
                tools.deferred[schema["function"]["name"]] = schema
            else:
                tools.functions.append(schema)
    tools.functions.extend(_answer_schemas(answer_format))
    return tools


def _is_built_in(tool: object) -> bool:
    """Tells `{"type": "bash_20250124", ...}` and `{"google_search": {}}` from a function."""
    if not isinstance(tool, dict):
        return False
    if tool.get("type") not in (None, "function", "object"):
        return True
    return not any(key in tool for key in ("function", "name", "title"))


def _is_tool_search(tool: object) -> bool:
    return isinstance(tool, Mapping) and str(tool.get("type")).startswith("tool_search")


def _is_deferred(tool: object) -> bool:
    settings = tool if isinstance(tool, Mapping) else getattr(tool, "extras", None)
    return isinstance(settings, Mapping) and bool(settings.get("defer_loading"))


def _answer_schemas(strategy: Any) -> ToolSchemas:
    if strategy is None:
        return []
    from langchain.agents.structured_output import ToolStrategy

    # Only a `ToolStrategy` lists its schemas. Any other is counted as if it were one.
    specs = getattr(strategy, "schema_specs", None)
    if not specs:
        specs = ToolStrategy(strategy.schema).schema_specs
    return tool_schemas(
        [
            {"name": spec.name, "description": spec.description, "parameters": spec.json_schema}
            for spec in specs
        ]
    )
