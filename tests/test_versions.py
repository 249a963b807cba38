"""What differs between versions of other libraries. It runs on the oldest stack and the newest."""

import socket
import threading

import pytest
import transformers
from langchain_core.messages import AIMessage, HumanMessage

import tokseam
from tests.support import corpus, zoo
from tests.support.outcomes import outcome
from tests.support.programs import python
from tests.support.stock_work import encoded_by
from tests.support.templates import template
from tests.support.versions import has, needs
from tokseam_langchain import (
    ChatTokseam,
    StableWindowMiddleware,
    TokseamCallbackHandler,
    TokseamLLM,
)
from tokseam_langchain._messages import to_openai

CHAT = [{"role": "user", "content": corpus.prose(n, 1000)} for n in range(40)]
NOWHERE = "http://127.0.0.1:9/v1"


def pretend(monkeypatch, version):
    monkeypatch.setattr("tokseam._hooks.transformers._version", lambda: version)


def test_install_patches_every_library_without_a_warning():
    code = """if True:
        import warnings, tokseam
        warnings.filterwarnings("error", "tokseam")
        tokseam.install()
        import langchain_openai, llama_index.core.memory, openai_harmony, tiktoken
        from transformers import PreTrainedTokenizerFast
        print(*tokseam.stats().patches_applied, tokseam.stats().patches_skipped)
    """
    printed = python(code)
    assert printed.endswith(" ()\n")
    for part in ("BaseChatOpenAI", "_encode_plus", "Encoding.encode ", "Harmony", "MemoryBuffer"):
        assert part in printed


@pytest.mark.parametrize("order", ["tokseam.install(); import {}", "import {}; tokseam.install()"])
@pytest.mark.parametrize("library", ["transformers", "tiktoken", "langchain_openai"])
def test_a_version_whose_modules_have_moved_is_named(tmp_path, library, order):
    (tmp_path / library).mkdir()
    (tmp_path / library / "__init__.py").write_text("__version__ = '99.0'")
    code = (
        "import tokseam, warnings\nwith warnings.catch_warnings(record=True) as caught:\n"
        f" {order.format(library)}\nprint(*(each.message for each in caught), tokseam.stats())"
    )
    printed = python(code, cwd=tmp_path)
    assert printed.count(f"does not know this version of {library}") == 1
    assert f"patches_skipped=('{library}." in printed


@pytest.mark.reuse
@pytest.mark.parametrize("door", ["install", "accelerate"])
def test_a_models_own_class_encodes_only_what_is_new(cold, door):
    tokenizer, options = zoo.transformers("smollm2"), {"return_dict": False}
    expected = tokenizer.apply_chat_template(CHAT, **options)
    if door == "install":
        tokseam.install()
    else:
        tokenizer = tokseam.accelerate(tokenizer)
    for end in (-3, -2, -1):
        tokenizer.apply_chat_template(CHAT[:end], **options)
    assert encoded_by(tokenizer.apply_chat_template, CHAT, **options) < 3000
    assert tokenizer.apply_chat_template(CHAT, **options) == expected
    assert tokseam.StatefulTokenizer(tokenizer).incremental


@pytest.mark.parametrize(
    "options", [{"unknown": 1}, {"split_special_tokens": None}, {"return_length": True}]
)
def test_odd_options_get_this_versions_own_answer(options):
    stock, text = zoo.transformers("smollm2"), corpus.prose(1, 5000)
    dropin = tokseam.accelerate(stock)
    for given in (text, [text]):
        assert outcome(dropin, given, **options) == outcome(stock, given, **options)


@pytest.mark.parametrize("name", ["_encode_plus", "_batch_encode_plus", "encode_plus"])
def test_an_override_anywhere_on_the_way_is_honoured(name):
    def shouting(self, *args, **options):
        result = getattr(super(mixin, self), name)(*args, **options)
        ids = result["input_ids"]
        (ids[0] if isinstance(ids[0], list) else ids).append(7)
        return result

    stock, text = zoo.transformers("smollm2"), corpus.prose(1, 5000)
    mixin = type("Mixin", (transformers.PreTrainedTokenizerFast,), {name: shouting})
    stock.__class__ = type("Mixed", (type(stock), mixin), {})
    expected = stock.encode(text)
    assert tokseam.StatefulTokenizer(stock).encode(text) == expected
    assert tokseam.accelerate(stock).encode(text) == expected


def test_a_feature_that_a_version_lacks_names_the_one_that_it_needs(monkeypatch):
    tokenizer = tokseam.StatefulTokenizer(zoo.transformers("smollm2"))
    if has("transformers", "5"):
        pretend(monkeypatch, "5.14.1")
    with pytest.raises(tokseam.MissingExtra, match=r"5\.20 or later .* sanitize_control_tokens"):
        tokenizer.encode_chat(CHAT[:1], sanitize_control_tokens=True)
    with pytest.raises(tokseam.MissingExtra, match=r"5\.15 or later .* ChatTokseam"):
        ChatTokseam(model="m", tokenizer=tokenizer, base_url=NOWHERE)
    assert tokenizer.encode_chat(CHAT[:1], sanitize_control_tokens=False)


@needs("transformers", "5.15")
def test_one_reply_format_that_a_version_lacks_takes_no_other_with_it(monkeypatch):
    def with_a_tool(name):
        options = {"chat_template_kwargs": {"chat_template": template(name)}, "base_url": NOWHERE}
        model = ChatTokseam(model="m", tokenizer=zoo.transformers("smollm2"), **options)
        return model.bind_tools([{"name": "read", "description": "Read.", "parameters": {}}])

    pretend(monkeypatch, "5.19.0")
    assert with_a_tool("gptoss").kwargs["tools"]
    with pytest.raises(tokseam.MissingExtra, match=r"5\.24 or later .* LFM2"):
        with_a_tool("lfm2_2_5")


@pytest.mark.parametrize(("hangs", "words"), [(False, "dropped the connection"), (True, "silent")])
def test_a_stream_that_breaks_off_is_a_model_error(hangs, words):
    def answer():
        connection, _ = server.accept()
        with connection:
            while b"max_tokens" not in connection.recv(65536):
                pass
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\ndata: ")
            if hangs:
                connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        options = {"max_tokens": 5, "max_retries": 0, "timeout": 1 if hangs else 60}
        url = f"http://127.0.0.1:{server.getsockname()[1]}/v1"
        model = TokseamLLM(model="m", tokenizer="cl100k_base", base_url=url, **options)
        with pytest.raises(tokseam.ModelError, match=words):
            model.invoke("Hi")


@pytest.mark.full_run
def test_a_local_model_answers_and_keeps_its_cache():
    model = TokseamLLM(model=zoo.SMOL, max_tokens=3, temperature=0)
    fresh = TokseamLLM(model=model.model, max_tokens=3, temperature=0, reuse_kv_cache=False)
    for prompt in ("The capital of France is", "The capital of France is Paris. That of Italy is"):
        assert model.invoke(prompt) == fresh.invoke(prompt) != ""


def test_providers_blocks_are_read_and_the_handler_saves(tmp_path):
    from langchain_core.language_models import FakeListChatModel

    summary = [{"type": "summary_text", "text": "Hm."}]
    blocks = [{"type": "reasoning", "id": "r", "summary": summary}, {"type": "text", "text": "A."}]
    source = {"type": "text", "media_type": "text/plain", "data": "A file."}
    asked, answered = to_openai(
        [
            HumanMessage([{"type": "document", "source": source}]),
            AIMessage(blocks, response_metadata={"model_provider": "openai"}),
        ]
    )
    assert asked["content"] == [{"type": "text", "text": "A file."}]
    assert (answered["content"], answered["reasoning_content"]) == ("A.", "Hm.")
    handler = TokseamCallbackHandler("cl100k_base", store=tmp_path)
    config = {"callbacks": [handler], "metadata": {"thread_id": "t"}}
    FakeListChatModel(responses=["Yes."]).invoke("Hi", config)
    assert handler.tokenizer.session("t").text == "Human: Hi\nAI: Yes."


@pytest.mark.skipif(has("transformers", "5.0"), reason="Only older versions have it.")
def test_the_private_hook_is_stateful():
    assert hasattr(transformers.PreTrainedModel, "_is_stateful")


@pytest.mark.skipif(has("langchain-core", "1.0"), reason="Only older versions lack it.")
def test_the_middleware_names_the_langchain_that_it_needs():
    with pytest.raises(tokseam.MissingExtra, match=r"langchain 1\.0 or later"):
        StableWindowMiddleware(1000)
