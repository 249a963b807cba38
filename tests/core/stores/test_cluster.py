"""What is particular to a Redis Cluster: the spread over shards, resharding and dead shards."""

import hashlib
from random import Random

import pytest
import redis

from tests.core.stores.writers import Writers
from tests.support import corpus, internals, servers, small
from tokseam import StoreError
from tokseam._stores import cache

pytestmark = [
    pytest.mark.full_run,
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]

NAMES = sorted(f"chat {number}" for number in range(30))
TEXT = corpus.transcript(0, 20_000)


def save(tok, name, text):
    with tok.session(name) as session:
        session.append(text)
    return session


def key_of(name):
    return b"tokseam:session:" + hashlib.sha256(name.encode()).hexdigest().encode()


def names_on(cluster, shard):
    keys = cluster.ask(shard, "KEYS", "*")
    return [name for name in NAMES if key_of(name) in keys]


def cache_keys(cluster, shard):
    return cluster.ask(shard, "KEYS", "*tokseam:segments:*")


def fill(store, count, size=100, seed=0):
    random = Random(seed)
    items = {random.randbytes(16): random.randbytes(size) for _ in range(count)}
    store.segments.put(list(items.items()))
    store.segments.flush()
    return items


@pytest.fixture
def sent(monkeypatch):
    """The port of each round trip from now on."""
    ports, send = [], redis.Connection.send_packed_command

    def counted(connection, *arguments, **options):
        ports.append(connection.port)
        return send(connection, *arguments, **options)

    monkeypatch.setattr(redis.Connection, "send_packed_command", counted)
    return ports


def test_listing_usage_and_clearing_cover_every_shard(cluster, opener):
    store = opener(cluster.url + "?prefix=app:&cache_timeout=30")
    for name in NAMES:
        store.sessions.write(name, None, b"record", restart=False, ttl=None)
    fill(store, 900)
    for shard in cluster.shards:
        assert len(cache_keys(cluster, shard)) in (21, 22)
        assert len(cluster.ask(shard, "KEYS", "app:tokseam:session:*")) >= 5
    usage = store.usage()
    assert (store.sessions.names(), usage.sessions, usage.segments) == (NAMES, 30, 900)
    assert opener(cluster.url).sessions.names() == []
    store.segments.clear()
    assert [cache_keys(cluster, shard) for shard in cluster.shards] == [[], [], []]
    assert all(map(store.sessions.delete, NAMES))


def test_a_batch_of_lookups_takes_one_round_trip_for_each_shard(cluster, opener, sent):
    store = opener(cluster.url + "?cache_timeout=30")
    items = fill(store, 400)
    sent.clear()
    assert store.segments.get([*items, b"unknown"]) == [*items.values(), None]
    assert sorted(sent) == sorted(shard.port for shard in cluster.shards)


def test_the_cache_keeps_to_its_limit_over_all_shards(cluster, opener, monkeypatch):
    monkeypatch.setenv("TOKSEAM_CACHE_LIMIT", "640000")
    store = opener(cluster.url + "?cache_timeout=30")
    for seed in range(12):
        fill(store, 200, size=1000, seed=seed)
    assert 200 < store.usage().segments < 1000


def test_each_shard_is_guarded_by_its_own_memory(cluster, opener):
    tight, full, roomy = cluster.shards
    store = opener(cluster.url + "?cache_timeout=30")
    for name in NAMES:
        store.sessions.write(name, None, b"record", restart=False, ttl=None)
    cluster.ask(tight, "CONFIG", "SET", "maxmemory", "10mb")
    store.sessions.read(names_on(cluster, tight)[0])
    for seed in range(10):
        fill(store, 150, size=8000, seed=seed)

    def cache_bytes(shard):
        return sum(int(cluster.ask(shard, "HGET", k, "bytes")) for k in cache_keys(cluster, shard))

    assert 0 < cache_bytes(tight) < 2.6 * 2**20 < cache_bytes(roomy)
    with redis.Redis(servers.HOST, full.port, password=cluster.PASSWORD) as admin:
        admin.config_set("maxmemory", admin.info("memory")["used_memory"] - 500_000)
    name = names_on(cluster, full)[0]
    store.sessions.write(name, store.sessions.version(name), b"more", restart=False, ttl=None)
    assert [bool(cache_keys(cluster, shard)) for shard in cluster.shards] == [True, False, True]


@pytest.mark.parametrize("path", ["", "/3"])
def test_a_plain_url_is_told_the_one_to_use(cluster, worker, path):
    host = f"{servers.HOST}:{cluster.shards[0].port}"
    tok = worker(f"redis://:{cluster.PASSWORD}@{host}{path}?prefix=app:")
    for call in [tok.sessions, *(lambda name=name: tok.session(name) for name in NAMES)]:
        with pytest.raises(StoreError) as raised:
            call()
        assert f"Use the URL redis+cluster://{host}?prefix=app:," in str(raised.value)
        assert cluster.PASSWORD not in str(raised.value)


def test_a_cluster_url_for_one_server_is_told_so(redis_url, worker):
    with pytest.raises(StoreError, match="not a Cluster"):
        worker(redis_url.replace("redis:", "redis+cluster:")).session("chat")


def test_a_shard_that_hangs_costs_encoding_one_timeout(cluster, opener, sent, monkeypatch):
    monkeypatch.setattr(cache, "REST_SECONDS", 0)
    store, hung = opener(cluster.url + "?cache_timeout=0.5"), cluster.shards[2]
    items = fill(store, 200)

    def has_recovered():
        store.segments.put(list(items.items()))
        store.segments.flush()
        return store.segments.get(list(items)) == list(items.values())

    servers.wait_until(has_recovered)
    with hung.frozen():
        sent.clear()
        assert store.segments.get(list(items)) == [None] * 200
        assert sent.count(hung.port) <= 1
        for seed in range(3):  # A write to a shard that is up must not pass for a recovery.
            fill(store, 1, seed=seed)
            sent.clear()
            assert (store.segments.get(list(items)), sent) == ([None] * 200, [])
    servers.wait_until(has_recovered)


def test_a_new_worker_uses_the_other_shards_while_the_first_hangs(cluster, worker):
    tok = worker(cluster.url)
    for name in NAMES:
        save(tok, name, name)
    name = names_on(cluster, cluster.shards[1])[0]
    url = f"redis+cluster://:{cluster.PASSWORD}@{servers.HOST}:{cluster.shards[1].port}"
    with cluster.shards[0].frozen():
        new = worker(url + "?socket_timeout=1.5&cache_timeout=0.01")
        assert new.session(name).text == name


def test_only_the_sessions_of_a_dead_shard_fail_and_all_recover(worker, warnings):
    with servers.RedisCluster(is_durable=True) as cluster:
        tok = worker(cluster.url)
        sessions = {name: save(tok, name, name) for name in NAMES}
        lost = names_on(cluster, cluster.shards[0])
        for shard in cluster.shards:
            cluster.ask(shard, "SCRIPT", "FLUSH")
        cluster.shards[0].kill()
        for each in (tok, worker(cluster.url)):
            assert each.encode(TEXT) == small.ids(TEXT)
            for name in NAMES:
                if name in lost:
                    with pytest.raises(StoreError, match="Check that the server is up"):
                        each.session(name)
                else:
                    assert each.session(name).text == name
            with pytest.raises(StoreError):
                each.sessions()

        for shard in cluster.shards:
            shard.kill()
        for name in NAMES:
            with pytest.raises(StoreError):
                tok.session(name)
        for shard in cluster.shards:
            shard.start()
        cluster.wait_until_up()
        for session in sessions.values():
            session.append(" More.")
            session.save()
        assert [tok.session(name).text for name in tok.sessions()] == [f"{n} More." for n in NAMES]
        assert cluster.PASSWORD not in str(warnings())


def test_writers_go_on_through_resharding_and_the_death_of_a_primary(opener):
    with servers.RedisCluster() as cluster:
        source, doomed, _ = cluster.shards
        replica = cluster.add_replica(doomed)
        store = opener(cluster.url + "?cache_timeout=30")
        items = fill(store, 400)
        with Writers(cluster.url) as writers:
            writers.go_on()
            first, second, *_ = cluster.ask(source, "KEYS", "*session*")
            for key in (first, second, cache_keys(cluster, source)[0]):
                with cluster.moving(cluster.slot_of(key), source, doomed):
                    writers.go_on()
                    assert store.segments.get(list(items)) == list(items.values())
            writers.go_on()
            assert store.segments.get(list(items)) == list(items.values())
            assert writers.conflicts == 0

            cluster.wait_for_copy(doomed, replica)
            names = store.sessions.names()
            doomed.kill()
            cluster.ask(replica, "CLUSTER", "FAILOVER", "TAKEOVER")
            writers.go_on()
            assert all(map(store.sessions.read, names))  # It was idle, and meets no error.
            writers.finish_and_check()


def test_a_shard_that_is_added_is_found_by_an_open_tokenizer(worker):
    with servers.RedisCluster(1) as cluster:
        tok, idle = worker(cluster.url), worker(cluster.url)
        session = save(tok, "chat", TEXT)
        internals.store_of(tok).segments.flush()
        assert idle.sessions() == ["chat"]
        session.append(" More.")
        move = cluster.moving(cluster.slot_of(key_of("chat")), *cluster.shards, cluster.add_node())
        with move, pytest.raises(StoreError, match="moving to another shard"):
            session.save()
        session.save()
        assert (idle.sessions(), idle.session("chat").text) == (["chat"], TEXT + " More.")
