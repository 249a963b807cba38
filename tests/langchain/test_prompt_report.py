"""The prompt report on real agents, and against a real server's own count of cached tokens."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    wrap_model_call,
)
from langchain_core.messages import trim_messages

import tokseam
from tests.support import corpus, hosted
from tests.support.hosted import clients
from tokseam_langchain import StableWindowMiddleware

CACHING = {"model_kwargs": {"cache_control": {"type": "ephemeral"}}}
MODELS = {
    "chat": lambda provider, **more: clients.chat_openai(provider, stream_usage=True, **more),
    "responses": lambda provider, **more: clients.chat_openai(
        provider, "gpt-5.6", use_responses_api=True, **more
    ),
    "claude": lambda provider, **more: clients.chat_anthropic(
        provider, thinking={"type": "adaptive"}, **CACHING, **more
    ),
    "gemini": clients.chat_gemini,
}


def read_file(number: int) -> str:
    """Read a file."""
    return corpus.code(number, 900)


@wrap_model_call
async def trimming(request, handler):
    options = {"max_tokens": 2000, "token_counter": "approximate", "start_on": "human"}
    return await handler(request.override(messages=trim_messages(request.messages, **options)))


async def report_on(name, middleware=(), **options):
    with hosted.serve(calls=2, answer_tokens=30) as provider, tokseam.watch_prompts() as watch:
        model, history = MODELS[name](provider, **options), []
        agent = create_agent(
            model, [read_file], system_prompt=corpus.prose(0, 5000), middleware=middleware
        )
        for turn in range(8):
            state = {"messages": [*history, f"Task {turn}."]}
            # When async, Google's SDK sends with aiohttp, which a watch does not see.
            state = agent.invoke(state) if name == "gemini" else await agent.ainvoke(state)
            history = state["messages"]
    report = watch.report()
    assert report.calls == len(provider.calls) and report.failures == report.estimated_calls == 0
    assert report.input_tokens == sum(call.tokens for call in provider.calls)
    assert report.cached_tokens == sum(call.read for call in provider.calls)
    return report


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("name", MODELS)
async def test_an_agent_that_only_appends_has_no_break(name, streaming):
    assert not (await report_on(name, streaming=streaming)).breaks


@pytest.mark.parametrize("name", MODELS)
async def test_each_move_of_our_window_is_a_break_that_advises_a_larger_step(name):
    before = tokseam.stats().window_moves
    (found,) = (await report_on(name, [StableWindowMiddleware(4000)])).breaks
    assert found.cause == "trimmed" and "larger step" in found.advice
    assert found.calls == tokseam.stats().window_moves - before


async def test_trimming_is_told_of_the_stable_window():
    (found,) = (await report_on("chat", [trimming])).breaks
    assert found.cause == "trimmed" and "--stable-window" in found.advice


async def test_clearing_results_on_every_call_is_an_edit():
    clearing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1500, keep=2)])
    (found,) = (await report_on("responses", [clearing])).breaks
    assert found.cause == "edited" and found.calls > 8 and "a tool's result" in found.place


@pytest.mark.parametrize("has_clock", [False, True])
def test_llama_cpps_own_count_agrees(llama_url, has_clock):
    """Its `timings` say how many tokens it evaluated, which the report does not read."""
    from openai import OpenAI

    client, history, timings = OpenAI(base_url=llama_url, api_key="none"), [], []
    with tokseam.watch_prompts() as watch:
        for turn in range(4):
            system = f"It is {turn * has_clock}:00, {has_clock}. {corpus.prose(0, 700)}"
            history.append({"role": "user", "content": f"What is on shelf {turn}?"})
            messages = [{"role": "system", "content": system}, *history]
            reply = client.chat.completions.create(model="smol", messages=messages, max_tokens=3)
            history.append({"role": "assistant", "content": reply.choices[0].message.content})
            timings.append(reply.timings)
    report = watch.report()
    assert report.cached_tokens == sum(each["cache_n"] for each in timings)
    assert report.input_tokens - report.cached_tokens == sum(each["prompt_n"] for each in timings)
    assert [(each.cause, each.calls) for each in report.breaks] == [("system", 3)] * has_clock
    assert 0.6 < report.allowed_tokens / report.input_tokens < 0.8
