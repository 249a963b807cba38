"""Reads the JSON schema that a reply must follow, and notices a reply that does not.

A server drops a request's unknown fields without a word. So only the reply can show that its
decoding was not constrained.
"""

import json
from dataclasses import dataclass
from typing import Any

from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel, RootModel

from tokseam import InvalidInput
from tokseam.extension import warn

IGNORED = (
    "The server seems to have ignored the JSON schema, as its reply does not follow it. It may "
    "not support a part of the schema, such as a pattern. Otherwise, check that it takes "
    "response_format on /v1/completions, or is listed as llama.cpp by /v1/models."
)
# The kinds of `response_format` that are not a JSON schema, and go to a server as they are.
_OTHER_KINDS = ("structural_tag", "grammar", "regex")


@dataclass(frozen=True)
class Constraint:
    """A JSON schema for constrained decoding.

    Args:
        response_format: The same schema, as OpenAI's API takes it.
        is_optional: Whether the reply can be read without it, as a forced tool call can.
    """

    schema: dict[str, Any]
    response_format: dict[str, Any]
    is_optional: bool = False

    @classmethod
    def of_schema(cls, schema: dict[str, Any], *, is_optional: bool = False) -> "Constraint":
        named = {"name": "reply", "schema": schema}
        return cls(schema, {"type": "json_schema", "json_schema": named}, is_optional)

    def was_ignored(self, reply: str, *, cut_short: bool) -> bool:
        """Tells whether constrained decoding cannot have written this reply.

        This is no validation. It looks for JSON, and for the keys that the top level requires.

        >>> city = Constraint.of_schema({"type": "object", "required": ["name"]})
        >>> [city.was_ignored(text, cut_short=False) for text in ('{"name": 1}', "{}", "Oslo")]
        [False, True, True]
        >>> [city.was_ignored(text, cut_short=True) for text in ('{"na', "Os")]
        [False, True]
        """
        wants_object = self.schema.get("type") == "object"
        start = reply.lstrip()[:1]
        if wants_object and start not in ("{", ""):
            return True
        if cut_short:
            return False
        try:
            value = json.loads(reply)
        except (ValueError, RecursionError):
            return True
        return wants_object and any(key not in value for key in self.schema.get("required", ()))

    def warn_if_ignored(self, reply: str, *, cut_short: bool) -> None:
        if self.was_ignored(reply, cut_short=cut_short):
            warn(IGNORED)


def pop_constraint(options: dict[str, Any]) -> Constraint | None:
    """Pops `response_format` from a call's options, unless it is a kind that only servers know."""
    given = options.pop("response_format", None)
    match given:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object", "schema": dict(schema)} if schema:
            return Constraint.of_schema(schema)  # Only llama.cpp would read it in the given form.
        case {"type": "json_object"}:
            return Constraint({"type": "object"}, given)
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)} as named}:
            return Constraint(schema, {**given, "json_schema": {"name": "reply", **named}})
        case {"type": kind} if kind == "json_schema" or kind in _OTHER_KINDS:
            options["response_format"] = given
            return None
    return Constraint.of_schema(json_schema_of(given))


def as_tool(given: Any) -> Any:
    """Returns a schema in a form that LangChain makes a tool of, or None if it is not an object's.

    >>> as_tool({"name": "city", "schema": {"type": "object"}, "strict": True})
    {'name': 'city', 'description': '', 'parameters': {'type': 'object'}}
    """
    if isinstance(given, type) and issubclass(given, RootModel):
        return given if _is_of_objects(given.model_json_schema()) else None
    if not isinstance(given, dict):
        return given
    match given:
        case {"type": "json_schema", "json_schema": dict(named)}:
            return as_tool({"name": "reply", **named})
        case {"name": str(name), "schema": dict(schema)}:
            if not _is_of_objects(schema):
                return None
            return {"name": name, "description": given.get("description", ""), "parameters": schema}
        case {"name": _} | {"function": _} | {"toolSpec": _}:  # It is a tool already.
            return given
        case {"properties": _}:
            return {**given, "title": given.get("title", "reply")}
    # LangChain would drop a schema that lists no properties.
    name, description = given.get("title", "reply"), given.get("description", "")
    return as_tool({"name": name, "description": description, "schema": given})


def as_tool_regardless(given: Any) -> Any:
    """Refuses a schema that is not an object's, but only warns of the forms that 0.1 took."""
    problem = (
        "A call's arguments are an object, so the schema must be one. Put the value in a field "
        "of an object."
    )
    if isinstance(given, dict) and "name" not in given:
        raise InvalidInput(problem)
    warn(problem)
    return given


def _is_of_objects(schema: dict[str, Any]) -> bool:
    return bool(schema.get("type", "object") == "object")


def json_schema_of(given: Any) -> dict[str, Any]:
    """Returns the JSON schema of a Pydantic class, a TypedDict, a tool or a schema."""
    if isinstance(given, type) and issubclass(given, BaseModel):
        return given.model_json_schema()  # LangChain's conversion would cut a recursive one short.
    match given:
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
        case {"name": str(), "schema": dict(schema)}:
            return schema
        case dict() if "name" not in given and "function" not in given:
            return given
    try:
        return convert_to_json_schema(given)
    except (ValueError, TypeError) as error:
        raise InvalidInput(
            f"A schema must be a JSON schema, a Pydantic class or a TypedDict, not {given!r:.100}."
        ) from error
