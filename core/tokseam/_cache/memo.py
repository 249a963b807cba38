"""Remembers many small values at the speed of a dict, within a cache's limit."""

import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tokseam._cache.budget import LOCK, Cache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
# Bytes that each item counts for beside its own. Its slot in a dict takes a quarter of them. The
# rest is because Python keeps the memory of small objects apart, where no long text can reuse it.
_PER_ITEM = 400
# A memo reserves this many bytes of its cache at a time, so that few calls of `put` take the lock.
_RESERVE_BYTES = 32 * 1024


class _Generation(dict[K, V]):
    """A dict of items that is one entry in the cache, and so is evicted whole."""

    size = 0  # The bytes that are reserved for it.


class Memo(Generic[K, V]):
    """Remembers values by key, and keeps those that are asked for. A value must not be None.

    An entry in the cache for each word would cost more than encoding the word. So items go into a
    *young* dict, which is one entry. When that has a quarter of the cache's limit it becomes the
    *old* one, and the one before is dropped. An item found in the old dict is copied to the young.
    So what is lost is what nobody has asked for during a whole generation.

    Args:
        weigh: Returns the bytes of a key and its value.
        owner: The owner of its entries in the cache.
        limit: The bytes for this memo, if it is to take less than the cache would allow.
    """

    def __init__(
        self, cache: Cache, weigh: Callable[[K, V], int], owner: object, limit: float = math.inf
    ) -> None:
        self._cache = cache
        self._weigh = weigh
        self._owner = owner
        self._limit = limit
        # A hot path may look here before it calls `get`.
        self.young: _Generation[K, V] = _Generation()
        self._old: _Generation[K, V] = _Generation()
        self._pinned: dict[K, V] = {}
        self._room = 0  # Bytes reserved for the young generation and not yet used.

    def get(self, key: K) -> V | None:
        """Returns the key's value, or None."""
        value = self.young.get(key)
        if value is not None:
            return value
        # Most memos have no old or pinned items. Testing for that spares hashing the key again.
        if self._old:
            value = self._old.get(key)
            if value is not None:
                self.put(key, value)
                return value
        if self._pinned:
            return self._pinned.get(key)
        return None

    def put(self, key: K, value: V, size: int = 0) -> None:
        """Keeps an item if there is room. A hot path passes the `size` that `weigh` would give."""
        if size == 0:
            size = self._weigh(key, value)
        size += _PER_ITEM
        if size <= self._room or self._reserve(size):
            self._room -= size
            self.young[key] = value

    def pin(self, key: K, value: V) -> None:
        """Keeps an item for good, outside the limit."""
        self._pinned[key] = value

    def clear(self) -> None:
        self._pinned.clear()
        for generation in (self._old, self.young):
            self._cache.evict((self._owner, id(generation)))

    def _reserve(self, size: int) -> bool:
        """Reserves at least `size` more bytes for the young generation, and tells if it could."""
        cache = self._cache
        if size > min(self._limit, cache.limit):
            return False
        # The two generations together take at most the memo's limit, and half of the cache's,
        # unless a single item is larger than a generation.
        generation_limit = min(self._limit / 2, cache.limit / 4)
        # Under a small limit the steps are smaller, so that a generation still has about four.
        step = max(size, int(min(_RESERVE_BYTES, generation_limit / 4)))
        with LOCK:
            if self.young and self.young.size + step > generation_limit:
                cache.evict((self._owner, id(self._old)))
                # This is one statement, so that an exception cannot leave the change half made.
                self._room, self._old, self.young = 0, self.young, _Generation()
            young = self.young
            new_size = young.size + step
            if not cache.put((self._owner, id(young)), young, new_size, on_drop=self._drop):
                return False
            young.size = new_size
            self._room += step
        return True

    def _drop(self, generation: _Generation[K, V]) -> None:
        """Empties an evicted generation. We still refer to it, so it would not be freed."""
        if generation is self.young:
            self._room = 0
        generation.clear()
        generation.size = 0
