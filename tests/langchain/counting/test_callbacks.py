"""`TokseamCallbackHandler` follows conversations, saves them, and never breaks a call."""

import copy
import pickle
from itertools import count

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.support import corpus, internals, zoo
from tests.support.mock_openai import ANSWER
from tests.support.templates import template
from tokseam import InvalidInput, Session, StatefulTokenizer, StoreError
from tokseam_langchain import TokseamCallbackHandler

FAKE = FakeListChatModel(responses=["Yes."])


def read_file(path: str) -> str:
    """Read a file of the project."""
    return "x = 1"


def config(handler, **metadata):
    return {"callbacks": [handler], "metadata": metadata}


@pytest.fixture
def stored(smol, tmp_path):
    with StatefulTokenizer(smol, store=tmp_path) as tokenizer:
        yield tokenizer


def test_an_agents_thread_is_saved_after_each_call_with_its_tools(model, smol, stored):
    handler = TokseamCallbackHandler(stored, chat_template=template("qwen3"))
    agent = create_agent(model, [read_file], checkpointer=InMemorySaver())
    agent.invoke({"messages": ["Hi"]}, {"callbacks": [handler], "configurable": {"thread_id": 7}})
    assert [(report.session, report.saved) for report in handler.reports] == [("7", True)] * 2
    session = stored.session("7", create=False)
    for part in ("Read a file of the project.", '{"path": "ok"}', "x = 1", ANSWER):
        assert part in session.text
    assert session.ids == smol.encode(session.text)
    assert len(session) == handler.reports[-1].total_tokens


@pytest.mark.parametrize("saved", [True, False])
def test_reports_give_the_prompts_tokens_and_its_reuse(smol, tmp_path, saved):
    def handler():
        tokenizer = StatefulTokenizer(smol, store=tmp_path if saved else None)
        return TokseamCallbackHandler(tokenizer, on_report=reports.append)

    reports, messages = [], [{"role": "user", "content": corpus.prose(1, 20_000)}]
    first = handler()
    FAKE.invoke(messages, config(first, session_id="s"))
    messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Sure?"}]
    FAKE.invoke(messages, config(handler() if saved else first, session_id="s"))
    prompt = smol.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    cold, warm = reports
    assert (cold.kept_tokens, cold.saved) == (0, saved)
    assert cold.chars_encoded > 20_000
    assert (warm.prompt_tokens, warm.kept_tokens) == (len(prompt), cold.total_tokens)
    assert warm.chars_encoded < 2000 < 18_000 < warm.chars_reused


async def test_every_way_of_calling_is_followed(model, stored):
    handler = TokseamCallbackHandler(stored)
    list(model.stream("Hi", config(handler, thread_id="stream")))
    await model.ainvoke("Hi", config(handler, thread_id="async"))
    async for _ in model.astream("Hi", config(handler, thread_id="astream")):
        pass
    model.batch(["a", "b"], [config(handler, thread_id=name) for name in ("a", "b")])
    chain = RunnableLambda(str) | model
    chain.invoke("Hi", {"callbacks": [handler], "configurable": {"session_id": "chain"}})
    await chain.ainvoke("Hi", {"callbacks": [handler], "configurable": {"session_id": "achain"}})
    FakeListLLM(responses=[ANSWER]).invoke("Hi", config(handler, thread_id="llm"))
    model.invoke("Hi", config(handler))
    assert stored.sessions() == ["a", "achain", "astream", "async", "b", "chain", "llm", "stream"]
    assert all(ANSWER in stored.session(name).text for name in stored.sessions())
    assert (handler.reports[-1].session, handler.reports[-1].saved) == (None, False)


def test_a_tokenizer_with_no_template_gets_plain_lines(tmp_path):
    handler = TokseamCallbackHandler(zoo.tiktoken("r50k_base"), store=tmp_path, ttl=600)
    FAKE.invoke("Hi", config(handler, thread_id="t"))
    session = handler.tokenizer.session("t")
    assert (session.text, session.ttl) == ("Human: Hi\nAI: Yes.", 600)


@pytest.mark.parametrize(("conflicts", "saved"), [(3, True), (100, False)])
def test_it_recovers_from_other_workers_saves(stored, monkeypatch, conflicts, saved):
    save, attempts = Session.save, count()

    def save_second(session):
        if (attempt := next(attempts)) < conflicts:
            rival = stored.session("t")
            rival.update(f"Another worker's turn {attempt}")
            save(rival)
        save(session)

    monkeypatch.setattr(Session, "save", save_second)
    handler = TokseamCallbackHandler(stored)
    assert FAKE.invoke("Hi", config(handler, thread_id="t")).content == "Yes."
    assert handler.reports[0].saved == ("Yes." in stored.session("t").text) == saved


def test_a_failing_store_is_logged_and_the_call_is_still_reported(stored, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise StoreError("The disk is gone.")

    monkeypatch.setattr(internals.store_of(stored).sessions, "read", fail)
    handler = TokseamCallbackHandler(stored)
    assert FAKE.invoke("Hi", config(handler, thread_id="t")).content == "Yes."
    assert handler.reports[0].prompt_tokens > 0
    assert not handler.reports[0].saved
    assert "The disk is gone." in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"chat_template": "{{ raise_exception(messages[0].content) }}"},
        {"on_report": lambda report: 1 / 0},
    ],
    ids=["template", "on_report"],
)
def test_a_failure_breaks_no_call_and_logs_no_text(tok, caplog, options):
    handler = TokseamCallbackHandler(tok, **options)
    handler.raise_error = True
    assert FAKE.invoke("A secret", config(handler, thread_id="t")).content == "Yes."
    assert "The app goes on" in caplog.text
    assert "secret" not in caplog.text


def test_a_failed_model_call_leaves_nothing_behind(stored):
    handler = TokseamCallbackHandler(stored)
    with pytest.raises(IndexError):
        FakeListChatModel(responses=[]).invoke("Hi", config(handler, thread_id="t"))
    assert not (stored.sessions() or handler.reports or handler._running)


def test_it_survives_the_copying_and_pickling_of_its_model(stored):
    handler = TokseamCallbackHandler(stored)
    model = FakeListChatModel(responses=["Yes."], callbacks=[handler])
    copy.deepcopy(model).invoke("Hi", {"metadata": {"thread_id": "copy"}})
    pickle.loads(pickle.dumps(model)).invoke("Hi", {"metadata": {"thread_id": "pickle"}})
    assert len(handler.reports) == 1
    assert stored.sessions() == ["copy", "pickle"]


@pytest.mark.parametrize("option", [{"ttl": -1}, {"on_report": 3}, {"engine": "turbo"}])
def test_bad_options_are_refused_at_once(tok, option):
    with pytest.raises(InvalidInput, match=next(iter(option))):
        TokseamCallbackHandler(tok, **option)


@pytest.mark.filterwarnings("ignore:The chat template has no place for tool")
@pytest.mark.parametrize("on_the_model", [False, True])
@pytest.mark.parametrize("side", ["tool", "sub-agent", "middleware", "summarizer"])
async def test_calls_on_the_side_leave_the_conversations_session(model, stored, side, on_the_model):
    def read_file(path: str) -> str:
        """Read a file of the project."""
        if side == "sub-agent":
            create_agent(helper).invoke({"messages": ["On the side."]})
        return helper.invoke("On the side.").content if side == "tool" else "x = 1"

    @before_model
    def check(state, runtime):
        helper.invoke("On the side.")

    handler = TokseamCallbackHandler(stored)
    own = {"callbacks": [handler]} if on_the_model else {}
    helper = FakeListChatModel(responses=["A summary."], **own)
    summarizer = SummarizationMiddleware(helper, trigger=("messages", 3), keep=("messages", 2))
    middleware = {"middleware": [check], "summarizer": [summarizer]}.get(side)
    agent = create_agent(model.model_copy(update=own), [read_file], middleware=middleware or [])
    run = {"configurable": {"thread_id": "t"}, "callbacks": [] if on_the_model else [handler]}
    agent.invoke({"messages": ["Hi"]}, run)
    await agent.ainvoke({"messages": ["Hi"]}, run)
    names = [report.session for report in handler.reports]
    assert names.count("t") == 4 and None in names
    assert not handler._conversations._in_tools


def test_the_label_of_middlewares_own_calls_is_enough_to_tell_them(stored):
    labels = []

    class Listener(BaseCallbackHandler):
        def on_chat_model_start(self, *args, metadata, **kwargs):
            labels.append(metadata["lc_source"])

    helper = FakeListChatModel(responses=["A summary."], callbacks=[Listener()])
    summarizer = SummarizationMiddleware(helper, trigger=("messages", 3), keep=("messages", 1))
    create_agent(FAKE, middleware=[summarizer]).invoke({"messages": ["One", "Two", "Three"]})
    handler = TokseamCallbackHandler(stored)
    FAKE.invoke("On the side.", config(handler, thread_id="t", lc_source=labels[0]))
    assert handler.reports[0].session is None


def test_a_tool_outside_a_graph_and_a_call_with_its_own_name(stored):
    @tool
    def look(query: str) -> str:
        """Look something up."""
        (RunnableLambda(str) | FAKE).invoke("On the side.")
        return FAKE.invoke(query, {"metadata": {"thread_id": "its own"}}).content

    handler = TokseamCallbackHandler(stored)
    FAKE.invoke("Hi", config(handler, thread_id="t"))
    look.invoke("Where?", config(handler, thread_id="t"))
    assert [report.session for report in handler.reports] == ["t", None, "its own"]
    assert stored.session("t").text.count("Hi") == 1


def test_the_first_or_outermost_agent_of_a_graph_holds_the_conversation(stored):
    graph = StateGraph(MessagesState)
    graph.add_sequence([("main", create_agent(FAKE)), ("helper", create_agent(FAKE))])
    graph.add_edge(START, "main")
    handler = TokseamCallbackHandler(stored)
    for _ in range(2):
        graph.compile().invoke({"messages": ["Hi"]}, config(handler, thread_id="t"))
    assert [report.session for report in handler.reports] == ["t", None] * 2
