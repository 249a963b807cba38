"""Everything that a tokenizer caches, under one limit in bytes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

ENTRY = 200  # Bytes that the table itself spends on an entry.

# One lock for every instance, so that a fork can wait for it. It is held for microseconds.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


class _Entry(NamedTuple):
    value: Any
    size: int
    on_drop: Callable[[Any], None] | None


class Memory:
    """Evicts the least recently used entry first. Pinned entries are not counted and never go."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._pinned: dict[Hashable, Any] = {}
        # An int, except during a change. One that was interrupted so leads to a recount.
        self._total: object = 0

    @property
    def held(self) -> int:
        total = self._total
        if isinstance(total, int):
            return total
        with LOCK:
            return sum(entry.size for entry in list(self._entries.values()))

    def get(self, key: Hashable) -> Any:
        entry = self._entries.get(key)
        if entry is None:
            return self._pinned.get(key) if self._pinned else None
        try:  # noqa: SIM105 (`suppress` would double the cost of a hit)
            self._entries.move_to_end(key)
        except KeyError:  # Another thread has just evicted it.
            pass
        return entry[0]

    def put(
        self, key: Hashable, value: Any, size: int, on_drop: Callable[[Any], None] | None = None
    ) -> bool:
        """False if the value is too large to keep. `on_drop` may be told more than once."""
        size += ENTRY
        fits = size <= self._limit
        self._change(key, _Entry(value, size, on_drop) if fits else None)
        return fits

    def pin(self, key: Hashable, value: Any) -> None:
        self.discard(key)
        self._pinned[key] = value

    def discard(self, key: Hashable) -> None:
        self._change(key, None)

    def clear(self) -> None:
        for key in list(self._entries):
            self.discard(key)

    def _change(self, key: Hashable, entry: _Entry | None) -> None:
        with LOCK:
            change = object()
            before, self._total = self._total, change
            total = before if isinstance(before, int) else self.held
            total -= self._drop(key)
            total += entry.size if entry else 0
            while total > self._limit and self._entries:
                # `get` reorders the entries without the lock.
                with suppress(RuntimeError, StopIteration):
                    total -= self._drop(next(iter(self._entries)))
            if entry:
                self._entries[key] = entry
            # A signal handler may have made a change of its own meanwhile.
            self._total = total if self._total is change else None

    def _drop(self, key: Hashable) -> int:
        entry = self._entries.get(key)
        if entry is None:
            return 0
        if entry.on_drop:
            entry.on_drop(entry.value)
        self._entries.pop(key, None)
        return entry.size
