"""A wrapped model does what the stock one does. Only counts under `tokenizer=` differ."""

import copy
import pickle
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.load import dumpd
from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from tests.support import corpus, zoo
from tokseam import InvalidInput
from tokseam_langchain import wrap


class Answer(BaseModel):
    answer: str


def read_file(path: str) -> str:
    """Read a file of the project."""
    return corpus.code(len(path), 500)


@pytest.fixture(params=["same counts", "true counts"])
def tokenizer(request, tok):
    return tok if request.param == "true counts" else None


def said(message):
    return message.type, message.content, getattr(message, "tool_calls", None)


async def collect(stream):
    return [item async for item in stream]


CALLS = {
    "invoke": lambda m, c: said(m.invoke("Hi", c, stop=["x"])),
    "stream": lambda m, c: [said(chunk) for chunk in m.stream("Hi", c)],
    "batch": lambda m, c: [said(reply) for reply in m.batch(["Hi", "Hi"], c)],
    "tools": lambda m, c: said(m.bind_tools([read_file], tool_choice="any").invoke("Hi", c)),
    "structured": lambda m, c: m.with_structured_output(Answer).invoke("Hi", c),
    "function calling": lambda m, c: m.with_structured_output(
        Answer, method="function_calling"
    ).invoke("Hi", c),
    "bind": lambda m, c: said(m.bind(temperature=0.5).with_retry().invoke("Hi", c)),
    "configurable": lambda m, c: said(
        m.configurable_fields(temperature=ConfigurableField("heat")).invoke(
            "Hi", {**c, "configurable": {"heat": 0.25}}
        )
    ),
}


def tree(run):
    extra = run.extra.get("invocation_params"), run.extra.get("metadata")
    return run.name, run.run_type, run.serialized, extra, [tree(r) for r in run.child_runs]


@pytest.mark.parametrize("name", CALLS)
def test_results_requests_and_runs_are_stocks(model, url, tokenizer, name):
    def observe(model):
        runs = RunCollectorCallbackHandler()
        result = CALLS[name](model, {"callbacks": [runs]})
        return result, httpx.get(f"{url}/last").json(), [tree(run) for run in runs.traced_runs]

    assert observe(wrap(model, tokenizer)) == observe(model)


async def test_async_calls_and_events_are_stocks(model, tokenizer):
    async def observe(model):
        events = await collect(model.astream_events("Hi"))
        return (
            said(await model.ainvoke("Hi")),
            [said(reply) for reply in await model.abatch(["a", "b"])],
            [said(chunk) for chunk in await collect(model.astream("Hi"))],
            [(event["event"], event["name"], event["metadata"]) for event in events],
        )

    assert await observe(wrap(model, tokenizer)) == await observe(model)


@pytest.mark.filterwarnings("ignore:Counting tokens in tool schemas")
def test_an_agent_that_edits_its_context_streams_and_sends_the_same(model, url):
    def observe(model):
        edit = ClearToolUsesEdit(trigger=900, clear_at_least=200)
        editing = ContextEditingMiddleware(edits=[edit], token_count_method="model")
        agent = create_agent(model, [read_file], middleware=[editing], checkpointer=InMemorySaver())
        config, seen = {"configurable": {"thread_id": "1"}}, []
        for messages in (corpus.messages(1, 22)[1:], ["More"]):
            stream = agent.stream({"messages": messages}, config, stream_mode="messages")
            seen += [said(chunk) for chunk, _ in stream]
        return seen, httpx.get(f"{url}/last").json()

    wrapped = observe(wrap(model))
    assert wrapped == observe(model)
    assert "[cleared]" in str(wrapped[1])


def test_the_llm_cache_is_shared_with_stock_and_tells_models_apart(model, tokenizer):
    model.cache = InMemoryCache()
    other = model.model_copy(update={"model_name": "gpt-4.1"})
    wrapped = wrap(model, tokenizer)
    first = model.invoke("Hi").response_metadata["id"]
    assert wrapped.invoke("Hi").response_metadata["id"] == first
    assert wrap(other, tokenizer).invoke("Hi").response_metadata["id"] != first


def test_it_looks_like_the_original_which_is_unchanged(model, tokenizer):
    cls, wrapped = type(model), wrap(model, tokenizer)
    assert type(model) is cls is not type(wrapped)
    assert type(wrap(wrapped, tokenizer)) is type(wrapped)
    for look in (repr, dumpd, cls.model_dump, cls._get_ls_params, lambda m: m.profile):
        assert look(wrapped) == look(model)
    assert dumpd(wrapped.bind_tools([read_file])) == dumpd(model.bind_tools([read_file]))


@pytest.mark.filterwarnings("ignore:Using fallback GPT-2")
@pytest.mark.parametrize("cls", [FakeListChatModel, FakeListLLM])
def test_copies_and_pickles_stay_wrapped(cls, tokenizer):
    wrapped = wrap(cls(responses=["a"]), tokenizer)
    configurable = wrapped.configurable_fields(responses=ConfigurableField("responses"))
    rebuilt, _ = configurable.prepare({"configurable": {"responses": ["a"]}})
    twins = copy.copy(wrapped), copy.deepcopy(wrapped), wrapped.model_copy(), rebuilt
    assert all(twin == wrapped for twin in twins)
    unpickled = pickle.loads(pickle.dumps(wrapped))
    assert type(unpickled) is not cls
    assert unpickled.model_dump() == wrapped.model_dump()
    messages = [HumanMessage(corpus.code(1, 300))]
    counts = {m.get_num_tokens_from_messages(messages) for m in (wrapped, unpickled, *twins)}
    assert len(counts) == 1


def test_a_pickle_loads_in_a_fresh_process():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).invoke('?'))"
    data = pickle.dumps(wrap(FakeListLLM(responses=["loaded"])))
    done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert done.stdout.strip() == b"loaded", done.stderr


def test_bindings_and_fallbacks_are_wrapped_inside(model, tok):
    messages = convert_to_messages(["Hi"])
    true = wrap(model, tok).get_num_tokens_from_messages(messages)
    stock = model.get_num_tokens_from_messages(messages)
    wrapped = wrap(model.with_config(tags=["a"]).with_fallbacks([model]), tok)
    assert wrapped.get_num_tokens_from_messages(messages) == true != stock
    assert wrapped.fallbacks[0].get_num_tokens_from_messages(messages) == stock
    assert said(wrapped.invoke("Hi")) == said(model.invoke("Hi"))


def test_a_local_pipeline_gets_the_same_ids_from_a_drop_in(smol):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM, pipeline

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    tiny = LlamaForCausalLM(LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes))
    pipe, seen = pipeline("text-generation", tiny, tokenizer=smol), SimpleNamespace()

    def generate(input_ids, **options):
        seen.ids = input_ids.tolist()
        return torch.cat([input_ids, torch.tensor([[504]])], 1)

    pipe.model.generate = generate
    stock = ChatHuggingFace(
        llm=HuggingFacePipeline(pipeline=pipe, model_id=zoo.SMOL), tokenizer=smol
    )
    wrapped, prompt = wrap(stock), corpus.prose(1, 9000)
    assert (said(wrapped.invoke(prompt)), seen.ids) == (said(stock.invoke(prompt)), seen.ids)
    assert stock.llm.pipeline.tokenizer is smol
    assert type(wrapped.llm.pipeline.tokenizer) is not type(smol)
    assert wrap(stock, smol).get_num_tokens_from_messages([HumanMessage(prompt)]) == len(
        seen.ids[0]
    )


def test_bad_arguments_are_named(model, tok, tmp_path):
    for arguments, options, cause in [
        (["gpt-4o"], {}, "chat model or LLM, not str"),
        ([RunnableLambda(str)], {}, "not RunnableLambda"),
        ([model, 3], {}, "not int"),
        ([model, tmp_path / "none.json"], {}, "cannot be read"),
        ([model], {"engine": "turbo"}, "engine must be"),
        ([model], {"chat_template": "x"}, "tokenizer too"),
        ([model, tok], {"store": tmp_path}, "its own store"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            wrap(*arguments, **options)
