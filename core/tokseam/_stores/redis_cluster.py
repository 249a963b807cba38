"""Connects to a Redis Cluster. redis-py knows which shard has a key, and follows it if it moves."""

# redis-py leaves the methods of its Cluster without types.
# mypy: allow-untyped-calls

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import redis
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.cluster import REDIS_ALLOWED_KEYS, ClusterNode, RedisCluster
from redis.exceptions import AskError, RedisClusterException
from redis.retry import Retry

from tokseam._errors import StoreError
from tokseam._stores.redis_address import Address
from tokseam._stores.redis_client import KEYS_PER_SCAN, Ask, ClientOptions, RedisConnection


class _ClusterClient(RedisCluster):
    """redis-py's client, made able to start while the first shard is down."""

    def command(self, **options: Any) -> Any:
        """Returns Redis's list of commands, for which a new client would ask only that shard."""
        *others, last = map(self.get_redis_connection, self.get_primaries())
        for server in others:
            with suppress(RedisError):
                return server.command(**options)
        return last.command(**options)


class ClusterConnection(RedisConnection):
    """A `RedisConnection` to all the shards of a Cluster."""

    def ask_each(self, names: Sequence[bytes], ask: Ask) -> list[Any]:
        # The Cluster's own pipeline would not do. It sends each command that failed again by
        # itself, so a shard that hangs would cost a timeout for every key.
        def work(cluster: Redis) -> list[Any]:
            names_by_server = defaultdict(list)
            for name in names:
                names_by_server[self._server_of(name)].append(name)
            replies = {}
            for server, its_names in names_by_server.items():
                replies.update(self._ask_server(server, its_names, ask))

            for name, reply in replies.items():
                if isinstance(reply, AskError):  # The key has moved, for now or for good.
                    replies[name] = ask(cluster, name)
                elif isinstance(reply, Exception):
                    raise reply
            return [replies[name] for name in names]

        return self.run(work)

    def scan(self, pattern: bytes) -> list[bytes]:
        def work(_: Redis) -> list[bytes]:
            cluster = self._current()
            names: set[bytes] = set()
            for node in cluster.get_primaries():
                server = cluster.get_redis_connection(node)
                names.update(server.scan_iter(pattern, count=KEYS_PER_SCAN))
            return list(names)

        self._is_map_stale = True  # No redirection would tell a scan of a shard that was added.
        return self.run(work)

    def shard_of(self, name: bytes) -> str:
        return self.run(lambda _: str(self._current().get_node_from_key(name).name))

    def close(self) -> None:
        cluster = self._cluster
        if cluster is None:
            return
        for node in cluster.get_nodes():
            server = node.redis_connection
            if server is not None:
                server.connection_pool.disconnect(inuse_connections=False)

    def _prepare(self) -> None:
        """Only checks the options, since redis-py connects as soon as its client is made."""
        if self._options.pop("db", 0) != 0:  # A Cluster has no other database.
            raise ValueError
        for name in self._options:
            # redis-py drops an option that it does not know for a Cluster, which TLS cannot afford.
            if name.startswith("ssl_") and name not in REDIS_ALLOWED_KEYS:
                raise ValueError
        self._cluster: RedisCluster | None = None
        self._process = os.getpid()
        self._is_map_stale = False

    def _connected(self) -> Redis:
        cluster = self._current()
        if self._is_map_stale:
            self._is_map_stale = False
            cluster.nodes_manager.initialize()
        return cast(Redis, cluster)  # It has the same commands.

    def _current(self) -> RedisCluster:
        """Returns the client. A forked child makes its own, as its parent's may be locked."""
        cluster = self._cluster
        if cluster is None or self._process != os.getpid():
            cluster = _new_client(self._address, self._options)
            self._cluster, self._process = cluster, os.getpid()
            self._is_map_stale = False
        return cluster

    def _server_of(self, name: bytes) -> Redis:
        cluster = self._current()
        return cluster.get_redis_connection(cluster.get_node_from_key(name))

    def _ask_server(self, server: Redis, names: list[bytes], ask: Ask) -> dict[bytes, Any]:
        """Asks one shard in one round trip. A command that it refuses has an error as its reply."""
        pipeline = server.pipeline(transaction=False)
        for name in names:
            ask(pipeline, name)
        try:
            replies = pipeline.execute(raise_on_error=False)
        except RedisError:
            self._is_map_stale = True  # The Cluster's client has not seen this failure.
            raise
        return dict(zip(names, replies, strict=True))

    def _is_store_failure(self, error: BaseException) -> bool:
        if isinstance(error, RedisClusterException):
            return True
        # redis-py trips over a key that is on its way to a shard which has no slot yet.
        if isinstance(error, AttributeError):
            return str(error).startswith("'NoneType' object")
        # In redis-py 5, one thread may drop a failed node while another goes through the nodes.
        if isinstance(error, RuntimeError):
            return "during iteration" in str(error)
        return super()._is_store_failure(error)

    def _note_failure(self, error: BaseException) -> None:
        if isinstance(error, RedisClusterException):
            # No node that it knew has answered, so start again from those in the URL.
            self.close()
            self._cluster = None

    def _met_old_primary(self, kind: str, cause: str) -> bool:
        if kind == "MovedError":  # Only a command that is bound to one server ends so.
            return True
        was_refused = re.match(r"Error \d+ connecting to .*refused", cause) is not None
        return (kind == "ConnectionError" and was_refused) or super()._met_old_primary(kind, cause)

    def _look_for_primary(self) -> None:
        self._is_map_stale = True

    def _explained(self, kind: str, cause: str) -> StoreError:
        if "Cluster mode is not enabled" in cause:
            return StoreError(
                "it is not a Cluster, or this user may not run CLUSTER SLOTS. For one server, take "
                "+cluster out of the URL"
            )
        if kind in ("AskError", "AttributeError"):
            return StoreError("its key is moving to another shard. Try again")
        return super()._explained(kind, cause)


def _new_client(address: Address, options: ClientOptions) -> RedisCluster:
    """Connects to the Cluster, and returns a client that never sends a command twice."""
    options = {name: options[name] for name in options if name not in ("host", "port", "retry")}
    # Given a URL, every release of redis-py passes the options on to its pools as they are.
    scheme = address.url.partition(":")[0]
    (host, port), *others = address.hosts
    if ":" in host:
        host = f"[{host}]"
    options["url"] = f"{scheme}://{host}:{port}"
    options["startup_nodes"] = [ClusterNode(*other) for other in others]
    options["require_full_coverage"] = False  # The shards that are up can still be used.

    if int(redis.__version__.partition(".")[0]) < 6:
        return _ClusterClient(cluster_error_retry_attempts=0, **options)
    return _ClusterClient(retry=Retry(NoBackoff(), retries=0), **options)
