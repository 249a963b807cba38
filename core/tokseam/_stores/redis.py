"""The store in Redis or Valkey, which has a hash for each session beside the segment cache.

A session's hash has the fields `head` and `label`, and its records under `0`, `1` and so on. It is
read and changed by Lua scripts, each of which is atomic and takes one round trip. No command names
two keys, so a Cluster spreads the sessions over its shards by their names.
"""

import math
import re
from collections import defaultdict
from typing import Any

from tokseam._base.checks import require
from tokseam._counters import Counters
from tokseam._stores.cache import SegmentCache
from tokseam._stores.contract import Usage
from tokseam._stores.logs import LogChange, LogListing, LogRows, SessionLogs
from tokseam._stores.redis_address import Address
from tokseam._stores.redis_client import Ask, OutOfMemory, RedisConnection
from tokseam._stores.redis_memory import MEMORY, MemoryByShard, ServerMemory
from tokseam._stores.redis_segments import RedisSegments

# The seconds to wait for an answer, unless the URL sets others. A session that gives up raises, so
# it waits longer than the cache does.
SESSION_TIMEOUT = 5.0
_LONGEST_TTL = 1e12  # Seconds. Redis refuses an expiry that overflows its clock.
# A save that may fill more of the server than this first removes the cache. The cache stops at a
# lower share by itself, so this is for a large save, or for a server that others are filling.
_FULLEST = 0.8
# So many keys are all but certain to fall on more than one shard, if there is more than one.
_PROBE_KEYS = 32

# Returns the server's used and maximum memory and, if the session exists, its head and its records
# from index ARGV[1] on.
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

# Does `SessionBackend.swap`, with an empty string for None.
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
    """A `Store` on a server or a Cluster, which workers on many machines may share.

    Args:
        cache_limit: The bytes that the segment cache may take. 0 turns it off.
    """

    lookup_ms = 2.0  # A server in the same region.

    def __init__(self, url: str, cache_limit: int) -> None:
        address = Address.of(url)
        connect = _connection_class(address)
        memory: MemoryByShard = defaultdict(ServerMemory)
        self._segments = RedisSegments(address, connect, cache_limit, memory)
        client = connect(address, SESSION_TIMEOUT)
        self._sessions = _RedisSessions(address, client, memory, self._segments)
        self.location = address.location
        self.counters = Counters()
        self.sessions = SessionLogs(self._sessions, self.location, self.counters)
        self.segments = SegmentCache(
            self._segments, self.location, self.counters, enabled=cache_limit > 0
        )
        self.segments.get([b""])  # This connects now, and warns if that fails.

    def usage(self) -> Usage:
        sessions = len(self.sessions.names())
        session_bytes = self._sessions.size()
        segments, segment_bytes = self._segments.usage()
        return Usage(sessions, session_bytes, segments, segment_bytes)

    def close(self) -> None:
        self.segments.flush()
        self._segments.close()
        self._sessions.client.close()


def _connection_class(address: Address) -> type[RedisConnection]:
    """Returns the class that connects to this kind of address, importing redis-py only now."""
    require("redis", "redis")
    if address.topology == "cluster":
        from tokseam._stores.redis_cluster import ClusterConnection

        return ClusterConnection
    if address.topology == "sentinel":
        from tokseam._stores.redis_sentinel import SentinelConnection

        return SentinelConnection
    return RedisConnection


class _RedisSessions:
    """A `SessionBackend`. It knows the segment cache only to take its memory when a save must."""

    def __init__(
        self,
        address: Address,
        client: RedisConnection,
        memory: MemoryByShard,
        segments: RedisSegments,
    ) -> None:
        self.client = client
        self._read = self.client.script(_READ)
        self._swap = self.client.script(_SWAP, replicas=address.replicas)
        self._prefix = address.prefix + b"session:"
        self._memory = memory
        self._segments = segments
        self._may_be_one_shard = address.topology == "server"

    def read(self, key: bytes, first: int) -> LogRows | None:
        self._refuse_one_shard_of_many()
        name = self._hash_name(key)
        used, most, *rows = self._read(name, [first])
        self._memory[self.client.shard_of(name)].note(used, most)
        if not rows:
            return None
        return LogRows(head=rows[0], records=rows[1:])

    def swap(self, key: bytes, head: bytes | None, change: LogChange) -> bool:
        ttl_ms: int | bytes = b""
        if change.ttl is not None:
            ttl_ms = math.ceil(min(change.ttl, _LONGEST_TTL) * 1000)
        label = change.label or b""
        arguments = (head or b"", change.head, label, change.index, change.record, ttl_ms)

        name = self._hash_name(key)
        shard = self.client.shard_of(name)
        if len(change.record) > self._memory[shard].room(_FULLEST):  # A read has just measured it.
            self._segments.free_memory(self.client, shard)
        try:
            return bool(self._swap(name, arguments))
        except OutOfMemory:
            self._segments.free_memory(self.client, shard)
            return bool(self._swap(name, arguments))

    def remove(self, key: bytes) -> bool:
        return bool(self.client.run(lambda redis: redis.delete(self._hash_name(key))))

    def list_logs(self) -> list[LogListing]:
        replies = self._ask_each(lambda pipeline, name: pipeline.hmget(name, ["head", "label"]))
        listings = []
        for name, (head, label) in replies.items():
            if head is None and label is None:  # It was deleted after the scan.
                continue
            key = bytes.fromhex(name.removeprefix(self._prefix).decode())
            listings.append(LogListing(key, head, label))
        return listings

    def has_expired(self, expiry: float) -> bool:
        """Says no: the server expires keys by its own clock, which all the workers share."""
        return False

    def size(self) -> int:
        """Returns the bytes that all sessions take on the server."""
        # With 0 samples, Redis measures every field of a hash instead of a few.
        sizes = self._ask_each(lambda pipeline, name: pipeline.memory_usage(name, samples=0))
        return sum(filter(None, sizes.values()))

    def _ask_each(self, ask: Ask) -> dict[bytes, Any]:
        """Sends one command for each session's hash, and returns the replies by the hash's name."""
        self._refuse_one_shard_of_many()
        escaped_prefix = re.sub(rb"[][*?\\]", rb"\\\g<0>", self._prefix)
        pattern = escaped_prefix + b"[0-9a-f]" * 64  # A SHA-256 in hex.
        names = self.client.scan(pattern)
        return dict(zip(names, self.client.ask_each(names, ask), strict=True))

    def _refuse_one_shard_of_many(self) -> None:
        """Raises `StoreError` if a plain URL names a server that holds only some of our keys.

        Otherwise some sessions would work and others not, and a listing would leave some out.
        """
        if self._may_be_one_shard:
            names = [self._hash_name(bytes([number])) for number in range(_PROBE_KEYS)]
            self.client.ask_each(names, lambda pipeline, name: pipeline.exists(name))
            self._may_be_one_shard = False

    def _hash_name(self, key: bytes) -> bytes:
        return self._prefix + key.hex().encode()
