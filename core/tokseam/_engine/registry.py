"""What the whole process shares: its engines and stores, their one memory limit, and its totals.

An app often has several copies of one tokenizer, and reaches them in several ways. They should all
profit from what any of them has encoded. So every way into tokseam but an explicit
`StatefulTokenizer` takes an `EngineLease` here, and gets the engine for its fingerprint from that.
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

if TYPE_CHECKING:  # `install` imports this module before the app starts, so it must stay light.
    from tokseam._engine.engine import Engine
    from tokseam._engine.handle import EngineHandle
    from tokseam._references.base import Reference
    from tokseam._stores.contract import Store

SharedCache = TypeVar("SharedCache")  # An engine, a memo or the renderer. Each has a `clear`.
_ENGINE_BYTES = 256 * 1024  # This covers an engine's cut rule, and the verdicts that it remembers.
_MIN_COUNTERS_TO_COMPACT = 64

cache = Cache(DEFAULT_MEMORY_LIMIT)
_engines: "weakref.WeakValueDictionary[Hashable, Engine]" = weakref.WeakValueDictionary()
_stores: "weakref.WeakValueDictionary[str, Store]" = weakref.WeakValueDictionary()
_memos: dict[Hashable, Memo[Any, Any]] = {}
_leases: "weakref.WeakSet[EngineLease]" = weakref.WeakSet()
_memory_limits: "dict[weakref.ref[EngineLease], float]" = {}


class EngineLease:
    """One user of the shared engines, such as `install` or a drop-in, with its own options.

    The process's memory limit is the smallest `memory_limit` of any living lease, or else the
    default. A lease ends when it is closed or garbage collected.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.counters = _all_counters.register(self, Counters())
        self.verifier = Verifier(options.verify, self.counters)
        self.is_disabled = is_disabled()
        self.used: weakref.WeakSet[Any] = weakref.WeakSet()  # See `using`.
        self._store: Store | None = None
        with LOCK:
            _leases.add(self)
        if options.memory_limit is not None:
            _memory_limits[weakref.ref(self, _lift_memory_limit)] = options.memory_limit
            cache.resize(min(_memory_limits.values()))

    def bind(self, reference: "Reference", *, verify: bool = True) -> "EngineHandle":
        """Returns a handle on the engine for the reference's fingerprint, made now if need be.

        Pass `verify=False` if the caller itself does the checking that the option asks for.
        """
        from tokseam._engine.engine import Engine
        from tokseam._engine.handle import EngineHandle

        options = self.options
        if not verify:
            options = options._replace(verify=0.0)
        key = reference.fingerprint, options.store, options.engine, self.is_disabled
        engine = _engines.get(key)
        if engine is None:
            fast = options.engine == "fast"
            new = Engine(reference, cache, self.store(), fast=fast, disabled=self.is_disabled)
            with LOCK:
                engine = _engines.setdefault(key, new)
        # The cache keeps the engine alive for the next copy or reload of its tokenizer.
        cache.put(_cache_key_of(engine), engine, _ENGINE_BYTES)
        return EngineHandle(self.using(engine), reference, options, self.counters, lease=self)

    def using(self, shared: SharedCache) -> SharedCache:
        """Notes that we rely on a shared cache, so that closing another lease does not empty it."""
        if shared not in self.used:
            with LOCK:
                self.used.add(shared)
        return shared

    def store(self) -> "Store | None":
        """Returns the store that the options name, which is opened on first use."""
        if self._store is None:
            self._store = open_shared_store(self.options.store)
        return self._store

    def tiered_cache(self, memo: Memo[K, bytes], *, stored: bool = True) -> TieredCache[K]:
        """Returns a shared memo with our store behind it, if its values may be `stored`."""
        return TieredCache(self.using(memo), self.store() if stored else None, self.counters)

    def close(self) -> None:
        """Gives up our memory limit, and empties the shared caches that no other lease uses."""
        with LOCK:
            _lift_memory_limit(weakref.ref(self))
            _leases.discard(self)
            unused = set(self.used).difference(*(other.used for other in _leases))
            for shared in unused:
                shared.clear()
            for key, engine in list(_engines.items()):
                if engine in unused:
                    del _engines[key]
                    if cache.get(_cache_key_of(engine)) is engine:
                        cache.discard(_cache_key_of(engine))


class _ProcessCounters:
    """The counters of every lease and shared store that the process has had.

    An app may make a tokenizer for each request. So from time to time, the counters of owners that
    are gone are added up into one.
    """

    def __init__(self) -> None:
        self._by_owner: list[tuple[weakref.ref[Any], Counters]] = []
        self._of_gone_owners = Counters()
        self._compact_at = _MIN_COUNTERS_TO_COMPACT

    def register(self, owner: object, counters: Counters) -> Counters:
        with LOCK:
            self._by_owner.append((weakref.ref(owner), counters))
            if len(self._by_owner) > self._compact_at:
                self._compact()
        return counters

    def all(self) -> list[Counters]:
        with LOCK:
            return [self._of_gone_owners, *(counters for _, counters in self._by_owner)]

    def reset(self) -> None:
        for counters in self.all():
            counters.reset()

    def _compact(self) -> None:
        living = [(owner, counters) for owner, counters in self._by_owner if owner() is not None]
        gone = {counters for _, counters in self._by_owner} - {counters for _, counters in living}
        self._by_owner, self._of_gone_owners = living, total([self._of_gone_owners, *gone])
        self._compact_at = 2 * len(living) + _MIN_COUNTERS_TO_COMPACT


_all_counters = _ProcessCounters()
# Every stable window adds to these. They need no lease, so their owner is one that never goes.
window_counters = _all_counters.register(_all_counters, Counters())
if hasattr(os, "register_at_fork"):  # A child counts only its own work, so that workers add up.
    os.register_at_fork(after_in_child=_all_counters.reset)


def totals() -> Stats:
    """Returns the sums over all leases, shared stores and windows, which `tokseam.stats` shows."""
    return stats_of(_all_counters.all(), cache.held)


def is_in_use() -> bool:
    """Tells whether any open lease has used an engine or another shared cache."""
    with LOCK:
        return any(lease.used for lease in _leases)


def shared_memo(name: Hashable, weigh: Callable[[K, V], int]) -> Memo[K, V]:
    """Returns the process's one memo of this name, for what is cached apart from an engine.

    Each lease that reads it must say so, with `EngineLease.using`.
    """
    if name not in _memos:
        _memos.setdefault(name, Memo(cache, weigh, object()))
    return _memos[name]


def open_shared_store(location: str | None) -> "Store | None":
    """Returns the process's one connection to a store. It raises if the location is no store."""
    if location is None:
        return None
    store = _stores.get(location)
    if store is None:
        from tokseam._stores import open_store

        store = _stores[location] = open_store(location)
        _all_counters.register(store, store.counters)
    return store


def _cache_key_of(engine: "Engine") -> tuple[object, str]:
    """Engines that hold fastokens' large vocabulary share a key, so only the latest is kept."""
    owner = engine.owner if engine.fast is None else None
    return owner, "engine"


def _lift_memory_limit(
    lease: "weakref.ref[EngineLease]", is_finalizing: Callable[[], bool] = sys.is_finalizing
) -> None:
    # At exit, a stopped daemon thread may hold the cache's lock, and this module's names be None.
    if is_finalizing():
        return
    _memory_limits.pop(lease, None)
    cache.resize(min(_memory_limits.values(), default=DEFAULT_MEMORY_LIMIT))
