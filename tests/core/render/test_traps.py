"""Templates that aim at each rule of the analysis, against transformers."""

import copy
import random
from random import Random

import jinja2.defaults
import numpy as np
import pytest
from transformers.utils import chat_template_utils

from tests.core.render.traps import (
    ALWAYS_RAISE,
    LATCH,
    LEFT_TO_TRANSFORMERS,
    RUN_IN_FULL,
    TRAPS,
    at_first,
    each,
    generated,
    guarded,
    shown,
)
from tests.support import quick
from tests.support.rendering import check_same, conversation, edits, lines_run
from tokseam import InvalidInput, StatefulTokenizer
from tokseam._render.sandbox import Sandbox


def grown(seed):
    """One message at a time up to 32, and back again."""
    messages = conversation(Random(seed), 32)
    return (messages[:end] for end in (*range(20, 33), *range(31, 21, -1)))


def route(stock, tok, messages, **options):
    """How a conversation that has been rendered before is rendered again."""
    fallbacks = tok.stats().fallbacks
    for _ in range(3):
        lines = lines_run(tok.render_chat, messages, **options)[1]
    if tok.stats().fallbacks > fallbacks:
        return "transformers"
    stock_lines = lines_run(stock.apply_chat_template, messages, tokenize=False, **options)[1]
    return "resumed" if 2 * lines < stock_lines else "in full"


def expected_route(name):
    if name in LEFT_TO_TRANSFORMERS:
        return "transformers"
    return "in full" if name in RUN_IN_FULL else "resumed"


@pytest.mark.parametrize("name", quick.sample(TRAPS, quick=list(TRAPS)[::6]))
def test_trap(stock, tok, name):
    chance, options = Random(name), {"chat_template": TRAPS[name]}
    fallbacks = tok.stats().fallbacks
    rendered = [copy.deepcopy(m) for m in grown(name) if check_same(stock, tok, m, **options)]
    count = len(rendered)
    for messages in edits(chance, 40):
        prompt = chance.random() < 0.5
        count += check_same(stock, tok, messages, add_generation_prompt=prompt, **options)
    # transformers' text is always right, so equal texts show nothing where it was the renderer.
    assert tok.stats().fallbacks - fallbacks == (count if name in LEFT_TO_TRANSFORMERS else 0)
    assert bool(rendered) == (name not in ALWAYS_RAISE)
    if rendered:
        assert route(stock, tok, rendered[0], **options) == expected_route(name)


def test_a_renderer_that_raises_is_counted_and_still_gives_the_text(stock, tok, monkeypatch):
    monkeypatch.setattr(Sandbox, "run", lambda *_: 1 / 0)
    messages, source = conversation(Random(0), 20), TRAPS["strict equality"]
    assert check_same(stock, tok, messages, chat_template=source)
    assert route(stock, tok, messages, chat_template=source) == "transformers"


@pytest.mark.parametrize("seed", quick.sample(range(10), quick=[0]))
def test_generated_templates(stock, tok, seed):
    chance, resumed, fallbacks = Random(seed), 0, tok.stats().fallbacks
    for _ in range(12):
        options = {"chat_template": generated(chance)}
        for messages in edits(chance, 14):
            assert check_same(stock, tok, messages, **options)
        tok.render_chat(messages, **options)
        ours = lines_run(tok.render_chat, messages, **options)[1]
        theirs = lines_run(stock.apply_chat_template, messages, tokenize=False, **options)[1]
        resumed += 2 * ours < theirs
    assert resumed >= 6  # Or equal texts would show nothing.
    assert tok.stats().fallbacks == fallbacks


@pytest.mark.parametrize("call", ["strftime_now('')", "now('')"])
def test_the_time_is_asked_anew(stock, tok, monkeypatch, call):
    options = {"chat_template": shown(call, "{% set now = strftime_now %}")}
    for turn, messages in enumerate(grown(0)):
        now = type("Now", (), {"strftime": lambda _, __, turn=turn: str(turn)})
        monkeypatch.setattr(chat_template_utils, "datetime", type("Clock", (), {"now": now}))
        assert check_same(stock, tok, messages, **options)


@pytest.mark.parametrize(
    "draw", ["range(99)|random", "[range(99)]|map('random')|list", "lipsum(1)"]
)
def test_a_seeded_template_draws_the_same(stock, tok, draw):
    for turn, messages in enumerate(grown(1)):
        random.seed(turn)
        expected = stock.apply_chat_template(messages, tokenize=False, chat_template=shown(draw))
        random.seed(turn)
        assert tok.render_chat(messages, chat_template=shown(draw)) == expected


def test_a_template_that_fails_has_drawn_once(stock, tok):
    source, drawn = shown("lipsum(1) ~ raise_exception('No.')"), []
    for render in (stock.apply_chat_template, tok.render_chat):
        random.seed(0)
        with pytest.raises(Exception, match="No"):
            render(conversation(Random(0), 20), chat_template=source)
        drawn.append(random.random())
    assert drawn[0] == drawn[1]


def test_one_dict_at_two_places_is_one_or_two_as_in_transformers(stock, tok):
    source = shown("m is sameas messages[0]")
    for messages in grown(2):
        assert check_same(stock, tok, [*messages, messages[0]], chat_template=source)


@pytest.mark.parametrize(
    "reach",
    [
        "environment, current, run, context",
        "loop.current, loop._iterator, loop._pass",
        "(messages|length).exactly, (messages|length - 1)._pass",
        "[1]|map('whole')|list",
        "messages.append(1)",
        "m.clear()",
        "dict.update(m, content=m.content ~ '!') ~ m.content",
        "(dict|attr('setdefault'))(m, loop.index, 1) ~ m",
        "dict['pop'](m, 'role', 0)",
        "{'strip': dict.update}.strip(m, content=m.content ~ '!') ~ m.content",
        "([dict]|map(attribute='update')|first)(m, content=m.content ~ '!') ~ m.content",
        "m.role.__class__.__name__",
        "ns._Namespace__attrs.n",
    ],
)
def test_a_template_reaches_what_it_does_in_transformers(stock, tok, reach):
    for messages in grown(3):
        check_same(stock, tok, messages, chat_template=shown(reach))


def test_an_error_leaves_the_conversation_usable(stock, tok):
    source = shown("m.content if m.content != 'bad' else raise_exception('No.')")
    for messages in grown(4):
        with pytest.raises(InvalidInput, match="No"):
            tok.render_chat([*messages, {"role": "user", "content": "bad"}], chat_template=source)
        assert check_same(stock, tok, messages, chat_template=source)


def test_a_filter_that_changes_a_list_before_it_raises_leaves_no_trace(stock, tok):
    # Each turn has every iteration run again, over our copies of the messages.
    source = shown("m.parts|indent if turn == 2 else (turn, m.parts)")
    messages = [{"role": "user", "parts": [number]} for number in range(20)]
    for turn in range(4):
        check_same(stock, tok, messages, chat_template=source, turn=turn)


@pytest.mark.parametrize("items", ["messages", "messages[loop.index:]", "range(messages|length)"])
@pytest.mark.parametrize("read", ["ns.kept.length", "ns.kept.nextitem"])
def test_a_scan_that_is_kept_and_read_on_later(stock, tok, items, read):
    scan = f"{{% for x in {items} %}}{{% set ns.kept = loop %}}{{% break %}}{{% endfor %}}"
    keep = f"{{% if loop.index == 3 %}}{scan}{{% endif %}}"
    show = f"{{{{ {read} if ns.kept is defined and ns.kept is not none }}}}"
    in_the_next_iteration = each(show + "{% set ns.kept = none %}" + keep)
    in_another_loop = each(keep, after=f"{{% for y in messages %}}{show}{{% endfor %}}")
    fallbacks = tok.stats().fallbacks
    for source in (in_the_next_iteration, in_another_loop):
        for messages in grown(7):
            assert check_same(stock, tok, messages, chat_template=source)
    assert tok.stats().fallbacks == fallbacks


def test_a_variable_named_loop_is_read_anew_by_a_macro(stock, tok):
    source = shown("f()", "{% macro f() %}{{ loop }}{% endmacro %}")
    for turn, messages in enumerate(grown(5)):
        assert check_same(stock, tok, messages, chat_template=source, loop=turn // 3)
    assert route(stock, tok, messages, chat_template=source, loop=0) == "resumed"


@pytest.mark.parametrize("kept", ["tools", "tools[0]", "[(tools[0].names,)]", "documents[0]"])
def test_a_saved_state_holds_nothing_that_the_caller_can_change(stock, tok, kept, monkeypatch):
    # transformers 4 hands the template the caller's own tools. Newer versions copy them first,
    # which would hide the fault.
    monkeypatch.setattr(
        chat_template_utils, "_plain_template_data", lambda value: value, raising=False
    )
    source = each(f"{{% if loop.first %}}{{% set ns.x = {kept} %}}{{% endif %}}", "", "{{ ns.x }}")
    for messages in grown(6):
        tool = {"names": ["f"]}
        options = {"chat_template": source, "tools": [tool], "documents": [tool]}
        expected = stock.apply_chat_template(messages, tokenize=False, **options)
        assert tok.render_chat(messages, **options) == expected
        tool["names"].append("added after the call")


@pytest.mark.parametrize("verify", [0, 1])
def test_transformers_gets_the_callers_own_messages_when_a_render_gives_up(stock, verify):
    tok, messages = StatefulTokenizer(stock, verify=verify), conversation(Random(7), 20)
    source = shown(f"add_generation_prompt and m.role is sameas messages[-1].role, {verify}")
    for prompt in (False, False, True):
        assert check_same(stock, tok, messages, chat_template=source, add_generation_prompt=prompt)
    assert (tok.stats().fallbacks, tok.stats().mismatches) == (1, 0)


@pytest.mark.parametrize("where", ["tools", "documents", "option", "message"])
def test_an_iterator_is_not_used_up_by_a_render_that_gives_up(stock, tok, where):
    source = "{{ (tools or documents or option or messages[0].message)|list }}"
    source += shown(f"m is sameas messages[0], '{where}'")

    def render(apply, **options):
        messages, given = conversation(Random(8), 20), {where: iter([{"name": "f"}])}
        (messages[0] if where == "message" else options).update(given)
        return apply(messages, chat_template=source, **options)

    assert render(tok.render_chat) == render(stock.apply_chat_template, tokenize=False)


@pytest.mark.parametrize(
    ("table", "use"), [("FILTERS", "m|new"), ("TESTS", "m is new"), ("NAMESPACE", "new(m)")]
)
def test_what_a_later_transformers_adds_to_its_sandbox_is_left_to_it(
    stock, tok, monkeypatch, table, use
):
    def extend(message):
        message["content"] += "!"

    monkeypatch.setitem(getattr(jinja2.defaults, f"DEFAULT_{table}"), "new", extend)
    source = shown(f"({use}) if loop.last, m.content")
    for messages in grown(9):
        assert check_same(stock, tok, messages, chat_template=source)
    assert route(stock, tok, messages, chat_template=source) == "transformers"


@pytest.mark.parametrize("seen_before", [False, True])
@pytest.mark.parametrize("at", [-1, 5], ids=["a new one", "old ones"])
def test_messages_that_refer_to_each_other(stock, tok, seen_before, at):
    source, messages = shown("m.content"), conversation(Random(f"{seen_before}"), 40)[:33]
    for _ in range(2 * seen_before):
        tok.render_chat(messages[:-1], chat_template=source)
    messages[at] |= {"previous": messages[at - 1], "first": messages[0]}
    messages[at - 1]["next"] = messages[0]["last"] = messages[at]
    try:
        expected = stock.apply_chat_template(messages, tokenize=False, chat_template=source)
    except RecursionError:  # Newer versions copy the messages.
        with pytest.raises(InvalidInput, match="RecursionError"):
            tok.render_chat(messages, chat_template=source)
    else:
        assert tok.render_chat(messages, chat_template=source) == expected


def test_an_array_in_a_message_is_compared_as_in_transformers(stock, tok):
    source = at_first("messages", guarded(LATCH, "x.weight == 1"))
    messages = conversation(Random(10), 30)
    messages[0]["weight"], messages[5]["weight"] = 1, np.array([1, 2])
    check_same(stock, tok, messages, chat_template=source)


def test_data_of_exponential_size_is_not_walked(stock, tok):
    doubling = each("{% set ns.n = [ns.n, ns.n] %}")
    source = doubling + "{% for m in messages %}{{ 1 if ns.n }}{% endfor %}"
    for _ in range(2):
        assert check_same(stock, tok, conversation(Random(11), 60), chat_template=source)
