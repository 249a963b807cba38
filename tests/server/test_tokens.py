"""/tokenize and /detokenize give the stock tokenizer's answers, in vLLM's form."""

import json

import pytest

from tests.server import vllm_requests
from tests.server.service import metric, refusal
from tests.support import corpus, internals, zoo
from tests.support.stock_work import watching
from tests.support.templates import template, with_own_chat
from tokseam import StatefulTokenizer

CHAT = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi, I am"}]
TEMPLATE = "{{ greeting }}{% for m in messages %}[{{ m.content }}]{% endfor %}{{ tools | tojson }}"
JSON = {"Content-Type": "application/json"}


def tokens(client, **body):
    return client.post("/tokenize", json=body).raise_for_status().json()["tokens"]


def test_a_prompt_goes_there_and_back(client, stock):
    text = corpus.transcript(1, 20_000) + "<|im_end|> 你好 \U0001f600"
    body = {"model": "smol", "prompt": text, "return_token_strs": True}
    ids = stock.encode(text)
    assert client.post("/tokenize", json=body).json() == {
        "count": len(ids),
        "max_model_len": stock.model_max_length,
        "tokens": ids,
        "token_strs": stock.convert_ids_to_tokens(ids),
    }
    assert client.post("/detokenize", json={"tokens": ids}).json() == {"prompt": text}


def test_a_prompt_is_framed_unless_asked_and_never_truncated(serve):
    reference, text = zoo.load("bert"), corpus.prose(2, 3000)
    framed, bare = (reference.encode(text, add_special_tokens=add).ids for add in (True, False))
    reference.enable_truncation(16)
    client = serve(StatefulTokenizer(reference), max_model_len=77, chat_template="a")
    assert tokens(client, prompt=text) == framed != bare
    assert tokens(client, prompt=text, add_special_tokens=False) == bare
    answer = client.post("/tokenize", json={"prompt": "a", "return_token_strs": True}).json()
    assert (answer["max_model_len"], answer["token_strs"]) == (77, ["[CLS]", "a", "[SEP]"])


def test_tiktoken_is_served_too(serve):
    encoding = zoo.tiktoken("r50k_base")
    client = serve(StatefulTokenizer(encoding))
    answer = client.post("/tokenize", json={"prompt": "one 语", "return_token_strs": True}).json()
    assert answer["tokens"] == encoding.encode("one 语")
    assert (answer["token_strs"][0], answer["max_model_len"]) == ("one", None)
    assert refusal(client.post("/detokenize", json={"tokens": [60000]})) == (400, "tokens[0]")
    assert refusal(client.post("/tokenize", json={"messages": CHAT})) == (400, "messages")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_generation_prompt": False},
        {"add_generation_prompt": False, "continue_final_message": True},
    ],
)
def test_messages_go_through_the_chat_template(client, stock, options):
    expected = stock.apply_chat_template(
        CHAT, return_dict=True, **{"add_generation_prompt": True, **options}
    )
    assert tokens(client, messages=CHAT, **options) == expected["input_ids"]


def test_openai_text_parts_are_read_as_their_text(client):
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    assert tokens(client, messages=parts) == tokens(client, messages=CHAT[:1])


def test_a_template_comes_from_the_operator_or_a_trusted_request(serve, stock):
    body = {"messages": CHAT, "tools": corpus.TOOLS, "chat_template_kwargs": {"greeting": "Yo"}}
    expected = stock.apply_chat_template(
        CHAT, tools=corpus.TOOLS, chat_template=TEMPLATE, greeting="Yo", return_dict=True
    )["input_ids"]
    assert tokens(serve(chat_template=TEMPLATE), **body) == expected
    trusting = serve(trust_request_chat_template=True)
    assert tokens(trusting, **body, chat_template=TEMPLATE) == expected


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("tokenize", {}, "prompt"),
        ("tokenize", [], "body"),
        ("tokenize", {"prompt": 3}, "prompt"),
        ("tokenize", {"prompt": "secret \ud83d"}, "prompt"),
        ("tokenize", {"prompt": "secret", "messages": CHAT}, "prompt"),
        ("tokenize", {"prompt": "secret", "add_special_tokens": "maybe"}, "add_special_tokens"),
        ("tokenize", {"messages": "secret"}, "messages"),
        ("tokenize", {"messages": []}, "messages"),
        ("tokenize", {"messages": [*CHAT, "secret"]}, "messages[2]"),
        ("tokenize", {"messages": [{"content": "secret"}]}, "messages[0].role"),
        ("tokenize", {"messages": [{"role": "user", "content": 3}]}, "messages[0].content"),
        ("tokenize", {"messages": [{"role": "user", "content": "\ud83d"}]}, "messages"),
        (
            "tokenize",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0]",
        ),
        ("tokenize", {"messages": CHAT, "continue_final_message": True}, "continue_final_message"),
        ("tokenize", {"messages": CHAT, "chat_template": TEMPLATE}, "chat_template"),
        (
            "tokenize",
            {"messages": CHAT, "chat_template_kwargs": {"chat_template": TEMPLATE}},
            "chat_template_kwargs",
        ),
        ("detokenize", {}, "tokens"),
        ("detokenize", {"tokens": [1, -1]}, "tokens[1]"),
        ("detokenize", {"tokens": [1, 1.5]}, "tokens[1]"),
        ("detokenize", {"tokens": [1, 1, 10**6]}, "tokens[2]"),
        ("detokenize", {"tokens": [2**70]}, "tokens[0]"),
    ],
)
def test_a_bad_request_names_its_field_and_does_not_echo_the_text(client, route, body, field):
    response = client.post(route, content=json.dumps(body), headers=JSON)
    assert refusal(response) == (400, field)
    assert "secret" not in response.text


@pytest.mark.parametrize("content", [b'{"prompt": ', b"", b"\xff\xfe\x00", b"[" * 100_000])
def test_a_body_that_is_not_json_is_refused(client, content):
    assert refusal(client.post("/tokenize", content=content, headers=JSON)) == (400, "body")


def test_a_missing_content_type_is_named(client):
    assert "Content-Type" in client.post("/tokenize", data={"prompt": "a"}).text


def test_another_model_is_not_answered_for(client):
    for route, body in (("tokenize", {"prompt": "a"}), ("detokenize", {"tokens": [1]})):
        assert refusal(client.post(route, json={"model": "other", **body})) == (404, "model")


def test_metrics_count_reuse_latency_and_memory(serve):
    client = serve(StatefulTokenizer(zoo.tiktoken("r50k_base")))
    text = corpus.prose(3, 50_000)
    tokens(client, prompt=text)
    tokens(client, prompt=text + " More.")
    client.get("/made/up")
    assert 49_000 < metric(client, "tokseam_chars_reused_total") <= 50_000
    assert 50_000 < metric(client, "tokseam_chars_encoded_total") < 51_000
    assert metric(client, "tokseam_request_seconds_count", route="/tokenize") == 2
    assert metric(client, "tokseam_requests_total", route="other", status="404") == 1
    assert metric(client, "tokseam_memory_bytes") > 50_000
    assert metric(client, "tokseam_fallbacks_total") == 0


def test_metrics_count_mismatches_and_fallbacks(serve, monkeypatch):
    encoding = zoo.tiktoken("r50k_base")
    tok = StatefulTokenizer(encoding, verify=1.0)
    client = serve(tok)
    internals.give_wrong_ids_for_short_texts(monkeypatch)
    for _ in range(2):
        assert tokens(client, prompt="one two") == encoding.encode("one two")
    assert metric(client, "tokseam_mismatches_total") == 1
    assert metric(client, "tokseam_fallbacks_total") == 1


def test_the_schema_lists_the_routes(client):
    assert {"/tokenize", "/sessions/append"} < client.get("/openapi.json").json()["paths"].keys()


def test_a_class_with_its_own_chat_code_gets_its_own_ids_or_a_refusal(serve):
    stock, messages = with_own_chat(prefix=[7]), [{"role": "user", "content": "Hi"}]
    client = serve(StatefulTokenizer(stock))
    right = stock.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert tokens(client, messages=messages) == right
    for route, more in (
        ("/tokenize", {"add_special_tokens": True}),
        ("/sessions/update", {"session": "a"}),
    ):
        refusal = client.post(route, json={"messages": messages, **more})
        assert refusal.status_code == 400 and "its own apply_chat_template" in refusal.text


def test_messages_in_another_format_have_the_same_ids(client):
    gemini = [{"parts": [{"text": "Hello"}]}, {"role": "model", "parts": [{"text": "Hi, I am"}]}]
    assert tokens(client, messages=gemini) == tokens(client, messages=CHAT)
    block = {"type": "json", "json": {"found": "apricots"}}
    as_block, as_text = ([{"role": "user", "content": c}] for c in ([block], json.dumps(block)))
    assert tokens(client, messages=as_block) == tokens(client, messages=as_text)


@pytest.mark.filterwarnings("ignore:The chat template has no place")
def test_what_vllm_answers_is_answered_alike(serve):
    client, compared = serve(trust_request_chat_template=True), 0
    recorded = json.loads(vllm_requests.RECORDED.read_bytes())
    for name, route, body in vllm_requests.requests(vllm_requests.RECORDED_FOR):
        if recorded[name] and not name.startswith(vllm_requests.ON_PURPOSE):
            assert vllm_requests.answer_of(client, route, body) == recorded[name], name
            compared += 1
    assert compared > 250


@pytest.mark.parametrize(
    ("name", "family", "kept"),
    [
        ("broken arguments", "qwen3", '"Os'),
        ("reasoning_content", "qwen3", "Hm."),
        ("system later", "gptoss", "Be brief."),
        ("call with text", "llama3_1", "Looking."),
        ("developer later", "idefics3", "Be kind."),
        ("two users", "gemma3", "Hello\n\nHello"),
    ],
)
def test_what_vllm_would_drop_or_refuse_is_kept(serve, stock, name, family, kept):
    ids = tokens(serve(chat_template=template(family)), **vllm_requests.CHATS[name])
    assert kept in stock.decode(ids)


def test_it_describes_its_model_and_its_tokenizer(serve, stock):
    (card,) = serve().get("/v1/models").json()["data"]
    assert (card["id"], card["object"], card["max_model_len"]) == ("smol", "model", 8192)
    info = serve(chat_template=TEMPLATE).get("/tokenizer_info").json()
    assert (info["eos_token"], info["chat_template"]) == (stock.eos_token, TEMPLATE)
    assert not [key for key in info if key.endswith("_file")]
    bare = serve(StatefulTokenizer(zoo.tiktoken("r50k_base"))).get("/tokenizer_info").json()
    assert (bare["tokenizer_class"], bare["eos_token"]) == ("Encoding", None)


def test_the_context_length_is_the_models_before_the_tokenizers(serve, stock, tmp_path):
    stock.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama", "max_position_embeddings": 77}')
    client = serve(StatefulTokenizer.from_pretrained(tmp_path))
    assert client.post("/tokenize", json={"prompt": "a"}).json()["max_model_len"] == 77


@pytest.mark.parametrize("engine", ["reference", "fast"])
def test_a_stretch_with_no_cut_is_refused_past_its_limit_however_it_arrives(serve, engine):
    reference = zoo.transformers("smollm2")
    client = serve(StatefulTokenizer(reference, engine=engine), max_stretch=30_000)
    around = corpus.prose(1, 50_000)
    assert tokens(client, prompt=around + "7" * 25_000) == reference.encode(around + "7" * 25_000)
    too_long = around + "7" * 31_000 + around
    with watching() as encoded:
        for body in {"prompt": too_long}, {"messages": [{"role": "user", "content": too_long}]}:
            assert refusal(client.post("/tokenize", json=body)) == (413, next(iter(body)))
    assert encoded == [] or (engine == "fast" and max(encoded) < len(too_long) - 30_000)
    change = {"session": "a", "text": "7" * 20_000}
    answers = [client.post("/sessions/append", json=change) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 413]
    assert "--max-stretch" in answers[1].text
    assert client.post("/sessions/get", json={"session": "a"}).json()["count"] == 20_000


def test_text_on_which_the_library_gives_up_is_refused(serve):
    client = serve(StatefulTokenizer(zoo.tiktoken("o200k_base")))
    response = client.post("/tokenize", json={"prompt": " " * 1_000_001 + "a"})
    assert refusal(response) == (400, "prompt")


def test_a_tools_flags_are_read_as_vllm_reads_them(serve):
    client = serve(chat_template=TEMPLATE)

    def ids(yes, no):
        tool = {"function": {"name": "f", "strict": yes}, "defer_loading": no}
        return tokens(client, messages=CHAT, tools=[tool])

    assert ids("yes", 0) == ids(True, False) != ids(False, False)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("add_special_tokens", None),
        ("reasoning_effort", "SECRET"),
        ("documents", [{"SECRET": 1}]),
        ("tools", [{"function": {"name": "f", "strict": "SECRET"}}]),
    ],
)
@pytest.mark.filterwarnings("ignore:The chat template has no place for tools,")
def test_a_value_that_vllm_refuses_is_answered_and_logged_once(client, caplog, field, value):
    expected = tokens(client, messages=CHAT, add_special_tokens="no", reasoning_effort="low")
    assert not caplog.messages
    for _ in range(2):
        assert tokens(client, messages=CHAT, **{field: value}) == expected
    (logged,) = caplog.messages
    assert field in logged and "SECRET" not in logged


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("/tokenize", {"prompt": "a", "add_special_tokens": "maybe"}, "add_special_tokens"),
        ("/tokenize", {"prompt": "a", "return_token_strs": 2}, "return_token_strs"),
        ("/tokenize", {"prompt": 1}, "prompt"),
        ("/detokenize", {"tokens": [1, 1.5]}, "tokens[1]"),
        ("/sessions/get", {"session": "s", "return_text": "no"}, "return_text"),
        ("/sessions/append", {"session": "s", "text": "a", "ttl": True}, "ttl"),
        ("/sessions/replace", {"session": "s", "text": "a", "start": False, "end": 0}, "start"),
        (
            "/sessions/update",
            {"session": "s", "messages": CHAT, "add_generation_prompt": "no"},
            "add_generation_prompt",
        ),
        ("/v1/embeddings", {"input": "a", "dimensions": True}, "dimensions"),
    ],
)
def test_no_other_value_is_converted(client, route, body, field):
    assert refusal(client.post(route, json=body)) == (400, field)


def with_extra_fields(part=(), call=(), function=()):
    function = {"name": "scan", "arguments": "{}", **dict(function)}
    calls = [{"id": "c1", "type": "function", "function": function, **dict(call)}]
    return [
        {"role": "user", "content": [{"type": "text", "text": "Hello", **dict(part)}]},
        {"role": "assistant", "content": "", "tool_calls": calls},
    ]


@pytest.mark.parametrize("place", ["part", "call", "function"])
def test_text_in_an_extra_field_of_a_part_or_a_call_is_kept(serve, stock, place):
    client = serve(chat_template="{{ messages | tojson }}")
    noted = with_extra_fields(**{place: {"aside": "Mind the gap"}})
    assert stock.decode(tokens(client, messages=noted)).count("Mind the gap") == 1
    marked = with_extra_fields(**{place: {"index": 0, "cache_control": {"type": "ephemeral"}}})
    assert tokens(client, messages=marked) == tokens(client, messages=with_extra_fields())


def test_an_extra_field_gets_no_request_refused(serve):
    client = serve(chat_template="{{ messages | tojson }}")
    unreadable = {"role": "user", "task": "query"}
    assert tokens(client, messages=[*with_extra_fields(part={"aside": "Mind"}), unreadable])


def test_a_screenshot_given_as_a_string_is_left_out_with_a_warning(client):
    item = {"type": "computer_call_output", "call_id": "c1"}
    with pytest.warns(RuntimeWarning, match="Media were left out"):
        ids = tokens(client, messages=[*CHAT, {**item, "output": "data:image/png;base64,AAAA"}])
    assert ids == tokens(client, messages=[*CHAT, {**item, "output": ""}])


def test_tools_that_the_template_has_no_place_for_are_warned_of(client):
    tools = [{"type": "function", "function": {"name": "weather"}}]
    with pytest.warns(RuntimeWarning, match="no place for tools,"):
        assert tokens(client, messages=CHAT, tools=tools) == tokens(client, messages=CHAT)
