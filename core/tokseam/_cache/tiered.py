"""Bytes from memory, or else from a store."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Generic, TypeVar

from tokseam._cache.memo import Memo
from tokseam._counters import Counters

if TYPE_CHECKING:
    from tokseam._stores.contract import Store

K = TypeVar("K", bound=Hashable)


class TieredCache(Generic[K]):
    """A memo in front of a store's segment cache.

    Each method's `stored_key` gives the form that a key has in the store. It is asked only for
    what memory lacks, so it may be slow.
    """

    def __init__(self, memo: Memo[K, bytes], store: "Store | None", counters: Counters) -> None:
        self.memo, self.store, self._counters = memo, store, counters

    def get(
        self, keys: Iterable[K], stored_key: Callable[[K], bytes], *, saves_ms: float = math.inf
    ) -> dict[K, bytes]:
        """The values that either tier has. The store is asked once, for all that memory lacks.

        It is not asked if that would take longer than making the values anew, `saves_ms`.
        """
        found, missing = {}, []
        for key in keys:
            value = self.memo.get(key)
            if value is None:
                missing.append(key)
            else:
                found[key] = value
        if missing and self.store is not None and saves_ms >= self.store.lookup_ms:
            missing = list(dict.fromkeys(missing))
            stored = self.store.segments.get(list(map(stored_key, missing)))
            for key, value in zip(missing, stored, strict=True):
                if value is not None:
                    found[key] = value
                    self.memo.put(key, value)
                    self._counters.store_hits += 1
        return found

    def put(self, values: Mapping[K, bytes], stored_key: Callable[[K], bytes]) -> None:
        for key, value in values.items():
            self.memo.put(key, value)
        self.put_in_store(values, stored_key)

    def put_in_store(self, values: Mapping[K, bytes], stored_key: Callable[[K], bytes]) -> None:
        if values and self.store is not None:
            self.store.segments.put([(stored_key(key), value) for key, value in values.items()])


def bytes_in(key: object, value: object) -> int:
    """The weight of a key and a value that hold no other objects."""
    return key.__sizeof__() + value.__sizeof__()
