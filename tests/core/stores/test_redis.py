"""What is particular to Redis: moving between workers, restarts, outages and damage."""

import signal
from random import Random

import pytest
import redis

from tests.support import corpus, servers, small
from tokseam import InvalidInput, SessionConflict, StoreError
from tokseam._stores import redis as redis_store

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
        tok._bound.engine.store.segments.flush()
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
        tok._bound.engine.store.segments.flush()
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
        tok._bound.engine.store.segments.flush()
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
