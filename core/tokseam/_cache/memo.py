"""Many small values, at the speed of a dict, within a cache's limit."""

import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tokseam._cache.budget import LOCK, Cache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
# Bytes that each item counts for beside its own. Its place in a dict takes a quarter of them. The
# rest is because Python keeps the memory of small objects apart, where no long text can reuse it.
_PER_ITEM = 400
_STEP = 32 * 1024  # Bytes that a memo takes from its cache at a time.


class _Generation(dict[K, V]):
    size = 0  # Bytes that the cache has granted it.


class Memo(Generic[K, V]):
    """Remembers values by key, and keeps those that are asked for.

    An entry in the cache for each word would cost more than encoding the word. So items go into
    a young dict, which is one entry. When that has a quarter of the cache's limit it becomes the
    old one, and the one before is dropped. An item found in the old dict is copied to the young.

    Args:
        weigh: Gives the bytes of a key and its value.
        owner: Whose its entries in the cache are.
        limit: Bytes for this memo, if it may take less than the cache would grant.
    """

    def __init__(
        self, cache: Cache, weigh: Callable[[K, V], int], owner: object, limit: float = math.inf
    ) -> None:
        self._cache, self._weigh, self._owner, self._limit = cache, weigh, owner, limit
        # A hot path may look here before it calls `get`.
        self.young: _Generation[K, V] = _Generation()
        self._old: _Generation[K, V] = _Generation()
        self._pinned: dict[K, V] = {}
        self._room = 0  # Bytes granted to the young generation and not yet used.

    def get(self, key: K) -> V | None:
        value = self.young.get(key)
        if value is None:
            if self._old and (value := self._old.get(key)) is not None:
                self.put(key, value)
            elif self._pinned:
                return self._pinned.get(key)
        return value

    def put(self, key: K, value: V, size: int = 0) -> None:
        """A caller in a hurry passes the `size` that `weigh` would give."""
        size = (size or self._weigh(key, value)) + _PER_ITEM
        if size <= self._room or self._reserve(size):
            self._room -= size
            self.young[key] = value

    def pin(self, key: K, value: V) -> None:
        """Keep an item for good, outside the limit."""
        self._pinned[key] = value

    def clear(self) -> None:
        self._pinned.clear()
        for generation in (self._old, self.young):
            self._cache.evict((self._owner, id(generation)))

    def _reserve(self, size: int) -> bool:
        cache = self._cache
        if size > min(self._limit, cache.limit):
            return False
        most = min(self._limit / 2, cache.limit / 4)
        step = max(size, int(min(_STEP, most / 4)))
        with LOCK:
            if self.young and self.young.size + step > most:
                cache.evict((self._owner, id(self._old)))
                self._room, self._old, self.young = 0, self.young, _Generation()
            young = self.young
            grown = young.size + step
            if not cache.put((self._owner, id(young)), young, grown, on_drop=self._drop):
                return False
            young.size = grown
            self._room += step
        return True

    def _drop(self, generation: _Generation[K, V]) -> None:
        if generation is self.young:
            self._room = 0
        generation.clear()
        generation.size = 0
