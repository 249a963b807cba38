"""Repairs for what is optional in a tool's JSON schema, and not to every template."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tokseam._messages import Json

Repair = Callable[[Json], Json]  # From a schema to the fields that it should have instead.


def _properties(schema: Json) -> Json:
    is_lacking = schema.get("type") == "object" and schema.get("properties") is None
    return {"properties": {}} if is_lacking else {}


def _required(schema: Json) -> Json:
    is_lacking = schema.get("type") == "object" and schema.get("required") is None
    return {"required": []} if is_lacking else {}


def _items(schema: Json) -> Json:
    is_lacking = schema.get("type") == "array" and schema.get("items") is None
    return {"items": {"type": "any"}} if is_lacking else {}


def _descriptions(schema: Json) -> Json:
    properties = schema.get("properties")
    if not isinstance(properties, Mapping):
        return {}
    return {
        "properties": {
            name: {**each, "description": each.get("description") or ""}
            if isinstance(each, Mapping)
            else each
            for name, each in properties.items()
        }
    }


def _one_type(schema: Json) -> Json:
    kinds = schema.get("type")
    if not isinstance(kinds, list):
        return {}
    others = " | ".join(str(kind) for kind in kinds if kind != "null")
    return {"type": others or "null", **({"nullable": True} if "null" in kinds else {})}


def _a_type(schema: Json) -> Json:
    return {} if "type" in schema else {"type": "object" if "properties" in schema else "any"}


REPAIRS: tuple[Repair, ...] = (_a_type, _one_type, _properties, _required, _items, _descriptions)
# Parameters that need every repair: inside one another, and for a template that cannot nest.
_FLAT = {"a": {"type": ["string", "null"]}, "b": {"anyOf": [{"type": "string"}]}}
_NESTING = {"c": {"type": "array"}, "d": {"type": "object"}}
WORST_CASES = (
    {**_FLAT, **_NESTING, "e": {"type": "object", "properties": _FLAT}},
    _FLAT,
)


def repaired(tool: Any, repairs: Iterable[Repair], *, completed: bool) -> Any:
    """A copy. `completed` gives a function the description and parameters that it may lack."""
    if not (isinstance(tool, Mapping) and isinstance(tool.get("function"), Mapping)):
        return tool
    function = dict(tool["function"])
    empty = {"description": "", "parameters": {"type": "object", "properties": {}}}
    if completed:
        function.update({key: value for key, value in empty.items() if function.get(key) is None})
    if repairs and "parameters" in function:
        parameters = function["parameters"]
        if isinstance(parameters, Mapping) and _a_type in repairs:
            parameters = {"type": "object", **parameters}
        function["parameters"] = _repaired(parameters, repairs)
    return {**tool, "function": function}


def _repaired(given: Any, repairs: Iterable[Repair]) -> Any:
    if not isinstance(given, Mapping):
        return given
    schema = dict(given)
    for repair in repairs:
        schema.update(repair(schema))
    if isinstance(properties := schema.get("properties"), Mapping):
        schema["properties"] = {name: _repaired(each, repairs) for name, each in properties.items()}
    if "items" in schema:
        schema["items"] = _repaired(schema["items"], repairs)
    for key in ("anyOf", "oneOf"):
        if isinstance(schema.get(key), list):
            schema[key] = [_repaired(each, repairs) for each in schema[key]]
    return schema
