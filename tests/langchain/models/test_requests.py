"""What is sent to a server, and what comes of each way in which it can fail."""

import asyncio
import copy
import json
import pickle
import subprocess
import sys

import pytest
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core import exceptions as lc
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from pydantic import ValidationError

from tests.langchain.models.scripted import piece, reference, stateful
from tests.support import corpus, zoo
from tests.support.servers import HOST, free_port
from tokseam import InvalidInput, ModelError, StatefulTokenizer
from tokseam_langchain import ChatTokseam, TokseamLLM

TOO_LONG = "This model's maximum context length is 10 tokens. However, you requested 31 tokens."
SGLANG = "Input length (31 tokens) exceeds the maximum allowed length (10 tokens)."
FULL = "Context size has been exceeded."
HALF = f"data: {json.dumps(piece('Half'))}\n\n"
FAILURES = {
    "overflow": ((400, json.dumps({"message": TOO_LONG})), lc.ContextOverflowError, "Trim"),
    "SGLang's overflow": (
        [{"error": {"message": SGLANG, "code": 400}}],
        lc.ContextOverflowError,
        "Trim",
    ),
    "full pool": ((400, json.dumps({"error": {"message": FULL}})), lc.ModelAPIError, "Try again"),
    "400 in stream": (
        [{"error": {"message": "Bad", "code": 400}}],
        lc.ModelInvalidRequestError,
        "Bad",
    ),
    "400": ((400, '{"error": {"message": "Bad seed"}}'), lc.ModelInvalidRequestError, "Bad seed"),
    "401": ((401, "{}"), lc.ModelAuthenticationError, "api_key"),
    "404": ((404, "<html>"), lc.ModelNotFoundError, "/v1"),
    "429": ((429, "{}"), lc.ModelRateLimitError, "HTTP 429"),
    "503": ((503, "x" * 10**5), lc.ModelAPIError, r"HTTP 503: 'x{500}'"),
    "in stream": ([piece("Half"), {"error": {"message": "OOM"}}], lc.ModelAPIError, "OOM"),
    "unfinished": ([piece("Half")], lc.IncompleteStreamError, "before the reply"),
    "aborted": ([piece("Half", "abort")], lc.IncompleteStreamError, "before the reply"),
    "dropped": ((200, HALF, 100), lc.ModelConnectionError, "dropped"),
    "web page": ((200, "<html>"), lc.IncompleteStreamError, "before the reply"),
    "not JSON": ((200, "data: {oops\n\n"), lc.ModelError, "other than"),
    "chat chunk": ([{"choices": [{"delta": {}}]}], lc.ModelError, "other than"),
}


@pytest.fixture(params=[ChatTokseam, TokseamLLM])
def build(request, server):
    def build(**options):
        defaults = {"model": "served", "base_url": server.url, "tokenizer": stateful("smollm2")}
        return request.param(**{**defaults, "max_retries": 0, **options})

    return build


def text_of(reply):
    return getattr(reply, "content", reply)


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_failure_is_explained_and_leaves_the_session_as_it_was(build, server, failure):
    answer, kind, words = FAILURES[failure]
    session = stateful("smollm2").session()
    session.append("Before.")
    model = build(session=session)
    server.script += [answer, answer]
    with pytest.raises(kind, match=words) as raised:
        model.invoke("Hi")
    with pytest.raises(kind, match=words):
        await model.ainvoke("Hi")
    assert isinstance(raised.value, ModelError)
    assert session.text == "Before."
    server.say("Back.")
    assert text_of(model.invoke("Hi")) == "Back."
    assert session.text == reference("smollm2").decode(server.requests[-1]["prompt"]) + "Back."


@pytest.mark.parametrize("max_tokens", [None, 5])
async def test_a_dead_server_is_named_without_its_password(build, max_tokens):
    address = f"{HOST}:{free_port()}/v1"
    model = build(base_url=f"http://me:hunter2@{address}", max_tokens=max_tokens, api_key="hunter2")
    with pytest.raises(lc.ModelConnectionError, match=address) as raised:
        model.invoke("Hi")
    with pytest.raises(lc.ModelConnectionError, match=address):
        await model.ainvoke("Hi")
    assert "hunter2" not in f"{raised.value} {model!r} {model} {model._identifying_params}"


def test_a_silent_server_times_out(build, server):
    server.script.append(lambda body: server.released.wait(60) and [])
    with pytest.raises(lc.ModelTimeoutError, match="timeout"):
        build(timeout=0.2, max_tokens=5).invoke("Hi")


def test_a_busy_server_is_tried_again(build, server):
    server.script.append((503, "{}"))
    server.say("Now.")
    assert text_of(build(max_retries=1).invoke("Hi")) == "Now."


def test_a_stream_that_is_abandoned_leaves_the_session_as_it_was(build, server):
    server.say("One two three.")
    session = stateful("smollm2").session()
    stream = build().stream("Hi", session=session)
    assert text_of(next(stream)) == "One"
    stream.close()
    assert session.text == ""


def test_options_are_sent_and_a_call_overrides_them(build, server):
    model = build(temperature=0, seed=1, max_tokens=9, stop="X", model_kwargs={"top_k": 3})
    server.say("A")
    server.say("B")
    model.invoke("Hi")
    model.invoke("Hi", stop=["Y", ""], max_tokens=4, extra_body={"min_p": 0.1}, model="adapter")
    names = ("model", "temperature", "seed", "max_tokens", "stop", "top_k", "min_p", "top_p")
    assert [[request.get(name, "-") for name in names] for request in server.requests] == [
        ["served", 0, 1, 9, ["X"], 3, "-", "-"],
        ["adapter", 0, 1, 4, ["Y"], 3, 0.1, "-"],
    ]


def test_with_no_max_tokens_a_reply_may_fill_the_context(build, server):
    for cards in (None, [{"id": "other"}, {"id": "served", "max_model_len": 9000}]):
        server.cards = cards
        server.say("A")
        build().invoke("Hi")
    silent, told = server.requests
    assert silent["max_tokens"] == 4096
    assert 8900 < told["max_tokens"] + len(told["prompt"]) <= 9000


def test_openais_key_is_not_sent_to_another_server(build, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    for options in ({}, {"api_key": "mine"}):
        server.say("A")
        build(**options).invoke("Hi")
    assert server.keys == ["Bearer none", "Bearer mine"]


def test_nothing_else_that_is_meant_for_openai_is_sent_either(build, server, monkeypatch):
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    custom = ("Authorization: Bearer for-openai", "X-Gateway: for-openai", "user-agent: for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "\n".join(custom))
    model = build(api_key="mine")
    server.say("A"), server.say("B")
    model.invoke("Hi"), asyncio.run(model.ainvoke("Hi"))
    assert server.keys == ["Bearer mine"] * 2
    assert len(server.headers) == 3 and "for-openai" not in "".join(server.headers)


def test_a_cached_reply_is_not_given_for_another_prompts_ids(server):
    def key(**settings):
        tokenizer = zoo.transformers("smollm2")
        for name, value in settings.items():
            setattr(tokenizer, name, value)
        return ChatTokseam(model="m", base_url=server.url, tokenizer=tokenizer)._get_llm_string()

    changes = {"split_special_tokens": True, "sanitize_control_tokens": True, "bos_token": "a"}
    keys = [key(), key(), *(key(**{name: value}) for name, value in changes.items())]
    assert keys[0] == keys[1] and len(set(keys)) == 4


def test_one_model_serves_one_event_loop_after_another(build, server):
    model = build()
    for text in ("One", "Two", "Three"):
        server.say(text)
        assert text_of(asyncio.run(model.ainvoke("Hi"))) == text


def test_streaming_reports_each_piece_once(build, server):
    class Listener(BaseCallbackHandler):
        def on_llm_new_token(self, token, **more):
            heard.append(token)

    heard, config = [], {"callbacks": [Listener()]}
    for _ in range(3):
        server.say("One two")
    build().invoke("Hi", config)
    build(streaming=True).invoke("Hi", config)
    list(build().stream("Hi", config))
    assert list(filter(None, heard)) == ["One", " two"] * 2


def test_the_cache_tells_settings_apart(build, server):
    cache = InMemoryCache()
    variants = [{}, {"model": "b"}, {"seed": 1}, {"stop": ["x"]}, {"max_tokens": 3}]
    for number in range(len(variants)):
        server.say(str(number))
    for _ in range(2):
        replies = [text_of(build(cache=cache, **options).invoke("Hi")) for options in variants]
        assert replies == list("01234")


def test_copies_work(build, server):
    model = build(seed=1)
    server.say("A")
    model.invoke("Hi")
    configurable = model.configurable_fields(seed=ConfigurableField("seed"))
    for twin in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        model.model_copy(update={"seed": 2}),
        configurable.with_config(configurable={"seed": 3}),
    ):
        server.say("A")
        assert text_of(twin.invoke("Hi")) == "A"
    assert [request["seed"] for request in server.requests] == [1, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base_url": "localhost:8000"}, "base_url"),
        ({"base_url": ""}, "base_url"),
        ({"base_url": f"http://{HOST}:port/v1"}, "base_url"),
        ({"model": object()}, "served name"),
        ({"model": object(), "base_url": None}, "causal language model"),
        ({"tokenizer": 3}, "transformers tokenizer"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temprature": 0}, "temprature"),
    ],
)
def test_bad_options_are_named(build, options, words):
    with pytest.raises((InvalidInput, ValidationError), match=words):
        build(**options)


def test_a_folder_with_no_model_is_named(build, tmp_path):
    with pytest.raises(InvalidInput, match="Pass tokenizer"):
        build(model=tmp_path, tokenizer=None)
    with pytest.raises(InvalidInput, match="pass base_url"):
        build(model=tmp_path, base_url=None)


@pytest.mark.parametrize("options", [{"max_tokens": -1}, {"session": "name"}, {"n": 2}])
def test_bad_options_of_a_call_are_named_and_nothing_is_sent(build, server, options):
    with pytest.raises(InvalidInput, match=f"^{next(iter(options))} "):
        build().invoke("Hi", **options)
    assert not server.requests


def test_an_image_is_refused_rather_than_dropped(chat):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(InvalidInput, match="image"):
        chat().invoke([HumanMessage([{"type": "text", "text": "What is it?"}, image])])


def test_a_server_that_reports_no_usage_gets_none_made_up(chat, server):
    server.script.append([piece("A", "stop")])
    assert chat().invoke("Hi").usage_metadata is None


def test_each_turn_encodes_only_what_is_new(server):
    tok, history = StatefulTokenizer(reference("smollm2")), []
    model = ChatTokseam(model="served", base_url=server.url, tokenizer=tok)
    for turn in range(4):
        history.append({"role": "user", "content": corpus.prose(turn, 200 if turn else 50_000)})
        server.say("Yes.")
        before = tok.stats().chars_encoded
        reply = model.invoke(history)
        assert server.requests[-1]["prompt"] == reference("smollm2").apply_chat_template(
            history, add_generation_prompt=True, return_dict=False
        )
        assert turn == 0 or tok.stats().chars_encoded - before < 5000
        history.append({"role": "assistant", "content": reply.content})


def test_an_llm_sends_one_bos_and_never_truncates(server):
    tokenizer = zoo.load("mistral_v1")
    expected = tokenizer.encode("One two three four").ids
    tokenizer.enable_truncation(3)
    llm = TokseamLLM(model="served", base_url=server.url, tokenizer=tokenizer)
    server.say("A b")
    server.say("C")
    result = llm.generate(["One two three four", "Five"])
    assert server.requests[0]["prompt"] == expected == llm.get_token_ids("One two three four")
    assert [reply.text for (reply,) in result.generations] == ["A b", "C"]
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    assert result.llm_output["token_usage"] == usage


def test_an_empty_prompt_is_refused(server):
    llm = TokseamLLM(model="served", base_url=server.url, tokenizer=stateful("smollm2"))
    with pytest.raises(InvalidInput, match="no tokens"):
        llm.invoke("")


def test_a_served_model_needs_no_torch(server):
    server.say("Hello.")
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "from tokseam_langchain import ChatTokseam, TokseamLLM\n"
        "print(ChatTokseam(model=sys.argv[1], base_url=sys.argv[2]).invoke('Hi').content)\n"
        "TokseamLLM(model=sys.argv[1])"
    )
    command = [sys.executable, "-c", program, zoo.SMOL, server.url]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "Hello.\n"
    assert "A local model needs PyTorch" in result.stderr


def as_vllm(server, context):
    """An adapter beside its model, on a server that refuses what its context cannot hold."""
    adapter = {"id": "adapter", "parent": "served", "max_model_len": None, "owned_by": "vllm"}
    server.cards = [adapter, {"id": "served", "max_model_len": context, "owned_by": "vllm"}]

    def answer(body):
        fits = len(body["prompt"]) + body["max_tokens"] <= context
        return [piece("A", "stop")] if fits else (400, json.dumps({"message": TOO_LONG}))

    server.script[:] = [answer] * 9


@pytest.mark.parametrize("name", ["served", "adapter"])
@pytest.mark.parametrize("is_async", [False, True])
def test_the_default_max_tokens_follows_a_server_through_restarts(build, server, name, is_async):
    model = build(model=name)
    ask = (lambda text: asyncio.run(model.ainvoke(text))) if is_async else model.invoke
    for context, text in ((9000, "Hi"), (2000, "Hi"), (5000, "word " * 3000)):
        as_vllm(server, context)
        assert text_of(ask(text)) == "A"
        assert server.requests[-1]["max_tokens"] + len(server.requests[-1]["prompt"]) == context
    server.requests.clear()
    with pytest.raises(lc.ContextOverflowError):
        ask("word " * 6000)
    assert len(server.requests) == 1


def test_max_completion_tokens_limits_the_reply_however_it_is_given(build, server):
    limit = {"max_completion_tokens": 5}
    for options, call in (
        ({"max_tokens": 9}, limit),
        ({"model_kwargs": limit}, {}),
        ({}, {"max_tokens": 5, "extra_body": {"max_completion_tokens": 50}}),
        ({"model_kwargs": {"max_tokens": 9}}, {"extra_body": limit}),
        ({"model_kwargs": {"max_completion_tokens": 9}}, {"max_tokens": 5}),
    ):
        server.say("A")
        build(**options).invoke("Hi", **call)
        assert server.requests[-1]["max_tokens"] == 5
        assert "max_completion_tokens" not in server.requests[-1]


NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.mark.parametrize(
    ("family", "given", "variables"),
    [
        ("qwen3", NO_THINKING, {"enable_thinking": False}),
        ("qwen3", {"extra_body": NO_THINKING}, {"enable_thinking": False}),
        ("qwen3", {"reasoning_effort": "none"}, {"enable_thinking": False}),
        ("gptoss", {"reasoning_effort": "high"}, {"reasoning_effort": "high"}),
        ("gptoss", {"extra_body": {"reasoning_effort": "low"}}, {"reasoning_effort": "low"}),
    ],
)
def test_what_is_meant_for_the_template_reaches_it_and_is_counted(
    chat, server, family, given, variables
):
    def ids(**options):
        asked = [{"role": "user", "content": "Hi"}]
        return reference(family).apply_chat_template(
            asked, add_generation_prompt=True, return_dict=False, **options
        )

    for model in chat(family).bind(**given), chat(family, model_kwargs=given):
        server.say("A", family)
        model.invoke("Hi")
        assert server.requests[-1]["prompt"] == ids(**variables) != ids()
        assert not server.requests[-1].keys() & {"chat_template_kwargs", "reasoning_effort"}
        assert model.get_num_tokens_from_messages([HumanMessage("Hi")]) == len(ids(**variables))


def test_what_has_no_effect_is_named_in_a_warning_and_the_call_goes_on(chat, server):
    def sent(model, **options):
        server.say("A", "qwen3")
        model.invoke("Hi", **options)
        return server.requests[-1]

    plain = sent(chat("qwen3"))
    with pytest.warns(RuntimeWarning, match=r"^reasoning_effort"):
        assert sent(chat("qwen3"), reasoning_effort="low") == plain
    with pytest.warns(RuntimeWarning, match=r"^reasoning_effort"):
        assert sent(chat("qwen3", model_kwargs={"reasoning_effort": "low"})) == plain
    quiet = chat("qwen3", model_kwargs={"reasoning_effort": "none"})
    with pytest.warns(RuntimeWarning, match="contradicts"):
        assert sent(quiet, chat_template_kwargs={"enable_thinking": True}) == plain
    llm = TokseamLLM(model="m", base_url=server.url, tokenizer=stateful("qwen3"))
    with pytest.warns(RuntimeWarning, match=r"^chat_template_kwargs"):
        assert sent(llm, extra_body=NO_THINKING) == sent(llm)


def test_the_profile_has_the_servers_context_or_else_the_tokenizers(chat, server):
    model = chat("qwen3")
    assert not server.headers and "max_input_tokens" not in model.profile
    as_vllm(server, 3000)
    SummarizationMiddleware(model, trigger=("fraction", 0.8))
    assert (model.profile["max_input_tokens"], model.profile["tool_calling"]) == (3000, True)
    down = chat(base_url=f"http://{HOST}:{free_port()}/v1").profile
    assert (down["max_input_tokens"], down["tool_calling"]) == (8192, False)
    assert chat(profile={"max_input_tokens": 7}).profile == {"max_input_tokens": 7}


def test_a_screenshot_given_as_a_string_is_left_out_with_a_warning(chat, server):
    server.script.append([piece("Done.", "stop")])
    kind = {"type": "computer_call_output"}
    shot = ToolMessage("data:image/png;base64,AAAA", tool_call_id="c1", additional_kwargs=kind)
    with pytest.warns(RuntimeWarning, match="Media were left out"):
        chat().invoke([HumanMessage("Click."), shot])
