"""Rewrites a tool's JSON schema into a form that a template can render, as little as it must.

JSON Schema allows far more than templates expect: a list of types, `true` as a schema, an enum of
numbers. No list of probes covers that, so the template is tried on the caller's own tool.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tokseam._messages import Json

Repair = Callable[[Json], Json]  # From a function's definition to a repaired copy.
# Where schemas stand: in a function, by name inside a schema, and alone or in a list inside one.
_SCHEMAS_OF_A_FUNCTION = ("parameters", "return", "response")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_HOLDERS_OF_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_SCALAR_TYPES = ("string", "number", "integer", "boolean")
_USUAL_TYPES = (*_SCALAR_TYPES, "array", "object")


def repairs_for(tool: object, renders: Callable[[object], bool]) -> tuple[Repair, ...]:
    """Finds the mildest repairs after which the tool renders, or none if nothing helps.

    It adds one repair after another until the tool renders, and then takes back each that the
    template can do without.
    """
    if renders(tool):
        return ()
    chosen: list[Repair] = []
    latest = repaired(tool, [_unchanged])  # This turns a Python function into its schema.
    for repair in _REPAIRS:
        candidate = repaired(latest, [repair])
        if candidate == latest:
            continue
        chosen.append(repair)
        latest = candidate
        if renders(latest):
            break
    else:
        return ()
    for repair in reversed(chosen[:-1]):  # The last one made the difference, so it stays.
        others = [other for other in chosen if other is not repair]
        if renders(repaired(tool, others)):
            chosen = others
    return tuple(chosen)


def repaired(tool: Any, repairs: Iterable[Repair]) -> Any:
    """Returns the tool with the repairs made, and leaves the given one unchanged."""
    for repair in repairs:
        if callable(tool):
            from transformers.utils.chat_template_utils import get_json_schema

            tool = get_json_schema(tool)
        match tool:
            case {"function": Mapping() as function}:
                tool = {**tool, "function": repair(dict(function))}
            case {"name": str()} if "type" not in tool:
                tool = repair(dict(tool))
    return tool


# Repairs of the function


def _unchanged(function: Json) -> Json:
    return function


def _with_a_description(function: Json) -> Json:
    return {**function, "description": function.get("description") or ""}


def _with_parameters(function: Json) -> Json:
    parameters = function.get("parameters")
    if not isinstance(parameters, Mapping):
        parameters = {"properties": {}}
    if parameters.get("type") is None:
        parameters = {"type": "object", **_without(parameters, "type")}
    return {**function, "parameters": parameters}


def _without_null_fields(function: Json) -> Json:
    return {key: value for key, value in function.items() if value is not None}


# Repairs of one schema, which `_at_every_depth` applies


def _without_nulls(schema: Json) -> Json:
    """Drops unset keywords, as an SDK's dump writes them. A null default or constant is a value."""
    return {
        key: value
        for key, value in schema.items()
        if value is not None or key in ("default", "const")
    }


def _with_objects_as_schemas(schema: Json) -> Json:
    """Writes as an object each schema that is `true`, `false` or null, and a list of `items`."""

    def as_object(inner: Any) -> Any:
        if inner is False:
            return {"not": {}}
        if inner is None or inner is True:
            return {}
        return inner

    schema = dict(schema)
    if isinstance(schema.get("properties"), Mapping):
        schema["properties"] = {
            name: as_object(each) for name, each in schema["properties"].items()
        }
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = {}
    if "items" in schema:
        schema["items"] = as_object(schema["items"])
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if isinstance(schema.get(key), list):
            schema[key] = list(map(as_object, schema[key]))
    return schema


def _with_a_lower_case_type(schema: Json) -> Json:
    """Turns Gemini's `STRING` into `string`."""
    kind = schema.get("type")
    if isinstance(kind, str):
        return {**schema, "type": kind.lower()}
    return schema


def _with_nullable(schema: Json) -> Json:
    """Writes `["integer", "null"]` as OpenAPI does: one type, and `nullable`."""
    kinds = schema.get("type")
    if not isinstance(kinds, list) or "null" not in kinds:
        return schema
    others = [kind for kind in kinds if kind != "null"]
    if len(others) > 1:
        return {**schema, "type": others, "nullable": True}
    return {**schema, "type": others[0] if others else "null", "nullable": True}


def _with_properties(schema: Json) -> Json:
    if schema.get("type") == "object" and schema.get("properties") is None:
        return {**schema, "properties": {}}
    return schema


def _with_required(schema: Json) -> Json:
    if schema.get("type") == "object" and schema.get("required") is None:
        return {**schema, "required": []}
    return schema


def _with_descriptions(schema: Json) -> Json:
    return _with_each_property(schema, _with_a_description)


def _with_a_type(schema: Json) -> Json:
    if schema.get("type") is not None:
        return schema
    return {**schema, "type": "object" if "properties" in schema else "any"}


def _with_one_type(schema: Json) -> Json:
    """Writes a list of types as one string, such as "integer | string"."""
    kinds = schema.get("type")
    if isinstance(kinds, list):
        return {**schema, "type": " | ".join(map(str, kinds))}
    return schema


def _with_items(schema: Json) -> Json:
    if schema.get("type") == "array" and schema.get("items") is None:
        return {**schema, "items": {"type": "any"}}
    return schema


def _with_the_default_described(schema: Json) -> Json:
    """Moves a default that is no string, since a template may add it to a string."""
    if isinstance(schema.get("default", ""), str):
        return schema
    return _described(schema, ["default"])


def _with_the_enum_described(schema: Json) -> Json:
    """Moves an enum that holds anything but strings, for the same reason."""
    values = schema.get("enum", [])
    if isinstance(values, list) and all(isinstance(value, str) for value in values):
        return schema
    return _described(schema, ["enum"])


def _with_an_unusual_type_described(schema: Json) -> Json:
    """Moves a type such as `null`, on which some templates recurse without end."""
    kind = schema.get("type")
    if kind in (None, "any"):
        return _without(schema, "type")
    if kind in _USUAL_TYPES:
        return schema
    return _described(schema, ["type"])


def _as_plain_properties(function: Json) -> Json:
    """Leaves each parameter only a scalar type, and a description that holds its real schema.

    This is the last resort. A parameter whose type is not a scalar becomes a string.
    """

    def as_plain(schema: Json) -> Json:
        if schema.get("type") in _SCALAR_TYPES:
            return _described(schema, list(_without(schema, "type", "description")))
        return {**_described(schema, list(_without(schema, "description"))), "type": "string"}

    parameters = _with_parameters(function)["parameters"]
    return {**function, "parameters": _with_each_property(dict(parameters), as_plain)}


def _described(schema: Json, keys: list[str]) -> Json:
    """Moves keywords into the description, as JSON, so that the model still reads them.

    >>> _described({"description": "Floors.", "enum": [1, 2]}, ["enum"])
    {'description': 'Floors. {"enum": [1, 2]}'}
    """
    moved = {key: schema[key] for key in keys}
    note = json.dumps(moved, ensure_ascii=False, default=str) if moved else ""
    description = f"{schema.get('description') or ''} {note}".strip()
    return {**_without(schema, *keys), "description": description}


def _without(schema: Mapping[str, Any], *keys: str) -> Json:
    dropped = set(keys)
    return {key: value for key, value in schema.items() if key not in dropped}


def _with_each_property(schema: Json, change: Callable[[Json], Json]) -> Json:
    properties = schema.get("properties")
    if not isinstance(properties, Mapping):
        return schema
    changed = dict(properties)
    for name, each in properties.items():
        if isinstance(each, Mapping):
            changed[name] = change(dict(each))
    return {**schema, "properties": changed}


def _at_every_depth(change: Callable[[Json], Json]) -> Repair:
    """Makes the repair that applies a change to each schema in a function."""

    def visit(given: Any) -> Any:
        if isinstance(given, list):
            return list(map(visit, given))
        if not isinstance(given, Mapping):
            return given
        schema = change(dict(given))
        for key in _MAPS_OF_SCHEMAS:
            if isinstance(schema.get(key), Mapping):
                schema[key] = {name: visit(each) for name, each in schema[key].items()}
        return schema | {key: visit(schema[key]) for key in _HOLDERS_OF_SCHEMAS if key in schema}

    def repair(function: Json) -> Json:
        keys = [key for key in _SCHEMAS_OF_A_FUNCTION if key in function]
        return function | {key: visit(function[key]) for key in keys}

    return repair


# They are tried in this order: first those that keep the schema's meaning, and last those that keep
# it only in a description.
_REPAIRS: tuple[Repair, ...] = (
    _with_a_description,
    _with_parameters,
    _without_null_fields,
    *map(
        _at_every_depth,
        (
            _without_nulls,
            _with_objects_as_schemas,
            _with_a_lower_case_type,
            _with_nullable,
            _with_properties,
            _with_required,
            _with_descriptions,
            _with_a_type,
            _with_one_type,
            # A schema that has only now become an object may lack these too.
            _with_properties,
            _with_required,
            _with_items,
            _with_the_default_described,
            _with_the_enum_described,
            _with_an_unusual_type_described,
        ),
    ),
    _as_plain_properties,
)
