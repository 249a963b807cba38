"""Looks values up in memory first, and then in a store."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Generic, TypeVar

from tokseam._cache.memo import Memo
from tokseam._counters import Counters

if TYPE_CHECKING:
    from tokseam._stores.contract import Store

K = TypeVar("K", bound=Hashable)


class TieredCache(Generic[K]):
    """A memo in front of a store's segment cache, if there is a store.

    Each method takes a function `stored_key`, which returns the form that a key has in the store.
    It is called only for keys that go to the store, so it may be slow.
    """

    def __init__(self, memo: Memo[K, bytes], store: "Store | None", counters: Counters) -> None:
        self.memo = memo
        self.store = store
        self._counters = counters

    def get(
        self, keys: Iterable[K], stored_key: Callable[[K], bytes], *, saves_ms: float = math.inf
    ) -> dict[K, bytes]:
        """Returns the values that either tier has. It asks the store once, for what memory lacks.

        Args:
            saves_ms: How long it would take to make the values anew. If a lookup in the store takes
                longer, the store is not asked.
        """
        found = {}
        missing = []
        for key in keys:
            value = self.memo.get(key)
            if value is None:
                missing.append(key)
            else:
                found[key] = value
        if self.store is None or not missing:
            return found

        if saves_ms >= self.store.lookup_ms:
            missing = list(dict.fromkeys(missing))  # A key may have been asked for twice.
            stored = self.store.segments.get(list(map(stored_key, missing)))
            for key, value in zip(missing, stored, strict=True):
                if value is not None:
                    found[key] = value
                    self.memo.put(key, value)
                    self._counters.store_hits += 1
        return found

    def put(self, values: Mapping[K, bytes], stored_key: Callable[[K], bytes]) -> None:
        """Keeps the values in both tiers."""
        for key, value in values.items():
            self.memo.put(key, value)
        self.put_in_store(values, stored_key)

    def put_in_store(self, values: Mapping[K, bytes], stored_key: Callable[[K], bytes]) -> None:
        """Queues the values for the store, if there is one, and keeps none in memory."""
        if values and self.store is not None:
            self.store.segments.put([(stored_key(key), value) for key, value in values.items()])


def bytes_in(key: object, value: object) -> int:
    """Returns the bytes of a key and a value that hold no other objects, as a `Memo`'s `weigh`."""
    return key.__sizeof__() + value.__sizeof__()
