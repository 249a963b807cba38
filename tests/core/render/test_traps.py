"""Templates that aim at each rule of the analysis, against transformers."""

import random
from random import Random

import pytest
from transformers.utils import chat_template_utils

from tests.core.render.traps import TRAPS, generated, shown
from tests.support.rendering import check_same, conversation, edits, lines_run
from tokseam import InvalidInput


def grown(seed):
    """One message at a time up to 32, and back again."""
    messages = conversation(Random(seed), 32)
    return (messages[:end] for end in (*range(20, 33), *range(31, 21, -1)))


@pytest.mark.parametrize("name", TRAPS)
def test_trap(stock, tok, name):
    chance, options = Random(name), {"chat_template": TRAPS[name]}
    for messages in grown(name):
        check_same(stock, tok, messages, **options)
    for messages in edits(chance, 40):
        check_same(stock, tok, messages, add_generation_prompt=chance.random() < 0.5, **options)


@pytest.mark.parametrize("seed", range(10))
def test_generated_templates(stock, tok, seed):
    chance, resumed = Random(seed), 0
    for _ in range(12):
        options = {"chat_template": generated(chance)}
        for messages in edits(chance, 14):
            assert check_same(stock, tok, messages, **options)
        tok.render_chat(messages, **options)
        ours = lines_run(tok.render_chat, messages, **options)[1]
        theirs = lines_run(stock.apply_chat_template, messages, tokenize=False, **options)[1]
        resumed += 2 * ours < theirs
    assert resumed >= 6  # Or equal texts would show nothing.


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
