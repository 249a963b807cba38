"""A client that applies the patches holds the reference's ids, with a store or without."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.server.service import Follower, refusal
from tests.support import corpus, servers, zoo
from tokseam import StatefulTokenizer


@pytest.fixture(scope="module")
def stored(stock, tmp_path_factory):
    return StatefulTokenizer(stock, store=tmp_path_factory.mktemp("store"))


@pytest.fixture(params=["memory", "store"])
def client(request, serve, stored):
    for name in stored.sessions():
        stored.delete_session(name)
    return serve(stored) if request.param == "store" else serve()


def post(client, route, **body):
    headers = {"Content-Type": "application/json"}
    return client.post(f"/sessions/{route}", content=json.dumps(body), headers=headers)


def test_patches_follow_every_kind_of_change(client, stock):
    random, follower, text = Random(0), Follower(client, "chat"), ""
    for seed in range(30):
        part = random.choice([corpus.transcript, corpus.chinese])(seed, random.randrange(2000))
        start = random.randint(0, len(text))
        end = min(start + random.randrange(300), len(text))
        if seed % 3 == 0:
            text += part
            follower.send("append", text=part)
        elif seed % 3 == 1:
            text = text[:start] + part + text[end:]
            follower.send("replace", start=start, end=end, text=part)
        else:
            text = text[end - start :] + part
            follower.send("update", text=text)
        assert follower.ids == stock.encode(text, add_special_tokens=False)
    state = post(client, "get", session="chat", return_text=True).json()
    assert (state["tokens"], state["text"]) == (follower.ids, text)
    assert state["version"] == follower.version


@pytest.mark.filterwarnings("ignore:The chat template has no place for tool calls")
def test_a_turn_of_chat_returns_only_its_own_ids(client, stock):
    follower, messages = Follower(client, "chat"), corpus.messages(1, 21)
    follower.send("update", messages=messages[:-1])
    patch = follower.send("update", messages=messages)
    expected = stock.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert follower.ids == expected
    assert len(patch["tokens"]) < len(expected) / 10


def test_a_repeated_request_is_not_applied_twice(client):
    version = post(client, "append", session="s", text="one", version="").json()["version"]
    assert refusal(post(client, "append", session="s", text="one", version="")) == (409, "version")
    assert post(client, "append", session="s", text=" two", version=version).status_code == 200
    again = post(client, "append", session="s", text=" two", version=version)
    assert refusal(again) == (409, "version")
    assert post(client, "get", session="s", return_text=True).json()["text"] == "one two"


def test_any_string_is_a_name(client):
    names = ["", "..", "a/../b", "会话 \U0001f600", "\0\n", "\ud800", "x" * 50_000]
    for name in names:
        assert post(client, "append", session=name, text="a").status_code == 200
    assert client.get("/sessions").json() == {"sessions": sorted(names)}
    for name in names:
        assert post(client, "delete", session=name).status_code == 204
        assert refusal(post(client, "delete", session=name)) == (404, "session")
        assert refusal(post(client, "get", session=name)) == (404, "session")


def test_a_session_expires_unless_its_ttl_is_removed(client):
    post(client, "append", session="kept", text="a", ttl=1000)
    post(client, "append", session="kept", text="b")
    assert post(client, "get", session="kept").json()["ttl"] == 1000
    post(client, "append", session="kept", text="c", ttl=0)
    assert post(client, "get", session="kept").json()["ttl"] is None
    version = post(client, "append", session="brief", text="a", ttl=0.05).json()["version"]
    time.sleep(0.1)
    assert client.get("/sessions").json() == {"sessions": ["kept"]}
    late = post(client, "append", session="brief", text="b", version=version)
    assert refusal(late) == (409, "version")
    assert "expired" in late.text


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("append", {}, "text"),
        ("append", {"text": "\udc00"}, "text"),
        ("append", {"text": "a", "ttl": -1}, "ttl"),
        ("append", {"text": "a", "ttl": float("nan")}, "ttl"),
        ("append", {"text": "a", "verison": "x"}, "verison"),
        ("append", {"text": "a", "session": 7}, "session"),
        ("replace", {"text": "a", "start": 0, "end": 5}, "end"),
        ("replace", {"text": "a", "start": 3, "end": 1}, "start"),
        ("update", {}, "text"),
        ("update", {"text": "a", "verison": "x"}, "verison"),
    ],
)
def test_a_bad_change_names_its_field_and_changes_nothing(client, route, body, field):
    version = post(client, "append", session="s", text="text").json()["version"]
    assert refusal(post(client, route, **{"session": "s", **body})) == (400, field)
    assert post(client, "get", session="s").json()["version"] == version


def test_requests_at_once_are_each_applied_once(client):
    lines = [f"line {number}\n" for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda line: post(client, "append", session="s", text=line), lines)
        assert {answer.status_code for answer in answers} == {200}
    text = post(client, "get", session="s", return_text=True).json()["text"]
    assert sorted(text.splitlines(keepends=True)) == sorted(lines)


def test_a_version_from_another_tokenizer_is_refused(serve, stored):
    version = post(serve(stored), "append", session="v", text="one").json()["version"]
    other = StatefulTokenizer(zoo.tiktoken("r50k_base"), store=stored.store)
    answer = post(serve(other), "append", session="v", text=" two", version=version)
    assert refusal(answer) == (409, "version")


def test_workers_without_a_store_refuse_sessions(serve):
    answer = post(serve(workers=2), "append", session="s", text="a")
    assert refusal(answer) == (400, "session")
    assert "--store" in answer.text


def test_an_outage_fails_sessions_and_spares_tokenizing(serve):
    encoding, text = zoo.tiktoken("r50k_base"), corpus.prose(1, 9000)
    with servers.Redis() as redis:
        client = serve(StatefulTokenizer(encoding, store=redis.url))
        redis.kill()
        assert refusal(post(client, "append", session="s", text="a")) == (503, None)
        ids = client.post("/tokenize", json={"prompt": text}).json()["tokens"]
        assert ids == encoding.encode(text)
        assert client.get("/health").status_code == 200
        redis.start()
        assert post(client, "append", session="s", text="a").status_code == 200
