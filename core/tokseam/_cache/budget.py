"""The table that holds all that is cached, and evicts it to stay within a limit.

Texts, renders and sessions share one table, so that memory goes to whichever the app uses most.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

from tokseam._base.forks import hold_during_forks

_BYTES_PER_ENTRY = 300  # What the table itself spends on an entry and its key.

# All instances share one lock, so that a fork can wait for it. It is held for microseconds.
LOCK = threading.RLock()
hold_during_forks(lambda: LOCK, innermost=True)

T = TypeVar("T")
Key = tuple[object, Hashable]  # The entry's owner, and the owner's own key for it.


class _Entry(NamedTuple):
    """A cached value. `Cache.put` explains the fields."""

    value: Any  # Only its owner knows the type.
    size: int
    shared: int
    on_drop: Callable[[Any], None] | None


class Cache:
    """Holds values up to a limit in bytes, and evicts the least recently used first.

    >>> cache = Cache(limit=2000)
    >>> for name in "ab":
    ...     _ = cache.put(("owner", name), name.upper(), size=1000)
    >>> cache.get(("owner", "a")), cache.get(("owner", "b"))
    (None, 'B')

    Reads take no lock. Changes do, but an exception or a signal handler can still break into one,
    so the sum of the sizes can always be worked out again from the entries.
    """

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
        """The bytes held, as `stats` reports them.

        Bytes that two entries share count once. After any eviction they count for each, as the
        other entry may be gone. The limit always counts them for each.
        """
        size, shared = self._current_sums()
        if self._has_evicted:
            return size
        return size - shared

    def get(self, key: Key) -> Any:
        """Returns the value or None, and makes it the most recently used."""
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
        """Keeps a value, or gives it a new size. Returns False if it is too large to keep.

        Args:
            size: The bytes that the value holds.
            shared: How many of those other entries hold too.
            on_drop: Is called with the value as it leaves the cache, perhaps more than once.
        """
        size += _BYTES_PER_ENTRY
        if size <= self.limit:
            self._change(key, _Entry(value, size, shared, on_drop))
            return True
        self._change(key, None)  # The key's old value must not stay in its stead.
        return False

    def discard(self, key: Key) -> None:
        self._change(key, None)

    def evict(self, key: Key) -> None:
        """Discards an entry whose bytes others may share, and lets `held` know."""
        self._has_evicted |= key in self._entries
        self.discard(key)

    def singleton(self, make: Callable[["Cache"], T]) -> T:
        """Returns this cache's one `make(cache)`, which all the cache's users then share."""
        if make not in self._singletons:
            self._singletons.setdefault(make, make(self))
        return cast(T, self._singletons[make])

    def items_of(self, owner: object) -> list[tuple[Hashable, Any]]:
        """Returns the owner's own keys with their values. It goes through the whole cache."""
        entries = list(self._entries.items())  # Other threads may change the table meanwhile.
        return [(key[1], entry.value) for key, entry in entries if key[0] is owner]

    def discard_all(self, owner: object) -> None:
        for name, _ in self.items_of(owner):
            self.discard((owner, name))

    def resize(self, limit: float) -> None:
        self.limit = limit
        self.discard((None, None))  # There is no such entry, but any change evicts to the limit.

    def _current_sums(self) -> tuple[int, int]:
        """Returns the sums of the sizes and of the shared bytes, and recounts them if it must."""
        sums = self._sums
        if isinstance(sums, tuple):
            return sums
        with LOCK:
            entries = list(self._entries.values())
        return sum(entry.size for entry in entries), sum(entry.shared for entry in entries)

    def _change(self, key: Key, new: _Entry | None) -> None:
        """Sets a key's entry, or with None removes it, and then evicts down to the limit."""
        with LOCK:
            token = object()
            before, self._sums = self._sums, token  # No signal handler can run between the two.
            if isinstance(before, tuple):
                size, shared = before
            else:
                size, shared = self._current_sums()
            old = self._entries.get(key)
            if old is not None:
                # A value that only gets a new size stays, and its `on_drop` is not called.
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

            # If a signal handler has made a change of its own meanwhile, our sums are wrong, and
            # None asks for a recount. This is one statement so that no handler can run inside it.
            self._sums = (size, shared) if self._sums is token else None

    def _remove(self, key: Key, entry: _Entry) -> None:
        # If an exception comes in between, the entry is still there, and is dropped again later.
        if entry.on_drop:
            entry.on_drop(entry.value)
        self._entries.pop(key, None)
