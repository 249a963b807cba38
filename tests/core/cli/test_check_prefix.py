"""`tokseam check` says whether a template keeps each prompt as the start of the next."""

import json
from pathlib import Path

import pytest

from tests.support import zoo
from tests.support.templates import template

pytestmark = pytest.mark.full_run


def each(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


PLAIN = "<{{ m.role }}>{{ m.content }}{{ m.tool_calls or '' }}"
SYSTEM_LAST = each(
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}"
    "{% if m.role != 'system' %}" + PLAIN + "{% endif %}"
)
TOOLS_LAST = "{% set last = messages|selectattr('role', 'eq', 'user')|list|last %}" + each(
    "{% if m == last and tools %}{{ tools|tojson }}{% endif %}" + PLAIN
)
DATE_BY_DEFAULT = "{% if messages[0].role != 'system' %}{{ strftime_now('%d') }}{% endif %}"
OLD_RESULTS_DROPPED = each("{% if m.role != 'tool' or loop.last %}" + PLAIN + "{% endif %}")


def check(command, source, *options):
    Path("t.jinja").write_text(source, "utf-8")
    status, out, _ = command("check", zoo.path("gpt2"), "--chat-template=t.jinja", *options)
    assert status == 0
    return out


CASES = {
    "plain": (each(PLAIN), []),
    "qwen2_5": (template("qwen2_5"), []),
    "tools in the first question": (template("llama3_1"), []),
    "an end token that only a finished chat has": (template("phi3"), []),
    "qwen3": (template("qwen3"), ["reasoning"]),
    "qwen3_6": (template("qwen3_6"), ["reasoning", "generation_prompt"]),
    "llama3_2": (template("llama3_2"), ["date"]),
    "default": (DATE_BY_DEFAULT + each(PLAIN), ["default_date"]),
    "system": (SYSTEM_LAST, ["system"]),
    "tools": (TOOLS_LAST, ["tools"]),
    "results": (OLD_RESULTS_DROPPED, ["tool_turn"]),
    "prompt": (each(PLAIN) + "<assistant><think>", ["generation_prompt"]),
    "count": ("{{ messages|length }}" + each(PLAIN), ["tool_turn", "history"]),
}


@pytest.mark.parametrize(("source", "causes"), CASES.values(), ids=CASES)
def test_each_break_is_named_and_leaves_the_status_alone(command, source, causes):
    report = json.loads(check(command, source, "--json"))
    assert (report["keeps_prefix"], list(report["prefix_breaks"])) == (not causes, causes)


def test_the_table_explains_the_break(command):
    words = " ".join(check(command, template("qwen3")).split())
    assert "keeps prefix no break: reasoning it drops earlier reasoning" in words
