"""Each of trl's templates: `encode_chat` equals transformers, and `normalize` loses nothing.

Compiling is most of the cost, so one test does all that needs a template.
"""

import copy
import json
import warnings
from datetime import datetime

import pytest
from transformers.utils import chat_template_utils

from tests.support import corpus, quick
from tests.support.templates import QUICK, names, template
from tokseam import InvalidInput


def call(id_, arguments):
    function = {"name": "read_file", "arguments": arguments}
    return {"id": id_, "type": "function", "function": function}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(text):
    return [{"type": "text", "text": text}]


def agent(arguments):
    return [
        say("system", corpus.prose(1, 700)),
        say("user", corpus.prose(2, 300)),
        say("assistant", "", reasoning_content="Look.", tool_calls=[call("a1b2c3d4e", arguments)]),
        say("tool", corpus.code(3, 700), tool_call_id="a1b2c3d4e"),
        say("assistant", corpus.chinese(4, 100), reasoning_content="Now I know.\n"),
        say("user", " And <|im_end|> then? \n"),
    ]


PLAIN = [say("user", "Hi"), say("assistant", "<think>\nHm.\n</think>\n\nHello"), say("user", "So")]
PARTS = [say("user", [{"type": "image"}, *parts("What is it?")]), say("assistant", parts("A cat"))]
WITH_TOOLS = {"tools": corpus.TOOLS, "add_generation_prompt": True}
CALLS = [
    *((agent({"path": "é.py"})[:end], WITH_TOOLS) for end in (2, 4, 5, 6)),
    (agent('{"path": "a.py"}'), WITH_TOOLS),
    (PLAIN, {"add_generation_prompt": True, "enable_thinking": False, "reasoning_effort": "low"}),
    (PLAIN[:2], {"continue_final_message": True}),
    (PLAIN, {"documents": [{"title": "T", "text": "D"}], "date_string": "1 May 2020"}),
    (PARTS, {}),
]

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,PIXELS"}}
OPENAI_CHAT = [
    say("developer", "RULE1"),
    say("system", parts("RULE2")),
    say("user", [*parts("ASK1"), IMAGE, *parts("ASK2")]),
    say("assistant", parts("ANSWER1"), tool_calls=[], refusal=None),
    say("system", "RULE3"),
    say("user", "ASK3"),
    say("user", "ASK4"),
]
OPENAI_AGENT = [
    say("user", "ASK1"),
    say(
        "assistant",
        None,
        tool_calls=[call(f"call_{n}_long_id", json.dumps({"path": f"PATH{n}"})) for n in (1, 2)],
    ),
    say("tool", "RESULT1", tool_call_id="call_1_long_id"),
    say("tool", parts("RESULT2"), tool_call_id="call_2_long_id"),
    say("assistant", "Next.", reasoning_content="Why", tool_calls=[call("c3", '{"path": "PATH3')]),
    say("tool", "RESULT3", tool_call_id="c3"),
]
BARE_TOOL = {"type": "function", "function": {"name": "ping"}}


@pytest.fixture(autouse=True)
def still_clock(monkeypatch):
    """Some templates write the time, which may tick between two renders."""

    class Still(datetime):
        @classmethod
        def now(cls):
            return cls(2031, 2, 3, 4, 5, 6)

    monkeypatch.setattr(chat_template_utils, "datetime", Still)


def stock_text(stock, messages, **options):
    """None where the template refuses."""
    try:
        return stock.apply_chat_template(messages, tokenize=False, **options)
    except Exception:
        return None


def check_equal_ids(stock, tok, source):
    rendered = 0
    for messages, options in CALLS:
        options = {**options, "chat_template": source}
        try:
            expected = stock.apply_chat_template(messages, return_dict=False, **options)
        except Exception as refusal:
            with pytest.raises(InvalidInput) as caught:
                tok.encode_chat(messages, **options)
            assert type(caught.value.__cause__) is type(refusal)
        else:
            assert tok.encode_chat(messages, **options) == expected
            rendered += 1
    assert rendered


def check_normalized(stock, tok, source):
    def text(messages, **options):
        before = copy.deepcopy(messages)
        ids = tok.encode_chat(messages, chat_template=source, normalize=True, **options)
        assert messages == before
        return tok.decode(ids)

    chat = text(OPENAI_CHAT, add_generation_prompt=True)
    for word in ("RULE1", "RULE2", "RULE3", "ASK1", "ASK2", "ASK3", "ASK4", "ANSWER1"):
        assert chat.count(word) == 1, word
    assert "PIXELS" not in chat
    assert "'type'" not in chat

    forms = (agent({"path": "PATH"})[1:4], agent('{"path": "PATH"}')[1:4])
    shown = (stock_text(stock, form, chat_template=source, **WITH_TOOLS) for form in forms)
    if any("PATH" in (each or "") for each in shown):  # Otherwise it has no place for calls.
        chat = text(OPENAI_AGENT, tools=[*corpus.TOOLS, BARE_TOOL], add_generation_prompt=True)
        for word in ("PATH1", "PATH2", "PATH3", "RESULT1", "RESULT2", "RESULT3"):
            assert chat.count(word) == 1, word
        assert '\\"PATH1' not in chat  # As when a JSON string is made JSON again.


def check_nothing_is_lost_in_silence(tok, source):
    """The hardest agent run: each text shows, or its kind is warned of, or all is refused."""
    hard = {"type": "object", "properties": {"a": {"type": ["string", "null"]}, "b": {}}}
    tools = [BARE_TOOL, {"name": "TOOL", "input_schema": hard}]
    options = {"chat_template": source, "normalize": True, "enable_thinking": True}
    calls = [call("c1", '{"path": "PATH"}'), call("c2", "null")]
    run = [
        say("user", "ASK1"),
        say("assistant", "SAID", reasoning="WHY", tool_calls=calls),
        *(say("tool", f"RESULT{n}", tool_call_id=f"c{n}") for n in (1, 2)),
    ]
    kinds = {"TOOL": "tools,", "PATH": "tool calls", "RESULT1": "results", "RESULT2": "results"}
    kinds |= {"ASK1": "?", "SAID": "text beside", "WHY": "reasoning"}
    # Once the user speaks again, a template may leave out the reasoning, and what it takes for it.
    later = {**kinds, "ASK2": "?", "WHY": "", "SAID": ""}
    for messages, words in ((run, kinds), ([*run, say("user", "ASK2")], later)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                text = tok.render_chat(messages, tools=tools, **options)
            except InvalidInput:
                assert "no place for tool" in str([each.message for each in caught])
                continue
        said = str([each.message for each in caught])
        assert [word for word, kind in words.items() if word not in text and kind not in said] == []


@pytest.mark.filterwarnings("ignore:The chat template has no place")
@pytest.mark.parametrize("name", quick.sample(names(), quick=QUICK))
def test_template(stock, tok, name):
    check_equal_ids(stock, tok, template(name))
    check_normalized(stock, tok, template(name))
    check_nothing_is_lost_in_silence(tok, template(name))
