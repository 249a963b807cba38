"""Text in a message is rendered and counted, or refused with its place."""

import copy
import json
from random import Random

import pytest

from tests.support import corpus, zoo
from tests.support.cache import ROOT
from tests.support.planting import FORMATS, planted
from tests.support.templates import template
from tokseam import InvalidInput, StatefulTokenizer
from tokseam._messages import read, read_tools, texts_of

CASES = list(map(json.loads, (ROOT / "tests/data/message_cases.jsonl").read_text().splitlines()))


@pytest.fixture(scope="module")
def tok():
    return StatefulTokenizer(zoo.transformers("smollm2"))


def rendered(tok, messages, name="qwen3", **options):
    return tok.render_chat(messages, chat_template=template(name), normalize=True, **options)


@pytest.mark.parametrize("form", FORMATS)
def test_every_planted_text_shows_once(tok, form):
    for seed in range(40):
        messages, words = planted(form, seed)
        before = copy.deepcopy(messages)
        chat = read(messages).chat
        counted = " ".join(text for message in chat for text in texts_of(message))
        for text in (counted, *(rendered(tok, messages, n) for n in ("qwen3", "glm4moe"))):
            assert [word for word in words if text.count(word) != 1] == [], seed
        assert messages == before
        assert read(chat).chat == chat


@pytest.mark.parametrize("form", FORMATS[:7])
def test_a_damaged_message_is_read_or_refused_by_its_place(form):
    """One value anywhere is replaced by one of another type."""
    for seed in range(300):
        random, (messages, _) = Random(seed), planted(form, seed)
        at = random.randrange(len(messages))
        holder, key = messages, at
        while isinstance(inner := holder[key], dict | list) and inner and random.random() < 0.8:
            holder = inner
            key = random.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
        holder[key] = random.choice([None, 3, "x", [], [3], [[]], {}, {"type": []}, True, b"x"])
        try:
            chat = read(messages).chat
        except InvalidInput as error:
            assert f"messages[{at}]" in str(error) and "JSON" not in str(error), seed
        else:
            assert all(isinstance(text, str) for message in chat for text in texts_of(message))


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "gemma4", "mistral_large_4"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_the_known_cases(tok, case, name):
    text = rendered(tok, case["messages"], name)
    assert [word for word in case["must_show"] if word not in text] == []


def test_media_inside_an_unknown_block_lose_their_data_and_nothing_else(tok):
    data = corpus.base64(1, 400)
    inner = [{"type": "image", "source": {"type": "base64", "data": data}}, "A cat."]
    block = {"type": "mcp_tool_result", "content": inner, "url": f"data:image/png;base64,{data}"}
    with pytest.warns(RuntimeWarning, match="no place for media"):
        text = rendered(tok, [{"role": "user", "content": [block]}])
    assert "A cat." in text and data[:40] not in text


def test_results_without_ids_are_matched_to_their_calls_by_name():
    calls = [{"functionCall": {"name": name, "args": {}}} for name in "aba"]
    results = [{"functionResponse": {"name": name, "response": {}}} for name in "baa"]
    reply, *answers = read([{"role": "model", "parts": calls}, {"parts": results}]).chat
    ids = [call["id"] for call in reply["tool_calls"]]
    assert [answer["tool_call_id"] for answer in answers] == [ids[1], ids[0], ids[2]]
    assert len(set(ids)) == 3


def test_each_providers_tools_become_openais():
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    function = {"name": "f", "description": "Does.", "parameters": schema}
    expected = {"type": "function", "function": function}
    given = [
        expected,
        function,
        {"type": "function", **function},
        {"name": "f", "description": "Does.", "input_schema": schema, "cache_control": {}},
        {"functionDeclarations": [function]},
    ]
    assert read_tools(given) == [expected] * len(given)
    grammar = {"type": "grammar", "definition": "start: WORD"}
    custom = {"name": "sh", "description": "Runs.", "format": grammar}
    first, second = read_tools([{"type": "custom", **custom}, {"type": "custom", "custom": custom}])
    assert first == second and "start: WORD" in str(first["function"]["parameters"])


@pytest.mark.full_run
def test_a_long_reply_in_many_pieces_is_read_in_one_pass():
    items = [{"type": "function_call", "call_id": str(n), "name": "f"} for n in range(20_000)]
    outputs = [{"role": "function", "name": "f", "content": "."} for _ in items]
    reply, *results = read(items + outputs).chat
    assert [r["tool_call_id"] for r in results] == [c["id"] for c in reply["tool_calls"]]
