"""What is particular to Redis: moving between workers, restarts, outages and damage."""

import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress
from random import Random

import pytest
import redis

from tests.support import corpus, internals, servers, small
from tokseam import InvalidInput, SessionConflict, StoreError
from tokseam._stores import redis as redis_store

pytestmark = pytest.mark.full_run

TEXT = corpus.transcript(0, 20_000)


def save(tok, text):
    with tok.session("chat") as session:
        session.append(text)
    return session


@pytest.fixture
def admin(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


def test_a_conversation_that_moves_costs_its_change(redis_url, admin, worker, monkeypatch):
    workers, text = [worker(redis_url) for _ in range(3)], corpus.transcript(1, 300_000)
    save(workers[0], text)
    for tok in workers:
        tok.session("chat")
        internals.store_of(tok).segments.flush()
    trips, send = [], redis.Connection.send_packed_command

    def counted(connection, command, *arguments, **options):
        trips.append(command)
        return send(connection, command, *arguments, **options)

    def spent():
        stats = admin.info("stats")
        wire = stats["total_net_input_bytes"] + stats["total_net_output_bytes"]
        return wire, sum(tok.stats().chars_encoded for tok in workers)

    monkeypatch.setattr(redis.Connection, "send_packed_command", counted)
    for turn in range(12):
        tok, more = workers[(turn + 1) % 3], corpus.transcript(10 + turn, 1400)
        wire, encoded = spent()
        trips.clear()
        session, text = save(tok, more), text + more
        internals.store_of(tok).segments.flush()
        # Catch up, ask for segments, check the head and save; then the cache's own write.
        assert len(trips) <= 5
        assert spent()[0] - wire < 40_000
        assert spent()[1] - encoded < 3 * len(more)
    assert session.ids == small.ids(text)


def test_a_worker_catches_up_over_any_edits_and_compactions(redis_url, worker):
    random, workers, text = Random(0), [worker(redis_url) for _ in range(3)], ""
    for turn in range(80):
        at = random.randint(0, len(text))
        text = (text[:at] + corpus.transcript(turn, 5000) + text[at:])[-20_000:]
        tok = random.choice(workers)
        with tok.session("chat") as session:
            session.update(text)
        assert random.choice(workers).session("chat").ids == small.ids(text)


def test_a_worker_without_session_names_shares_segments(redis_url, worker):
    with worker(redis_url) as first:
        first.encode(TEXT)
    second = worker(redis_url)
    assert second.encode(TEXT + " More.") == small.ids(TEXT + " More.")
    assert second.stats().chars_encoded < 5000


def test_a_durable_server_keeps_sessions_over_a_crash(tmp_path, worker):
    with servers.Redis(folder=tmp_path) as server:
        session = save(worker(server.url), TEXT)
        server.kill()
        server.start()
        session.append(" More.")
        session.save()
        server.restart()
        assert worker(server.url).session("chat").ids == small.ids(TEXT + " More.")


def test_a_server_that_forgot_a_session_takes_no_part_of_it(worker):
    with servers.Redis() as server:
        session = save(worker(server.url), TEXT)
        server.restart()
        session.append(" More.")
        with pytest.raises(SessionConflict, match="deleted or expired"):
            session.save()
        session.fork("chat").save()
        assert worker(server.url).session("chat").text == TEXT + " More."


@pytest.mark.parametrize("outage", ["dead", "frozen"])
def test_in_an_outage_encoding_goes_on_and_saving_raises(
    tmp_path, worker, warnings, monkeypatch, outage
):
    monkeypatch.setattr(redis_store, "SESSION_TIMEOUT", 1.0)
    with servers.Redis(folder=tmp_path) as server:
        tok = worker(server.url)
        session = save(tok, TEXT)
        internals.store_of(tok).segments.flush()
        server.kill() if outage == "dead" else server._process.send_signal(signal.SIGSTOP)
        texts = [corpus.prose(seed, 9000) for seed in range(20)]
        assert [tok.encode(text) for text in texts] == list(map(small.ids, texts))
        session.append(" More.")
        with pytest.raises(StoreError, match="Check that the server is up"):
            session.save()
        assert len(warnings()) == 1
        server.start() if outage == "dead" else server._process.send_signal(signal.SIGCONT)
        session.save()
        assert worker(server.url).session("chat").ids == small.ids(TEXT + " More.")


def test_a_server_out_of_memory_refuses_a_save_whole(worker):
    with servers.Redis() as server, redis.Redis.from_url(server.url) as admin:
        session = save(worker(server.url), TEXT)
        admin.config_set("maxmemory", 1)
        session.append(" More.")
        with pytest.raises(StoreError, match="maxmemory"):
            session.save()
        assert worker(server.url).session("chat").text == TEXT


@pytest.mark.parametrize("field", ["head", "0", "1"])
@pytest.mark.parametrize("change", [lambda v: v[:-1], lambda v: v[:3] + b"\2" + v[4:], None])
def test_a_damaged_or_lost_field_raises(redis_url, admin, worker, field, change):
    save(worker(redis_url), TEXT)
    save(worker(redis_url), " More.")
    (key,) = admin.keys("tokseam:session:*")
    admin.hset(key, field, change(admin.hget(key, field))) if change else admin.hdel(key, field)
    tok = worker(redis_url)
    with pytest.raises(StoreError, match=r"damaged|format 2"):
        tok.session("chat")
    assert tok.delete_session("chat")
    assert admin.keys("tokseam:session:*") == []


@pytest.mark.parametrize("damage", ["values", "type"])
def test_damaged_segments_are_misses(redis_url, admin, worker, warnings, damage):
    with worker(redis_url) as tok:
        tok.encode(TEXT)
    key = "tokseam:segments:new"
    if damage == "type":
        admin.set(key, "something else")
    else:
        admin.hset(key, mapping={f: v[:-1] for f, v in admin.hgetall(key).items() if f != b"bytes"})
    assert (worker(redis_url).encode(TEXT), len(warnings())) == (small.ids(TEXT), 1)


def test_a_password_is_never_printed(worker, warnings):
    with servers.Redis("--requirepass", "right-one") as server:
        save(worker(server.url.replace("//", "//:right-one@")), TEXT)
        with pytest.raises(StoreError, match="credentials") as wrong:
            worker(server.url.replace("//", "//:wrong-one@")).session("chat")
        with pytest.raises(InvalidInput) as unusable:
            worker(server.url.replace("//", "//:wrong-one@") + "?socket_timeout=soon")
    assert "wrong-one" not in f"{wrong.value} {unusable.value} {warnings()}"


def fill_the_cache(tok, rounds=60):
    """About 14 MB of ids."""
    for seed in range(rounds):
        tok.encode(corpus.base64(seed, 60_000))
        internals.store_of(tok).segments.flush()


def cache_keys(admin):
    return admin.keys("*tokseam:segments:*")


def cache_memory(admin):
    """Measures every field. By default, Redis guesses from five that it takes at random."""
    return sum(admin.memory_usage(key, samples=0) for key in cache_keys(admin))


def test_the_cache_s_size_is_right_though_its_values_differ_in_size(redis_url, admin, worker):
    store = internals.store_of(worker(redis_url))
    store.segments.put([(b"%d" % n, bytes(50_000 if n % 20 == 0 else 100)) for n in range(100)])
    store.segments.flush()
    assert store.usage().segment_bytes == pytest.approx(cache_memory(admin), rel=0.05)


@pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-lru", "noeviction"])
def test_on_a_small_server_the_cache_costs_no_session(worker, policy):
    options = "--maxmemory", "8mb", "--maxmemory-policy", policy
    with servers.Redis(*options) as server, redis.Redis.from_url(server.url) as admin:
        tok, names = worker(server.url), [f"chat {number}" for number in range(55)]

        def save_each(some):
            for name in some:
                with tok.session(name, ttl=3600) as session:
                    session.append(corpus.base64(1000 + names.index(name), 16_000))

        save_each(names[:20])
        fill_the_cache(tok)
        assert 0 < cache_memory(admin) < 2.2 * 2**20
        assert all(0 < admin.ttl(key) <= 1800 for key in cache_keys(admin))
        save_each(names[20:])  # These fit only if the cache gives way.
        assert admin.info("memory")["used_memory"] > 0.7 * 8 * 2**20
        assert (admin.info("stats")["evicted_keys"], tok.sessions()) == (0, sorted(names))


def test_a_user_who_may_not_ask_for_the_memory_still_saves_on_a_full_server(worker):
    with servers.Redis("--maxmemory", "6mb") as server, redis.Redis.from_url(server.url) as admin:
        rights = "on >secret ~myapp:* +@read +@write +@scripting"
        admin.execute_command(f"ACL SETUSER app {rights}")
        url = server.url.replace("redis://", "valkey://app:secret@") + "?prefix=myapp:"
        tok = worker(url)
        fill_the_cache(tok, 25)
        admin.config_set("maxmemory", admin.info("memory")["used_memory"] - 100_000)
        save(tok, TEXT)
        assert (worker(url).session("chat").text, tok.sessions()) == (TEXT, ["chat"])
        assert tok.store == f"valkey://{servers.HOST}:{server.port}/0?prefix=myapp:"


def test_prefixes_keep_stores_apart_whatever_they_hold(redis_url, worker):
    prefixes = ["", "a", "*", "%5Ba-z%5D", "%5C", "%C3%A9%20"]
    for prefix in prefixes:
        with worker(f"{redis_url}?prefix={prefix}").session(prefix or "none") as session:
            session.append(prefix or "none")
    listed = [worker(f"{redis_url}?prefix={prefix}").sessions() for prefix in prefixes]
    assert listed == [[prefix or "none"] for prefix in prefixes]


def test_the_released_keys_are_found_and_come_to_expire(redis_url, admin, worker, monkeypatch):
    with worker(redis_url) as tok:
        tok.encode(TEXT)
    admin.rename("tokseam:segments:new", "tokseam:segments:old")
    admin.persist("tokseam:segments:old")
    tok = worker(redis_url)
    assert (tok.encode(TEXT), tok.stats().chars_encoded) == (small.ids(TEXT), 0)
    fill_the_cache(tok, 1)
    assert [admin.ttl(key) > 0 for key in cache_keys(admin)] == [True, True]


def test_the_cache_turns_over_and_is_cleared_on_a_cluster(tmp_path, worker, warnings, monkeypatch):
    monkeypatch.setenv("TOKSEAM_CACHE_LIMIT", "1000000")
    options = ["--cluster-enabled", "yes", "--cluster-port", str(servers.free_port())]
    with (
        servers.Redis(*options, "--dir", str(tmp_path)) as server,
        redis.Redis.from_url(server.url) as admin,
    ):
        admin.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")
        while "cluster_state:ok" not in str(admin.execute_command("CLUSTER", "INFO")).replace(
            "': '", ":"
        ):
            time.sleep(0.1)
        tok = worker(server.url)
        fill_the_cache(tok, 12)
        save(tok, TEXT)
        tok.close()
        assert 0 < internals.store_of(tok).usage().segment_bytes < 2_000_000
        other = worker(server.url)
        other.encode(TEXT)
        assert other.stats().chars_encoded == 0
        internals.store_of(tok).segments.clear()
        assert (cache_keys(admin), tok.sessions(), warnings()) == ([], ["chat"], [])


@contextmanager
def proxy(ports):
    """Takes each new connection to the port that is first in the list at the time."""

    def pump(source, sink):
        with suppress(OSError), sink:
            while data := source.recv(65536):
                sink.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection((servers.HOST, ports[0]))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    with socket.create_server((servers.HOST, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"redis://{servers.HOST}:{listener.getsockname()[1]}/0"


def test_the_first_save_after_a_failover_reaches_the_new_primary(tmp_path, worker):
    folders = [tmp_path / name for name in "ab"]
    quick = [("--repl-diskless-sync-delay", "0", "--dir", str(f.mkdir() or f)) for f in folders]
    with servers.Redis(*quick[0]) as old, servers.Redis(*quick[1]) as new:
        ports = [old.port]
        with proxy(ports) as url, redis.from_url(old.url) as a, redis.from_url(new.url) as b:
            b.replicaof(servers.HOST, old.port)
            session = save(worker(url), TEXT)
            while not b.keys("tokseam:session:*"):
                time.sleep(0.05)
            b.replicaof("NO", "ONE")
            a.replicaof(servers.HOST, new.port)
            ports[0] = new.port
            session.append(" More.")
            session.save()
            assert worker(new.url).session("chat").text == TEXT + " More."


def test_a_long_timeout_in_the_url_is_not_the_caches(redis_url, opener):
    def timeouts(query):
        store = opener(redis_url + query)
        clients = store._sessions.client, store._segments._reader
        return [c._client.connection_pool.connection_kwargs["socket_timeout"] for c in clients]

    assert timeouts("?socket_timeout=20") == [20, 1]
    assert timeouts("?cache_timeout=3") == [5, 3]


def test_a_cache_that_cannot_be_removed_does_not_fail_a_save(worker):
    with servers.Redis() as server, redis.Redis.from_url(server.url) as admin:
        admin.execute_command("ACL SETUSER app on >secret ~tokseam:session:* +@all")
        admin.set("other", bytes(8_000_000))
        admin.config_set("maxmemory", int(admin.info("memory")["used_memory"] / 0.85))
        save(worker(server.url.replace("//", "//app:secret@")), TEXT)
        assert worker(server.url).session("chat").text == TEXT
