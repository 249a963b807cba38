"""`StableWindowMiddleware` in real agents, against a stand-in that refuses what providers do."""

import asyncio
import copy
import json
import pickle
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain_core import exceptions
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    messages_from_dict,
    messages_to_dict,
)
from langchain_core.tools import StructuredTool

import tokseam
from tests.support import corpus, hosted, providers
from tests.support.hosted import clients
from tests.support.hosted.thinking_checks import assert_thinking_follows_the_window
from tests.support.versions import needs
from tokseam import InputTooLarge
from tokseam_langchain import StableWindowMiddleware

pytestmark = needs("langchain", "1.7")

BUDGET = 5000
SYSTEM = corpus.prose(0, 4500)
CACHING = {"model_kwargs": {"cache_control": {"type": "ephemeral"}}}
THINKING = {"thinking": {"type": "adaptive"}, **CACHING}
LONG_CHAT = [kind("boxes " * 60) for _ in range(40) for kind in (HumanMessage, AIMessage)]
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def read_file(number: int) -> str:
    """Read a file."""
    return corpus.code(number, 200 + number * 377 % 700)


@pytest.fixture
def provider():
    with hosted.serve(answer_tokens=30, thinking_tokens=40, redact_every=5) as provider:
        yield provider


def converse(model, turns=8, tools=(read_file,), history=(), loop=None, **options):
    """Each turn is served by a new worker, which loads the history from JSON."""
    budget = options.pop("max_tokens", BUDGET)
    for turn in range(turns):
        middleware = [StableWindowMiddleware(budget, **options)] if budget else []
        agent = create_agent(model, tools, system_prompt=SYSTEM, middleware=middleware)
        stored = messages_from_dict(json.loads(json.dumps(messages_to_dict(history))))
        state = {"messages": [*stored, HumanMessage(f"Question {len(history)}.{turn}")]}
        result = loop.run(agent.ainvoke(state)) if loop else agent.invoke(state)
        history = result["messages"]
        assert history[: len(stored)] == stored
    return history


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"streaming": True}, {"keep_first": True}),
        ({"streaming": True, "output_version": "v1"}, {}),
        ({}, {"clear_results": True}),
        ({}, {"token_counter": "approximate"}),
        ({}, {"token_counter": "gpt-4o"}),
    ],
    ids=str,
)
def test_claude_keeps_the_thinking_since_the_last_move(provider, settings, options):
    model = clients.chat_anthropic(provider, **THINKING, **settings)
    with asyncio.Runner() as loop:
        history = converse(
            model, 10, loop=loop if "output_version" in settings else None, **options
        )
    assert not provider.refusals and len(provider.calls) == 40
    assert_thinking_follows_the_window(provider.calls)
    assert all(len(message.content) > 1 for message in history if message.type == "ai")
    assert "tokseam_window" not in json.dumps([call.body for call in provider.calls])
    if "token_counter" not in options:
        assert 0.8 * BUDGET < max(call.tokens for call in provider.calls) <= BUDGET
        assert len(provider.counts) <= len(provider.calls) / 10


def test_the_window_can_join_a_conversation_and_change_its_budget(provider):
    model = clients.chat_anthropic(provider, **THINKING)
    history = converse(model, 6, max_tokens=None)
    for budget in (BUDGET, 4000, 50_000, BUDGET):
        provider.calls.clear()
        history = converse(model, 1, history=history, max_tokens=budget)
        assert not provider.refusals and max(call.tokens for call in provider.calls) <= budget
        assert provider.calls[0].thinking == 0 < max(call.thinking for call in provider.calls)


@pytest.mark.parametrize("note", [None, "3", {"start": None}, {"start": 1e999}])
def test_a_lost_or_damaged_note_costs_only_thinking(provider, note):
    model = clients.chat_anthropic(provider, **THINKING)
    history = []
    for _ in range(8):
        history = converse(model, 1, history=history)
        for message in history:
            message.response_metadata["tokseam_window"] = note
    assert not provider.refusals and provider.calls[-4].thinking == 0


@pytest.mark.parametrize("name", ["gemini", "deepseek"])
def test_other_models_keep_all_their_reasoning(provider, name):
    model = clients.chat_gemini(provider, include_thoughts=True)
    if name == "deepseek":  # It answers through Anthropic's API too.
        provider.options.bind_thinking = False
        model = clients.chat_anthropic(provider, "deepseek-v4", **THINKING)
    before = tokseam.stats()
    converse(model)
    after = tokseam.stats()
    assert not provider.refusals and all(call.thinking for call in provider.calls[1:])
    assert after.window_moves > before.window_moves
    assert after.thinking_left_out == before.thinking_left_out
    assert max(call.tokens for call in provider.calls) <= BUDGET
    assert len(provider.counts) <= len(provider.calls) / 10


@pytest.mark.parametrize("characters_per_token", [2, 6])
def test_the_budget_holds_however_the_provider_counts(provider, characters_per_token):
    provider.options.characters_per_token = characters_per_token
    budget = 20_000 // characters_per_token
    converse(clients.chat_anthropic(provider, **CACHING), max_tokens=budget)
    assert 0.8 * budget < max(call.tokens for call in provider.calls) <= budget
    assert len(provider.counts) <= len(provider.calls) / 10


@pytest.mark.parametrize("version", ["v0", "v1"])
def test_a_server_tool_stays_with_its_result(provider, version):
    provider.options.server_tool = True
    model = clients.chat_anthropic(provider, output_version=version, **THINKING)
    converse(model, 10, [read_file, SEARCH], max_tokens=3000, step=0)
    assert not provider.refusals and max(call.tokens for call in provider.calls) <= 3000


def test_built_in_tools_are_left_out_of_a_count(provider):
    built_in = [SEARCH, {"type": "bash_20250124", "name": "bash"}]
    history = copy.deepcopy(LONG_CHAT)
    model = clients.chat_anthropic(provider, **CACHING)
    agent = create_agent(model, built_in, middleware=[StableWindowMiddleware(BUDGET)])
    provider.options.calls = 0
    agent.invoke({"messages": [*history, "More?"]})
    assert provider.counts and not provider.refusals and provider.calls[0].tokens <= BUDGET
    gemini = clients.chat_gemini(provider)
    tools = [{"google_search": {}}, {"code_execution": {}}]
    agent = create_agent(gemini, tools, middleware=[StableWindowMiddleware(BUDGET)])
    agent.invoke({"messages": [*history, "More?"]})
    assert not provider.refusals and 3000 < provider.calls[-1].tokens <= BUDGET


@pytest.mark.parametrize("counter", [None, "approximate", "gpt-4o"])
def test_deferred_tools_take_no_room_until_they_are_loaded(provider, counter):
    provider.options.server_tool = True
    deferred = [
        StructuredTool.from_function(
            read_file, name=f"t{n}", description="word " * 400, extras={"defer_loading": True}
        )
        for n in range(20)
    ]
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    model = clients.chat_anthropic(provider, **CACHING)
    converse(model, 6, [search, read_file, *deferred], token_counter=counter)
    most = max(call.tokens for call in provider.calls)
    assert not provider.refusals and 0.7 * BUDGET < most <= BUDGET * (1.25 if counter else 1)


def test_system_messages_that_change_the_tools_stay(provider):
    look = {"name": "look", "input_schema": {"type": "object", "properties": {}}}
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": look}}
    history = [HumanMessage("Hello."), SystemMessage([addition]), AIMessage("Hello.")]
    profile = {"mid_conversation_system_messages": True}
    converse(clients.chat_anthropic(provider, profile=profile, **THINKING), history=history)
    assert not provider.refusals and "Hello." not in json.dumps(provider.calls[-1].body)
    assert all("tool_addition" in json.dumps(call.body["messages"]) for call in provider.calls)


def test_bedrocks_tools_are_counted():
    from langchain_aws import ChatBedrockConverse

    class Client:
        """It counts what it is sent, and reports a usage that cannot be true."""

        def count_tokens(self, modelId, input):
            return {"inputTokens": len(json.dumps(input)) // 4}

        def converse(self, **request):
            sizes.append(len(json.dumps(request)) // 4)
            message = {"role": "assistant", "content": [{"text": "Boxes. " * 300}]}
            usage = {"inputTokens": 1, "outputTokens": 1}
            return {"output": {"message": message}, "usage": usage, "metrics": {"latencyMs": 1}}

    sizes = []
    name = "anthropic.claude-sonnet-4-5-20250929-v1:0"
    client = Client()
    model = ChatBedrockConverse(model=name, region_name="x", client=client, bedrock_client=client)
    tools = [
        StructuredTool.from_function(read_file, name=f"t{n}", description="word " * 200)
        for n in range(6)
    ]
    converse(model, 12, tools)
    assert 4000 < max(sizes) <= BUDGET


def test_a_count_that_fails_does_not_end_the_run(provider):
    model = clients.chat_anthropic(provider, **CACHING)
    with providers.serve() as failing, pytest.warns(RuntimeWarning, match="did not count"):
        failing.status = 404
        converse(model, 6, history=LONG_CHAT, token_counter=providers.claude(failing.url))
    assert max(call.tokens for call in provider.calls) <= BUDGET


def test_one_large_result_does_not_end_the_run(provider):
    def read_log(number: int) -> str:
        """Read a log."""
        return corpus.prose(number, 100_000 if len(provider.calls) == 6 else 300)

    model = clients.chat_anthropic(provider, **THINKING)
    history = converse(model, 3, [read_log], clear_results=True)
    assert not provider.refusals and max(call.tokens for call in provider.calls) <= BUDGET
    assert "were cut" in json.dumps(provider.calls[6].body)
    assert "Question 0.0" in json.dumps(provider.calls[-1].body)
    assert max(len(message.text) for message in history) == 100_000

    provider.calls.clear()
    with pytest.raises(InputTooLarge) as caught:
        converse(model, 3, [read_log])
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, exceptions.ContextOverflowError)


@pytest.mark.parametrize(("chars", "clears"), [(10_000, False), (50_000, True)])
def test_large_results_do_not_cost_a_count_each(provider, chars, clears):
    def read_log(number: int) -> str:
        """Read a log."""
        return corpus.prose(number, chars)

    provider.options.calls = 1  # The model counts the calls that it sees, and only one can fit.
    converse(clients.chat_anthropic(provider, **CACHING), 10, [read_log], clear_results=clears)
    assert len(provider.counts) <= len(provider.calls) / 10
    assert max(call.tokens for call in provider.calls) <= BUDGET


def test_replies_of_another_model_in_between_do_not_move_the_window_back(provider):
    claude, history = clients.chat_anthropic(provider, **THINKING), []
    for _ in range(5):
        history = converse(claude, 2, history=history)
        history += [HumanMessage("And you?"), AIMessage("I agree.")]
    firsts = [call.body["messages"][0]["content"] for call in provider.calls]
    moves = sum(old != new for old, new in pairwise(firsts))
    assert not provider.refusals and 1 < moves == len(set(firsts)) - 1
    assert len(provider.counts) <= len(provider.calls) / 10


def test_a_count_is_sent_none_of_langchains_own_blocks(provider):
    model = clients.chat_anthropic(provider, output_version="v1", **THINKING)
    history = converse(model, 4, max_tokens=None)
    converse(model, 1, history=history)
    assert provider.counts and '"tool_call"' not in json.dumps(provider.counts[0].body)


def test_it_warns_once_if_claude_caches_nothing(provider):
    middleware = [StableWindowMiddleware(BUDGET)]
    agent = create_agent(clients.chat_anthropic(provider), [read_file], middleware=middleware)
    with pytest.warns(RuntimeWarning, match="cache_control") as caught:
        agent.invoke({"messages": [*copy.deepcopy(LONG_CHAT), "Mend the parser."]})
    assert sum(warning.category is RuntimeWarning for warning in caught) == 1


def test_openais_replies_are_stored_as_they_came(provider):
    before = tokseam.stats()
    history = converse(clients.chat_openai(provider), 10)
    after = tokseam.stats()
    assert "tokseam_window" not in json.dumps(messages_to_dict(history))
    sent = [call.body["messages"] for call in provider.calls]
    moves = sum(new[: len(old)] != old for old, new in pairwise(sent))
    assert after.window_moves - before.window_moves == moves > 0
    assert after.window_calls - before.window_calls == len(sent)
