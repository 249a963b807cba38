"""The store in Redis or Valkey: a hash for each session, and two generations of segments."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from tokseam._checks import require
from tokseam._counters import Counters
from tokseam._errors import InvalidInput, StoreError
from tokseam._stores.cache import Items, SegmentCache
from tokseam._stores.contract import Usage, is_system_error
from tokseam._stores.logs import Change, Logs, Rows
from tokseam._stores.seal import Damaged

SESSION_TIMEOUT = 5.0
SEGMENT_TIMEOUT = 1.0
_SESSION = b"tokseam:session:"
_GENERATIONS = (b"tokseam:segments:new", b"tokseam:segments:old")
_LONGEST_TTL = 1e12  # Seconds. Redis refuses an expiry that overflows its clock.

_READ = """
if redis.call('EXISTS', KEYS[1]) == 0 then return {} end
local rows, index = {redis.call('HGET', KEYS[1], 'head')}, tonumber(ARGV[1])
while true do
    local record = redis.call('HGET', KEYS[1], string.format('%d', index))
    if not record then return rows end
    rows[#rows + 1], index = record, index + 1
end
"""

# A script is not rolled back when it fails, and a server that is out of memory refuses only a
# script's first write. So the first write is the whole change, and the rest merely tidies.
_SWAP = """
local expected, head, label, index, record, ttl = unpack(ARGV)
if (redis.call('HGET', KEYS[1], 'head') or '') ~= expected then return 0 end
if label == '' then
    redis.call('HSET', KEYS[1], 'head', head, index, record)
else
    redis.call('HSET', KEYS[1], 'head', head, index, record, 'label', label)
    for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
        if field ~= 'head' and field ~= 'label' and field ~= index then
            redis.call('HDEL', KEYS[1], field)
        end
    end
end
if ttl == '' then redis.call('PERSIST', KEYS[1]) else redis.call('PEXPIRE', KEYS[1], ttl) end
return 1
"""

# The cache bounds itself, since a server that is safe for sessions evicts nothing.
_ADD = """
redis.call('HSET', KEYS[1], unpack(ARGV, 3))
if redis.call('HINCRBY', KEYS[1], 'bytes', ARGV[2]) > tonumber(ARGV[1]) then
    redis.call('UNLINK', KEYS[2])
    redis.call('RENAME', KEYS[1], KEYS[2])
end
"""


class RedisStore:
    lookup_ms = 2.0  # A server in the same region.

    def __init__(self, url: str, cache_limit: int) -> None:
        self._sessions = _Sessions(url)
        self._segments = _Segments(url, cache_limit)
        self.location = self._sessions.location
        self.counters = Counters()
        self.sessions = Logs(self._sessions, self.location, self.counters)
        self.segments = SegmentCache(
            self._segments, self.location, self.counters, enabled=cache_limit > 0
        )
        self.segments.get([b""])

    def usage(self) -> Usage:
        return Usage(len(self.sessions.names()), self._sessions.size(), *self._segments.usage())

    def close(self) -> None:
        self.segments.flush()
        self._segments.close()
        self._sessions.close()


class _Client:
    def __init__(self, url: str, timeout: float) -> None:
        self._redis = require("redis", "redis")
        try:
            # No retries, so that a server out of reach costs one timeout.
            self._client = self._redis.Redis.from_url(
                url,
                socket_timeout=timeout,
                socket_connect_timeout=timeout,
                retry=self._redis.retry.Retry(self._redis.backoff.NoBackoff(), 0),
                protocol=2,
                max_connections=2**16,
            )
            pool = self._client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Checks the options; connects nowhere.
            parts = urlsplit(url)
            # An unescaped / ? or # in a password turns the rest of it into other parts of the URL.
            usable = (
                "@" not in parts.path + parts.query + parts.fragment
                and not pool.connection_kwargs.get("decode_responses")
                and (parts.scheme == "unix" or (parts.path.strip("/") or "0").isdecimal())
            )
        except (ValueError, TypeError, self._redis.RedisError):
            usable = False  # redis-py's message may quote the password.
        if not usable:
            raise InvalidInput(
                "store is not a usable Redis URL. Write redis://user:password@host:port/0, with "
                "any / ? # @ in the password percent-encoded, and only redis-py's connection "
                "options (not decode_responses) after a ?."
            )
        self.location = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def close(self) -> None:
        self._client.connection_pool.disconnect(inuse_connections=False)

    @contextmanager
    def _translating_errors(self) -> Iterator[Any]:
        try:
            yield self._client
        except BaseException as error:
            if not (isinstance(error, self._redis.RedisError) or is_system_error(error)):
                # An answer may be on its way, which the next command would take for its own.
                self.close()
                raise
            # A pipeline's error quotes its command, and with it the values.
            cause = str(error).rpartition("caused error: ")[2].rstrip(".")
            if "WRONGTYPE" in cause:
                raise Damaged("one of its keys holds something other than a hash") from None
            raise StoreError(
                f"{cause}. Check that the server is up, takes these credentials and can write"
            ) from None


class _Sessions(_Client):
    def __init__(self, url: str) -> None:
        super().__init__(url, SESSION_TIMEOUT)
        self._read = self._client.register_script(_READ)
        self._swap = self._client.register_script(_SWAP)

    def read(self, key: bytes, first: int) -> Rows | None:
        with self._translating_errors():
            rows = self._read([_address(key)], [first])
        return Rows(rows[0], rows[1:]) if rows else None

    def swap(self, key: bytes, head: bytes | None, change: Change) -> bool:
        ttl = "" if change.ttl is None else math.ceil(min(change.ttl, _LONGEST_TTL) * 1000)
        values = [head or "", change.head, change.label or "", change.index, change.record, ttl]
        with self._translating_errors():
            return bool(self._swap([_address(key)], values))

    def remove(self, key: bytes) -> bool:
        with self._translating_errors() as client:
            return bool(client.delete(_address(key)))

    def index(self) -> list[tuple[bytes, bytes | None, bytes | None]]:
        return [
            (bytes.fromhex(address[len(_SESSION) :].decode()), head, label)
            for address, (head, label) in self._ask_each("hmget", ["head", "label"])
            if head is not None or label is not None  # Else deleted since the scan.
        ]

    def has_expired(self, expiry: float) -> bool:
        """The server expires keys by its own clock, which workers on many machines share."""
        return False

    def size(self) -> int:
        return sum(size or 0 for _, size in self._ask_each("memory_usage", 0))

    def _ask_each(self, command: str, argument: object) -> list[tuple[bytes, Any]]:
        with self._translating_errors() as client:
            addresses = list(set(client.scan_iter(_SESSION + b"[0-9a-f]" * 64, count=1000)))
            pipeline = client.pipeline(transaction=False)
            for address in addresses:
                getattr(pipeline, command)(address, argument)
            return list(zip(addresses, pipeline.execute(), strict=True))


def _address(key: bytes) -> bytes:
    return _SESSION + key.hex().encode()


class _Segments(_Client):
    def __init__(self, url: str, limit: int) -> None:
        super().__init__(url, SEGMENT_TIMEOUT)
        self._add = self._client.register_script(_ADD)
        self._limit = limit

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._healing() as client:
            pipeline = client.pipeline(transaction=False)
            for generation in _GENERATIONS:
                pipeline.hmget(generation, keys)
            return [new or old for new, old in zip(*pipeline.execute(), strict=True)]

    def add(self, items: Items) -> None:
        parts = [part for item in items for part in item]
        with self._healing():
            self._add(_GENERATIONS, [self._limit // 2, sum(map(len, parts)), *parts])

    def clear(self) -> None:
        with self._translating_errors() as client:
            client.unlink(*_GENERATIONS)

    def usage(self) -> tuple[int, int]:
        with self._healing() as client:
            count = sum(max(client.hlen(generation) - 1, 0) for generation in _GENERATIONS)
            return count, sum(client.memory_usage(generation) or 0 for generation in _GENERATIONS)

    @contextmanager
    def _healing(self) -> Iterator[Any]:
        try:
            with self._translating_errors() as client:
                yield client
        except Damaged:
            self.clear()
            raise
