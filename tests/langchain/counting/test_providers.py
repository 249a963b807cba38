"""Under `wrap`, Gemini and Claude are asked once for each count. The provider is a local mock."""

import pickle
from collections import defaultdict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, trim_messages
from langchain_google_genai import GoogleGenerativeAI

import tokseam
from tests.support import corpus
from tests.support.providers import claude, gemini
from tokseam.extension import ReuseSwitch
from tokseam_langchain import wrap

HISTORY = [(HumanMessage, AIMessage)[n % 2](corpus.prose(n, 200)) for n in range(41)]


def trim(model, messages):
    return trim_messages(messages, max_tokens=5000, token_counter=model)


@pytest.mark.reuse
def test_a_gemini_turn_asks_only_about_what_is_new(provider):
    longer = [*HISTORY, AIMessage("Yes."), HumanMessage("Why?")]
    expected = trim(gemini(provider.url), longer)
    provider.asked.clear()
    trim(wrap(gemini(provider.url)), HISTORY)
    assert len(provider.asked) == 41
    assert trim(wrap(gemini(provider.url)), longer) == expected != longer
    assert len(provider.asked) == 43
    llm = wrap(gemini(provider.url, cls=GoogleGenerativeAI))
    assert llm.get_num_tokens("Hi") == llm.get_num_tokens("Hi") and len(provider.asked) == 44


@pytest.mark.reuse
def test_claude_is_asked_each_distinct_request_once(provider):
    def read(path: str) -> str:
        """Read a file."""

    def called(path):
        call = AIMessage("", tool_calls=[{"name": "read", "args": {"path": path}, "id": "a"}])
        return [HISTORY[0], call, ToolMessage("x = 1", tool_call_id="a")]

    models = [
        claude(provider.url),
        claude(provider.url, "claude-opus-4-1"),
        claude(provider.url, betas=["a-beta"]),
        claude(provider.url + "/another/server"),
    ]
    calls = [(HISTORY, {}), (HISTORY, {"tools": [read]}), (called("a"), {}), (called("abc"), {})]

    def counts(models):
        return [m.get_num_tokens_from_messages(c, **more) for m in models for c, more in calls]

    expected = counts(models)
    provider.asked.clear()
    assert counts(map(wrap, models)) == counts(map(wrap, models)) == expected
    assert len(provider.asked) == len(expected)


def test_a_failure_is_raised_and_not_remembered(provider):
    model = pickle.loads(pickle.dumps(wrap(claude(provider.url))))
    provider.status = 400
    with pytest.raises(Exception, match="400"):
        model.get_num_tokens_from_messages(HISTORY)
    provider.status = 200
    expected = claude(provider.url).get_num_tokens_from_messages(HISTORY)
    assert model.get_num_tokens_from_messages(HISTORY) == expected


def test_verify_notices_a_provider_that_changes_its_answer(provider, monkeypatch):
    monkeypatch.setattr("tokseam_langchain._counting.providers._switches", defaultdict(ReuseSwitch))
    model, before = wrap(gemini(provider.url), verify=1), tokseam.stats().mismatches
    first = model.get_num_tokens("Hi")
    provider.extra = 5
    assert model.get_num_tokens("Hi") == first + 5
    assert tokseam.stats().mismatches == before + 1


@pytest.mark.reuse
def test_uninstall_leaves_a_wrapped_model_its_answers(provider):
    model = wrap(claude(provider.url))
    tokseam.install()
    model.get_num_tokens_from_messages(HISTORY)
    tokseam.uninstall()
    model.get_num_tokens_from_messages(HISTORY)
    assert len(provider.asked) == 1
