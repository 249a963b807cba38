"""`normalize=True` meets what a template demands, and warns of what it has no place for.

Each template here is written to make one demand, which stock transformers is seen to fail.
"""

import warnings

import pytest

from tests.support import corpus
from tests.support.templates import template

ASKED = {"role": "user", "content": "ASK"}
FUNCTION = {"name": "scan", "arguments": '{"shelf": "ARG"}'}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "function": FUNCTION}]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "RESULT"}
ANSWER = {"role": "assistant", "content": "ANSWER"}
CALLS = "{% for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}"
FAIL = "{{ raise_exception('No.') }}"


def each(body, before=""):
    return before + "{% for m in messages %}" + body + "{% endfor %}"


def plain(more="", before=""):
    return each("<{{ m.role }}>" + more + "{{ m.content }}" + CALLS, before)


def on_tools(body):
    each_property = "{% for name, p in t.function.parameters.properties.items() %}"
    return plain(
        before="{% for t in tools or [] %}{{ t.function.name }}"
        + each_property
        + body
        + "{% endfor %}{% endfor %}"
    )


def tool(**properties):
    parameters = {"type": "object", **({"properties": properties} if properties else {})}
    return {"type": "function", "function": {"name": "TOOL", "parameters": parameters}}


ALTERNATING = (
    "{% if m.role == 'user' and not loop.first and loop.previtem.role != 'assistant' %}"
    + FAIL
    + "{% endif %}{% if m.role == 'assistant' and not (m.content or m.tool_calls) %}"
    + FAIL
    + "{% endif %}"
)
PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content or [] %}"
    "{{ p.thinking if p.type == 'thinking' else p.text }}{% endfor %}{% endif %}"
)
THOUGHT = {**ANSWER, "reasoning": "THOUGHT"}
DEMANDS = {
    "a reply after a result": (plain(ALTERNATING), [ASKED, CALL, RESULT, ASKED], None, "RESULT"),
    "another key": (plain("{{ m.thought }}"), [ASKED, THOUGHT], None, "THOUGHT"),
    "reasoning as a part": (each(PARTS), [ASKED, THOUGHT], None, "THOUGHT"),
    "a key for calls alone": (
        plain("{{ m.tool_plan if m.tool_calls else m.thinking }}"),
        [ASKED, {**CALL, "reasoning_content": "PLAN"}, RESULT, THOUGHT],
        None,
        "PLAN THOUGHT",
    ),
    "a field that must be there": (
        plain("{% if m.role == 'assistant' %}{{ m.reasoning_content.strip() }}{% endif %}"),
        [ASKED, CALL, RESULT, ANSWER, ASKED],
        None,
        "ARG ANSWER",
    ),
    "one that calls must have": (
        plain("{% if m.tool_calls %}{{ m.thinking + '.' }}{% endif %}"),
        [ASKED, CALL, RESULT],
        None,
        "ARG",
    ),
    "a result's name, or an error": (
        plain("{% if m.role == 'tool' %}{{ m.name + ':' }}{% endif %}"),
        [ASKED, CALL, RESULT],
        None,
        "scan:RESULT",
    ),
    "a result's name, or a blank": (plain("{{ m.name }}"), [ASKED, CALL, RESULT], None, "scanRES"),
    "a list of tools": (plain(before="{{ tools | length }}"), [ASKED], None, "0<user>"),
    "a system message for tools": (
        plain("{% if m.role == 'system' %}{{ tools | tojson }}{% endif %}"),
        [ASKED],
        [tool()],
        "TOOL",
    ),
    "properties": (on_tools(""), [ASKED], [tool()], "TOOL"),
    "inner properties": (
        on_tools("{% if p.type == 'object' %}{{ p.properties.keys() | list }}{% endif %}"),
        [ASKED],
        [tool(a={"type": "object"})],
        "TOOL",
    ),
    "descriptions": (
        on_tools("{{ name + p.description }}"),
        [ASKED],
        [tool(KEY={"type": "string"})],
        "KEY",
    ),
    "one type": (
        on_tools("{{ name + ':' + p.type }}"),
        [ASKED],
        [tool(a={"type": ["string", "null"]}, b={"anyOf": [{"type": "integer"}]})],
        "a:string b:",
    ),
    "arguments of null": (
        plain("{% for c in m.tool_calls %}{{ c.function.arguments.keys() | list }}{% endfor %}"),
        [ASKED, {**CALL, "tool_calls": [{"function": {"name": "f", "arguments": "null"}}]}],
        None,
        "[]",
    ),
    "text apart from calls": (
        each("{% if m.tool_calls %}" + CALLS + "{% else %}{{ m.content }}{% endif %}"),
        [ASKED, {**CALL, "content": "SAID"}, RESULT],
        None,
        "SAID ARG",
    ),
}


@pytest.mark.parametrize("demand", DEMANDS)
def test_a_demand_is_met(stock, tok, demand):
    source, messages, tools, words = DEMANDS[demand]
    options = {"chat_template": source, "tools": tools}
    with warnings.catch_warnings(record=True, action="always") as caught:
        text = tok.render_chat(messages, normalize=True, **options)
    assert all(word in text for word in words.split()) and caught == []
    try:
        text = stock.apply_chat_template(messages, tokenize=False, **options)
    except Exception:
        text = ""
    assert not all(word in text for word in words.split())


def test_what_a_template_does_not_demand_stays_as_it_is(stock, tok):
    source = plain("{% if m.name %}[{{ m.name }}]{% endif %}", "{{ tools | tojson }}")
    call = {**CALL, "content": "SAID", "tool_calls": [{"function": {**FUNCTION, "arguments": {}}}]}
    for tools in (None, [tool(a={"type": ["string", "null"]}), tool()], [tool()["function"]]):
        messages, options = [ASKED, call, RESULT, ASKED], {"chat_template": source, "tools": tools}
        expected = stock.apply_chat_template(messages, tokenize=False, **options)
        assert tok.render_chat(messages, normalize=True, **options) == expected


ONLY_TWO = each("{% if m.role in ['user', 'assistant'] %}{{ m.content }}{% endif %}")


@pytest.mark.parametrize(
    ("source", "messages", "tools", "lost"),
    [
        (template("smollm2"), [ASKED], corpus.TOOLS, "tools"),
        (template("smollm2"), [ASKED, CALL, RESULT], None, "tool calls"),
        (template("smollm2"), [ASKED, THOUGHT], None, "reasoning"),
        (template("smollm2"), [{**ASKED, "content": [{"type": "image"}]}], None, "media"),
        (ONLY_TWO, [ASKED, RESULT], None, "tools' results"),
        (ONLY_TWO, [ASKED, {**ASKED, "role": "critic"}], None, "messages in a role"),
    ],
    ids=range(6),
)
def test_what_has_no_place_is_warned_of(tok, source, messages, tools, lost):
    with pytest.warns(RuntimeWarning, match=f"no place for {lost}") as caught:
        tok.encode_chat(messages, chat_template=source, tools=tools, normalize=True)
    assert len(caught) == 1
