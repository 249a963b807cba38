"""What the whole process shares: its engines and stores, their one budget, and its totals.

Every way into tokseam but an explicit `StatefulTokenizer` holds an `EngineLease` on them.
"""

import os
import sys
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from tokseam._cache.budget import LOCK, Cache
from tokseam._cache.memo import K, Memo, V
from tokseam._cache.tiered import TieredCache
from tokseam._counters import Counters, Stats, stats_of, total
from tokseam._monitor.verify import Verifier
from tokseam._options import DEFAULT_MEMORY_LIMIT, Options, is_disabled

if TYPE_CHECKING:
    from tokseam._engine.engine import Engine
    from tokseam._engine.handle import EngineHandle
    from tokseam._references.base import Reference
    from tokseam._stores.contract import Store

Shared = TypeVar("Shared")
_ENGINE_BYTES = 256 * 1024  # An engine's cut rule, and the verdicts that it remembers.

cache = Cache(DEFAULT_MEMORY_LIMIT)
_engines: "weakref.WeakValueDictionary[Hashable, Engine]" = weakref.WeakValueDictionary()
_stores: "weakref.WeakValueDictionary[str, Store]" = weakref.WeakValueDictionary()
_leases: "weakref.WeakSet[EngineLease]" = weakref.WeakSet()
_memos: dict[Hashable, Memo[Any, Any]] = {}
_limits: "dict[weakref.ref[EngineLease], float]" = {}


class EngineLease:
    """One user of the shared engines, with its own options and counters.

    The budget is the smallest `memory_limit` that a living client has, or else the default.
    """

    def __init__(self, options: Options) -> None:
        self.options, self.counters = options, _ledger.open(self, Counters())
        self.verifier = Verifier(options.verify, self.counters)
        self.is_disabled = is_disabled()
        self._store: Store | None = None
        self.used: weakref.WeakSet[Any] = weakref.WeakSet()
        with LOCK:
            _leases.add(self)
        if options.memory_limit is not None:
            _limits[weakref.ref(self, _lift_limit)] = options.memory_limit
            cache.resize(min(_limits.values()))

    def bind(self, reference: "Reference", *, verify: bool = True) -> "EngineHandle":
        """The engine for the reference's fingerprint and our options, made if there is none.

        Without `verify`, the caller does the checking that the option asks for.
        """
        from tokseam._engine.engine import Engine
        from tokseam._engine.handle import EngineHandle

        options = self.options if verify else self.options._replace(verify=0.0)
        key = reference.fingerprint, options.store, options.engine, self.is_disabled
        engine = _engines.get(key)
        if engine is None:
            fast = options.engine == "fast"
            engine = Engine(reference, cache, self.store(), fast=fast, disabled=self.is_disabled)
            with LOCK:
                engine = _engines.setdefault(key, engine)
        # The cache keeps an engine for the next copy or reload of its tokenizer. Of those that
        # hold the fast engine's own vocabulary, it keeps only the latest.
        cache.put(_slot_of(engine), engine, _ENGINE_BYTES)
        return EngineHandle(self.using(engine), reference, options, self.counters, lease=self)

    def using(self, shared: Shared) -> Shared:
        """Note that this client relies on a shared cache, so that no other's `close` empties it."""
        if shared not in self.used:
            with LOCK:
                self.used.add(shared)
        return shared

    def store(self) -> "Store | None":
        self._store = self._store or open_shared_store(self.options.store)
        return self._store

    def tiered_cache(self, memo: Memo[K, bytes], *, stored: bool = True) -> TieredCache[K]:
        """Returns a shared memo with our store behind it, if its values may be `stored`."""
        return TieredCache(self.using(memo), self.store() if stored else None, self.counters)

    def close(self) -> None:
        """Give up our limit, and drop the engines and cached text that no other client uses."""
        with LOCK:
            _lift_limit(weakref.ref(self))
            _leases.discard(self)
            unused = set(self.used).difference(*(other.used for other in _leases))
            for key, engine in list(_engines.items()):
                if engine in unused:
                    del _engines[key]
                    engine.forget()
                    if cache.get(_slot_of(engine)) is engine:
                        cache.discard(_slot_of(engine))
                    unused.remove(engine)
            for shared in unused:  # What remains are memos and the renderer.
                shared.clear()


class _Ledger:
    """The counters of every client and shared store that the process has had."""

    def __init__(self) -> None:
        self._living: list[tuple[weakref.ref[Any], Counters]] = []
        self._gone = Counters()
        self._tidy_at = 64

    def open(self, owner: object, counters: Counters) -> Counters:
        with LOCK:
            self._living.append((weakref.ref(owner), counters))
            if len(self._living) > self._tidy_at:
                living = [(ref, each) for ref, each in self._living if ref() is not None]
                gone = {each for _, each in self._living} - {each for _, each in living}
                self._living, self._gone = living, total([self._gone, *gone])
                self._tidy_at = 2 * len(living) + 64
        return counters

    def all(self) -> list[Counters]:
        with LOCK:
            return [self._gone, *(counters for _, counters in self._living)]

    def reset(self) -> None:
        for counters in self.all():
            counters.reset()


_ledger = _Ledger()
if hasattr(os, "register_at_fork"):  # A child counts its own work, so that workers add up.
    os.register_at_fork(after_in_child=_ledger.reset)


def totals() -> Stats:
    return stats_of(_ledger.all(), cache.held)


def is_in_use() -> bool:
    """Whether any open client has used an engine or another shared cache."""
    with LOCK:
        return any(lease.used for lease in _leases)


def shared_memo(name: Hashable, weigh: Callable[[K, V], int]) -> Memo[K, V]:
    """The process's one memo of this name, for what is cached apart from an engine.

    Each client that reads it must say so, with `EngineLease.using`.
    """
    return _memos.get(name) or _memos.setdefault(name, Memo(cache, weigh, object()))


def open_shared_store(location: str | None) -> "Store | None":
    """The process's one handle on a store. Raises if the location cannot hold one."""
    if location is None:
        return None
    store = _stores.get(location)
    if store is None:
        from tokseam._stores import open_store

        store = _stores[location] = open_store(location)
        _ledger.open(store, store.counters)
    return store


def _slot_of(engine: "Engine") -> tuple[object, str]:
    return None if engine.fast else engine.owner, "engine"


def _lift_limit(
    lease: "weakref.ref[EngineLease]", is_finalizing: Callable[[], bool] = sys.is_finalizing
) -> None:
    # At exit, a stopped daemon thread may hold the cache's lock, and this module's names be None.
    if is_finalizing():
        return
    _limits.pop(lease, None)
    cache.resize(min(_limits.values(), default=DEFAULT_MEMORY_LIMIT))
