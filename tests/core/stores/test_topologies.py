"""What holds for one server, a Cluster and Sentinel alike: logins, TLS and lost replies."""

import re
import subprocess
import traceback

import pytest
import redis

from tests.support import corpus, servers, small
from tests.support.cache import ROOT
from tokseam import InvalidInput, SessionConflict, StoreError

pytestmark = pytest.mark.full_run

TEXT = corpus.transcript(0, 20_000)


def save(tok, text):
    with tok.session("chat") as session:
        session.append(text)
    return session


@pytest.fixture(params=["cluster", "sentinel"])
def group(request):
    return request.getfixturevalue(request.param)


def with_options(url, options):
    return url + ("&" if "?" in url else "?") + options


@pytest.mark.parametrize("options", ["", "retry_on_timeout=true"])
@pytest.mark.parametrize("failure", [redis.ConnectionError, redis.TimeoutError])
def test_a_save_whose_reply_is_lost_is_not_sent_again(group, worker, monkeypatch, failure, options):
    session, other = save(worker(with_options(group.url, options)), "One."), worker(group.url)
    send, read = redis.Connection.send_packed_command, redis.Connection.read_response
    saves, doomed = [], []

    def noting(connection, command, *arguments, **keywords):
        send(connection, command, *arguments, **keywords)
        if b" Two." in b"".join(command):
            saves.append(command)
            doomed.append(connection)

    def losing(connection, *arguments, **keywords):
        reply = read(connection, *arguments, **keywords)
        if connection in doomed and len(saves) == 1:
            doomed.clear()
            save(other, " Three.")  # A second try would now look like a conflict.
            connection.disconnect()
            raise failure("The reply was lost.")
        return reply

    monkeypatch.setattr(redis.Connection, "send_packed_command", noting)
    monkeypatch.setattr(redis.Connection, "read_response", losing)
    session.append(" Two.")
    with pytest.raises(StoreError, match="The reply was lost") as raised:
        session.save()
    assert not isinstance(raised.value, SessionConflict)
    assert (len(saves), other.session("chat").text) == (1, "One. Two. Three.")


def test_no_password_is_printed(group, worker, warnings):
    printed = [worker(group.url).store]
    for secret in re.findall(r"\w+-secret", group.url):
        with pytest.raises(StoreError, match=r"credentials|sentinel_password") as raised:
            worker(group.url.replace(secret, "wrong-secret")).session("chat")
        printed += traceback.format_exception(raised.value, limit=0)
    assert "secret" not in f"{printed} {warnings()}"


@pytest.mark.parametrize(
    "url",
    [
        "redis+cluster://:secret@127.0.0.1:1/1",
        "redis+cluster://:secret@127.0.0.1:1,",
        "redis+cluster://:secret@127.0.0.1:1,127.0.0.1:port",
        "redis+cluster://:sec/ret@127.0.0.1:1",
        "redis+cluster://127.0.0.1:1?sentinel_password=secret",
        "redis+cluster://:secret@127.0.0.1:1?wait_for_replicas=-1",
        "redis+sentinel://:secret@127.0.0.1:1",
        "redis+sentinel://:secret@127.0.0.1:1/chats/first",
        "redis+sentinel://127.0.0.1:1/chats?sentinel_password=a&secret=b",
        "rediss+sentinel://:secret@127.0.0.1:1/chats?decode_responses=true",
    ],
)
def test_an_unusable_url_is_shown_the_form_of_its_kind(url, worker):
    with pytest.raises(InvalidInput, match=r"Write redis\+(cluster|sentinel)://") as raised:
        worker(url)
    assert "secret" not in str(traceback.format_exception(raised.value, limit=0))


@pytest.mark.parametrize("kind", ["server", "cluster", "sentinel"])
def test_the_documented_user_may_do_all_that_a_store_does(kind, request, worker, opener, warnings):
    (rule,) = re.findall(r"^ACL SETUSER .*", (ROOT / "docs/storage.md").read_text(), re.MULTILINE)
    group = request.getfixturevalue("cluster" if kind == "cluster" else "sentinel")
    for server in group.nodes if kind == "cluster" else [group.primary]:
        group.ask(server, *rule.split())
    url = group.url
    if kind == "server":
        url = f"redis://:{group.PASSWORD}@{servers.HOST}:{group.primary.port}/5?wait_for_replicas=1"
    url = url.replace(f":{group.PASSWORD}@", "myapp:PASSWORD@")
    url = with_options(url, "prefix=myapp:&cache_timeout=30")

    with worker(url) as tok:
        save(tok, TEXT)
    store = opener(url)
    usage = store.usage()
    assert usage.sessions == 1 and usage.segments > 0
    assert worker(url).session("chat").ids == small.ids(TEXT)
    store.segments.clear()
    assert (store.sessions.delete("chat"), warnings()) == (True, [])


def test_the_sentinels_may_have_a_user_of_their_own(sentinel, worker):
    login = {"password": sentinel.SENTINEL_PASSWORD, "protocol": 2}
    with redis.Redis(servers.HOST, sentinel.sentinel.port, **login) as admin:
        admin.execute_command("ACL", "SETUSER", "watcher", "on", ">its-own", "+@all")
    url = sentinel.url.replace(sentinel.SENTINEL_PASSWORD, "its-own")
    with pytest.raises(StoreError, match="no sentinel names"):
        worker(url).session("chat")
    save(worker(with_options(url, "sentinel_username=watcher")), "One.")
    assert worker(sentinel.url).session("chat").text == "One."


def test_tls_reaches_the_shards_the_sentinels_and_their_primary(tmp_path, worker):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(
        [servers.program("openssl"), *request.split(), *files], check=True, capture_output=True
    )

    def tls(port):
        return [
            *("--tls-port", str(port), "--tls-key-file", str(key)),
            *("--tls-cert-file", str(certificate), "--tls-ca-cert-file", str(certificate)),
            *("--tls-cluster", "yes", "--tls-replication", "yes"),
        ]

    def check(url):
        login = f"ssl_certfile={certificate}&ssl_keyfile={key}"
        save(worker(f"{url}?{login}&ssl_ca_certs={certificate}"), TEXT)
        assert worker(f"{url}?{login}&ssl_ca_certs={certificate}").sessions() == ["chat"]
        with pytest.raises(StoreError):  # The server's certificate is not trusted.
            worker(f"{url}?{login}").sessions()

    port = servers.free_port()
    with servers.RedisCluster(1, *tls(port)) as cluster:
        check(f"rediss+cluster://:{cluster.PASSWORD}@{servers.HOST}:{port}")
    port, sentinel_port = servers.free_port(), servers.free_port()
    lines = [f"sentinel monitor chats {servers.HOST} {port} 1"]
    with servers.Redis(*tls(port)), servers.Sentinel(tmp_path, lines, *tls(sentinel_port)):
        check(f"rediss+sentinel://{servers.HOST}:{sentinel_port}/chats")
