"""Watching changes nothing that an app sends, receives or raises, and holds little."""

import gc
import gzip
import importlib
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from random import Random
from types import SimpleNamespace

import pytest

import tokseam
from tests.support import corpus
from tokseam._prompts import watch as watching
from tokseam._prompts.bodies import BodyParser

URL = "http://models.invalid/v1/chat/completions"  # Every transport here is a mock.
BODY = {"model": "gpt-4o", "messages": [{"role": "user", "content": "word " * 2000}]}
USAGE = {"usage": {"prompt_tokens": 2003, "prompt_tokens_details": {"cached_tokens": 1024}}}
DELTA = b'data: {"choices": [{"delta": {"content": "word "}}], "usage": null}\r\n\r\n'
EVENTS = DELTA * 3 + b"data: " + json.dumps(USAGE).encode() + b"\n\ndata: [DONE]\n\n"


@pytest.fixture(params=["httpx", "httpx2"])
def http(request):
    return importlib.import_module(request.param)


def client_of(http, respond, kind="Client"):
    return getattr(http, kind)(transport=http.MockTransport(respond))


def totals(watch):
    report = watch.report()
    return report.calls, report.input_tokens, report.cached_tokens, report.failures


def test_a_stream_is_read_no_further_than_the_app_asks(http):
    given, chunks = [], [EVENTS[at : at + 7] for at in range(0, len(EVENTS), 7)]

    def stream():
        for chunk in chunks:
            given.append(chunk)
            yield chunk

    client = client_of(http, lambda _: http.Response(200, content=stream()))
    with tokseam.watch_prompts() as watch, client.stream("POST", URL, json=BODY) as response:
        assert not given
        for number, chunk in enumerate(response.iter_raw(), 1):
            assert chunk is given[-1] and len(given) == number
    assert given == chunks and totals(watch) == (1, 2003, 1024, 0)
    assert response.elapsed.total_seconds() > 0


async def test_an_async_stream_is_passed_on_too(http):
    async def stream():
        for at in range(0, len(EVENTS), 7):
            yield EVENTS[at : at + 7]

    client = client_of(http, lambda _: http.Response(200, content=stream()), "AsyncClient")
    with tokseam.watch_prompts() as watch:
        async with client.stream("POST", URL, json=BODY) as response:
            assert await response.aread() == EVENTS
        assert (await client.post(URL, json=BODY)).content == EVENTS
    assert totals(watch) == (2, 4006, 2048, 0)


@pytest.mark.parametrize(
    ("data", "headers"),
    [(gzip.compress(EVENTS), {"content-encoding": "gzip"}), (DELTA * 40_000 + EVENTS, {})],
    ids=["compressed", "long"],
)
def test_the_usage_is_found_in_any_stream(http, data, headers):
    chunks = (data[at : at + 1000] for at in range(0, len(data), 1000))
    client = client_of(http, lambda _: http.Response(200, content=chunks, headers=headers))
    with tokseam.watch_prompts() as watch, client.stream("POST", URL, json=BODY) as response:
        assert response.read().endswith(EVENTS)
    assert totals(watch) == (1, 2003, 1024, 0)
    assert pickle.loads(pickle.dumps(response)).content == response.content


def test_a_stream_that_breaks_or_is_dropped_is_an_estimate(http):
    def stream():
        yield DELTA
        raise http.ReadError("gone")

    client = client_of(http, lambda _: http.Response(200, content=stream()))
    with tokseam.watch_prompts() as watch:
        with pytest.raises(http.ReadError), client.stream("POST", URL, json=BODY) as response:
            response.read()
        client.send(client.build_request("POST", URL, json=BODY), stream=True)
        gc.collect()
    report = watch.report()
    assert report.calls == report.estimated_calls == 2 and "estimates" in str(report)
    assert 2000 < report.input_tokens / 2 < 3000


def test_other_requests_and_refused_ones_are_not_parsed(http, monkeypatch):
    monkeypatch.setattr(watching, "read_reply", None)  # Any use of it would count as a failure.
    client = client_of(http, lambda request: http.Response(429 if request.url == URL else 200))
    with tokseam.watch_prompts() as watch:
        for path in ("embeddings", "messages/count_tokens", "threads/1/messages", "responses/1"):
            client.post(f"http://models.invalid/v1/{path}", json=BODY)
        client.get(f"{URL}?after=1")
        assert client.post(URL, json=BODY).status_code == 429
    assert totals(watch) == (0, 0, 0, 0) and "No call to a model" in str(watch.report())


@pytest.mark.parametrize(
    "body", [b"\xff", b"[]", b'{"messages": 3}', b"[" * 100_000, iter([b"{}"])], ids=type
)
def test_a_failure_of_ours_is_only_counted(body):
    import httpx

    class Transport(httpx.BaseTransport):
        def handle_request(self, request):
            return httpx.Response(200, json=USAGE)

    with tokseam.watch_prompts() as watch:
        assert httpx.Client(transport=Transport()).post(URL, content=body).json() == USAGE
    assert totals(watch) == (0, 0, 0, 1) and "could not read 1 call" in str(watch.report())


@pytest.mark.parametrize("layout", [{}, {"indent": 1}, {"separators": (",", ":")}], ids=str)
def test_a_body_is_parsed_as_json_would_and_old_messages_only_once(layout):
    converted, random = [], Random(0)
    known = {}
    following = SimpleNamespace(get=known.get, put=known.__setitem__)
    parser = BodyParser(lambda message: converted.append(message) or message, following)
    messages = [{"role": "user", "content": f'{n} "]}},'} for n in range(100)]
    for number in range(50):
        del messages[random.randrange(len(messages))]
        messages.append(random.choice([{"content": number}, number, 10 * number, [], "é"]))
        body = {"a": [], "input": [], "messages": messages, "contents": "[", "z": {"messages": [1]}}
        assert parser.parse(json.dumps(body, **layout).encode()) == body
    assert len(converted) < 50 * len(messages) / 3


@pytest.mark.parametrize("text", ["é", "Ã©", "\x85\xa0", "中\u2028文", "😀"], ids=ascii)
def test_a_body_is_read_as_utf_8_in_every_place(text):
    known = {}
    parser = BodyParser(
        lambda message: message, SimpleNamespace(get=known.get, put=known.__setitem__)
    )
    mixed = f'"{text}{json.dumps(text)[1:]}'  # The text as it is, and then escaped.
    messages = f'[{{"content": {mixed}}}, {mixed}]'
    body = f'{{{mixed}: {mixed}, "messages": {messages}, "system": {mixed}}}'.encode()
    assert parser.parse(body) == parser.parse(body) == json.loads(body)
    with pytest.raises(ValueError):
        parser.parse(body.replace(b"content", b"\xff"))


def test_watches_nest_and_the_last_puts_the_client_back(http):
    stock, client = http.Client.send, client_of(http, lambda _: http.Response(200, json=USAGE))
    with tokseam.watch_prompts() as outer:
        with tokseam.watch_prompts() as inner:
            client.post(URL, json=BODY)
        tokseam.install()
        tokseam.uninstall()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: client.post(URL, json=BODY), range(40)))
    client.post(URL, json=BODY)
    assert (inner.report().calls, outer.report().calls) == (1, 41) and http.Client.send is stock


def test_prompts_are_held_within_the_one_limit(http, cold):
    client = client_of(http, lambda _: http.Response(200, json=USAGE))
    tokseam.install(memory_limit=1_000_000)
    with tokseam.watch_prompts() as watch:
        for number in range(60):
            messages = [{"role": "user", "content": f"{number} {corpus.prose(0, 50_000)}"}]
            client.post(URL, json=BODY | {"messages": messages})
        assert 500_000 < tokseam.stats().bytes_held <= 1_000_000
    assert watch.report().calls == 60 and tokseam.stats().bytes_held == 0
