"""What all the tokenizers with one fingerprint share: their cut rule, and the known ids."""

from array import array
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tokseam._base import thresholds
from tokseam._base.digest import digest
from tokseam._cache.budget import Cache
from tokseam._cache.memo import Memo
from tokseam._cache.tiered import bytes_in
from tokseam._cuts import RULES, find_cuts
from tokseam._cuts.rule import Cuts, NoSafeCuts
from tokseam._engine.fast.engine import FastEngine, FastEngineDeclined
from tokseam._engine.recent_texts import NoRecentTexts, RecentTexts
from tokseam._engine.strategy import Speed, choose_strategy
from tokseam._references.base import Pipeline, Reference

if TYPE_CHECKING:
    from tokseam._stores.contract import Store


class Route(NamedTuple):
    """How much is reused for a tokenizer, and why. `StatefulTokenizer.route` shows it."""

    kind: str
    reason: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"


class Engine:
    """Holds what is known about one fingerprint, which is a digest of all that decides ids.

    It keeps no `Reference`, and so no vocabulary: each user encodes new text with its own, through
    an `Encoder`. An engine can therefore outlive the tokenizers that filled it.

    Args:
        fast: Whether the user asked for `engine="fast"`.
        disabled: Whether `TOKSEAM_DISABLE` is set.
    """

    def __init__(
        self,
        reference: Reference,
        cache: Cache,
        store: "Store | None",
        *,
        fast: bool,
        disabled: bool,
    ) -> None:
        self.cache = cache
        self.store = store
        self.owner = object()  # This marks the engine's entries in the cache.
        self.reuses = reference.is_repeatable and not disabled
        self.cuts: Cuts | None = None
        self.fast: FastEngine | None = None
        self.fast_declined = ""  # Why the fast engine was asked for and does not serve.
        # This names ids that outlive the process, so it covers the rules that made them too.
        self.fingerprint = digest(reference.fingerprint, f"rules {RULES}")
        self._cached_ids: dict[tuple[bool, bool], CachedIds] = {}
        if disabled:
            self.route = Route("no reuse", "TOKSEAM_DISABLE is set")
            return
        pipeline = reference.pipeline() if self.reuses else None
        self.route = self._find_cuts(reference, pipeline)
        if fast:
            self._load_fast_engine(reference, pipeline)

    def cached_ids(
        self, reference: Reference, *, split: bool, reference_adds_special: bool
    ) -> "CachedIds":
        """Returns the caches for one way of calling the reference, which are made on first use."""
        cached = self._cached_ids.get((split, reference_adds_special))
        if cached is None:
            new = CachedIds(
                self, reference, split=split, reference_adds_special=reference_adds_special
            )
            cached = self._cached_ids.setdefault((split, reference_adds_special), new)
        return cached

    def clear(self) -> None:
        """Drops what is cached in memory. Long preloads stay, as recent texts."""
        self.cache.discard_all(self.owner)
        for cached in list(self._cached_ids.values()):
            cached.whole_texts.clear()
            cached.segments.clear()

    def stop_reuse(self) -> None:
        """Trusts nothing any more, since `verify` has found a wrong result."""
        self.reuses = False
        self.route = Route("no reuse", "verify found a mismatch")
        self.clear()

    def _find_cuts(self, reference: Reference, pipeline: Pipeline | None) -> Route:
        """Sets `cuts` if the tokenizer has safe ones, and says what follows for reuse."""
        if not self.reuses:
            return Route("no reuse", reference.obstacle or "its model samples the ids at random")
        if pipeline is None:
            return Route("whole-text reuse", reference.obstacle)
        try:
            self.cuts = find_cuts(reference, pipeline)
        except NoSafeCuts as why:
            return Route("whole-text reuse", str(why))
        return Route("incremental", f"its {pipeline.model_type} pipeline has safe cuts")

    def _load_fast_engine(self, reference: Reference, pipeline: Pipeline | None) -> None:
        if pipeline is None or self.cuts is None:
            self.fast_declined = "it admits only tokenizers with safe cuts"
            return
        try:
            self.fast = FastEngine(reference, pipeline)
        except FastEngineDeclined as why:
            self.fast_declined = str(why)


class CachedIds:
    """An engine's three caches for one way of calling the reference, and the strategy for them.

    Args:
        split: The value of `split_special_tokens`.
        reference_adds_special: Whether the cached ids hold special tokens. Then only whole texts
            can be reused.
    """

    def __init__(
        self, engine: Engine, reference: Reference, *, split: bool, reference_adds_special: bool
    ) -> None:
        self.fingerprint = digest(engine.fingerprint, f"{split} {reference_adds_special}")
        self.cuts = None if reference_adds_special else engine.cuts
        self.sizes = thresholds.PIECE_SIZES
        self.uses_fastokens = (
            engine.fast is not None
            and self.cuts is not None
            and engine.fast.agrees(reference, split=split)
        )

        # Short texts and messages, by their text.
        self.whole_texts: Memo[str, array[int]] = Memo(engine.cache, bytes_in, engine.owner)
        # Pieces of long texts, by digest.
        self.segments: Memo[bytes, bytes] = Memo(engine.cache, bytes_in, engine.owner)
        # Long texts with all their pieces, found by comparing text.
        self.recent_texts: RecentTexts | NoRecentTexts = NoRecentTexts()
        if self.cuts is not None:
            self.recent_texts = RecentTexts(self.sizes, engine.cache, engine.owner)
        self.preloaded: set[str] = set()

        store_lookup_chars = None
        if engine.store is not None:
            store_lookup_chars = engine.store.lookup_ms * reference.chars_per_ms
        self._choose_strategy = partial(
            choose_strategy,
            _speed_of(reference, uses_fastokens=self.uses_fastokens),
            short_chars=self.sizes.short_chars,
            store_lookup_chars=store_lookup_chars,
            needs_anchor=self.cuts is not None and bool(self.cuts.anchor),
        )
        self.strategy = self._choose_strategy(has_preloads=False)

    def note_preloaded(self, text: str) -> None:
        """Records that a text has been preloaded, which is the one thing to change the strategy."""
        self.preloaded.add(text)
        self.strategy = self._choose_strategy(has_preloads=True)


def _speed_of(reference: Reference, *, uses_fastokens: bool) -> Speed:
    if uses_fastokens:
        return Speed.FASTEST
    if reference.is_cheap:
        return Speed.QUICK
    return Speed.SLOW
