"""`StableWindowMemory` in real agents, against a stand-in that refuses what providers do."""

import json
from itertools import pairwise
from random import Random

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer

from tests.support import corpus, hosted, zoo
from tests.support.hosted import clients
from tests.support.hosted.thinking_checks import assert_thinking_follows_the_window
from tests.support.templates import template
from tests.support.versions import needs
from tokseam import StatefulTokenizer
from tokseam_llama_index import StableWindowMemory, TokseamTokenizer

pytestmark = needs("llama-index-core", "0.14.5")

THINKING = {"thinking_dict": {"type": "enabled", "budget_tokens": 1024}, "temperature": 1}


def read_file(number: int) -> str:
    """Read a file."""
    return corpus.code(number, 200 + number * 377 % 700)


@pytest.fixture
def provider():
    with hosted.serve(answer_tokens=30, thinking_tokens=40) as provider:
        yield provider


def reloaded(history, **options):
    """Returns the memory of a new worker, which loads the history from JSON."""
    messages = [ChatMessage.model_validate_json(each.model_dump_json()) for each in history]
    return StableWindowMemory.from_defaults(messages, token_limit=3000, **options)


@pytest.mark.parametrize(
    ("streaming", "in_workflow", "options"),
    [
        (False, False, {}),
        (True, True, {"keep_first": True}),
        (True, False, {"clear_results": True}),
    ],
)
async def test_claude_keeps_the_thinking_since_the_last_move(
    provider, streaming, in_workflow, options
):
    llm, history = clients.llama_anthropic(provider, **THINKING), []
    for turn in range(8):
        agent = FunctionAgent(
            llm=llm, tools=[read_file], streaming=streaming, scratchpad_key="my own"
        )
        memory = reloaded(history, **options)
        runner = AgentWorkflow([agent]) if in_workflow else agent
        await runner.run(f"Question {turn}.", memory=memory)
        history = memory.get_all()
    assert not provider.refusals and len(history) == 64
    assert_thinking_follows_the_window(provider.calls)
    assert "tokseam_window" not in json.dumps([call.body for call in provider.calls])
    assert "cleared" not in " ".join(message.content or "" for message in history)


def test_a_chat_engine_can_take_over_a_conversation_with_thinking(provider):
    llm = clients.llama_anthropic(provider, **THINKING)
    memory = ChatMemoryBuffer.from_defaults(token_limit=10**6)
    for turn in range(44):
        if turn == 20:
            provider.calls.clear()
        if turn >= 20:
            memory = reloaded(memory.get_all())
        engine = SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt="Be brief.")
        engine.chat(corpus.prose(turn, 400))
    assert not provider.refusals
    assert_thinking_follows_the_window(provider.calls)


@pytest.mark.parametrize("seed", range(3))
def test_replies_without_thinking_bring_none_back(provider, seed):
    random, memory = Random(seed), StableWindowMemory.from_defaults(token_limit=3000)
    llm = clients.llama_anthropic(provider, **THINKING)
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=memory)
    for turn in range(30):
        provider.options.thinking_tokens = random.choice([0, 400])
        engine.chat(corpus.prose(turn, 400))
    firsts = [str(call.body["messages"][0]) for call in provider.calls]
    moves = sum(old != new for old, new in pairwise(firsts))
    assert not provider.refusals and 1 < moves == len(set(firsts)) - 1


async def test_a_run_that_stops_early_gets_its_answer(provider):
    agent = FunctionAgent(llm=clients.llama_anthropic(provider, **THINKING), tools=[read_file])
    memory = StableWindowMemory.from_defaults(token_limit=3000)
    await agent.run("Go.", memory=memory, max_iterations=3, early_stopping_method="generate")
    assert not provider.refusals and len(provider.calls) == 4


async def test_an_agents_state_is_counted(provider):
    provider.options.calls = 0
    history = [ChatMessage("boxes " * 50, role=role) for role in ("user", "assistant") * 50]
    for state in ({}, {"notes": "boxes " * 1000}):
        agent = FunctionAgent(llm=clients.llama_openai(provider), initial_state=state)
        await agent.run("Go.", memory=reloaded(history, step=0))
    without, with_state = (len(call.body["messages"]) for call in provider.calls)
    assert with_state < without - 15


async def test_a_long_run_under_the_agents_own_scratchpad_key_fits(provider):
    def read(number: int) -> str:
        """Read a file."""
        provider.options.calls = 99 if len(provider.calls) < 30 else 0
        return read_file(number)

    agent = FunctionAgent(llm=clients.llama_openai(provider), tools=[read], scratchpad_key="my own")
    memory = StableWindowMemory.from_defaults(token_limit=2000)
    await agent.run("Mend the parser.", memory=memory, max_iterations=40)
    assert len(memory.get_all()) == 62
    assert max(len(call.body["messages"]) for call in provider.calls) < 40


async def test_an_answer_that_does_not_fit_is_still_returned(provider):
    provider.options.answer_tokens = 2000
    memory = StableWindowMemory.from_defaults(token_limit=2000)
    agent = FunctionAgent(llm=clients.llama_openai(provider))
    answer = await agent.run("Translate: " + "word " * 1200, memory=memory)
    assert str(answer) == memory.get_all()[-1].content and len(str(answer)) > 4000


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1"])
@pytest.mark.parametrize("chars", [40, 400])
def test_the_rendered_prompt_is_within_the_limit(name, chars):
    tok = StatefulTokenizer(zoo.transformers("qwen" if "qwen" in name else "llama3"))
    chat = corpus.messages(1, 80_000 // chars // 3, chars)
    fields = [dict(message) for message in chat]
    history = [
        ChatMessage(m.pop("content"), role=m.pop("role"), additional_kwargs=m) for m in fields
    ]
    options = {"tokenizer_fn": TokseamTokenizer(tok), "tools": corpus.TOOLS, "step": 0}
    kept = StableWindowMemory.from_defaults(history, token_limit=3000, **options).get()
    given = dict(zip(map(id, history), chat, strict=True))
    rendering = {"chat_template": template(name), "tools": corpus.TOOLS, "normalize": True}
    ids = tok.encode_chat([given[id(m)] for m in kept], add_generation_prompt=True, **rendering)
    assert 2000 < len(ids) <= 3000
