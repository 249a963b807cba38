"""`trim_messages` under `install(stable_window=True)`. The oracle is the stock function."""

import random
from itertools import pairwise

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    trim_messages,
)
from langchain_core.messages.utils import count_tokens_approximately

import tokseam
from tests.support import hosted
from tests.support.hosted import clients
from tests.support.programs import UNDER_TOKSEAM, python
from tokseam_langchain._counting import trimming
from tokseam_langchain._window import stepping

THINKING = {"type": "adaptive"}


def characters(messages):
    return sum(len(str(message.content)) for message in messages)


def with_tools(messages):
    return 700 + count_tokens_approximately(messages)


def of_one(message: BaseMessage):
    return len(str(message.content).split()) + 2


# Each counter, with a budget that holds about 60 messages.
BUDGETS = {count_tokens_approximately: 3000, characters: 10_000, len: 60, with_tools: 3700}


def conversation(seed, turns, *, calls=(0, 2), system=True):
    chance = random.Random(seed)

    def text():
        return "".join(f"line {chance.random():.8f}\n" for _ in range(chance.randint(2, 20)))

    messages = [SystemMessage(text())] * system
    for turn in range(turns):
        messages.append(HumanMessage(text()))
        for step in range(chance.randint(*calls)):
            ids = [f"{turn}-{step}-{n}" for n in range(chance.randint(1, 2))]
            tool_calls = [{"name": "look", "args": {}, "id": each} for each in ids]
            messages.append(AIMessage(text(), tool_calls=tool_calls))
            messages += [ToolMessage(text(), tool_call_id=each) for each in ids]
        messages.append(AIMessage([{"type": "text", "text": text()}] * chance.randint(1, 2)))
    return messages


def prompts_of(messages):
    """The history as it was before each reply."""
    return [messages[:index] for index, each in enumerate(messages) if each.type == "ai"]


def moves_in(windows):
    return sum(later[: len(earlier)] != earlier for earlier, later in pairwise(windows))


@pytest.fixture
def counted():
    """Turns the window on, and gives a function that reads how far a counter has grown since."""
    tokseam.install(stable_window=True)
    before = tokseam.stats()
    return lambda name: getattr(tokseam.stats(), name) - getattr(before, name)


@pytest.mark.parametrize("seed", range(4))
def test_the_result_obeys_every_argument_and_is_a_suffix_of_stocks(seed):
    chance = random.Random(seed)
    cases = []
    for _ in range(100):
        messages = conversation(
            chance.random(), chance.randint(0, 40), system=chance.random() < 0.7
        )
        counter, budget = chance.choice([*BUDGETS.items(), (of_one, 1500)])
        options = {
            "token_counter": counter,
            "max_tokens": int(budget * chance.choice([0, 0.05, 0.3, 1, 1, 1])),
            "include_system": chance.random() < 0.6,
            "allow_partial": chance.random() < 0.3,
            "start_on": chance.choice([None, "human", HumanMessage, ("human", AIMessage), "ai"]),
            "end_on": chance.choice([None, None, ("human", "tool"), AIMessage]),
        }
        if len(messages) > 2:
            cases.append((messages, options, trim_messages(messages, **options)))

    step = [0.1, 0.25, 0.5, 1][seed]
    tokseam.install(stable_window=step)
    shortened = 0
    for messages, options, stock in cases:
        fallbacks = tokseam.stats().window_fallbacks
        ours = trim_messages(messages, **options)
        if tokseam.stats().window_fallbacks > fallbacks:
            assert ours == stock and len(stock) < 25
            continue
        pinned = int(options["include_system"] and messages[0].type == "system")
        assert ours[:pinned] == stock[:pinned]
        kept = ours[pinned:]
        assert kept == stock[len(stock) - len(kept) :]
        assert trim_messages(ours, **options | {"max_tokens": 10**9}) == ours
        calls = {call["id"] for each in kept if each.type == "ai" for call in each.tool_calls}
        assert {each.tool_call_id for each in kept if each.type == "tool"} <= calls
        size = len if options["token_counter"] is len else count_tokens_approximately
        assert size(kept) >= (0.95 - 1.5 * step) * size(stock[pinned:])
        shortened += ours != stock
    assert shortened > 15


@pytest.mark.parametrize("counter", BUDGETS, ids=lambda counter: counter.__name__)
@pytest.mark.parametrize("stores_result", [False, True])
def test_the_start_seldom_moves_and_most_context_stays(counter, stores_result):
    options = {"max_tokens": BUDGETS[counter], "token_counter": counter}
    options |= {"start_on": "human", "include_system": True}

    def windows():
        history, sent = [], []
        for message in conversation(1, 120, calls=(0, 0)):
            if message.type == "ai":
                sent.append(trim_messages(history, **options))
                if stores_result:
                    history = list(sent[-1])
            history.append(message)
        return sent[40:]

    stock = windows()
    tokseam.install(stable_window=True)
    fallbacks = tokseam.stats().window_fallbacks
    ours = windows()
    assert moves_in(ours) < moves_in(stock) / 3
    assert sum(map(characters, ours)) > 0.8 * sum(map(characters, stock))
    assert tokseam.stats().window_fallbacks == fallbacks


def test_one_long_turn_moves_in_steps_too(counted):
    trimmer = trim_messages(max_tokens=3000, token_counter=with_tools, start_on=("human", "ai"))
    windows = trimmer.batch(prompts_of(conversation(2, 1, calls=(80, 80), system=False)))
    assert moves_in(windows) < 25 and counted("window_fallbacks") == 0


@pytest.mark.parametrize("start_on", [None, ("human", "ai")])
def test_the_newest_question_stays_as_long_as_stock_keeps_it(start_on):
    trimmer = trim_messages(max_tokens=3000, token_counter=with_tools, start_on=start_on)
    prompts = prompts_of(conversation(5, 40, calls=(0, 16)))

    def have_a_question():
        return [any(m.type == "human" for m in window) for window in trimmer.batch(prompts)]

    under_stock = have_a_question()
    tokseam.install(stable_window=True)
    assert have_a_question() == under_stock and not all(under_stock)


def test_a_budget_that_varies_a_little_keeps_the_grid(counted):
    chance, options = random.Random(0), {"token_counter": characters, "start_on": "human"}
    windows = [
        trim_messages(prompt, max_tokens=16_500 - chance.randrange(200), **options)
        for prompt in prompts_of(conversation(3, 150, calls=(0, 0), system=False))
    ]
    assert moves_in(windows) < 20


def test_the_counters_tell_what_was_done(counted):
    prompts = prompts_of(conversation(4, 60, calls=(0, 0), system=False))
    windows = [trim_messages(each, max_tokens=32, token_counter=len) for each in prompts]
    assert counted("window_calls") == 60
    assert counted("window_moves") == moves_in(windows) == 11
    assert counted("messages_left_out") == sum(map(len, prompts)) - sum(map(len, windows))


def test_the_counter_is_asked_only_twice_more_and_about_whole_turns():
    messages, asked = conversation(5, 60), []

    def counter(given):
        asked.append(given)
        return characters(given)

    options = {"max_tokens": 20_000, "token_counter": counter, "include_system": True}
    trim_messages(messages, **options)
    by_stock = len(asked)
    tokseam.install(stable_window=True)
    trim_messages(messages, **options)
    ours = asked[2 * by_stock :]
    assert len(ours) == 2
    for prefix in ours:
        assert prefix == messages[1 : len(prefix) + 1] and messages[len(prefix) + 1].type != "tool"


def test_a_counter_that_fails_on_our_question_leaves_the_trim_stock(counted):
    messages = conversation(6, 40, calls=(0, 0), system=False)

    def counter(given):
        if given[0] is messages[0]:
            raise ConnectionError
        return len(given)

    assert trim_messages(messages, max_tokens=31, token_counter=counter) == messages[-31:]
    assert counted("window_fallbacks") == 1


def test_a_counters_error_is_logged_without_the_text_that_it_quotes(counted, caplog):
    messages = conversation(6, 40, calls=(0, 0), system=False)
    messages[0] = HumanMessage("A private remark.")

    def counter(given):
        if given[0] is messages[0]:
            raise ValueError(given[0].content)
        return len(given)

    with caplog.at_level("DEBUG", "tokseam"):
        trim_messages(messages, max_tokens=31, token_counter=counter)
    assert "ValueError" in caplog.text
    assert "private remark" not in caplog.text


def test_a_system_message_that_changes_the_tools_is_kept_as_long_as_stock_keeps_it(counted):
    messages = conversation(7, 60, calls=(0, 0), system=False)
    change = SystemMessage([{"type": "tool_addition", "tool": {"name": "look"}}])
    messages.insert(44, change)
    for prompt in prompts_of(messages)[23:]:
        kept = trim_messages(prompt, max_tokens=32, token_counter=len)
        assert (change in kept) == (change in prompt[-32:])


def test_other_trims_stay_stock_and_uncounted(counted):
    messages = conversation(8, 40)
    first = trim_messages(messages, max_tokens=31, token_counter=len, strategy="first")
    assert first == messages[:31]
    assert trimming._is_read_rightly.__wrapped__(None)
    assert counted("window_calls") == 0


def test_the_text_of_a_summary_is_not_shortened(counted):
    middleware = pytest.importorskip("langchain.agents.middleware")
    model = FakeListChatModel(responses=["Summary."])
    summarizer = middleware.SummarizationMiddleware(model, trigger=("messages", 10))
    assert summarizer.before_model({"messages": conversation(9, 60)}, None)
    assert counted("window_calls") == 0


@pytest.mark.full_run
@pytest.mark.parametrize("stores_result", [False, True])
@pytest.mark.parametrize("start_on", ["human", ("human", "ai")], ids=str)
def test_claude_is_sent_all_of_its_valid_thinking_and_no_other(counted, start_on, stores_result):
    pytest.importorskip("langchain_anthropic")

    def look(shelf: str) -> str:
        """Looks at a shelf."""

    options = {"max_tokens": 3000, "token_counter": count_tokens_approximately}
    options |= {"start_on": start_on, "include_system": True}
    with hosted.serve(calls=2, redact_every=5) as provider:
        claude = clients.chat_anthropic(provider, thinking=THINKING)
        model = claude.bind_tools([look]).bind(cache_control={"type": "ephemeral"})
        history, starts = [SystemMessage("Be brief.")], []
        for number in range(45):
            if not getattr(history[-1], "tool_call_id", None):
                history.append(HumanMessage(f"Question {number}."))
            sent = trim_messages(history, **options)
            starts.append((sent[1].id, sent[1].type == "human" and sent[1].content))
            if stores_result:
                history = sent
            history.append(model.invoke(sent))
            for call in history[-1].tool_calls:
                history.append(ToolMessage("A box. " * 40, tool_call_id=call["id"]))
        replies_since_move = [starts[:n].count(start) for n, start in enumerate(starts)]
        assert [call.thinking for call in provider.calls] == replies_since_move
    assert len(set(starts)) > 3
    assert counted("thinking_left_out") > 0 and counted("window_fallbacks") == 0


@pytest.mark.full_run
def test_claude_accepts_a_trim_that_stays_stock(counted):
    pytest.importorskip("langchain_anthropic")
    options = {"max_tokens": 2500, "token_counter": characters, "allow_partial": True}
    with hosted.serve() as provider:
        claude = clients.chat_anthropic(provider, thinking=THINKING)
        history = [HumanMessage("A line.\n" * 400)]
        for _ in range(3):
            sent = trim_messages(history, **options)
            reply = claude.invoke(sent, cache_control={"type": "ephemeral"})
            history += [reply, HumanMessage("More.")]
    assert counted("window_fallbacks") == 3 and counted("thinking_left_out") == 3


def outline_of(messages):
    return [(each.type, each.id, len(text_of(each))) for each in messages]


def text_of(message):
    if isinstance(message.content, str):
        return message.content
    return "".join(block.get("text", "") for block in message.content)


@pytest.mark.parametrize("seed", range(8))
def test_thinking_is_sent_only_behind_the_messages_that_it_was_produced_after(counted, seed):
    chance = random.Random(seed)
    counter, budget = chance.choice(list(BUDGETS.items()))
    options = {"token_counter": counter, "max_tokens": budget // 2, "include_system": True}
    options["start_on"] = chance.choice([None, "human", ("human", "ai")])
    options["allow_partial"] = chance.random() < 0.3
    history, prompt_of = [], {}
    for index, message in enumerate(conversation(seed, 25)):
        message.id = str(index)
        if message.type == "ai":
            sent = trim_messages(history, **options)
            outline = outline_of(sent)
            for position, each in enumerate(sent):
                if "signature" in str(each.content):
                    assert prompt_of[each.id] == outline[:position]
            prompt_of[message.id] = outline
            thinking = {"type": "thinking", "thinking": "Hm.", "signature": message.id}
            message.content = [thinking, {"type": "text", "text": text_of(message)}]
        elif message.type != "system" and chance.random() < 0.06:
            message.content *= 12
        history.append(message)
    assert counted("thinking_left_out")


def test_it_warns_once_that_claude_caches_nothing(counted, monkeypatch):
    monkeypatch.setattr(stepping, "_cache_watch", stepping._CacheWatch())
    usage = {"input_tokens": 9000, "output_tokens": 1, "total_tokens": 9001}
    origin = {"model_name": clients.CLAUDE}
    reply = AIMessage("Yes.", usage_metadata=usage, response_metadata=origin)
    with pytest.warns(RuntimeWarning, match="cache_control") as caught:
        for _ in range(3):
            trim_messages([reply, HumanMessage("More.")], max_tokens=5, token_counter=len)
    assert len(caught) == 1


APP = """
import sys
from langchain_core.messages import HumanMessage, trim_messages
from langchain_core.messages.utils import count_tokens_approximately
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model="gpt-4o", base_url=sys.argv[1], api_key="none", max_retries=0)
chain = trim_messages(max_tokens=6000, token_counter=count_tokens_approximately) | model
history = []
for number in range(60):
    history.append(HumanMessage(f"Question {number}. " * 30))
    history.append(chain.invoke(history))
"""


@pytest.mark.full_run
def test_an_unchanged_app_is_served_from_the_providers_cache():
    with hosted.serve() as provider:
        python(APP, f"{provider.url}/v1", launcher=(*UNDER_TOKSEAM, "--stable-window"))
        full = provider.calls[32:]
    assert max(call.tokens for call in full) < 7000
    assert sum(call.read for call in full) > 0.7 * sum(call.tokens for call in full)
