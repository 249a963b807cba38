"""The table that holds all that is cached, and evicts it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from tokseam._base.forks import hold_during_forks

_PER_ENTRY = 300  # Bytes that the table itself spends on an entry and its key.

# One lock for every instance, so that a fork can wait for it. It is held for microseconds.
LOCK = threading.RLock()
hold_during_forks(lambda: LOCK, innermost=True)

T = TypeVar("T")
Key = tuple[object, Hashable]  # Whose the entry is, and which of theirs.


class _Entry(NamedTuple):
    value: Any
    size: int
    shared: int
    on_drop: Callable[[Any], None] | None


class Cache:
    """Holds values up to a limit in bytes, and evicts the least recently used first."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._entries: OrderedDict[Key, _Entry] = OrderedDict()
        # The sums of the sizes and of the shared bytes. A change puts a token here while it runs,
        # so one that an exception cuts short leads to a recount.
        self._sums: tuple[int, int] | object = (0, 0)
        self._has_evicted = False
        self._singletons: dict[object, object] = {}

    @property
    def held(self) -> int:
        """Bytes held. Shared ones count once, until an eviction may have left them to one entry."""
        size, shared = self._counted()
        return size if self._has_evicted else size - shared

    def get(self, key: Key) -> Any:
        entry = self._entries.get(key)
        if entry is None:
            return None
        try:  # noqa: SIM105 (`suppress` would double the cost of a hit)
            self._entries.move_to_end(key)
        except KeyError:  # Another thread has just evicted it.
            pass
        return entry.value

    def put(
        self,
        key: Key,
        value: Any,
        size: int,
        *,
        shared: int = 0,
        on_drop: Callable[[Any], None] | None = None,
    ) -> bool:
        """Keep a value, or give it a new size. False if it is too large to keep.

        Args:
            shared: How many of its bytes other entries hold too.
            on_drop: Is given the value as it leaves, perhaps more than once.
        """
        size += _PER_ENTRY
        fits = size <= self.limit
        self._change(key, _Entry(value, size, shared, on_drop) if fits else None)
        return fits

    def discard(self, key: Key) -> None:
        self._change(key, None)

    def evict(self, key: Key) -> None:
        """Discard an entry whose bytes others may share."""
        self._has_evicted |= key in self._entries
        self.discard(key)

    def singleton(self, make: Callable[["Cache"], T]) -> T:
        """Returns this cache's one `make(cache)`, which all the cache's users then share."""
        if make not in self._singletons:
            self._singletons.setdefault(make, make(self))
        return cast(T, self._singletons[make])

    def items_of(self, owner: object) -> list[tuple[Hashable, Any]]:
        entries = list(self._entries.items())
        return [(key[1], entry.value) for key, entry in entries if key[0] is owner]

    def discard_all(self, owner: object) -> None:
        for name, _ in self.items_of(owner):
            self.discard((owner, name))

    def resize(self, limit: float) -> None:
        self.limit = limit
        self.discard((None, None))

    def _counted(self) -> tuple[int, int]:
        sums = self._sums
        if isinstance(sums, tuple):
            return sums
        with LOCK:
            entries = list(self._entries.values())
        return sum(entry.size for entry in entries), sum(entry.shared for entry in entries)

    def _change(self, key: Key, new: _Entry | None) -> None:
        with LOCK:
            token = object()
            before, self._sums = self._sums, token
            size, shared = before if isinstance(before, tuple) else self._counted()
            old = self._entries.get(key)
            if old is not None:
                if new is None or new.value is not old.value:
                    self._remove(key, old)
                size, shared = size - old.size, shared - old.shared
            if new is not None:
                self._entries[key] = new
                self._entries.move_to_end(key)
                size, shared = size + new.size, shared + new.shared
            while size > self.limit and self._entries:
                with suppress(RuntimeError):  # `get` reorders the entries without the lock.
                    key, old = next(iter(self._entries.items()))
                    self._has_evicted = True
                    self._remove(key, old)
                    size, shared = size - old.size, shared - old.shared
            # A signal handler may have made a change of its own meanwhile.
            self._sums = (size, shared) if self._sums is token else None

    def _remove(self, key: Key, entry: _Entry) -> None:
        if entry.on_drop:
            entry.on_drop(entry.value)
        self._entries.pop(key, None)
