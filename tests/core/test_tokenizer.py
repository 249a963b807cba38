"""StatefulTokenizer's options, errors and behaviour under threads, forks and event loops."""

import asyncio
import copy
import enum
import json
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest

import tokseam
from tests.support import corpus, internals, zoo
from tests.support.hostile import stock
from tests.support.stock_work import encoded_by
from tokseam import InputTooLarge, InvalidInput, MissingExtra, StatefulTokenizer, TokenIds


def test_the_public_names():
    assert sorted(tokseam.__all__) == [
        *(
            "ChatMap",
            "InputTooLarge",
            "InvalidInput",
            "MissingExtra",
            "ModelError",
            "Patch",
            "PromptBreak",
            "PromptReport",
            "Session",
        ),
        *("SessionConflict", "SessionNotFound", "StatefulTokenizer", "Stats", "StoreError"),
        *(
            "TokenIds",
            "TokseamError",
            "accelerate",
            "install",
            "placeholders",
            "stats",
            "uninstall",
            "watch_prompts",
        ),
    ]


def test_importing_is_light():
    code = "import sys; from tokseam import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"torch", "transformers", "langchain_core", "llama_index", "tiktoken", "tokenizers"}
    assert "tokseam" in loaded
    assert not loaded & {*heavy, "redis", "typer", "fastokens", "openai"}


def test_one_example_by_hand(tok):
    assert tok.encode("hello world") == [15339, 1917]
    assert tok.decode([15339, 1917, 100257]) == "hello world<|endoftext|>"
    assert tok.decode(np.array([15339, 100257]), skip_special_tokens=True) == "hello"


@pytest.mark.full_run
def test_each_way_to_load():
    text = "Hello <|im_end|> 123"
    expected = zoo.transformers("smollm2").encode(text)
    assert StatefulTokenizer.from_pretrained(zoo.SMOL, verify=1.0).encode(text) == expected
    assert StatefulTokenizer.from_file(zoo.path("bert")).encode("hello") == [101, 7592, 102]
    by_model = StatefulTokenizer.from_tiktoken("gpt-4o")
    assert by_model.encode(text) == zoo.tiktoken("o200k_base").encode(text)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda tok: tok.encode(b"bytes"), "must be a str, not bytes"),
        (lambda tok: tok.count(None), "not NoneType"),
        (lambda tok: tok.encode_batch("abc"), "iterable of str, not str"),
        (lambda tok: tok.encode_batch(["a", 1]), r"texts\[1\]"),
        (lambda tok: list(tok.encode_stream(["a", 1])), "chunk must be a str"),
        (lambda tok: tok.encode_stream(5), "iterable"),
        (lambda tok: tok.decode(["a"]), "integers"),
        (lambda tok: tok.decode([-1]), "no token's id"),
        (lambda tok: tok.decode([10**8]), "no token's id"),
        (lambda tok: StatefulTokenizer("gpt2"), "from_pretrained"),
        (lambda tok: StatefulTokenizer(tok.reference, engine="quick"), "'quick'"),
        (lambda tok: StatefulTokenizer(tok.reference, verify=2), "verify"),
        (lambda tok: StatefulTokenizer(tok.reference, memory_limit=-1), "memory_limit"),
        (lambda tok: StatefulTokenizer.from_tiktoken("gpt-nope"), "'gpt-nope'"),
        (lambda tok: StatefulTokenizer.from_file("nowhere.json"), "nowhere.json"),
        (lambda tok: StatefulTokenizer.from_pretrained("/no/such/folder"), "/no/such/folder"),
    ],
)
def test_bad_input_names_its_cause(tok, call, cause):
    with pytest.raises(InvalidInput, match=cause):
        call(tok)


def test_a_missing_extra_is_named(monkeypatch, cl100k):
    monkeypatch.setitem(sys.modules, "fastokens", None)
    with pytest.raises(MissingExtra, match="'fast' extra"):
        StatefulTokenizer(cl100k, engine="fast")


def test_the_size_limit(cl100k):
    tok = StatefulTokenizer(cl100k, max_chars=10)
    assert tok.count("a" * 10)
    with pytest.raises(InputTooLarge, match="11 characters and the limit is 10"):
        tok.encode("a" * 11)
    with pytest.raises(InputTooLarge):
        list(tok.encode_stream("a" * 11))
    assert len(list(tok.encode_stream("a " * 20))) == 21


def test_a_str_subclass_counts_as_its_characters(tok, cl100k):
    class Role(str, enum.Enum):  # noqa: UP042 (its str() is not its text)
        USER = "the user"

    assert tok.encode(Role.USER) == cl100k.encode("the user")


def test_surrogates_follow_tiktoken(tok, cl100k):
    text = corpus.prose(1, 2000) + "\ud83d"
    for text in (text, text + "\ude00", text + " x"):  # noqa: B020
        assert tok.encode(text) == stock(cl100k, text)


def test_disabled_it_only_calls_the_reference(monkeypatch, cl100k):
    monkeypatch.setenv("TOKSEAM_DISABLE", "1")
    tok, text = StatefulTokenizer(cl100k), corpus.prose(1, 3000)
    session = tok.session()
    assert "TOKSEAM_DISABLE" in tok.route
    assert encoded_by(tok.encode, text) == encoded_by(tok.encode, text) == 3000
    assert encoded_by(session.append, text) + encoded_by(session.append, "!") == 6001
    assert [*tok.encode_stream([text, "!"])] == [session.ids] == [stock(cl100k, text + "!")]


@pytest.mark.parametrize("way", ["encode", "batch", "stream", "session"])
def test_verify_catches_wrong_ids_and_stops_reuse(cl100k, caplog, monkeypatch, way):
    tok, text = StatefulTokenizer(cl100k, verify=1.0), "secret " + corpus.prose(1, 3000)

    def wrong(call):
        is_trusted = tok.incremental
        return [ids[4 * is_trusted :] for ids in call()]

    internals.wrap_tiktoken_calls(monkeypatch, wrong)
    ids = {
        "encode": lambda: tok.encode(text),
        "batch": lambda: tok.encode_batch([text])[0],
        "stream": lambda: sum(tok.encode_stream([text[:2000], text[2000:]]), TokenIds()),
        "session": lambda: tok.session().append(text).ids,
    }[way]()
    assert ids == stock(cl100k, text)
    assert tok.stats().mismatches == 1
    assert not tok.incremental
    assert "differed" in caplog.text
    assert "secret" not in caplog.text
    assert encoded_by(tok.encode, text) == len(text)


def test_verify_leaves_the_programs_random_numbers_alone(cl100k):
    import random

    tok, state = StatefulTokenizer(cl100k, verify=0.5), random.getstate()
    tok.encode("hello")
    assert random.getstate() == state


def test_threads_with_mixed_arguments(gpt2, tiny):
    tok = StatefulTokenizer(gpt2, memory_limit=300_000)
    base = corpus.transcript(1, 600) + "<|endoftext|>" + corpus.transcript(2, 900)
    random = Random(0)
    cases = [(base[random.randrange(300) : random.randrange(700, 1500)], i % 2) for i in range(400)]
    expected = [stock(gpt2, text, split=bool(split)) for text, split in cases]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            got = list(pool.map(lambda c: tok.encode(c[0], split_special_tokens=c[1]), cases))
    finally:
        sys.setswitchinterval(interval)
    assert got == expected


FORKS = """
import os, signal, sys, threading
from tests.support import corpus, zoo
from tokseam import StatefulTokenizer

reference = zoo.load("gpt2")
tok = StatefulTokenizer(reference, engine=sys.argv[1], store=sys.argv[2])
texts = [corpus.transcript(seed, 30_000) for seed in range(5)]
expected = [reference.encode(text).ids for text in texts]
done = threading.Event()

def churn():
    for seed in range(10**6):
        if done.is_set():
            break
        tok.encode(corpus.code(seed, 5000))

thread = threading.Thread(target=churn)
thread.start()
codes = []
for number, text in enumerate(texts):
    if (child := os.fork()) == 0:
        signal.alarm(40)
        with tok.session(str(number)) as session:
            session.append(text)
        os._exit(tok.encode(text) != expected[number])
    codes.append(os.waitpid(child, 0)[1])
done.set()
thread.join()
print(codes, [tok.session(str(number)).ids for number in range(5)] == expected)
"""


@pytest.mark.full_run
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("engine", ["reference", "fast"])
def test_a_child_forked_from_a_busy_parent_goes_on(engine, tmp_path, pytestconfig):
    command = [sys.executable, "-c", FORKS, engine, tmp_path]
    out = subprocess.check_output(command, text=True, cwd=pytestconfig.rootpath, timeout=220)
    assert out.strip() == "[0, 0, 0, 0, 0] True"


async def test_aencode_leaves_the_loop_free_on_long_text(tok, cl100k, monkeypatch):
    text, released = corpus.prose(1, 50_000), threading.Event()
    internals.wrap_tiktoken_calls(monkeypatch, lambda call: released.wait(20) and call())
    task = asyncio.ensure_future(tok.aencode(text))
    await asyncio.sleep(0)
    released.set()  # Only a free loop gets here while the encoder waits.
    assert await task == stock(cl100k, text)
    assert await tok.aencode("hi") == cl100k.encode("hi")


def test_pickles_and_copies(gpt2, tmp_path):
    tok = StatefulTokenizer(gpt2, store=tmp_path, max_chars=50)
    with tok.session("a") as session:
        session.append("hello there")
    twin = pickle.loads(pickle.dumps(tok))
    assert twin.session("a").ids == copy.deepcopy(tok).encode("hello there") == session.ids
    with pytest.raises(InputTooLarge):
        twin.encode("a" * 51)


def test_labels_are_built_from_ids_as_from_a_list(tok):
    ids = tok.encode("hello world")
    assert [-100] * 2 + ids + [-100] == [-100, -100, 15339, 1917, -100]
    assert ids + (-100,) == [15339, 1917, -100]  # noqa: RUF005
    with pytest.raises(InvalidInput, match="labels in a list"):
        TokenIds([-100])


def test_token_ids_act_as_a_list(tok, cl100k):
    text = corpus.transcript(1, 9000)
    ids, plain, random = tok.encode(text), stock(cl100k, text), Random(0)
    for _ in range(300):
        a, b = (random.randint(-len(plain) - 5, len(plain) + 5) for _ in range(2))
        step = random.choice([None, None, 2, -1])
        assert ids[a:b:step] == plain[a:b:step]
    assert [ids[i] for i in (0, -1, 1000)] == [plain[i] for i in (0, -1, 1000)]
    assert [1] + ids + [2] == [1, *plain, 2] != ids  # noqa: RUF005
    assert np.asarray(ids).tolist() == json.loads(json.dumps(ids.tolist())) == list(ids) == plain
    assert pickle.loads(pickle.dumps(ids)) == ids
    np.asarray(ids)[:] = 0
    assert tok.encode(text) == plain
    with pytest.raises(IndexError):
        ids[len(plain)]
