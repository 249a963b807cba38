"""`normalize=True` renders any tool schema, and changes only a tool that the template fails on."""

import copy
import enum
import json
from typing import Literal

import pytest
from pydantic import BaseModel

from tests.support.templates import template

ASKED = [{"role": "user", "content": "ASK"}]
MESSAGES = "{% for m in messages %}{{ m.content }}{% endfor %}"


def on_each_parameter(macro):
    """A template that takes bare tools too, and hands each parameter to the macro `show`."""
    return (
        "{% macro show(s) %}" + macro + "{% endmacro %}"
        "{% for t in tools %}{% set f = t.function or t %}{{ f.name + f.description }}"
        "{% for name, p in f.parameters.properties.items() %}{{ name }}{{ show(p) }}{% endfor %}"
        "{% if f.return %}{{ show(f.return) }}{% endif %}{{ f | tojson }}{% endfor %}" + MESSAGES
    )


# It takes a type that it does not know for a list of types, and so never ends on "null" or "any".
RECURSING = on_each_parameter(
    "{% if s.type == 'object' %}{{ show(s.additionalProperties or {}) }}"
    "{% elif s.type not in ['string', 'integer', 'number', 'boolean', 'array'] %}"
    "{% for kind in s.type %}{{ show({'type': kind}) }}{% endfor %}{% endif %}"
)
# It adds every keyword to a string, at every depth.
CONCATENATING = on_each_parameter(
    "{{ s.type + s.description + s.get('default', '') }}"
    "{% for value in s.enum %}{{ value + '|' }}{% endfor %}"
    "{% if s.type == 'array' %}{{ show(s['items']) }}{% endif %}"
    "{% if s.type == 'object' %}{% for p in s.properties.values() %}{{ show(p) }}{% endfor %}"
    "{% endif %}"
)
SOURCES = {"recursing": RECURSING, "concatenating": CONCATENATING}
SOURCES |= {name: template(name) for name in ("gptoss", "gemma4", "qwen3_coder")}


class Level(enum.IntEnum):
    LOW = 1


class Node(BaseModel):
    level: Level = Level.LOW
    mode: Literal[1, 2] = 1
    pair: tuple[int, str]
    weights: dict[str, float | None]
    children: list["Node"] | None = None


SCHEMAS = [
    *(None, True, False, {}),
    {"type": "null"},
    {"type": "string"},
    {"type": ["integer", "null"]},
    {"type": ["array", "string", "null"]},
    {"type": "array"},
    {"type": "array", "items": True},
    {"type": "array", "items": [{"type": "string"}, False]},
    {"type": "object", "additionalProperties": {"type": ["string", "null"]}},
    {"type": "object", "properties": None, "required": None},
    {"type": "STRING", "description": None, "enum": None},
    {"type": "string", "enum": ["a", None], "default": None},
    {"oneOf": [{"type": "integer"}, {"const": 3}], "default": 3},
    *Node.model_json_schema()["$defs"]["Node"]["properties"].values(),
]


def function(name="TOOL", **properties):
    return {"name": name, "parameters": {"type": "object", "properties": properties}}


def tool(name="TOOL", **properties):
    return {"type": "function", "function": function(name, **properties)}


def render(tok, source, *tools):
    return tok.render_chat(ASKED, chat_template=source, tools=list(tools), normalize=True)


@pytest.mark.parametrize("name", SOURCES)
def test_any_schema_renders_at_any_depth(tok, name):
    for schema in SCHEMAS:
        inner = {"type": "object", "properties": {"inner": schema}}
        for shape in (schema, inner, {"type": "array", "items": inner}):
            for given in (tool(KEY=shape), function(KEY=shape)):
                before = copy.deepcopy(given)
                text = render(tok, SOURCES[name], given)
                assert "TOOL" in text and "KEY" in text and given == before, shape


def test_a_nullable_type_keeps_its_meaning_and_nothing_else_changes(tok):
    text = render(tok, RECURSING, tool(a={"type": ["integer", "null"]}, b={"type": "array"}))
    expected = function(a={"type": "integer", "nullable": True}, b={"type": "array"})
    assert json.dumps(expected | {"description": ""}) in text


def test_a_keyword_that_has_to_go_is_kept_in_the_description(tok):
    schema = {"type": "integer", "description": "Size.", "enum": [17, 19]}
    text = render(tok, CONCATENATING, tool(a=schema))
    assert 'integerSize. {"enum": [17, 19]}' in text


def test_a_tool_that_renders_is_untouched_beside_one_that_does_not(tok):
    sound = function("SOUND", a={"type": ["integer", "string"]}) | {"description": "."}
    assert json.dumps(sound) in render(tok, RECURSING, sound, function(a={"type": "null"}))


def test_a_python_function_is_repaired_too(tok):
    def wipe(shelf: int) -> None:
        """Wipes a shelf.

        Args:
            shelf: Its number.
        """

    assert "Wipes a shelf." in render(tok, RECURSING, wipe)
