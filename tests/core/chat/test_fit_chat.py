"""`fit_chat` keeps the system prompt and the most whole turns that fit."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import corpus
from tests.support.templates import template
from tokseam import InputTooLarge, InvalidInput
from tokseam._chat import fit

MESSAGES = corpus.messages(3, 30, 120)


def say(role, content="x", **fields):
    return {"role": role, "content": content, **fields}


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gptoss", "mistral_large_4"])
@settings(max_examples=15)
@given(share=st.floats(0, 1.1))
def test_the_result_is_the_longest_that_fits(tok, name, share):
    options = {"chat_template": template(name), "tools": corpus.TOOLS, "normalize": True}
    options["add_generation_prompt"] = True
    asked = [at for at, message in enumerate(MESSAGES) if message["role"] == "user"]
    candidates = [MESSAGES[:1] + MESSAGES[at:] for at in asked]
    sizes = [len(tok.encode_chat(candidate, **options)) for candidate in candidates]
    budget = sizes[-1] + int(share * (sizes[0] - sizes[-1]))
    longest = next(c for c, size in zip(candidates, sizes, strict=True) if size <= budget)
    assert tok.fit_chat(MESSAGES, budget, **options) == longest


def test_it_says_by_how_much_the_last_turn_is_too_long(stock, tok):
    least = [MESSAGES[0], MESSAGES[-1]]
    needed = len(stock.apply_chat_template(least, return_dict=False))
    kept = tok.fit_chat(MESSAGES, needed)
    assert list(map(id, kept)) == list(map(id, least))
    with pytest.raises(InputTooLarge, match=f"need {needed} tokens, 7 more than"):
        tok.fit_chat(MESSAGES, needed - 7)


@pytest.mark.parametrize(
    "rest",
    [
        [say("user"), say("tool", tool_call_id="1")],
        [say("user"), say("assistant"), say("tool", tool_call_id="1")],
        [say("user"), say("tool")],
        [say("user", "<tool_response>1</tool_response>")],
        [say("user", [{"type": "tool_result"}])],
    ],
    ids=["interjection", "late result", "no ids", "Qwen's result", "Anthropic's result"],
)
def test_no_user_message_parts_a_call_from_its_result(rest):
    turn = [say("user"), say("assistant", tool_calls=[{"id": "1"}]), *rest]
    messages = [say("user"), say("assistant"), *turn]
    assert fit(messages, len(turn), len) == turn
    with pytest.raises(InputTooLarge):
        fit(messages, len(turn) - 1, len)


def test_all_leading_instructions_stay_and_a_greeting_is_a_turn_of_its_own():
    messages = [say("system"), say("developer"), say("assistant"), say("user")]
    assert fit(messages, 4, len) == messages
    assert fit(messages, 3, len) == [*messages[:2], messages[3]]
    assert fit(messages[:2], 2, len) == messages[:2]


def test_a_long_history_is_rendered_only_a_few_times():
    counted = []
    kept = fit([say("user"), say("assistant")] * 4096, 101, lambda c: counted.append(c) or len(c))
    assert len(kept) == 100
    assert len(counted) <= 14


@pytest.mark.parametrize("budget", [-1, 1.5, "9", None, True])
def test_a_bad_budget_is_named(tok, budget):
    with pytest.raises(InvalidInput, match="max_tokens must"):
        tok.fit_chat(MESSAGES, budget)
