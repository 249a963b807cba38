"""Everything that a tokenizer caches, under one limit in bytes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

ENTRY = 200  # Bytes that the table itself spends on an entry.

# One lock for every instance, so that a fork can wait for it. It is held for microseconds.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


class Memory:
    """Evicts the least recently used entry first. Pinned entries are not counted and never go."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._pinned: dict[Hashable, Any] = {}
        self._watched: dict[Hashable, tuple[Callable[[Any], None], int]] = {}
        self._used = self._shared = 0
        self._has_evicted = False

    @property
    def held(self) -> int:
        """Shared bytes count once, until an eviction may have left them with either holder."""
        return self._used if self._has_evicted else self._used - self._shared

    def get(self, key: Hashable) -> Any:
        entry = self._entries.get(key)
        if entry is None:
            return self._pinned.get(key) if self._pinned else None
        try:  # noqa: SIM105 (`suppress` would double the cost of a hit)
            self._entries.move_to_end(key)
        except KeyError:  # Another thread has just evicted it.
            pass
        return entry[0]

    def put(self, key: Hashable, value: Any, size: int) -> bool:
        """False if the value is too large to keep."""
        size += ENTRY
        with LOCK:
            self.discard(key)
            if size > self._limit:
                return False
            self._entries[key] = value, size
            self._used += size
            while self._used > self._limit:
                self._has_evicted = True
                # One step, since `get` reorders the entries without the lock.
                self._release(*self._entries.popitem(last=False))
        return True

    def watch(self, key: Hashable, on_drop: Callable[[Any], None], shared: int) -> None:
        """Tell `on_drop` when the entry goes. Other entries hold `shared` of its bytes too."""
        with LOCK:
            self._watched[key] = on_drop, shared
            self._shared += shared

    def pin(self, key: Hashable, value: Any) -> None:
        with LOCK:
            self.discard(key)
            self._pinned[key] = value

    def discard(self, key: Hashable) -> None:
        with LOCK:
            entry = self._entries.pop(key, None)
            if entry is not None:
                self._release(key, entry)

    def clear(self) -> None:
        with LOCK:
            while self._entries:
                self._release(*self._entries.popitem())

    def _release(self, key: Hashable, entry: tuple[Any, int]) -> None:
        self._used -= entry[1]
        if key in self._watched:
            on_drop, shared = self._watched.pop(key)
            self._shared -= shared
            on_drop(entry[0])
