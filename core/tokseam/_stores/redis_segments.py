"""Keeps the segment cache in Redis, as two hashes that stay out of the sessions' way.

A server that is full evicts sessions, or refuses their saves, and will not take the cache first. So
the cache keeps to a share of the server, stops well before it is full, and expires.

Values are written to one hash and looked up in both. When that hash reaches half the limit, the
other is removed and takes its turn. This drops the oldest values with no bookkeeping for each.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from math import inf
from typing import TYPE_CHECKING, Any

from tokseam._errors import StoreError
from tokseam._stores.cache import Items
from tokseam._stores.envelope import Damaged
from tokseam._stores.redis_client import MEMORY, Address, RedisConnection, ServerMemory

if TYPE_CHECKING:
    from redis import Redis
    from redis.client import Pipeline

TIMEOUT = 1.0  # Seconds. It is short, as encoding waits for a read and can do without the answer.
_SHARE = 0.2  # The cache takes at most this much of `maxmemory`, and leaves the rest to sessions.
# On a server that is fuller than this the cache is removed, before any save would have to do that.
_FULLEST = 0.7
# The seconds from the last write until a hash expires, so that an app that has stopped leaves none
# behind. With a `maxmemory`, others may need the room, so it goes sooner.
_TTL = 12 * 3600
_TTL_UNDER_A_LIMIT = 1800
_NO_EXPIRY = -1  # What Redis's TTL command says of a key that has none.

# What `_ADD` says of the hash. In between is 1: the items were written, and there is still room.
_FULL = 0  # It was past its limit already, and nothing was written.
_FILLED = 2  # The items were written, and took it past its limit.

# Writes to one hash, whose field `bytes` holds its size. Its arguments are the limit for the hash,
# the bytes of the items, the TTL, and then keys and values by turns. Each command names one key, as
# a Cluster demands.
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
    """A `SegmentBackend` over the two hashes.

    Args:
        limit: The bytes that both together may hold.
    """

    def __init__(self, address: Address, limit: int, memory: ServerMemory) -> None:
        self._limit = limit
        self._memory = memory
        # The first is the one that we write to. They swap roles, whatever their names say.
        self._hashes = [address.prefix + b"segments:new", address.prefix + b"segments:old"]
        # Those that an earlier release gave no expiry. The first read finds them out.
        self._hashes_without_ttl: list[bytes] | None = None

        read_timeout = address.cache_timeout or TIMEOUT
        self._reader = self._writer = RedisConnection(address, read_timeout, is_capped=True)
        if read_timeout < TIMEOUT:  # Nobody waits for a write, so it need not be so impatient.
            self._writer = RedisConnection(address, TIMEOUT, is_capped=True)
        self._add = self._writer.script(_ADD)
        self._measure = self._writer.script(MEMORY + "return {used, most}")

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        if self._hashes_without_ttl is None:
            names = self._hashes
            ttls = self._ask_both(self._reader, lambda pipeline, name: pipeline.ttl(name))
            self._hashes_without_ttl = [
                name for name, ttl in zip(names, ttls, strict=True) if ttl == _NO_EXPIRY
            ]
        with self._cleared_if_damaged():
            found = self._ask_both(self._reader, lambda pipeline, name: pipeline.hmget(name, keys))
        return [one or other for one, other in zip(*found, strict=True)]

    def add(self, items: Items) -> None:
        """Writes as many of the items as the server has room for."""
        memory = self._memory
        if not memory.is_recent:
            memory.note(*self._measure(self._hashes[:1], []))
        hash_limit = min(self._limit, memory.most * _SHARE) // 2
        room = memory.room(_FULLEST)
        if room <= 0:
            self.clear()
            return

        if room != inf:  # Under a `maxmemory`, one batch must not be larger than a hash either.
            room = min(room, hash_limit)
        running_sizes = list(accumulate(len(key) + len(value) for key, value in items))
        count = bisect_right(running_sizes, room)
        if count == 0:
            return

        ttl = _TTL if memory.most == inf else _TTL_UNDER_A_LIMIT
        while self._hashes_without_ttl:
            self._expire(self._hashes_without_ttl.pop(), ttl)
        keys_and_values = [part for item in items[:count] for part in item]
        with self._cleared_if_damaged():
            self._write([int(hash_limit), running_sizes[count - 1], ttl, *keys_and_values])

    def clear(self) -> None:
        self._ask_both(self._writer, lambda pipeline, name: pipeline.unlink(name))

    def free_memory(self, client: RedisConnection) -> None:
        """Frees the cache's memory before it returns, for a save that needs it.

        `clear` would not do, as UNLINK frees memory in the background.
        """
        with suppress(StoreError):  # The save may go through all the same, and else says why not.
            self._ask_both(client, lambda pipeline, name: pipeline.delete(name))

    def usage(self) -> tuple[int, int]:
        """Returns the number of values, and about how many bytes they take on the server."""
        with self._cleared_if_damaged():
            field_counts = self._ask_both(self._writer, lambda pipeline, name: pipeline.hlen(name))
        sizes = self._ask_both(self._writer, lambda pipeline, name: pipeline.memory_usage(name))
        value_count = sum(max(count - 1, 0) for count in field_counts)  # One field is `bytes`.
        return value_count, sum(filter(None, sizes))

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _write(self, arguments: list[bytes | int]) -> None:
        """Runs `_ADD` on a hash that has room, and makes room if neither has."""
        # It takes three attempts at most: this hash, the other, and this one after its removal.
        for attempt in range(3):
            current, other = self._hashes
            used, most, state = self._add([current], arguments)
            self._memory.note(used, most)
            # A hash that is full at the first attempt was filled by another worker, which has
            # already started the other anew. That one must stay, unless it proves full too.
            are_both_full = state == _FULL and attempt > 0
            if state == _FILLED or are_both_full:
                self._unlink(other)
            if state in (_FULL, _FILLED):
                self._hashes = [other, current]
            if state != _FULL:
                return

    def _expire(self, name: bytes, ttl: int) -> None:
        self._writer.run(lambda redis: redis.expire(name, ttl))

    def _unlink(self, name: bytes) -> None:
        self._writer.run(lambda redis: redis.unlink(name))

    def _ask_both(
        self, client: RedisConnection, ask: "Callable[[Pipeline, bytes], object]"
    ) -> list[Any]:
        """Sends one command for each hash in one round trip, and returns the two replies."""

        def work(redis: "Redis") -> list[Any]:
            pipeline = redis.pipeline(transaction=False)
            for name in self._hashes:
                ask(pipeline, name)
            return list(pipeline.execute())

        return client.run(work)

    @contextmanager
    def _cleared_if_damaged(self) -> Iterator[None]:
        """Removes both keys if one holds something other than a hash, so that later calls work."""
        try:
            yield
        except Damaged:
            self.clear()
            raise
