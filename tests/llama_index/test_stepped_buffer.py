"""`ChatMemoryBuffer` under `install(stable_window=True)`. The oracle is the stock class."""

import random
from itertools import pairwise

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer

import tokseam
from tests.support import hosted
from tests.support.hosted import clients
from tests.support.programs import UNDER_TOKSEAM, python
from tokseam_llama_index import StableWindowMemory

THINKING = {"type": "adaptive"}


def conversation(seed, turns):
    chance = random.Random(seed)
    roles = []
    for _ in range(turns):
        roles += ["user", *["assistant", "tool"] * chance.choice([0, 0, 0, 1]), "assistant"]
    return [
        ChatMessage(role=role, content=f"word{chance.randrange(10**6)} " * chance.randint(5, 40))
        for role in roles
    ]


def buffer(messages, limit=2000):
    return ChatMemoryBuffer.from_defaults(list(messages), token_limit=limit, tokenizer_fn=str.split)


def test_the_result_is_most_of_stocks_and_seldom_moves():
    messages = conversation(0, 90)
    ends = [index + 1 for index, each in enumerate(messages) if each.role == "user"]

    def windows():
        return [buffer(messages[:end]).get(None, 200 + end % 7) for end in ends]

    stock = windows()
    tokseam.install(stable_window=True)
    before = tokseam.stats()
    ours = windows()
    for kept, by_stock in zip(ours, stock, strict=True):
        assert kept == by_stock[-len(kept) :] and kept[0].role == "user"
    assert sum(map(len, ours[40:])) > 0.8 * sum(map(len, stock[40:]))
    moves = sum(earlier[0] is not later[0] for earlier, later in pairwise(ours))
    assert moves == tokseam.stats().window_moves - before.window_moves < 10
    assert tokseam.stats().window_fallbacks == before.window_fallbacks


def test_the_initial_count_does_not_move_the_grid():
    tokseam.install(stable_window=True)
    memory = buffer(conversation(1, 60))
    starts = {id(memory.get(initial_token_count=count)[0]) for count in range(0, 400, 20)}
    assert len(starts) <= 2


async def test_aget_is_stepped_and_the_store_is_unchanged():
    messages = conversation(2, 60)
    memory = buffer(messages)
    stock = memory.get()
    tokseam.install(stable_window=0.5)
    assert await memory.aget() == memory.get() != stock
    assert memory.get_all() == messages
    tokseam.uninstall()
    assert memory.get() == stock


def test_what_it_cannot_serve_is_as_in_stock():
    too_long = buffer(conversation(3, 5), limit=2)
    stock = too_long.get()
    tokseam.install(stable_window=True)
    fallbacks = tokseam.stats().window_fallbacks
    assert too_long.get() == stock and buffer([]).get() == []
    with pytest.raises(ValueError, match="Initial token count"):
        too_long.get(initial_token_count=3)
    assert tokseam.stats().window_fallbacks == fallbacks + 1


def test_our_own_memory_is_not_stepped_again():
    memory = StableWindowMemory.from_defaults(conversation(4, 60), token_limit=4000)
    alone = memory.get()
    tokseam.install(stable_window=0.5)
    calls = tokseam.stats().window_calls
    assert memory.get() == alone and tokseam.stats().window_calls == calls + 1


def assert_only_stale_thinking_was_left_out(calls):
    starts = [str(call.body["messages"][0]) for call in calls]
    replies_since_move = [starts[:n].count(start) for n, start in enumerate(starts)]
    assert [call.thinking for call in calls] == replies_since_move
    assert len(set(starts)) > 2


@pytest.mark.full_run
async def test_an_agent_sends_claude_all_of_its_valid_thinking_and_no_other():
    pytest.importorskip("llama_index.llms.anthropic")

    def look(shelf: str) -> str:
        """Looks at a shelf."""
        return "A box. " * 40

    tokseam.install(stable_window=True)
    memory = buffer([], limit=1200)
    with hosted.serve(calls=1) as provider:
        claude = clients.llama_anthropic(provider, thinking_dict=THINKING)
        agent = FunctionAgent(llm=claude, tools=[look])
        for number in range(14):
            await agent.run(f"Question {number}.", memory=memory)
        assert_only_stale_thinking_was_left_out(provider.calls)


@pytest.mark.full_run
@pytest.mark.parametrize("stores_question_first", [True, False])
def test_a_plain_loop_does_so_too(stores_question_first):
    pytest.importorskip("llama_index.llms.anthropic")
    tokseam.install(stable_window=True)
    memory = buffer([], limit=1200)
    with hosted.serve() as provider:
        claude = clients.llama_anthropic(provider, thinking_dict=THINKING)
        for number in range(22):
            question = ChatMessage(role="user", content=f"Question {number}. " * 20)
            if stores_question_first:
                memory.put(question)
                sent = memory.get()
            else:
                sent = [*memory.get(), question]
                memory.put(question)
            memory.put(claude.chat(sent).message)
        assert_only_stale_thinking_was_left_out(provider.calls)


APP = """
import sys
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.llms.openai import OpenAI

llm = OpenAI("gpt-4o", api_base=sys.argv[1], api_key="none", max_retries=0)
memory = ChatMemoryBuffer.from_defaults(token_limit=8000)
engine = SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt="Be brief.")
for number in range(60):
    engine.chat(f"Question {number}. " * 30)
"""


@pytest.mark.full_run
def test_an_unchanged_app_is_served_from_the_providers_cache():
    pytest.importorskip("llama_index.llms.openai")
    with hosted.serve() as provider:
        python(APP, f"{provider.url}/v1", launcher=(*UNDER_TOKSEAM, "--stable-window"))
        full = provider.calls[32:]
    assert full[-1].body["messages"][1] != provider.calls[0].body["messages"][1]
    assert sum(call.read for call in full) > 0.7 * sum(call.tokens for call in full)
