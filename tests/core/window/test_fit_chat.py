"""`fit_chat` keeps the system prompt and the most whole turns that fit."""

import copy
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import corpus, internals, quick
from tests.support.planting import FORMATS, planted
from tests.support.templates import template
from tests.support.versions import has
from tokseam import InputTooLarge, InvalidInput, StatefulTokenizer
from tokseam._window.facts import Describer
from tokseam._window.history import History
from tokseam._window.window import Window

MESSAGES = corpus.messages(3, 30, 120)


def fit(messages, budget, count, is_remote=False, **rule):
    history = History(messages, Describer())
    return Window(budget, **rule).choose(history, count, is_remote=is_remote).messages


def say(role, content="x", **fields):
    return {"role": role, "content": content, **fields}


@pytest.mark.parametrize(
    "name", quick.sample(["qwen3", "llama3_1", "gptoss", "mistral_large_4"], quick=["qwen3"])
)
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


def agent_run(calls, chars=300):
    messages = [say("system", "Be brief."), say("user", "Mend the parser.")]
    for number in range(calls):
        function = {"name": "read_file", "arguments": f'{{"path": "{number}.py"}}'}
        messages += [
            say("assistant", "", tool_calls=[{"id": f"c{number}", "function": function}]),
            say("tool", corpus.code(number, chars), tool_call_id=f"c{number}"),
        ]
    return messages


@pytest.mark.parametrize("step", [0, 0.25])
def test_split_turns_keeps_the_task_and_the_newest_calls(tok, step):
    messages, options = agent_run(40), {"chat_template": template("qwen3"), "normalize": True}
    with pytest.raises(InputTooLarge):
        tok.fit_chat(messages, 2000, step=step, **options)
    kept = tok.fit_chat(messages, 2000, step=step, split_turns=True, **options)
    assert kept == messages[:2] + messages[2 - len(kept) :] and kept[2]["role"] == "assistant"
    assert 2000 * (0.85 - step) < len(tok.encode_chat(kept, **options)) <= 2000
    with pytest.raises(InputTooLarge, match="the task and its newest call need"):
        tok.fit_chat(messages, 50, step=step, split_turns=True, **options)


@pytest.mark.parametrize("form", FORMATS)
def test_no_format_has_a_call_parted_from_its_result(form):
    if form == "llama_index" and not has("llama-index-core", "0.14"):
        pytest.skip("Its messages have no blocks for calls.")
    turns = [planted(form, seed)[0] for seed in range(3)]
    system = form in ("openai", "sharegpt")
    # The first turn has the only question, and then the second opens another.
    messages = [*turns[0], *turns[1][1 + system :], *turns[2][system:], *turns[1][1 + system :]]
    replies = [m for m in internals.in_openai_form(messages) if m["role"] == "assistant"]
    sizes = set()
    for budget in range(len(turns[1]) + 1, len(messages) + 1):
        kept = fit(messages, budget, len, split_turns=True)
        chat = internals.in_openai_form(kept)[system:]
        assert len(kept) <= budget and chat[0]["role"] == "user" and chat[1]["role"] == "assistant"
        assert chat[1]["content"] in [reply["content"] for reply in replies]
        sizes.add(len(kept))
    assert len(sizes) >= 3


@pytest.mark.full_run
def test_with_a_step_most_prompts_begin_with_the_one_before(tok):
    messages = corpus.messages(7, 240, 200)
    options = {"chat_template": template("qwen2_5"), "tools": corpus.TOOLS, "normalize": True}

    def moves(**rule):
        ends = [at + 1 for at, m in enumerate(messages) if m["role"] in ("user", "tool")][40:]
        windows = [tok.fit_chat(messages[:end], 4000, **rule, **options) for end in ends]
        sizes = [len(tok.encode_chat(window, **options)) for window in windows]
        assert max(sizes) <= 4000 and sum(sizes) > 0.8 * 4000 * len(sizes)
        return sum(new[: len(old)] != old for old, new in pairwise(windows))

    assert 0 < 3 * moves(step=0.25) < moves()


def test_the_window_depends_on_the_conversation_alone(stock, tok):
    messages, rule = corpus.messages(7, 200, 200), {"step": 0.25, "split_turns": True}
    options = {**rule, "chat_template": template("qwen3"), "normalize": True}
    warm = [tok.fit_chat(messages[:end], 2000, **options) for end in range(150, 201, 10)]
    other = StatefulTokenizer(stock)
    for end in range(200, 149, -10):
        assert other.fit_chat(copy.deepcopy(messages[:end]), 2000, **options) == warm.pop()


@pytest.mark.full_run
@pytest.mark.parametrize("bytes_a_token", [0.2, 1, 2.5, 4, 6, 30])
def test_a_remote_count_is_asked_for_three_times_at_most(bytes_a_token):
    messages, budget = corpus.messages(2, 600, 400), int(40_000 / bytes_a_token)

    def size(chat):
        return int(sum(len(str(message["content"])) + 30 for message in chat) / bytes_a_token)

    windows = []
    for end in range(200, 600, 2):
        asked = []
        count = lambda chat, asked=asked: asked.append(1) or size(chat)  # noqa: E731
        windows.append(fit(messages[:end], budget, count, True, step=0.25, split_turns=True))
        assert len(asked) <= 3 and 0.55 * budget < size(windows[-1]) <= budget
    assert sum(new[: len(old)] == old for old, new in pairwise(windows)) > 0.85 * len(windows)


@pytest.mark.parametrize("step", [-0.1, 2, "1", None, True, float("nan")])
def test_a_bad_step_is_named(tok, step):
    with pytest.raises(InvalidInput, match="step must"):
        tok.fit_chat(MESSAGES, 100, step=step)


def test_messages_that_only_their_template_can_read_still_fit(tok):
    messages = [{"role": "user", "content": {"n": n}} for n in range(50)]
    kept = tok.fit_chat(messages, 40, step=0.5, chat_template="{{ messages | join }}")
    assert 0 < len(kept) < 5 and kept[-1] is messages[-1]


@pytest.mark.parametrize("step", [0, 0.25])
def test_only_the_window_has_to_be_within_max_chars(stock, tok, step):
    limited = StatefulTokenizer(stock, max_chars=2000)
    huge = say("user", "word " * 1000)
    turns = [say("user", "Go on."), say("assistant", "Boxes.")] * 100
    kept = limited.fit_chat(turns, 200, step=step)
    assert kept == tok.fit_chat(turns, 200, step=step)
    assert 150 <= len(tok.encode_chat(limited.fit_chat([huge, *turns], 200, step=step))) <= 200
    assert len(tok.render_chat(limited.fit_chat(turns, 10**6, step=step))) <= 2000
    with pytest.raises(InputTooLarge, match="max_chars"):
        limited.fit_chat([*turns, huge], 10**6, step=step)
