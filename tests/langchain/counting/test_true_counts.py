"""With `tokenizer=`, the count is the prompt's, and what `trim_messages` keeps really fits."""

import inspect
import re
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    get_buffer_string,
    trim_messages,
    utils,
)
from langchain_openai import ChatOpenAI

from tests.support import corpus, zoo
from tests.support.templates import template
from tokseam import InvalidInput
from tokseam_langchain import wrap
from tokseam_langchain._messages import to_openai

OPEN_MODEL = ChatOpenAI(model="an-open-model", api_key="none", base_url="http://127.0.0.1:9/v1")
WITH_TOOLS = ["qwen3", "qwen3_6", "llama3_1", "gptoss", "gemma4", "glm4moe", "mistral_large_4"]
WITHOUT_TOOLS = ["smollm2", "gemma3", "mistral"]


def history(tools):
    messages = corpus.messages(4, 18, 260)
    messages = [m for m in messages if tools or (m["content"] and m["role"] != "tool")]
    messages[0]["content"] = "Be brief."
    for at, message in enumerate(messages):
        if message["role"] == "assistant":
            message["reasoning_content"] = corpus.prose(at, 300)
        elif at % 3 == 1:
            message["content"] = [{"type": "text", "text": corpus.code(n, 90)} for n in range(4)]
    return convert_to_messages(messages)


def test_the_count_has_the_template_tools_calls_and_reasoning(smol, tok):
    call = {"name": "read_file", "args": {"path": "é.py"}, "id": "c1"}
    messages = [
        SystemMessage("Be brief."),
        HumanMessage("Read <|endoftext|> it."),
        AIMessage([{"type": "reasoning", "reasoning": "I should look."}], tool_calls=[call]),
        ToolMessage("x = 1", tool_call_id="c1"),
    ]
    function = {"name": "read_file", "arguments": {"path": "é.py"}}
    plain = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Read <|endoftext|> it."},
        {"role": "assistant", "reasoning_content": "I should look.", "tool_calls": [function]},
        {"role": "tool", "content": "x = 1"},
    ]
    options = {"chat_template": template("qwen3"), "add_generation_prompt": True}

    def expected(**more):
        return len(smol.apply_chat_template(plain, return_dict=False, **options, **more))

    def wrapped(model):
        return wrap(model, tok, chat_template=template("qwen3"))

    model = wrapped(OPEN_MODEL)
    assert model.get_num_tokens_from_messages(messages) == expected()
    assert model.get_num_tokens_from_messages(messages[:1] + messages[:0:-1]) == expected()
    with_tools = expected(tools=corpus.TOOLS)
    assert model.get_num_tokens_from_messages(messages, corpus.TOOLS) == with_tools
    for bound in (
        model.bind_tools(corpus.TOOLS),
        model.bind(tools=corpus.TOOLS),
        wrapped(OPEN_MODEL.bind_tools(corpus.TOOLS)),
    ):
        assert bound.get_num_tokens_from_messages(messages) == with_tools
    assert model.get_num_tokens_from_messages(messages) == expected()
    body = {"chat_template_kwargs": {"enable_thinking": False}}
    quiet = wrapped(OPEN_MODEL.model_copy(update={"extra_body": body}))
    assert quiet.get_num_tokens_from_messages(messages) == expected(enable_thinking=False)


@pytest.mark.filterwarnings("ignore:The chat template has no place for (reasoning|tool)")
@pytest.mark.parametrize("name", WITH_TOOLS + WITHOUT_TOOLS)
@settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
@given(
    share=st.integers(2, 110),
    end=st.integers(2, 18),
    include_system=st.booleans(),
    allow_partial=st.booleans(),
    start_on=st.sampled_from([None, "human"]),
    strategy=st.sampled_from(["last", "last", "last", "first"]),
)
def test_what_trimming_keeps_really_fits(tok, name, share, end, **options):
    tools = corpus.TOOLS if name in WITH_TOOLS else None
    messages = history(tools)[:end]
    chat = {"chat_template": template(name), "tools": tools, "add_generation_prompt": True}

    def real(messages):
        return len(tok.encode_chat(to_openai(messages), normalize=True, **chat))

    if options["strategy"] == "first":
        options.update(include_system=False, start_on=None)
    model = wrap(OPEN_MODEL, tok, chat_template=template(name))
    model = model.bind_tools(tools) if tools else model
    assert model.get_num_tokens_from_messages(messages) == real(messages)
    budget = real(messages) * share // 100
    kept = trim_messages(messages, max_tokens=budget, token_counter=model, **options)
    if not [message for message in kept if message.type != "system"]:
        return  # LangChain keeps a system prompt whatever it costs.
    try:
        assert real(kept) <= budget
    except InvalidInput:  # Without start_on, LangChain may leave what the template refuses.
        assert options["start_on"] is None


def test_trimming_keeps_nearly_all_that_fits(tok):
    model, messages = wrap(OPEN_MODEL, tok, chat_template=template("qwen3")), history(True)
    best = [messages[0], *messages[9:]]
    budget = model.get_num_tokens_from_messages(best) + 30
    options = {"include_system": True, "start_on": "human"}
    assert trim_messages(messages, max_tokens=budget, token_counter=model, **options) == best


def test_a_counter_that_adds_the_system_prompt_itself_fits_too(tok):
    model, (system, *rest) = wrap(OPEN_MODEL, tok, chat_template=template("qwen3")), history(False)

    def count(messages):
        return model.get_num_tokens_from_messages([system, *messages])

    for budget in range(100, 700, 25):
        kept = trim_messages(rest[:-1], max_tokens=budget, token_counter=count)
        assert count(kept) <= budget


def test_a_cut_message_fits_though_langchain_counts_it_backwards(tok):
    model, message = wrap(OPEN_MODEL, tok), HumanMessage("tionna" * 200)
    options = {"allow_partial": True, "text_splitter": list, "token_counter": model}
    for text in ("tionna" * 200, "noitamrofni " * 200):
        message.content = text
        kept = trim_messages([message], max_tokens=100, **options)
        assert 95 <= model.get_num_tokens_from_messages(kept) <= 100


@pytest.mark.filterwarnings("ignore:The chat template has no place for media")
@pytest.mark.parametrize("name", ["llama3", "qwen3_vl", "gemma4"])
def test_media_are_neither_counted_as_data_nor_fetched(tok, name, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("Something was fetched."))
    model, data = wrap(OPEN_MODEL, tok, chat_template=template(name)), corpus.base64(1, 4000)
    text = {"type": "text", "text": "What is it?"}
    bare = model.get_num_tokens_from_messages([HumanMessage([text])])
    for block in [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        {"type": "image_url", "image_url": "http://127.0.0.1:9/cat.png"},
        {"type": "image", "base64": data, "mime_type": "image/png"},
        {"type": "image", "source_type": "base64", "data": data, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}},
        {"type": "file", "base64": data, "mime_type": "application/pdf"},
    ]:
        assert bare <= model.get_num_tokens_from_messages([HumanMessage([text, block])]) < bare + 30


@pytest.mark.parametrize(
    "message",
    [
        AIMessage("Yes.", additional_kwargs={"reasoning_content": "Hm."}),
        AIMessageChunk("Yes.", additional_kwargs={"reasoning": "Hm."}),
        AIMessage(
            [{"type": "reasoning", "reasoning": "Hm."}, "Ye", {"type": "text", "text": "s."}]
        ),
        AIMessage([{"type": "thinking", "thinking": "Hm."}, "Yes."]),
        AIMessage(
            [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}, "Yes."],
            response_metadata={"model_provider": "openai"},
        ),
    ],
)
def test_each_providers_reasoning_is_found(message):
    expected = {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}
    assert to_openai([message]) == [expected]


def test_an_llm_counts_the_string_that_it_is_sent(smol):
    llm, messages = wrap(FakeListLLM(responses=["a"]), zoo.SMOL), history(False)
    text = get_buffer_string(messages)
    assert llm.get_token_ids(text) == smol.encode(text)
    assert llm.get_num_tokens_from_messages(messages) == len(smol.encode(text))
    for budget in range(100, 600, 37):
        kept = trim_messages(messages, max_tokens=budget, token_counter=llm, include_system=True)
        assert len(smol.encode(get_buffer_string(kept))) <= budget


def test_a_tokenizer_that_has_no_templates_gives_an_estimate():
    model = wrap(OPEN_MODEL, "o200k_base")
    assert model.get_num_tokens("Hello <|endoftext|>") == 3
    chat = [SystemMessage("Be brief."), HumanMessage("What is on shelf 1?"), AIMessage("Boxes.")]
    openai = OPEN_MODEL.model_copy(update={"model_name": "gpt-4o"})
    plain = model.get_num_tokens_from_messages(chat)
    assert plain == openai.get_num_tokens_from_messages(chat)
    long = "word " * 100
    call = AIMessage("Boxes.", tool_calls=[{"name": "f", "args": {"a": long}, "id": "1"}])
    thought = AIMessage("Boxes.", additional_kwargs={"reasoning_content": long})
    for last in (call, thought):
        assert 100 <= model.get_num_tokens_from_messages([*chat[:2], last]) - plain < 115
    tool = {"name": "f", "description": long, "parameters": {}}
    assert model.bind_tools([tool]).get_num_tokens_from_messages(chat) > plain + 100
    assert trim_messages(chat, max_tokens=plain - 1, token_counter=model) == chat[1:]


def test_a_models_tokenizer_without_its_template_says_so():
    model = wrap(OPEN_MODEL, zoo.transformers("gpt2"))
    with pytest.raises(InvalidInput, match="no chat template"):
        model.get_num_tokens_from_messages([HumanMessage("Hi")])


@pytest.mark.parametrize("name", ["excluded", "partial_strategy", "split_texts", "mid", None])
def test_a_langchain_that_trims_with_other_variables_is_never_read_in_silence(
    tok, monkeypatch, name
):
    source = inspect.getsource(utils._first_max_tokens)
    if name == "partial_strategy":  # Its callers pass that by name.
        source = source.replace(
            "    messages = list",
            "    how = partial_strategy; del partial_strategy\n    messages = list",
            1,
        )
        source = re.sub(r"(if|and) partial_strategy", r"\1 how", source)
    elif name:
        source = re.sub(rf"\b{name}\b", f"{name}_2", source)
    changed = {}
    exec(f"from __future__ import annotations\n{source}", vars(utils), changed)
    monkeypatch.setattr(utils, "_first_max_tokens", changed["_first_max_tokens"])
    options = {"max_tokens": 60, "allow_partial": True, "token_counter": wrap(OPEN_MODEL, tok)}
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert trim_messages([HumanMessage("A line.\n" * 50)], **options)
    assert any("how this version of LangChain trims" in str(w.message) for w in caught) == bool(
        name
    )
