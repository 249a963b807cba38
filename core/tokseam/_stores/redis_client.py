"""Connects to Redis or Valkey: it reads the URL, explains failures, and tracks the server's memory.

No message may show the password. So errors about a URL quote neither it nor redis-py's own error.
"""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from tokseam._base.checks import require
from tokseam._errors import InvalidInput, StoreError
from tokseam._stores.contract import is_system_error
from tokseam._stores.envelope import Damaged

if TYPE_CHECKING:
    from redis import Redis

T = TypeVar("T")
# Takes a Lua script's keys and arguments, and returns its reply, whose shape the script decides.
Script = Callable[[Sequence[bytes], Sequence[bytes | int]], Any]

_MAX_CACHE_TIMEOUT = 1e6  # Seconds. A socket refuses a timeout that is infinite or huge.
# redis-py raises when its pool is used up. With this many, every thread gets a connection.
_MAX_CONNECTIONS = 2**16
# A report of the server's memory is trusted for this long, which spares a round trip per write.
_MEMORY_REPORT_SECONDS = 1
# A command's data is in the server's memory several times over while a script stores it.
_COPIES_ON_SERVER = 4
_UNUSABLE = (
    "store is not a usable Redis URL. Write redis://user:password@host:port/0, with any / ? # @ in "
    "the password percent-encoded. After a ? put only prefix, cache_timeout and redis-py's "
    "connection options (not decode_responses)."
)
# Lua that sets `used` and `most` to the server's used and maximum memory, for a script to return. A
# user without the right to INFO gets zeros, which mean no limit.
MEMORY = """
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' then info = '' end
local used = info:match('\\nused_memory:(%d+)') or '0'
local most = info:match('\\nmaxmemory:(%d+)') or '0'
"""


class OutOfMemory(StoreError):
    """The server is at its `maxmemory`, and refused a write."""


class Address(NamedTuple):
    """A store's URL, with tokseam's own options taken out of it."""

    url: str  # What is left for redis-py.
    location: str  # This has no credentials, and so is fit to print.
    prefix: bytes  # Every key starts with this.
    cache_timeout: float | None  # In seconds.

    @classmethod
    def of(cls, url: str) -> "Address":
        """Parses a URL, or raises `InvalidInput`.

        >>> address = Address.of("valkey://me:secret@host/0?prefix=app:&socket_timeout=9")
        >>> address.url
        'redis://me:secret@host/0?socket_timeout=9'
        >>> address.location, address.prefix
        ('valkey://host/0?prefix=app:', b'app:tokseam:')
        """
        try:
            parts = urlsplit(url)
            options = dict(parse_qsl(parts.query))
            prefix = options.pop("prefix", "")
            timeout = None
            if "cache_timeout" in options:
                timeout = float(options.pop("cache_timeout"))
            is_timeout_usable = timeout is None or 0 < timeout < _MAX_CACHE_TIMEOUT
            is_usable = is_timeout_usable and _is_well_formed(parts)
        except ValueError:
            is_usable = False
        if not is_usable:  # Raised out here, it does not carry the ValueError and its text along.
            raise InvalidInput(_UNUSABLE)

        host = parts.netloc.rpartition("@")[2]
        location = f"{parts.scheme}://{host}{parts.path}"
        if prefix:
            location += "?" + urlencode({"prefix": prefix}, safe=":")
        scheme = parts.scheme.replace("valkey", "redis")
        redis_url = f"{scheme}://{parts.netloc}{parts.path}?{urlencode(options)}"
        return cls(redis_url, location, prefix.encode() + b"tokseam:", timeout)


def _is_well_formed(parts: SplitResult) -> bool:
    """Tells whether the password is all where it belongs, and the path is a database or socket."""
    # An unescaped / ? or # in a password turns the rest of it into other parts of the URL.
    if "@" in parts.path + parts.query + parts.fragment:
        return False
    if parts.scheme == "unix":
        return True
    database = parts.path.strip("/")
    return database == "" or database.isdecimal()


class ServerMemory:
    """The server's memory in bytes, as the last script reported it."""

    def __init__(self) -> None:
        self.used = 0
        self.most = math.inf  # The server's `maxmemory`.
        self._seen = -math.inf

    def note(self, used: bytes, most: bytes) -> None:
        """Takes the two numbers that `MEMORY` gives. A maximum of 0 means that there is none."""
        # Sessions and the cache's writer share this object, so the fields change together.
        self.used, self.most, self._seen = int(used), int(most) or math.inf, time.monotonic()

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self._seen < _MEMORY_REPORT_SECONDS

    def room(self, share: float) -> float:
        """Returns the bytes that one command may bring without filling more than this share."""
        return (share * self.most - self.used) / _COPIES_ON_SERVER


class RedisConnection:
    """Wraps a redis-py client, which connects on first use, and turns its errors into ours.

    Args:
        timeout: The seconds to wait for the server, unless the URL sets others.
        is_capped: If true, the URL's own timeouts may only shorten `timeout`.
    """

    def __init__(self, address: Address, timeout: float, *, is_capped: bool = False) -> None:
        require("redis", "redis")
        from redis import Redis, RedisError
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._redis_error = RedisError
        try:
            # There are no retries, so that a server out of reach costs one timeout.
            self._client = Redis.from_url(
                address.url,
                socket_timeout=timeout,
                socket_connect_timeout=timeout,
                retry=Retry(NoBackoff(), retries=0),
                protocol=2,
                max_connections=_MAX_CONNECTIONS,
            )
            pool = self._client.connection_pool
            options = pool.connection_kwargs
            if is_capped:
                for name in ("socket_timeout", "socket_connect_timeout"):
                    options[name] = min(options[name], timeout)
            pool.connection_class(**options)  # This checks them, and connects nowhere.
            is_usable = not options.get("decode_responses")  # Our values are not text.
        except (ValueError, TypeError, RedisError):
            is_usable = False  # redis-py's message may quote the password.
        if not is_usable:
            raise InvalidInput(_UNUSABLE)

    def script(self, source: str) -> Script:
        """Returns a function that runs a Lua script on the server, by way of `run`."""
        script = self._client.register_script(source)
        return lambda keys, arguments: self.run(lambda _: script(keys, arguments))

    def run(self, work: "Callable[[Redis], T]", *, is_retry: bool = False) -> T:
        """Calls `work` with redis-py's client. If the server fails it, this raises `StoreError`."""
        try:
            return work(self._client)
        except BaseException as error:
            is_store_failure = isinstance(error, self._redis_error) or is_system_error(error)
            if not is_store_failure:  # It is a KeyboardInterrupt, say.
                # An answer may be on its way, which the next command would take for its own.
                self.close()
                raise
            kind = type(error).__name__
            # A pipeline's error quotes its command, and with it the values. Keep only the cause.
            cause = str(error).rpartition("caused error: ")[2]
        if re.search("read only replica|Link with MASTER is down", cause):
            # After a failover, open connections stay with the old primary. It wrote nothing, so it
            # is safe to connect anew and try once more.
            self.close()
            if not is_retry:
                return self.run(work, is_retry=True)
        raise _explained(kind, cause.rstrip("."))

    def close(self) -> None:
        """Closes the connections that no thread is using. A later call connects again."""
        self._client.connection_pool.disconnect(inuse_connections=False)


def _explained(kind: str, cause: str) -> StoreError:
    """Returns our error for one of redis-py's, given the name of its class and its message."""
    if "WRONGTYPE" in cause:
        return Damaged("one of its keys holds something other than a hash")
    if "'maxmemory'" in cause:
        return OutOfMemory(f"{cause}. Give the server more memory, or delete some sessions")
    if kind == "MovedError" or cause.startswith("MOVED "):
        return StoreError("it is a Cluster of several shards. Use one shard, or a proxy for them")
    return StoreError(
        f"{cause}. Check that the server is up, takes these credentials and can write"
    )
