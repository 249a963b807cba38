"""With `normalize=True`, a turn adapts only the last messages, and gives what a first call does."""

import warnings
from random import Random

import pytest

from tests.support import corpus, quick
from tests.support.rendering import conversation
from tests.support.templates import template
from tokseam import InvalidInput, StatefulTokenizer
from tokseam._chat import normalizing

# It needs alternating roles and results with names, and prints every field. It refuses only short
# conversations, such as the probes, so that a random one always gives a text to compare.
STRICT = """{% for m in messages %}{% if messages | length < 10 %}
{% if m.role == 'tool' and not m.name %}{{ raise_exception('name') }}{% endif %}
{% if m.role == 'system' and not loop.first %}{{ raise_exception('system') }}{% endif %}
{% if m.role != 'tool' and not loop.first and loop.previtem.role == m.role %}
{{ raise_exception('roles') }}{% endif %}{% endif %}{{ m | tojson }}{% endfor %}"""


def any_message(random):
    text, id_ = f"text {random.randrange(10**6)}", f"id{random.randrange(4)}"
    function = {"name": f"f{random.randrange(9)}", "arguments": '{"a": 1}'}
    calls = [{"id": id_, "function": function}, {"id": "other", "function": function}]
    result = {"type": "tool_result", "tool_use_id": id_, "content": text}
    return random.choice(
        [
            *({"role": role, "content": text} for role in ["user", "assistant"] * 3),
            {"role": random.choice(["system", "developer", "critic"]), "content": text},
            {"role": "assistant", "content": text, "tool_calls": calls},
            {"role": "assistant", "content": None, "function_call": function},
            {"role": "tool", "content": text, "tool_call_id": id_},
            {"role": "function", "content": text},
            {"role": "user", "content": [result, {"type": "text", "text": text}]},
            {"type": "function_call", "call_id": id_, **function},
            {"type": "function_call_output", "call_id": id_, "output": text},
        ]
    )


def outcome(tok, messages, source):
    """The text or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            text = tok.render_chat(
                messages, chat_template=source, tools=corpus.TOOLS, normalize=True
            )
        except InvalidInput as error:
            text = str(error)
    return text, [str(each.message) for each in caught]


class Unplain(dict):
    """Nothing is kept of a conversation of these, so it is normalized whole."""


@pytest.mark.parametrize(
    "name", quick.sample(["strict", "qwen3", "llama3_1", "gemma3"], quick=["strict", "llama3_1"])
)
def test_every_turn_is_as_if_normalized_whole(stock, name):
    source = STRICT if name == "strict" else template(name)
    tok, random = StatefulTokenizer(stock), Random(name)
    for _ in range(2):
        messages = conversation(random, 12, "plain")
        for _ in range(40):
            at, kind = random.randrange(len(messages)), random.randrange(8)
            if kind == 0 and isinstance(messages[at].get("content"), str):
                messages[at]["content"] += " edited"
            elif kind == 1:
                messages[-random.randint(1, 5)] = any_message(random)
            else:
                messages += [any_message(random) for _ in range(random.randint(1, 2))]
            whole = outcome(tok, list(map(Unplain, messages)), source)
            assert outcome(tok, messages, source) == whole


def warmed(stock, source):
    tok, messages = StatefulTokenizer(stock), conversation(Random(0), 200)
    for end in (-12, -8, -4):
        outcome(tok, messages[:end], source)
    return tok, messages


@pytest.mark.reuse
def test_a_turn_reads_only_the_last_messages(stock, monkeypatch):
    tok, messages = warmed(stock, template("qwen3"))
    read_from, counts = normalizing.read_from, []

    def counted(given, *args):
        counts.append(len(given))
        return read_from(given, *args)

    monkeypatch.setattr(normalizing, "read_from", counted)
    outcome(tok, messages, template("qwen3"))
    assert 4 <= sum(counts) < 20


def test_an_edit_deep_inside_an_early_message_is_noticed(stock):
    tok, messages = warmed(stock, template("qwen3"))
    call = next(message for message in messages if "tool_calls" in message)["tool_calls"][0]
    call["function"]["arguments"]["line"] = True
    assert '"line": true' in outcome(tok, messages, template("qwen3"))[0]


def test_an_error_names_the_message_by_its_index_in_the_whole(stock):
    tok, messages = warmed(stock, template("qwen3"))
    with pytest.raises(TypeError, match=rf"messages\[{len(messages)}\]"):
        tok.render_chat(
            [*messages, {"role": "user", "content": 1}],
            chat_template=template("qwen3"),
            tools=corpus.TOOLS,
            normalize=True,
        )


def test_a_template_that_writes_into_a_message_does_not_change_what_is_kept(stock):
    source = (
        "{% for m in messages %}{% set m.content %}<{{ m.content }}>{% endset %}"
        "{{ m.content }}{% endfor %}"
    )
    tok, messages = warmed(stock, source)
    text, _ = outcome(tok, messages, source)
    assert "<" in text and "<<" not in text
