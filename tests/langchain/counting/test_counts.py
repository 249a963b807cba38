"""Without `tokenizer=`, counts, warnings and errors are stock's, and messages are counted once."""

import copy
import functools
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    trim_messages,
)
from langchain_openai import AzureChatOpenAI, ChatOpenAI, OpenAI
from langchain_openai.chat_models import base as openai_base

import tokseam
from tests.released import samples
from tests.support import corpus, zoo
from tokseam_langchain import wrap

pytestmark = pytest.mark.filterwarnings("ignore:Using fallback GPT-2")

NOWHERE = {"api_key": "none", "base_url": "http://127.0.0.1:9/v1"}
RENAMED = samples.encoding()
RENAMED.name = "o200k_base"
MODELS = {
    "gpt-4o": lambda: ChatOpenAI(model="gpt-4o", **NOWHERE),
    "gpt-3.5": lambda: ChatOpenAI(model="gpt-3.5-turbo-0301", **NOWHERE),
    "unknown": lambda: ChatOpenAI(model="qwen3", **NOWHERE),
    "azure": lambda: AzureChatOpenAI(
        model="gpt-4", api_version="1", api_key="none", azure_endpoint=NOWHERE["base_url"]
    ),
    "openai llm": lambda: OpenAI(**NOWHERE),
    "permissive llm": lambda: OpenAI(allowed_special="all", **NOWHERE),
    "chat": lambda: FakeListChatModel(responses=["a"]),
    "llm": lambda: FakeListLLM(responses=["a"]),
    "hooked": lambda: FakeListChatModel(responses=["a"], custom_get_token_ids=str.split),
}
TEXTS = st.sampled_from(["", "Hi", "Hi there", " a\n", "<|endoftext|>", "天气 🙂"])
LOW = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA", "detail": "low"}}
FILE = {"type": "file", "file": {"file_id": "f"}}
BLOCKS = st.one_of(
    TEXTS,
    TEXTS.map(lambda text: {"type": "text", "text": text}),
    st.sampled_from([LOW, FILE, {"type": "reasoning", "reasoning": "Hm"}]),
)
COMMON = {
    "content": st.one_of(TEXTS, TEXTS, st.lists(BLOCKS, max_size=2)),
    "name": st.sampled_from([None, None, "reader"]),
    "additional_kwargs": st.sampled_from(
        [{}, {}, {"name": "a b c"}, {"function_call": {"name": "f"}}, {"parsed": object()}]
    ),
}
CALLS = st.sampled_from([1, 1.0, True, "1", [1, 2]]).map(
    lambda value: [{"name": "f", "args": {"a": value}, "id": "c"}]
)
MESSAGES = st.one_of(
    st.builds(HumanMessage, **COMMON),
    st.builds(SystemMessage, **COMMON),
    st.builds(AIMessage, tool_calls=st.one_of(st.just([]), CALLS), **COMMON),
    st.builds(ToolMessage, tool_call_id=st.just("c"), **COMMON),
    st.builds(ChatMessage, role=st.sampled_from(["user", "a long role"]), **COMMON),
)


def with_warnings(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*arguments)
        except (ValueError, TypeError, NotImplementedError) as error:
            return type(error)
    return result, [str(w.message) for w in caught if "GPT-2" not in str(w.message)]


@pytest.fixture(scope="module", params=MODELS)
def pair(request):
    zoo.tiktoken("r50k_base")
    stock = MODELS[request.param]()
    return stock, wrap(stock)


@settings(max_examples=80, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(MESSAGES, max_size=4), st.sampled_from([None, corpus.TOOLS]), TEXTS)
def test_counts_warnings_and_errors_are_stocks(pair, messages, tools, text):
    for method, arguments in [
        *[("get_num_tokens_from_messages", (messages, tools))] * 2,
        ("get_token_ids", (text,)),
        ("get_num_tokens", (text,)),
    ]:
        stock, wrapped = (with_warnings(getattr(model, method), *arguments) for model in pair)
        assert wrapped == stock


@pytest.mark.parametrize("name", ["gpt-4o", "chat"])
@pytest.mark.parametrize("strategy", ["first", "last"])
def test_trimming_that_edits_a_message_in_place_keeps_the_same(name, strategy):
    stock, messages = MODELS[name](), convert_to_messages(corpus.messages(2, 21))
    wrapped = wrap(stock)
    for budget in range(50, 1200, 110):
        options = {"max_tokens": budget, "strategy": strategy, "allow_partial": True}
        assert trim_messages(messages, token_counter=wrapped, **options) == trim_messages(
            messages, token_counter=stock, **options
        )


@pytest.fixture
def converted(monkeypatch):
    """The messages that ChatOpenAI went to work on."""
    seen, convert = [], openai_base._convert_message_to_dict
    monkeypatch.setattr(
        openai_base, "_convert_message_to_dict", lambda m: seen.append(m) or convert(m)
    )
    return seen


@pytest.mark.reuse
def test_rebuilt_messages_and_models_count_only_what_is_new(converted):
    messages = convert_to_messages(corpus.messages(987, 42))
    wrap(MODELS["gpt-4o"]()).get_num_tokens_from_messages(messages[:40])
    converted.clear()
    wrap(MODELS["gpt-4o"]()).get_num_tokens_from_messages(copy.deepcopy(messages)[::-1])
    assert converted == messages[:39:-1]


def test_disabling_counts_everything_again(converted, monkeypatch):
    wrapped, messages = wrap(MODELS["gpt-4o"]()), [HumanMessage("Hi")]
    wrapped.get_num_tokens_from_messages(messages)
    converted.clear()
    monkeypatch.setenv("TOKSEAM_DISABLE", "1")
    wrapped.get_num_tokens_from_messages(messages)
    assert converted == messages


def test_a_providers_own_count_is_never_split_or_remembered():
    asked = []

    class Remote(FakeListChatModel):
        def get_num_tokens_from_messages(self, messages, tools=None):
            asked.append(messages)
            return len(messages) ** 2

    wrapped, messages = wrap(Remote(responses=["a"])), [HumanMessage("a")] * 3
    assert [wrapped.get_num_tokens_from_messages(messages) for _ in range(2)] == [9, 9]
    assert asked == [messages, messages]


@pytest.mark.parametrize("method", ["get_token_ids", "_get_encoding_model"])
def test_a_subclass_that_counts_otherwise_gets_no_count_of_its_parents(method):
    base = FakeListChatModel if method == "get_token_ids" else ChatOpenAI
    other = {
        "get_token_ids": lambda self, text: list(text),
        "_get_encoding_model": lambda self: ("gpt-4o", RENAMED),
    }[method]
    cls = type("Own", (base,), {method: functools.wraps(getattr(base, method))(other)})
    options = {"responses": ["a"]} if base is FakeListChatModel else {"model": "gpt-4o", **NOWHERE}
    messages = [HumanMessage("Count these words, please.")]
    parents = wrap(base(**options)).get_num_tokens_from_messages(messages)
    own = cls(**options).get_num_tokens_from_messages(messages)
    assert wrap(cls(**options)).get_num_tokens_from_messages(messages) == own != parents


def test_verify_checks_remembered_counts(monkeypatch):
    stock, messages = ChatOpenAI(model="gpt-4o-verified", **NOWHERE), [HumanMessage("Hi")]
    wrapped, before = wrap(stock, verify=1), tokseam.stats().mismatches
    wrapped.get_num_tokens_from_messages(messages)
    monkeypatch.setattr(openai_base, "_convert_message_to_dict", lambda m: {"content": "a b c d"})
    assert wrapped.get_num_tokens_from_messages(messages) == stock.get_num_tokens_from_messages(
        messages
    )
    assert tokseam.stats().mismatches == before + 1
