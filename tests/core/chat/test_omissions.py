"""`normalize=True` warns of a text that the template leaves out because of its position."""

import warnings

import pytest

from tests.support.templates import template


def say(role, content="Yes", **fields):
    """Every message says the same, so that no search of the prompt could tell them apart."""
    return {"role": role, "content": content, **fields}


def exchange(id_, content="", **fields):
    call = {"id": id_, "function": {"name": "scan", "arguments": {"shelf": 1}}}
    return [say("assistant", content, tool_calls=[call], **fields), say("tool", tool_call_id=id_)]


def writing(text_if="true", calls_if="true"):
    return (
        "{% for m in messages %}<{{ m.role }}>{% if " + text_if + " %}{{ m.content | tojson }}"
        "{% endif %}{% if " + calls_if + " %}{{ (m.tool_calls or []) | tojson }}{% endif %}"
        "{% endfor %}"
    )


def warnings_of(tok, source, messages, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        tok.encode_chat(messages, chat_template=source, normalize=True, **options)
    return [str(each.message) for each in caught]


START = [say("system"), say("user")]
TURN = [*exchange("c1", "Yes"), say("assistant"), say("user")]
LONG = [*START, *TURN * 10]
RECENT = "loop.revindex < 9"


@pytest.mark.parametrize(
    ("source", "messages", "kind"),
    [
        (writing("m.role != 'system' or messages[-1].role == 'user'"), LONG[:4], "a system prompt"),
        (writing(f"m.role != 'tool' or {RECENT}"), LONG, "tools' results"),
        (writing(f"not m.tool_calls or {RECENT}"), LONG, "text beside a tool call"),
        (writing(calls_if=RECENT), LONG, "tool calls"),
        (writing("loop.index0 != 21"), LONG, "a user's message"),
        (writing("loop.index0 != 20"), LONG, "an assistant's message"),
    ],
    ids=range(6),
)
def test_a_text_that_is_left_out_is_warned_of(tok, source, messages, kind):
    assert warnings_of(tok, source, START) == []
    for _ in range(4):  # The later renders are resumed.
        (warning,) = warnings_of(tok, source, messages)
        assert f"no place for {kind} at some position" in warning


def test_the_callers_options_are_taken_into_account(tok):
    source = writing("m.role != 'system' or not terse")
    assert warnings_of(tok, source, START) == []
    assert len(warnings_of(tok, source, START, terse=True)) == 1


def test_text_that_had_to_become_reasoning_is_warned_of_once_that_is_dropped(tok):
    run = [*START, *exchange("c1", "Yes", reasoning="Why")]
    assert warnings_of(tok, template("gptoss"), run) == []
    (warning,) = warnings_of(tok, template("gptoss"), [*run, say("assistant"), say("user")])
    assert "text beside a tool call" in warning


def test_escaped_text_and_earlier_reasoning_are_no_loss(tok):
    assert warnings_of(tok, writing(), [say("user", 'A "line"\n')]) == []
    thoughts = [say("assistant", "<think>Hm</think>Yes"), say("assistant", reasoning="Hm")]
    for thought in thoughts:
        assert warnings_of(tok, template("qwen3"), [*START, thought, say("user")]) == []


def each_with(more):
    return "{% for m in messages %}<{{ m.role }}>{{ m.content }}" + more + "{% endfor %}"


RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "Yes"}
ALTERNATING = "{% if (m.role == 'user') != loop.index is odd %}{{ raise_exception('') }}{% endif %}"


@pytest.mark.parametrize(
    ("source", "messages"),
    [
        (each_with(""), [say("user", aside="Mind the gap")]),
        (each_with(""), [say("user", aside={"notes": ["Mind the gap"]})]),
        (each_with("{{ m.hint }}"), [say("user", aside="Mind", hint="the gap")]),
        (each_with("{{ m.aside if m.role == 'system' }}"), [say("user", aside="Mind the gap")]),
        (each_with(ALTERNATING + "{{ m.aside }}"), [say("user", aside="Mind")] * 2),
        (writing(), [*START, exchange("c1")[0], say("user", [RESULT], aside="Mind the gap")]),
    ],
    ids=range(6),
)
def test_a_field_that_the_template_ignores_is_warned_of(tok, source, messages):
    (warning,) = warnings_of(tok, source, messages)
    assert "no place for text in a message's extra fields" in warning and "Mind" not in warning


@pytest.mark.parametrize(
    "more", ["{{ m.aside }}", "{{ m | tojson }}", "{{ '!' if m['aside'] == 'loud' }}"]
)
def test_a_field_that_the_template_reads_is_no_loss(tok, more):
    assert warnings_of(tok, each_with(more), [say("user", aside="loud")]) == []


def test_bookkeeping_is_no_loss(tok):
    keys = "id name message_id parentId _id tool_use_ids created updated_at createdAt user_metadata"
    fields = {**dict.fromkeys(keys.split(), "a1"), "metadata": {"note": "Some words"}, "weight": 0}
    assert warnings_of(tok, each_with(""), [say("user", **fields)]) == []
