"""Connects to one Redis or Valkey server, and explains its failures.

A command that may have reached the server is never sent again, by us or by redis-py. If a save's
reply were lost and another worker saved next, a second try would look like a conflict, and the
caller would then add its turn twice.
"""

import hashlib
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from tokseam._errors import StoreError
from tokseam._stores.contract import is_system_error
from tokseam._stores.envelope import Damaged
from tokseam._stores.redis_address import Address, unusable_url

if TYPE_CHECKING:
    from redis import Redis

T = TypeVar("T")
# Takes a Lua script's key and arguments, and returns its reply, whose shape the script decides.
Script = Callable[[bytes, Sequence[bytes | int]], Any]
# Gives a client or a pipeline one command about the key with this name.
Ask = Callable[["Redis", bytes], object]
ClientOptions = dict[str, Any]  # Keyword arguments for redis-py.

KEYS_PER_SCAN = 1000  # Redis's default of 10 would take a hundred times the round trips.
# redis-py raises when its pool is used up. With this many, every thread gets a connection.
_MAX_CONNECTIONS = 2**16
# What a primary that has become a replica answers, and what redis-py's Sentinel makes of that.
_DEMOTED = "read only replica|Link with MASTER is down|previous master is now a slave"


class OutOfMemory(StoreError):
    """The server is at its `maxmemory`, and refused a write."""


class RedisConnection:
    """Wraps a redis-py client, which connects on first use, and turns its errors into ours.

    Args:
        timeout: The seconds to wait for the server, unless the URL sets others.
        is_capped: If true, the URL's own timeouts may only shorten `timeout`.
    """

    def __init__(self, address: Address, timeout: float, *, is_capped: bool = False) -> None:
        from redis import RedisError

        self._address = address
        try:
            self._options = _client_options(address, timeout, is_capped=is_capped)
            self._prepare()
            return
        except (ValueError, TypeError, RedisError):
            pass  # redis-py's message may quote the password.
        raise unusable_url(address.topology)

    def script(self, source: str, *, replicas: int = 0) -> Script:
        """Returns a function that runs a Lua script on the server, by way of `run`.

        Args:
            replicas: If the script's reply is true, this many must confirm that they have what it
                wrote, or the function raises `StoreError`.
        """
        from redis.exceptions import NoScriptError

        digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()

        def evaluate(redis: "Redis", name: bytes, arguments: Sequence[bytes | int]) -> object:
            try:
                return redis.evalsha(digest, 1, name, *arguments)
            except NoScriptError:
                # redis-py would load it on every shard, and fail if any of them is down.
                return redis.eval(source, 1, name, *arguments)

        if replicas:
            return lambda name, arguments: self._replicated(source, name, arguments, replicas)
        return lambda name, arguments: self.run(lambda redis: evaluate(redis, name, arguments))

    def ask_each(self, names: Sequence[bytes], ask: Ask) -> list[Any]:
        """Sends one command for each key, in one round trip a shard, and returns the replies."""

        def work(redis: "Redis") -> list[Any]:
            pipeline = redis.pipeline(transaction=False)
            for name in names:
                ask(pipeline, name)
            return list(pipeline.execute())

        return self.run(work)

    def scan(self, pattern: bytes) -> list[bytes]:
        """Returns the names of the keys that match, each once."""
        return self.run(lambda redis: list(set(redis.scan_iter(pattern, count=KEYS_PER_SCAN))))

    def shard_of(self, name: bytes) -> str:
        """Returns a name for the server that holds a key. Here there is only one."""
        return ""

    def run(self, work: "Callable[[Redis], T]", *, may_retry: bool = True) -> T:
        """Calls `work` with redis-py's client. If the server fails it, this raises `StoreError`."""
        try:
            return work(self._connected())
        except BaseException as error:
            if not self._is_store_failure(error):  # It is a KeyboardInterrupt, say.
                # An answer may be on its way, which the next command would take for its own.
                self.close()
                raise
            kind = type(error).__name__
            # A pipeline's error quotes its command, and with it the values. Keep only the cause.
            cause = str(error).rpartition("caused error: ")[2]
            self._note_failure(error)
        if self._met_old_primary(kind, cause):
            # It wrote nothing, so it is safe to connect anew and try once more.
            self._look_for_primary()
            if may_retry:
                return self.run(work, may_retry=False)
        raise self._explained(kind, cause.rstrip("."))

    def close(self) -> None:
        """Closes the connections that no thread is using. A later call connects again."""
        self._client.connection_pool.disconnect(inuse_connections=False)

    def _replicated(
        self, source: str, name: bytes, arguments: Sequence[bytes | int], replicas: int
    ) -> object:
        """Runs a script and then WAIT. They share a pipeline, as WAIT covers one connection."""
        wait_ms = math.ceil(self._options["socket_timeout"] * 1000 / 2)

        def work(_: "Redis") -> list[Any]:
            pipeline = self._server_of(name).pipeline(transaction=False)
            pipeline.eval(source, 1, name, *arguments)
            pipeline.wait(replicas, wait_ms)
            return list(pipeline.execute())

        # A primary may be demoted during the WAIT, when the script has already run.
        reply, confirmed = self.run(work, may_retry=False)
        if reply and confirmed < replicas:
            raise StoreError(
                f"the primary has it, but only {confirmed} of {replicas} replicas confirmed it "
                "in time. Check the replicas, and save again"
            )
        return reply

    # A Cluster and Sentinel override some of the methods from here on.

    def _prepare(self) -> None:
        """Makes redis-py's client, without connecting."""
        from redis import ConnectionPool, Redis

        self._client = Redis(connection_pool=ConnectionPool(**self._options))

    def _connected(self) -> "Redis":
        return self._client

    def _server_of(self, name: bytes) -> "Redis":
        """Returns the client of the one server that holds a key."""
        return self._client

    def _is_store_failure(self, error: BaseException) -> bool:
        from redis import RedisError

        return isinstance(error, RedisError) or is_system_error(error)

    def _note_failure(self, error: BaseException) -> None:
        """Does nothing, since one server's client recovers by itself."""

    def _met_old_primary(self, kind: str, cause: str) -> bool:
        """Tells whether a command was turned away by a server that may have been replaced."""
        return re.search(_DEMOTED, cause) is not None

    def _look_for_primary(self) -> None:
        self.close()  # After a failover, open connections stay with the old primary.

    def _explained(self, kind: str, cause: str) -> StoreError:
        """Returns our error for one of redis-py's, given the name of its class and its message."""
        if "WRONGTYPE" in cause:
            return Damaged("one of its keys holds something other than a hash")
        if "'maxmemory'" in cause:
            return OutOfMemory(f"{cause}. Give the server more memory, or delete some sessions")
        is_cluster = kind == "MovedError" or re.match("MOVED |SELECT .* in cluster mode", cause)
        if is_cluster and self._address.topology == "server":
            return StoreError(
                f"it is one node of a Cluster. Use the URL {self._address.as_cluster()}, with the "
                "same credentials"
            )
        return StoreError(
            f"{cause}. Check that the server is up, takes these credentials and can write"
        )


def _client_options(address: Address, timeout: float, *, is_capped: bool) -> ClientOptions:
    """Returns the options of a connection pool, or raises what redis-py makes of bad ones."""
    from redis import ConnectionPool
    from redis.backoff import NoBackoff
    from redis.connection import parse_url
    from redis.retry import Retry

    options: ClientOptions = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), retries=0),  # So a server out of reach costs one timeout.
        "protocol": 2,
        "max_connections": _MAX_CONNECTIONS,
        **parse_url(address.url),  # type: ignore[no-untyped-call]
    }
    if is_capped:
        for name in ("socket_timeout", "socket_connect_timeout"):
            options[name] = min(options[name], timeout)
    if options.get("decode_responses"):  # Our values are not text.
        raise ValueError
    pool = ConnectionPool(**options)
    pool.connection_class(**pool.connection_kwargs)  # This checks them, and connects nowhere.
    return options
