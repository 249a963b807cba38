"""Keeps the segment cache in Redis, in pairs of hashes that stay out of the sessions' way.

A server that is full evicts sessions, or refuses their saves, and will not take the cache first. So
the cache keeps to a share of the server, stops well before it is full, and expires.

Values are written to one hash and looked up in both. When that hash reaches half the limit, the
other is removed and takes its turn. This drops the oldest values with no bookkeeping for each.

One server has one such pair. A hash cannot span shards, so a Cluster has 64 pairs, and a value's
key decides which holds it. Their number does not depend on the shards, so resharding loses nothing.
"""

from binascii import crc32, crc_hqx
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from math import inf

from tokseam._errors import StoreError
from tokseam._stores.cache import Items
from tokseam._stores.envelope import Damaged
from tokseam._stores.redis_address import Address
from tokseam._stores.redis_client import RedisConnection
from tokseam._stores.redis_memory import MEMORY, MemoryByShard, ServerMemory

TIMEOUT = 1.0  # Seconds. It is short, as encoding waits for a read and can do without the answer.
_SHARE = 0.2  # The cache takes at most this much of `maxmemory`, and leaves the rest to sessions.
# On a server that is fuller than this the cache is removed, before any save would have to do that.
_FULLEST = 0.7
# The seconds from the last write until a hash expires, so that an app that has stopped leaves none
# behind. With a `maxmemory`, others may need the room, so it goes sooner.
_TTL = 12 * 3600
_TTL_UNDER_A_LIMIT = 1800
_NO_EXPIRY = -1  # What Redis's TTL command says of a key that has none.
# Redis works out a hash's memory from this many fields. Its default of five can be off by a factor
# of two, and measuring all the fields of a large cache would hold up the server.
_SIZE_SAMPLES = 1000
# More pairs would reach more shards, but a large batch takes two commands for each pair.
_CLUSTER_PAIRS = 64
_CLUSTER_SLOTS = 16384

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


class _HashPair:
    """The names of two hashes, and which of them this process writes to."""

    def __init__(self, stem: bytes) -> None:
        # The first is the one that we write to. They swap roles, whatever their names say.
        self.names = [stem + b"new", stem + b"old"]


class RedisSegments:
    """A `SegmentBackend` over the pairs of hashes.

    Args:
        limit: The bytes that all the hashes together may hold.
    """

    def __init__(
        self, address: Address, connect: type[RedisConnection], limit: int, memory: MemoryByShard
    ) -> None:
        self._limit = limit
        self._memory = memory
        stem = address.prefix + b"segments:"
        self._pairs = [_HashPair(stem)]
        if address.topology == "cluster":
            self._pairs = [_HashPair(stem + b"{%d}:" % tag) for tag in _hash_tags()]
        self._names = [name for pair in self._pairs for name in pair.names]
        self._is_surveyed = False
        self._hashes_without_ttl: list[bytes] = []  # An earlier release gave them no expiry.

        read_timeout = address.cache_timeout or TIMEOUT
        self._reader = self._writer = connect(address, read_timeout, is_capped=True)
        if read_timeout < TIMEOUT:  # Nobody waits for a write, so it need not be so impatient.
            self._writer = connect(address, TIMEOUT, is_capped=True)
        self._add = self._writer.script(_ADD)
        self._measure = self._writer.script(MEMORY + "return {used, most}")

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        if not self._is_surveyed:
            self._survey()
        try:
            with self._cleared_if_damaged():
                found = self._look_up(keys)
        except StoreError:
            # The next read decides whether the cache is back, so it must reach every shard.
            self._is_surveyed = False
            raise
        return [found.get(key) for key in keys]

    def add(self, items: Items) -> None:
        """Writes as many of the items as their servers have room for."""
        items_by_pair = defaultdict(list)
        for key, value in items:
            items_by_pair[self._pair_of(key)].append((key, value))
        for shard, pairs in self._pairs_by_shard(self._writer).items():
            batches = {pair: items_by_pair[pair] for pair in pairs if pair in items_by_pair}
            if batches:
                self._add_to_shard(self._memory[shard], pairs, batches)

    def clear(self) -> None:
        self._unlink(self._names)

    def free_memory(self, client: RedisConnection, shard: str) -> None:
        """Frees the cache's memory on one shard before it returns, for a save that needs it.

        `clear` would not do, as UNLINK frees memory in the background.
        """
        with suppress(StoreError):  # The save may go through all the same, and else says why not.
            names = [name for name in self._names if client.shard_of(name) == shard]
            client.ask_each(names, lambda pipeline, name: pipeline.delete(name))

    def usage(self) -> tuple[int, int]:
        """Returns the number of values, and about how many bytes they take on the servers."""
        ask_each = self._writer.ask_each
        with self._cleared_if_damaged():
            field_counts = ask_each(self._names, lambda pipeline, name: pipeline.hlen(name))
        sizes = ask_each(
            self._names, lambda pipeline, name: pipeline.memory_usage(name, samples=_SIZE_SAMPLES)
        )
        value_count = sum(max(count - 1, 0) for count in field_counts)  # One field is `bytes`.
        return value_count, sum(filter(None, sizes))

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _pair_of(self, key: bytes) -> _HashPair:
        return self._pairs[crc32(key) % len(self._pairs)]

    def _pairs_by_shard(self, client: RedisConnection) -> dict[str, list[_HashPair]]:
        pairs = defaultdict(list)
        for pair in self._pairs:
            pairs[client.shard_of(pair.names[0])].append(pair)
        return pairs

    def _survey(self) -> None:
        """Asks every hash for its expiry, which also shows that every shard answers."""
        ttls = self._reader.ask_each(self._names, lambda pipeline, name: pipeline.ttl(name))
        self._hashes_without_ttl = [
            name for name, ttl in zip(self._names, ttls, strict=True) if ttl == _NO_EXPIRY
        ]
        self._is_surveyed = True

    def _look_up(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns the values that either hash of their pair has, in one round trip a shard."""
        wanted = defaultdict(list)
        for key in keys:
            for name in self._pair_of(key).names:
                wanted[name].append(key)
        replies = self._reader.ask_each(
            list(wanted), lambda pipeline, name: pipeline.hmget(name, wanted[name])
        )
        found: dict[bytes, bytes] = {}
        for fields, values in zip(wanted.values(), replies, strict=True):
            for key, value in zip(fields, values, strict=True):
                if value:
                    found.setdefault(key, value)
        return found

    def _add_to_shard(
        self,
        memory: ServerMemory,
        pairs: list[_HashPair],
        batches: Mapping[_HashPair, Items],
    ) -> None:
        """Writes batches to some of a shard's pairs. All its `pairs` share its memory equally."""
        if not memory.is_recent:
            memory.note(*self._measure(pairs[0].names[0], []))
        pair_limit = min(self._limit / len(self._pairs), memory.most * _SHARE / len(pairs))
        for pair, items in batches.items():
            if memory.room(_FULLEST) <= 0:
                self._unlink([name for each in pairs for name in each.names])
                return
            self._add_to_pair(memory, pair, items, hash_limit=int(pair_limit // 2))

    def _add_to_pair(
        self, memory: ServerMemory, pair: _HashPair, items: Items, hash_limit: int
    ) -> None:
        room = memory.room(_FULLEST)
        if room != inf:  # Under a `maxmemory`, one batch must not be larger than a hash either.
            room = min(room, hash_limit)
        running_sizes = list(accumulate(len(key) + len(value) for key, value in items))
        count = bisect_right(running_sizes, room)
        if count == 0:
            return

        ttl = _TTL if memory.most == inf else _TTL_UNDER_A_LIMIT
        if self._hashes_without_ttl:
            names, self._hashes_without_ttl = self._hashes_without_ttl, []
            self._writer.ask_each(names, lambda pipeline, name: pipeline.expire(name, ttl))
        keys_and_values = [part for item in items[:count] for part in item]
        with self._cleared_if_damaged():
            self._write(memory, pair, [hash_limit, running_sizes[count - 1], ttl, *keys_and_values])

    def _write(self, memory: ServerMemory, pair: _HashPair, arguments: list[bytes | int]) -> None:
        """Runs `_ADD` on a hash that has room, and makes room if neither has."""
        # It takes three attempts at most: this hash, the other, and this one after its removal.
        for attempt in range(3):
            current, other = pair.names
            used, most, state = self._add(current, arguments)
            memory.note(used, most)
            # A hash that is full at the first attempt was filled by another worker, which has
            # already started the other anew. That one must stay, unless it proves full too.
            are_both_full = state == _FULL and attempt > 0
            if state == _FILLED or are_both_full:
                self._unlink([other])
            if state in (_FULL, _FILLED):
                pair.names = [other, current]
            if state != _FULL:
                return

    def _unlink(self, names: list[bytes]) -> None:
        self._writer.ask_each(names, lambda pipeline, name: pipeline.unlink(name))

    @contextmanager
    def _cleared_if_damaged(self) -> Iterator[None]:
        """Removes our keys if one holds something other than a hash, so that later calls work."""
        try:
            yield
        except Damaged:
            self.clear()
            raise


@cache
def _hash_tags() -> list[int]:
    """Returns a number for each pair of a Cluster, to put between braces in its hashes' names.

    A Cluster places such a key by the CRC-16 of what is between the braces. Each 64th of its slots
    gets the first number that falls there, so shards with equal ranges get equal shares.

    >>> _hash_tags()[:3]
    [10, 18, 113]
    """
    slots_per_pair = _CLUSTER_SLOTS // _CLUSTER_PAIRS
    tags: dict[int, int] = {}
    number = 0
    while len(tags) < _CLUSTER_PAIRS:
        slot = crc_hqx(b"%d" % number, 0) % _CLUSTER_SLOTS
        tags.setdefault(slot // slots_per_pair, number)
        number += 1
    return [tags[pair] for pair in range(_CLUSTER_PAIRS)]
