"""Stores of both kinds, closed after each test."""

from contextlib import ExitStack

import pytest

from tests.support import servers, small
from tokseam import StatefulTokenizer
from tokseam._stores import open_store


@pytest.fixture(params=["disk", pytest.param("redis", marks=pytest.mark.full_run)])
def location(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "store")
    return request.getfixturevalue("redis_url")


@pytest.fixture(scope="session")
def shared_cluster():
    with servers.RedisCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three empty shards. A test that moves slots or kills a node starts a Cluster of its own."""
    for shard in shared_cluster.shards:
        shared_cluster.ask(shard, "CONFIG", "SET", "maxmemory", 0)
        shared_cluster.ask(shard, "FLUSHALL")
    return shared_cluster


@pytest.fixture(scope="session")
def shared_sentinel():
    with servers.RedisWithSentinel() as group:
        yield group


@pytest.fixture
def sentinel(shared_sentinel):
    """An empty primary, with its replica and its sentinel."""
    shared_sentinel.ask(shared_sentinel.primary, "FLUSHALL")
    return shared_sentinel


@pytest.fixture
def opener():
    stores = []

    def open_one(location):
        stores.append(open_store(location))
        return stores[-1]

    yield open_one
    for store in stores:
        store.close()


@pytest.fixture
def store(location, opener):
    return opener(location)


@pytest.fixture
def warnings(caplog):
    """A function that gives tokseam's warnings so far."""
    return lambda: [record.getMessage() for record in caplog.records if record.name == "tokseam"]


@pytest.fixture
def worker():
    """A function that makes a tokenizer with nothing in memory, as a new process would have."""
    with ExitStack() as stack:
        yield lambda store, **options: stack.enter_context(
            StatefulTokenizer(small.encoding(), store=store, **options)
        )
