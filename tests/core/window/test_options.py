"""`keep_first` and `clear_results`, through `fit_chat` and in every format of results."""

import copy
import json
from itertools import pairwise
from random import Random

import pytest

from tests.support import corpus, internals
from tests.support.templates import template
from tokseam import InputTooLarge, InvalidInput, StatefulTokenizer
from tokseam._window.facts import Describer
from tokseam._window.history import History
from tokseam._window.results import CLEARED
from tokseam._window.window import Window

QWEN = {"chat_template": template("qwen2_5"), "normalize": True}
# For each format: a call with an id, and its result with a text.
EXCHANGES = {
    "openai": lambda id, text: [
        {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": "read"}}]},
        {"role": "tool", "tool_call_id": id, "content": text},
    ],
    "openai parts": lambda id, text: [
        {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": "read"}}]},
        {"role": "tool", "tool_call_id": id, "content": [{"type": "text", "text": text}]},
    ],
    "anthropic": lambda id, text: [
        {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "read"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]},
    ],
    "responses": lambda id, text: [
        {"type": "function_call", "call_id": id, "name": "read", "arguments": "{}"},
        {"type": "function_call_output", "call_id": id, "output": text},
    ],
    "gemini": lambda id, text: [
        {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {}}}]},
        {"parts": [{"functionResponse": {"name": "read", "response": {"text": text}}}]},
    ],
    "bedrock": lambda id, text: [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": id, "name": "read"}}]},
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": id, "content": [{"text": text}]}}],
        },
    ],
    "qwen": lambda id, text: [
        {"role": "assistant", "content": "<tool_call>read</tool_call>"},
        {"role": "user", "content": f"<tool_response>\n{text}\n</tool_response>"},
    ],
    "sharegpt": lambda id, text: [
        {"from": "function_call", "value": '{"name": "read", "arguments": {}}'},
        {"from": "observation", "value": text},
    ],
}


def say(role, content):
    return {"role": role, "content": content}


def run_of(sizes, form="openai"):
    messages = [say("system", "Be brief."), say("user", "Mend the parser.")]
    for number, chars in enumerate(sizes):
        messages += EXCHANGES[form](f"c{number}", f"Top. {corpus.prose(number, chars)} End.")
    return messages


def is_cleared(message):
    return CLEARED in json.dumps(message)


def observations(count):
    """An agent whose tool output comes back in the user's role."""
    messages = [say("system", "Be brief."), say("user", "Mend the parser.")]
    for number in range(count):
        messages += [say("assistant", f"cat {number}"), say("user", corpus.code(number, 200))]
    return messages


@pytest.mark.parametrize("split_turns", [False, True])
@pytest.mark.parametrize("step", [0, 0.25])
def test_keep_first_keeps_the_task(tok, step, split_turns):
    messages, rule = observations(40), {"step": step, "split_turns": split_turns}
    assert messages[1] not in tok.fit_chat(messages, 1000, **rule)
    kept = tok.fit_chat(messages, 1000, keep_first=True, **rule)
    assert kept == messages[:2] + messages[2 - len(kept) :]
    assert 600 < len(tok.encode_chat(kept)) <= 1000
    assert tok.fit_chat(messages[:5], 1000, keep_first=True, **rule) == messages[:5]
    with pytest.raises(InputTooLarge, match="the first message and the last turn need"):
        tok.fit_chat(messages, 30, keep_first=True, **rule)


def test_keep_first_alternates_the_roles_for_a_template_that_demands_it(tok):
    strict = (
        "{% for m in messages[1:] %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
        "{{ raise_exception('Roles must alternate.') }}{% endif %}{{ m.content }}{% endfor %}"
    )
    messages = observations(40)
    kept = tok.fit_chat(messages, 1000, step=0.25, keep_first=True, chat_template=strict)
    assert kept == messages[:2] + messages[2 - len(kept) :] and kept[2]["role"] == "assistant"
    assert 600 < len(tok.encode_chat(kept, chat_template=strict)) <= 1000


@pytest.mark.parametrize("form", EXCHANGES)
def test_the_oldest_results_are_cleared_before_any_message_is_dropped(tok, form):
    messages = run_of([1200] * 12, form)
    stored = copy.deepcopy(messages)
    kept = tok.fit_chat(messages, 2500, step=0.25, clear_results=True, **QWEN)
    assert messages == stored and len(kept) == len(messages)
    flags = list(map(is_cleared, kept[3::2]))
    assert flags == sorted(flags, reverse=True) and 4 < sum(flags) < 11
    assert all(new is old or is_cleared(new) for new, old in zip(kept, messages, strict=True))
    assert 1600 < len(tok.encode_chat(kept, **QWEN)) <= 2500
    calls = [message.get("tool_call_id") for message in internals.in_openai_form(messages)]
    assert [message.get("tool_call_id") for message in internals.in_openai_form(kept)] == calls


@pytest.mark.parametrize("form", EXCHANGES)
def test_a_newest_result_that_cannot_fit_loses_its_middle(tok, form):
    messages, rule = run_of([300, 300, 40_000], form), {"step": 0.25, "split_turns": True}
    with pytest.raises(InputTooLarge, match="pass clear_results=True"):
        tok.fit_chat(messages, 2000, **rule, **QWEN)
    kept = tok.fit_chat(messages, 2000, clear_results=True, **rule, **QWEN)
    newest = json.dumps(kept[-1])
    assert "Top." in newest and "End." in newest and "characters were cut" in newest
    assert len(kept) == len(messages) and 1800 < len(tok.encode_chat(kept, **QWEN)) <= 2000


@pytest.mark.parametrize(
    "block_of",
    [
        lambda text: {"type": "search_result", "content": [{"type": "text", "text": text}]},
        lambda text: {"type": "document", "source": {"type": "text", "data": text}},
        lambda text: {"type": "document", "source": {"type": "content", "content": text}},
        lambda text: {"type": "text-plain", "mime_type": "text/plain", "text": text},
    ],
    ids=["search_result", "document", "document of blocks", "text-plain"],
)
def test_the_documents_in_a_newest_result_lose_their_middles(tok, block_of):
    blocks = [block_of(f"Top. {corpus.prose(number, 20_000)} End.") for number in range(2)]
    messages = [say("user", "Search."), *EXCHANGES["anthropic"]("a", blocks)]
    kept = tok.fit_chat(messages, 2000, step=0.25, clear_results=True, **QWEN)
    sent = kept[-1]["content"][0]["content"]
    assert [block["type"] for block in sent] == [block["type"] for block in blocks]
    for text in map(json.dumps, sent):
        assert "Top." in text and "End." in text and "characters were cut" in text
    assert 1500 < len(tok.encode_chat(kept, **QWEN)) <= 2000


@pytest.mark.parametrize("split_turns", [False, True])
def test_a_reminder_after_a_newest_result_does_not_take_the_turns_place(tok, split_turns):
    rule = {"step": 0.25, "split_turns": split_turns, "clear_results": True, **QWEN}
    messages = [*run_of([40_000]), say("user", "The files are a.txt and b.txt.")]
    kept = tok.fit_chat(messages, 2000, **rule)
    assert kept[:3] == messages[:3] and "were cut" in kept[3]["content"] and kept[4] == messages[4]

    messages[1] = say("user", corpus.prose(0, 40_000))  # Now no cut would be enough.
    assert tok.fit_chat(messages, 2000, **rule) == [messages[0], messages[4]]


def test_an_image_is_cleared_with_its_result_and_outlives_a_cut():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/shelf.png"}}
    messages = run_of([100, 100])
    for result in messages[3::2]:
        result["content"] = [{"type": "text", "text": "word " * 2000}, image]
    kept = Window(1000, 0.25, clear_results=True).choose(History(messages, Describer())).messages
    assert kept[3]["content"] == CLEARED and kept[5]["content"][1:] == [image]


@pytest.mark.parametrize("seed", range(6))
def test_a_long_run_with_clearing_fits_and_seldom_changes(seed):
    random = Random(seed)
    messages = run_of(random.choice([10, 300, 600, 1500]) for _ in range(300))
    for index in range(len(messages) - 2, 2, -14):  # The user speaks now and then.
        messages[index:index] = [say("assistant", "Done. " * 30), say("user", "And then?")]
    window = Window(6000, 0.25, split_turns=True, keep_first=bool(seed % 2), clear_results=True)
    describer = Describer(None, f"test {seed}", lambda scope, message: (scope, dict, str(message)))
    ends = [at + 1 for at, message in enumerate(messages) if message["role"] in ("user", "tool")]
    choices = [window.choose(History(messages[:end], describer)) for end in ends]

    for end, choice in zip(ends, choices, strict=True):
        assert choice.messages[-1] is messages[end - 1]
        size = sum(facts.tokens for facts in describer.describe(choice.messages))
        assert size == choice.estimate <= 6000
    shapes = [choice.note.shape for choice in choices]
    assert all(
        old.start <= new.start and old.cleared <= new.cleared for old, new in pairwise(shapes)
    )
    first_drop = next(shape for shape in shapes if shape.start > 1)
    assert first_drop.cleared > 100
    windows = [choice.messages for choice in choices]
    assert sum(new[: len(old)] != old for old, new in pairwise(windows)) < len(windows) / 6


def test_a_chat_with_no_results_gets_the_same_window_either_way(tok):
    messages = observations(40)
    kept = tok.fit_chat(messages, 1000, step=0.25)
    assert tok.fit_chat(messages, 1000, step=0.25, clear_results=True) == kept


def test_stats_give_the_moves_and_what_was_left_out(stock):
    tok, messages = StatefulTokenizer(stock), run_of([600] * 40)
    rule = {"step": 0.25, "split_turns": True, "clear_results": True, **QWEN}
    ends = range(2, len(messages) + 1, 2)
    windows = [tok.fit_chat(messages[:end], 1500, **rule) for end in ends]
    stats = tok.stats()
    assert stats.window_calls == len(windows)
    assert stats.window_moves == sum(new[: len(old)] != old for old, new in pairwise(windows)) > 0
    assert stats.messages_left_out == sum(ends) - sum(map(len, windows)) > 0
    assert stats.results_cleared == sum(is_cleared(m) for window in windows for m in window) > 0


@pytest.mark.parametrize("option", ["keep_first", "clear_results"])
def test_an_option_that_is_no_boolean_is_named(tok, option):
    with pytest.raises(InvalidInput, match=option):
        tok.fit_chat(observations(1), 100, **{option: "no"})
