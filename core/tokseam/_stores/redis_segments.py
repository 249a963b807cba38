"""The segment cache in Redis: two hashes, filled by turns, that keep out of the sessions' way.

A server that is full evicts sessions, or refuses their saves, and will not take the cache first.
So the cache keeps to a share of the server, stops well before it is full, and expires.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from math import inf
from operator import methodcaller
from typing import Any, TypeVar

from tokseam._errors import StoreError
from tokseam._stores.cache import Items
from tokseam._stores.envelope import Damaged
from tokseam._stores.redis_client import MEMORY, Address, RedisConnection, ServerMemory

T = TypeVar("T")
TIMEOUT = 1.0
_SHARE = 0.2  # Of `maxmemory`, for the cache,
_FULLEST = 0.7  # and for everything, if the cache is to stay.
_TTL, _TTL_UNDER_A_LIMIT = 12 * 3600, 1800  # Seconds from the last write.
_FULL, _FILLED = 0, 2

# Each command names one key, as a Cluster demands.
_ADD = f"""
local limit, state = tonumber(ARGV[1]), {_FULL}
if tonumber(redis.call('HGET', KEYS[1], 'bytes') or 0) <= limit then
    redis.call('HSET', KEYS[1], unpack(ARGV, 4))
    state = redis.call('HINCRBY', KEYS[1], 'bytes', ARGV[2]) > limit and {_FILLED} or 1
end
if state ~= {_FULL} then redis.call('EXPIRE', KEYS[1], ARGV[3]) end
{MEMORY}
return {{used, most, state}}
"""


class RedisSegments:
    """A `SegmentBackend`. When the hash in use reaches half the limit, the other starts anew."""

    def __init__(self, address: Address, limit: int, memory: ServerMemory) -> None:
        self._limit, self._memory = limit, memory
        self._keys = [address.prefix + b"segments:new", address.prefix + b"segments:old"]
        patience = address.cache_timeout or TIMEOUT
        self._reader = self._writer = RedisConnection(address, patience, is_capped=True)
        if patience < TIMEOUT:  # Nobody waits for a write.
            self._writer = RedisConnection(address, TIMEOUT, is_capped=True)
        self._add = self._writer.script(_ADD)
        self._lasting: list[bytes] | None = None  # Keys that an earlier release gave no expiry.
        self._measure = self._writer.script(MEMORY + "return {used, most}")

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        if self._lasting is None:
            lives = zip(self._keys, self._each(self._reader, "ttl"), strict=True)
            self._lasting = [key for key, life in lives if life == -1]
        found = self._healing(lambda: self._each(self._reader, "hmget", keys))
        return [one or other for one, other in zip(*found, strict=True)]

    def add(self, items: Items) -> None:
        memory = self._memory
        if not memory.is_recent:
            memory.note(*self._measure(self._keys[:1], []))
        half, room = min(self._limit, memory.most * _SHARE) // 2, memory.room(_FULLEST)
        if room <= 0:
            return self.clear()
        sizes = list(accumulate(len(key) + len(value) for key, value in items))
        count = sum(size <= (inf if room == inf else min(room, half)) for size in sizes)
        if count:
            parts = [part for item in items[:count] for part in item]
            ttl = _TTL if memory.most == inf else _TTL_UNDER_A_LIMIT
            while self._lasting:
                self._writer.run(methodcaller("expire", self._lasting.pop(), ttl))
            self._healing(lambda: self._write([int(half), sizes[count - 1], ttl, *parts]))

    def clear(self) -> None:
        self._each(self._writer, "unlink")

    def give_up(self, client: RedisConnection) -> None:
        """Free the cache's memory before this returns, for a save that needs it."""
        with suppress(StoreError):  # The save may go through all the same, and else says why not.
            self._each(client, "delete")

    def usage(self) -> tuple[int, int]:
        counts = self._healing(lambda: self._each(self._writer, "hlen"))
        sizes = self._each(self._writer, "memory_usage")
        return sum(max(count - 1, 0) for count in counts), sum(filter(None, sizes))

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _write(self, arguments: list[Any]) -> None:
        for tries in range(3):
            key, other = self._keys
            used, most, state = self._add([key], arguments)
            self._memory.note(used, most)
            if state == _FILLED or (state == _FULL and tries):
                self._writer.run(methodcaller("unlink", other))
            if state in (_FULL, _FILLED):
                self._keys = [other, key]
            if state != _FULL:
                return

    def _each(self, client: RedisConnection, command: str, *arguments: object) -> list[Any]:
        def work(redis: Any) -> list[Any]:
            pipeline = redis.pipeline(transaction=False)
            for key in self._keys:
                getattr(pipeline, command)(key, *arguments)
            return list(pipeline.execute())

        return client.run(work)

    def _healing(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except Damaged:
            self.clear()
            raise
