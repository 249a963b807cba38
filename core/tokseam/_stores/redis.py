"""The store in Redis or Valkey: a hash for each session, beside the segment cache."""

import math
import re
from typing import Any

from tokseam._counters import Counters
from tokseam._stores.cache import SegmentCache
from tokseam._stores.contract import Usage
from tokseam._stores.logs import LogChange, LogRows, SessionLogs
from tokseam._stores.redis_client import MEMORY, Address, OutOfMemory, RedisConnection, ServerMemory
from tokseam._stores.redis_segments import RedisSegments

SESSION_TIMEOUT = 5.0
_LONGEST_TTL = 1e12  # Seconds. Redis refuses an expiry that overflows its clock.
_FULLEST = 0.8  # A save that may fill more of the server than this first removes the cache.

_READ = (
    MEMORY
    + """
if redis.call('EXISTS', KEYS[1]) == 0 then return {used, most} end
local rows, index = {used, most, redis.call('HGET', KEYS[1], 'head')}, tonumber(ARGV[1])
while true do
    local record = redis.call('HGET', KEYS[1], string.format('%d', index))
    if not record then return rows end
    rows[#rows + 1], index = record, index + 1
end
"""
)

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


class RedisStore:
    lookup_ms = 2.0  # A server in the same region.

    def __init__(self, url: str, cache_limit: int) -> None:
        address, memory = Address.of(url), ServerMemory()
        self._segments = RedisSegments(address, cache_limit, memory)
        self._sessions = _RedisSessions(address, memory, self._segments)
        self.location = address.location
        self.counters = Counters()
        self.sessions = SessionLogs(self._sessions, self.location, self.counters)
        self.segments = SegmentCache(
            self._segments, self.location, self.counters, enabled=cache_limit > 0
        )
        self.segments.get([b""])

    def usage(self) -> Usage:
        return Usage(len(self.sessions.names()), self._sessions.size(), *self._segments.usage())

    def close(self) -> None:
        self.segments.flush()
        self._segments.close()
        self._sessions.client.close()


class _RedisSessions:
    def __init__(self, address: Address, memory: ServerMemory, segments: RedisSegments) -> None:
        self.client = RedisConnection(address, SESSION_TIMEOUT)
        self._read, self._swap = self.client.script(_READ), self.client.script(_SWAP)
        self._prefix, self._memory, self._segments = address.prefix + b"session:", memory, segments

    def read(self, key: bytes, first: int) -> LogRows | None:
        used, most, *rows = self._read([self._address(key)], [first])
        self._memory.note(used, most)
        return LogRows(rows[0], rows[1:]) if rows else None

    def swap(self, key: bytes, head: bytes | None, change: LogChange) -> bool:
        ttl = "" if change.ttl is None else math.ceil(min(change.ttl, _LONGEST_TTL) * 1000)
        values = [head or "", change.head, change.label or "", change.index, change.record, ttl]
        if len(change.record) > self._memory.room(_FULLEST):  # A read has just measured it.
            self._segments.give_up(self.client)
        try:
            return bool(self._swap([self._address(key)], values))
        except OutOfMemory:
            self._segments.give_up(self.client)
            return bool(self._swap([self._address(key)], values))

    def remove(self, key: bytes) -> bool:
        return bool(self.client.run(lambda redis: redis.delete(self._address(key))))

    def index(self) -> list[tuple[bytes, bytes | None, bytes | None]]:
        return [
            (bytes.fromhex(address[len(self._prefix) :].decode()), head, label)
            for address, (head, label) in self._ask_each("hmget", ["head", "label"])
            if head is not None or label is not None  # Else deleted since the scan.
        ]

    def has_expired(self, expiry: float) -> bool:
        """The server expires keys by its own clock, which workers on many machines share."""
        return False

    def size(self) -> int:
        return sum(size or 0 for _, size in self._ask_each("memory_usage", 0))

    def _ask_each(self, command: str, argument: object) -> list[tuple[bytes, Any]]:
        pattern = re.sub(rb"[][*?\\]", rb"\\\g<0>", self._prefix) + b"[0-9a-f]" * 64

        def work(redis: Any) -> list[tuple[bytes, Any]]:
            addresses = list(set(redis.scan_iter(pattern, count=1000)))
            pipeline = redis.pipeline(transaction=False)
            for address in addresses:
                getattr(pipeline, command)(address, argument)
            return list(zip(addresses, pipeline.execute(), strict=True))

        return self.client.run(work)

    def _address(self, key: bytes) -> bytes:
        return self._prefix + key.hex().encode()
