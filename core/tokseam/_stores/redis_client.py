"""A connection to Redis or Valkey: its URL, its failures in words, and how full the server is."""

import math
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from tokseam._base.checks import require
from tokseam._errors import InvalidInput, StoreError
from tokseam._stores.contract import is_system_error
from tokseam._stores.envelope import Damaged

T = TypeVar("T")
_UNUSABLE = (
    "store is not a usable Redis URL. Write redis://user:password@host:port/0, with any / ? # @ in "
    "the password percent-encoded. After a ? put only prefix, cache_timeout and redis-py's "
    "connection options (not decode_responses)."
)
# Lua for a script's start. A user without the right to INFO gets zeros, which mean no limit.
MEMORY = """
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' then info = '' end
local used = info:match('\\nused_memory:(%d+)') or '0'
local most = info:match('\\nmaxmemory:(%d+)') or '0'
"""


class OutOfMemory(StoreError):
    """The server is at its `maxmemory`, and refused a write."""


class Address(NamedTuple):
    url: str  # For redis-py.
    location: str  # Fit to print.
    prefix: bytes  # Starts every key.
    cache_timeout: float | None

    @classmethod
    def of(cls, url: str) -> "Address":
        try:
            parts = urlsplit(url)
            options = dict(parse_qsl(parts.query))
            prefix, given = options.pop("prefix", ""), options.pop("cache_timeout", None)
            timeout = None if given is None else float(given)
            # An unescaped / ? or # in a password turns the rest of it into other parts of the URL.
            is_usable = (
                "@" not in parts.path + parts.query + parts.fragment
                and (parts.scheme == "unix" or (parts.path.strip("/") or "0").isdecimal())
                and (timeout is None or 0 < timeout < 1e6)
            )
        except ValueError:
            is_usable = False
        if not is_usable:
            raise InvalidInput(_UNUSABLE)
        location = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        return cls(
            f"{parts.scheme.replace('valkey', 'redis')}://{parts.netloc}{parts.path}"
            f"?{urlencode(options)}",
            f"{location}?{urlencode({'prefix': prefix}, safe=':')}" if prefix else location,
            prefix.encode() + b"tokseam:",
            timeout,
        )


class ServerMemory:
    """The server's memory, as the last script reported it."""

    def __init__(self) -> None:
        self.used, self.most, self._seen = 0, math.inf, -math.inf

    def note(self, used: bytes, most: bytes) -> None:
        self.used, self.most, self._seen = int(used), int(most) or math.inf, time.monotonic()

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self._seen < 1

    def room(self, share: float) -> float:
        """Bytes that one command may bring without passing this share. The server copies them."""
        return (share * self.most - self.used) / 4


class RedisConnection:
    """With `is_capped`, the URL's own timeouts may only shorten `timeout`."""

    def __init__(self, address: Address, timeout: float, *, is_capped: bool = False) -> None:
        self._redis = require("redis", "redis")
        try:
            # No retries, so that a server out of reach costs one timeout.
            self._client = self._redis.Redis.from_url(
                address.url,
                socket_timeout=timeout,
                socket_connect_timeout=timeout,
                retry=self._redis.retry.Retry(self._redis.backoff.NoBackoff(), 0),
                protocol=2,
                max_connections=2**16,
            )
            pool = self._client.connection_pool
            options = pool.connection_kwargs
            for name in ("socket_timeout", "socket_connect_timeout") if is_capped else ():
                options[name] = min(options[name], timeout)
            pool.connection_class(**options)  # Checks them, and connects nowhere.
            is_usable = not options.get("decode_responses")
        except (ValueError, TypeError, self._redis.RedisError):
            is_usable = False  # redis-py's message may quote the password.
        if not is_usable:
            raise InvalidInput(_UNUSABLE)

    def script(self, source: str) -> Callable[[list[bytes], list[Any]], Any]:
        """A function from keys and arguments to the script's result."""
        script = self._client.register_script(source)
        return lambda keys, arguments: self.run(lambda _: script(keys, arguments))

    def run(self, work: Callable[[Any], T], *, is_retry: bool = False) -> T:
        """Do `work` with redis-py's client. Raises `StoreError`."""
        try:
            return work(self._client)
        except BaseException as error:
            if not (isinstance(error, self._redis.RedisError) or is_system_error(error)):
                # An answer may be on its way, which the next command would take for its own.
                self.close()
                raise
            # A pipeline's error quotes its command, and with it the values.
            kind, cause = type(error).__name__, str(error).rpartition("caused error: ")[2]
        if re.search("read only replica|Link with MASTER is down", cause):
            # After a failover, open connections stay with the old primary. It wrote nothing.
            self.close()
            if not is_retry:
                return self.run(work, is_retry=True)
        raise _explained(kind, cause.rstrip("."))

    def close(self) -> None:
        self._client.connection_pool.disconnect(inuse_connections=False)


def _explained(kind: str, cause: str) -> StoreError:
    if "WRONGTYPE" in cause:
        return Damaged("one of its keys holds something other than a hash")
    if "'maxmemory'" in cause:
        return OutOfMemory(f"{cause}. Give the server more memory, or delete some sessions")
    if kind == "MovedError" or cause.startswith("MOVED "):
        return StoreError("it is a Cluster of several shards. Use one shard, or a proxy for them")
    return StoreError(
        f"{cause}. Check that the server is up, takes these credentials and can write"
    )
