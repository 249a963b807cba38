"""`tokseam count` agrees with the stock tokenizer, however the file was saved."""

import io
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support import corpus, internals, small, zoo
from tests.support.cache import ROOT
from tests.support.templates import template
from tokseam import StatefulTokenizer
from tokseam._cli import files

TEXT = corpus.transcript(0, 3000) + "café 你好 \U0001f600\r\n"
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Café? \u2028 你好\nSecond line."},
    {"role": "assistant", "content": "Yes."},
]


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


@pytest.fixture(scope="module")
def smol():
    return StatefulTokenizer(zoo.transformers("smollm2"))


@pytest.fixture
def counted(command, monkeypatch, smol):
    """Counts with SmolLM2's tokenizer, which is loaded only once."""
    monkeypatch.setattr(StatefulTokenizer, "load", lambda *arguments, **options: smol)

    def run(name, data, *options):
        Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
        status, out, _ = command("count", name, "--json", *options)
        report = json.loads(out)
        return report["errors"][0]["message"] if status else report["tokens"]

    return run


@pytest.fixture(scope="module")
def stock():
    return zoo.transformers("smollm2")


@pytest.mark.full_run
def test_files_are_counted_and_added_up_past_one_that_fails(command):
    Path("a.txt").write_bytes(TEXT.encode())
    Path("empty").touch()
    tokens = len(zoo.load("bert").encode(TEXT).ids)
    status, out, err = command("count", "a.txt", "missing", ".", "empty", "-m", zoo.path("bert"))
    assert out.split() == [str(tokens), "a.txt", "2", "empty", str(tokens + 2), "total"]
    assert (status, err.count("\n")) == (1, 2)
    bare = command("count", "a.txt", "--no-special-tokens", "-m", zoo.path("bert"))
    assert bare.out == f"{tokens - 2}  a.txt\n"


def test_standard_input_and_the_default_model(command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert command("count", "-").out == f"{len(zoo.tiktoken('o200k_base').encode(TEXT))}  -\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_the_encoding_does_not_change_the_count(counted, stock, encoding, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 7)  # So that characters straddle the reads.
    assert counted("a.txt", TEXT.encode(encoding)) == len(stock.encode(TEXT))
    assert counted("a.jsonl", lines(CHAT).encode(encoding)) == counted("b.jsonl", lines(CHAT))


def test_another_encoding_must_be_named(counted, stock):
    data = "one\ncafé".encode("cp1252")
    assert "line 2 is not utf-8" in counted("a.txt", data)
    assert counted("a.txt", data, "--encoding", "cp1252") == len(stock.encode("one\ncafé"))
    assert "not a text encoding" in counted("a.txt", data, "--encoding", "hex")


@pytest.mark.parametrize(
    ("data", "times"),
    [
        (json.dumps(CHAT), 1),
        (json.dumps({"model": "m", "messages": CHAT}, indent=2).replace("\n", "\r\n"), 1),
        (json.dumps({"system": CHAT[0]["content"], "messages": CHAT[1:]}), 1),
        (lines(CHAT), 1),
        ("\r\n" + lines(CHAT).replace("\n", "\r\n \r\n"), 1),
        (lines(CHAT).replace("\n", "\r").rstrip(), 1),
        (("\ufeff" + lines([{"messages": CHAT}])) * 3, 3),
        (lines([CHAT, CHAT]), 2),
        (json.dumps([{"messages": CHAT}] * 2), 2),
        ("\n", 0),
    ],
)
def test_a_chat_log_in_any_layout_counts_as_its_template_does(counted, stock, data, times):
    assert counted("log.JSON", data) == times * len(
        stock.apply_chat_template(CHAT, return_dict=False)
    )


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (lines(CHAT)[:-5], "line 3, column"),
        (lines(CHAT) + "\n" + lines([{"content": "a"}]), "line 5 holds no messages"),
        (lines([*CHAT, {"messages": CHAT}]), "line 4: single messages are mixed"),
        (json.dumps([*CHAT, {"content": "a"}]), 'message 4 has no "role"'),
        (lines([{"role": "user", "text": "a"}]), 'neither "content"'),
        (lines([{"role": "user", "content": 3}]), '"content" must be'),
        (lines([{"role": "user", "content": [{"type": "image_url"}]}]), "not text"),
        ('{"role": "user", "content": "a", "content": "b"}', "twice"),
        ('{"role": "user", "content": "\\ud83d"}', "surrogate"),
        ('{"name": "package"}', "--format text"),
        ("[" * 100_000, "nested"),
    ],
)
def test_a_broken_log_names_the_place_and_the_cause(counted, data, words):
    message = counted("log.jsonl", data)
    assert message.startswith("log.jsonl: ")
    assert words in message


def test_the_format_and_the_template_can_be_chosen(counted, stock):
    assert counted("a.json", lines(CHAT), "--format=text") == len(stock.encode(lines(CHAT)))
    Path("t.jinja").write_text("{{ messages[-1].content }}", encoding="utf-8-sig")
    options = ["--format=chat", "--chat-template=t.jinja"]
    assert counted("a.log", lines(CHAT), *options) == len(stock.encode("Yes."))


def test_without_a_template_the_content_is_counted_and_called_so(command, monkeypatch):
    internals.load_for_any_name(monkeypatch, small.encoding())
    messages = corpus.messages(0, 5)
    Path("a.json").write_text(json.dumps(messages))
    texts = [m["content"] for m in messages] + [*messages[2]["tool_calls"][0]["function"].values()]
    _, out, err = command("count", "a.json", "--json")
    (row,) = json.loads(out)["files"]
    assert (row["tokens"], row["kind"]) == (sum(len(small.ids(t)) for t in texts), "chat content")
    assert "no chat template" in err


def test_long_work_shows_a_bar_only_on_a_terminal(command, monkeypatch):
    internals.load_for_any_name(monkeypatch, small.encoding())
    text = corpus.prose(0, 1_200_000)
    Path("long.txt").write_bytes(text.encode())
    assert command("count", "long.txt") == (0, f"{len(small.ids(text))}  long.txt\n", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "100%" in command("count", "long.txt").err


LOGS = sorted((ROOT / "tests/data/logs").iterdir())


@pytest.mark.parametrize("log", LOGS, ids=lambda log: log.name)
def test_every_format_counts_as_the_same_conversation(counted, stock, log):
    messages = json.loads((log.parent / "openai.json").read_text())["messages"]
    messages[2]["content"] = ""
    messages = messages[log.name == "enveloped.jsonl" :]
    Path("t.jinja").write_text(template("qwen3"))
    ids = stock.apply_chat_template(messages, chat_template=template("qwen3"), return_dict=False)
    assert counted(log.name, log.read_bytes(), "--chat-template=t.jinja") == len(ids)


WORDS = "word " * 500
FUNCTION = {"name": "f", "description": WORDS}


@pytest.mark.parametrize(
    "log",
    [
        [{"role": "assistant", "function_call": {"name": "f", "arguments": WORDS}}],
        [{"role": "assistant", "content": None, "reasoning": WORDS}],
        [{"role": "assistant", "refusal": WORDS}],
        {"messages": CHAT[2:], "functions": [FUNCTION]},
        {"conversations": [], "tools": json.dumps([FUNCTION])},
        {"contents": "Hi", "config": {"tools": [{"function_declarations": [FUNCTION]}]}},
        {"input": WORDS},
        [
            {"type": "event", "payload": {"type": "note", "text": WORDS}},
            *[{"payload": {"type": "function_call_output", "call_id": "c", "output": WORDS}}],
        ],
    ],
    ids=range(8),
)
def test_text_counts_wherever_it_stands(command, log):
    Path("a.json").write_text(json.dumps(log))
    assert 500 <= json.loads(command("count", "a.json", "--json").out)["tokens"] < 540


def test_what_is_not_counted_is_said(command, counted):
    assert "no place for tool calls" in command("count", LOGS[0]).err
    assert "hold no message were not counted: 1" in command("count", LOGS[1]).err


@pytest.mark.full_run
@pytest.mark.parametrize(("name", "ends"), [("llama3", "llama3"), ("mistral", "mistral_v3")])
def test_a_template_over_a_tokenizer_json_takes_bos_and_eos(command, name, ends):
    stock = zoo.transformers(ends)
    ids = stock.apply_chat_template(CHAT[1:], chat_template=template(name), return_dict=False)
    Path("t.jinja").write_text(template(name))
    Path("a.json").write_text(json.dumps(CHAT[1:]))
    shutil.copy(zoo.path(ends), "tokenizer.json")
    count = partial(command, "count", "a.json", "-m", "tokenizer.json", "--chat-template=t.jinja")
    assert "Pass --bos-token" in count().err
    expected = (0, f"{len(ids)}  a.json  (chat, messages: 2)\n", "")
    assert count("--bos-token", stock.bos_token, "--eos-token", stock.eos_token) == expected
    config = {"bos_token": {"content": stock.bos_token}, "eos_token": stock.eos_token}
    Path("tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert count() == expected


@pytest.mark.parametrize("text", [lines(CHAT), *(log.read_text() for log in LOGS), "[1] role: a"])
def test_standard_input_that_looks_like_a_chat_log_gets_a_hint(command, monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    _, out, err = command("count", "-")
    assert out == f"{len(zoo.tiktoken('o200k_base').encode(text))}  -\n"
    assert ("--format chat" in err) == (text != "[1] role: a")


def test_a_count_by_role_adds_up(command, counted, stock):
    hidden, shown = ({**CHAT[2], "reasoning": WORDS + end} for end in "ab")
    chat = {"messages": [*CHAT[:2], hidden, CHAT[1], shown], "tools": corpus.TOOLS}
    Path("a.json").write_text(json.dumps(chat))
    Path("t.jinja").write_text(template("qwen3"))
    options = "count", "a.json", "--chat-template=t.jinja", "--by-role"
    (row,) = json.loads(command(*options, "--json").out)["files"]
    roles = row["roles"]
    assert sum(roles.values()) == row["tokens"] and min(roles.values()) > 0
    assert roles["user"] == 2 * len(stock.encode(CHAT[1]["content"]))
    assert 500 < roles["assistant"] < 520 and roles["(tool schemas)"] > 100
    assert f"{roles['user']}    user\n" in command(*options).out


def test_the_largest_messages(command, counted, stock):
    chat = [*CHAT[:2], {"role": "assistant", "content": WORDS}, CHAT[1]]
    Path("a.json").write_text(json.dumps(chat))
    (row,) = json.loads(command("count", "a.json", "--largest=2", "--json").out)["files"]
    first, second = row["largest"]
    whole = len(stock.encode(f"<|im_start|>assistant\n{WORDS}<|im_end|>\n"))
    assert (first["index"], first["role"], first["tokens"]) == (2, "assistant", whole)
    assert second["tokens"] < 50
    assert "message 2: assistant\n" in command("count", "a.json", "--largest=1").out
    Path("t.jinja").write_text("{{ messages|map(attribute='content')|join }}")
    status, _, error = command("count", "a.json", "--largest=1", "--chat-template=t.jinja")
    assert status == 1 and "cannot be mapped" in error


def test_the_largest_messages_bring_no_warning_about_masks(command, counted):
    chat = [CHAT[1], {**CHAT[2], "reasoning_content": "Hm."}] * 2
    Path("a.json").write_text(json.dumps(chat))
    Path("t.jinja").write_text(template("qwen3"))
    status, _, error = command("count", "a.json", "--largest=1", "--chat-template=t.jinja")
    assert status == 0 and "training_samples" not in error


ASK = {"role": "user", "content": "Which shelf?"}
GOOD, BAD = ({"role": "assistant", "content": text} for text in ("The top one.", "No."))


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": [ASK], "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": ASK["content"], "chosen": GOOD["content"], "rejected": BAD["content"]},
        {"chosen": [ASK, GOOD], "rejected": [ASK, BAD]},
        {"prompt": "", "messages": [ASK, GOOD], "chosen": [ASK, GOOD], "rejected": [ASK, BAD]},
        {"input": {"messages": [ASK]}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
        {
            "conversations": [{"from": "human", "value": ASK["content"]}],
            "chosen": {"from": "gpt", "value": GOOD["content"]},
            "rejected": {"from": "gpt", "value": BAD["content"]},
        },
    ],
    ids=range(6),
)
def test_a_preference_pair_is_two_conversations(counted, stock, record):
    both = [stock.apply_chat_template([ASK, answer], return_dict=False) for answer in (GOOD, BAD)]
    assert counted("a.jsonl", lines([record])) == sum(map(len, both))


@pytest.mark.parametrize(
    "record",
    [
        {"custom_id": "a", "method": "POST", "url": "/v1", "body": {"messages": [ASK, GOOD]}},
        {"custom_id": "a", "body": {"model": "m", "input": [ASK, GOOD]}},
        {"custom_id": "a", "params": {"model": "m", "messages": [ASK, GOOD]}},
        {"key": "a", "request": {"contents": [ASK, GOOD]}},
        {"recordId": "a", "modelInput": {"anthropic_version": "v", "messages": [ASK, GOOD]}},
        {"prompt": [ASK], "completion": [GOOD]},
        {"instruction": ASK["content"], "output": GOOD["content"]},
    ],
    ids=range(7),
)
def test_batch_files_and_instruction_sets_are_read(counted, command, stock, record):
    ids = stock.apply_chat_template([ASK, GOOD], return_dict=False)
    assert counted("a.jsonl", lines([record] * 2)) == 2 * len(ids)
    assert command("count", "a.jsonl").err == ""


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [ASK], "toolConfig": {"tools": [{"toolSpec": FUNCTION}]}},
        {"instruction": "Go.", "input": "Now.", "output": "Yes.", "history": [["Hi", WORDS]]},
        {"contents": {"parts": [{"text": WORDS}]}},
    ],
    ids=range(3),
)
def test_text_beside_the_messages_counts(command, record):
    Path("a.json").write_text(json.dumps(record))
    assert 500 <= json.loads(command("count", "a.json", "--json").out)["tokens"] < 540


def test_keys_whose_text_was_not_counted_are_named(counted, command):
    record = {"messages": [{**ASK, "aside": WORDS}], "chosen": WORDS, "seed": 1}
    counted("a.json", json.dumps(record))
    error = command("count", "a.json").err
    assert "not counted: 'chosen', 'aside'." in error and "word" not in error
    Path("t.jinja").write_text("{% for m in messages %}{{ m.content }}{{ m.aside }}{% endfor %}")
    assert "not counted: 'chosen'." in command("count", "a.json", "--chat-template=t.jinja").err


def test_an_image_in_an_answer_is_left_out_with_a_warning(counted, command):
    shown = {**GOOD, "content": [{"type": "text", "text": GOOD["content"]}, {"type": "image"}]}
    plain = counted("a.json", json.dumps({"messages": [ASK], "chosen": GOOD, "rejected": BAD}))
    assert plain == counted(
        "a.json", json.dumps({"messages": [ASK], "chosen": shown, "rejected": BAD})
    )
    assert "Media were left out" in command("count", "a.json").err
