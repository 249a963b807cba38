"""`tokseam serve` itself: two workers over one store, behind a key and a limit on bodies."""

import resource
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.server.service import Follower, Service, metric, refusal
from tests.support import corpus, servers, zoo
from tokseam import MissingExtra, StatefulTokenizer
from tokseam_server._command import serve

KEY, LIMIT = "a-key-for-tests", 100_000
ANY_WORKER = httpx.Limits(max_keepalive_connections=0)
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def service(store):
    options = ["--workers", 2, "--store", store, "--max-body", LIMIT, "--served-model-name", "g"]
    with Service(zoo.path("gpt2"), *options, key=KEY) as service:
        with service.client() as client:
            wait_for(lambda: metric(client, "tokseam_workers") == 2)
        yield service


@pytest.fixture
def client(service):
    with service.client(limits=ANY_WORKER) as client:
        yield client


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@linux
def test_it_listens_on_loopback_alone(service):
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    listening = [r[1] for r in rows if r[3] == "0A" and r[1].endswith(f":{service.port:04X}")]
    assert listening == [f"0100007F:{service.port:04X}"]


@pytest.mark.parametrize("header", [None, "Bearer wrong", f"Basic {KEY}", KEY, b"Bearer \xe9"])
def test_every_route_but_health_needs_the_key(service, header):
    headers = {"Authorization": header} if header else {}
    with httpx.Client(base_url=service.url, headers=headers) as stranger:
        for path in ("/metrics", "/sessions", "/openapi.json"):
            assert refusal(stranger.get(path)) == (401, "Authorization")
        assert refusal(stranger.post("/tokenize", json={"prompt": "a"})) == (401, "Authorization")
        assert stranger.get("/health").json() == {"status": "ok"}


def test_an_oversized_body_is_refused_before_it_is_sent(service):
    with socket.create_connection((servers.HOST, service.port), timeout=30) as connection:
        connection.sendall(
            f"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {LIMIT + 1}\r\n\r\n".encode()
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_the_limit_holds_for_a_chunked_body_and_is_exact(client):
    def send(size):
        parts = iter([b'{"model":"g","prompt":"a"', b" " * (size - 26), b"}"])
        return client.post("/tokenize", content=parts, headers={"Content-Type": "application/json"})

    assert send(LIMIT).status_code == 200
    assert refusal(send(LIMIT + 1)) == (413, "body")


def test_workers_apply_each_change_once_and_add_up_their_metrics(client, store):
    lines = [f"line {number}\n" for number in range(60)]
    before = metric(client, "tokseam_requests_total", route="/sessions/append")

    def append(line):
        return client.post("/sessions/append", json={"session": "shared", "text": line})

    with ThreadPoolExecutor(6) as pool:
        assert {answer.status_code for answer in pool.map(append, lines)} == {200}
    assert metric(client, "tokseam_requests_total", route="/sessions/append") == before + 60
    with StatefulTokenizer(zoo.load("gpt2"), store=store) as tok:
        assert sorted(tok.session("shared").text.splitlines(keepends=True)) == sorted(lines)


@linux
def test_a_conversation_outlives_a_killed_worker(service, client):
    follower, turns = Follower(client, "moving"), [corpus.transcript(n, 1400) for n in range(20)]
    for number, turn in enumerate(turns):
        if number == 10:
            service.kill_a_worker()
            time.sleep(0.1)
            wait_for(lambda: metric(client, "tokseam_workers") == 1)
        follower.send("append", text=turn)
    assert follower.ids == zoo.load("gpt2").encode("".join(turns)).ids
    wait_for(lambda: metric(client, "tokseam_workers") == 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--workers", "2"], "cannot be read as a tokenizer.json"), (["--api-key", ""], "API key")],
)
def test_a_service_that_cannot_start_says_why_once(tmp_path, options, words):
    command = Service(tmp_path / "missing.json", *options).command()
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr.count(words)) == (1, 1)
    assert "Traceback" not in result.stderr


def test_workers_under_an_old_uvicorn_name_the_version_that_they_need(monkeypatch):
    monkeypatch.delattr("uvicorn.config.STARTUP_FAILURE")
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("uvicorn was started"))
    with pytest.raises(MissingExtra, match=r"--workers needs uvicorn 0\.50"):
        serve(str(zoo.path("gpt2")), workers=2)


@linux
def test_the_largest_body_of_digits_is_refused_under_a_cap_on_memory_and_time():
    with Service(zoo.path("gpt2"), "--verify", 1) as service, service.client() as client:
        pid = service._process.pid
        with open(f"/proc/{pid}/statm") as pages:
            mapped = int(pages.read().split()[0]) * resource.getpagesize()
        resource.prlimit(pid, resource.RLIMIT_AS, (mapped + 2**30,) * 2)
        answer = client.post("/tokenize", json={"prompt": "0123456789" * 3_300_000}, timeout=20)
        assert refusal(answer) == (413, "prompt")
        assert client.post("/tokenize", json={"prompt": "Still here."}).json()["count"] == 3


def test_sigterm_ends_it_despite_a_stalled_upload_and_a_template_that_loops():
    loop = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"
    with Service(zoo.path("gpt2"), "--trust-request-chat-template") as service:
        body = {"messages": [{"role": "user", "content": "x"}], "chat_template": loop}
        with service.client() as client, pytest.raises(httpx.TimeoutException):
            client.post("/tokenize", json=body, timeout=1)
        with socket.create_connection((servers.HOST, service.port)) as slow:
            slow.sendall(b"POST /tokenize HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
            time.sleep(0.5)
            service._process.terminate()
            assert service._process.wait(30) is not None


def test_tokenize_answers_while_every_session_thread_waits_for_a_frozen_redis():
    text = corpus.prose(1, 30_000)
    with (
        servers.Redis() as redis,
        Service(zoo.path("gpt2"), "--store", redis.url + "?socket_timeout=600") as service,
        service.client() as client,
        ThreadPoolExecutor(45) as pool,
    ):
        redis._process.send_signal(signal.SIGSTOP)
        try:
            waiting = [pool.submit(client.get, "/sessions") for _ in range(45)]
            time.sleep(1)
            answer = client.post("/tokenize", json={"prompt": text}, timeout=30)
            assert not any(each.done() for each in waiting)
        finally:
            redis._process.send_signal(signal.SIGCONT)
        assert answer.json()["tokens"] == zoo.load("gpt2").encode(text).ids
