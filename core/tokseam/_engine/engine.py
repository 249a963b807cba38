"""What all the references with one fingerprint share: their route, their cuts, and cached ids."""

from array import array
from typing import TYPE_CHECKING, NamedTuple

from tokseam._base.digest import digest
from tokseam._cache.budget import Cache
from tokseam._cache.memo import Memo
from tokseam._cache.tiered import bytes_in
from tokseam._cuts import RULES, find_cuts
from tokseam._cuts.rule import Cuts, NoSafeCuts
from tokseam._engine import layout
from tokseam._engine.fast.engine import FastEngine, FastEngineDeclined
from tokseam._engine.recent_texts import RecentTexts
from tokseam._references.base import Pipeline, Reference
from tokseam._render import Renderer

if TYPE_CHECKING:
    from tokseam._stores.contract import Store


class Route(NamedTuple):
    """How much is reused for a tokenizer, and why."""

    kind: str
    reason: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.reason}"


class KnownIds(NamedTuple):
    """All that is cached for one way of calling the references."""

    fingerprint: bytes  # The engine's, with that way of calling.
    cuts: Cuts | None
    sizes: layout.Sizes
    short_texts: "Memo[str, array[int]]"
    segments: Memo[bytes, bytes]
    recent_texts: RecentTexts | None
    preloaded: set[str]


class Engine:
    """Holds what is known about one fingerprint.

    It keeps no reference, and so no vocabulary: new text is encoded by the caller's own, through
    an `Encoder`. An engine can therefore outlive the tokenizers that filled it.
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
        self.cache, self.store = cache, store
        self.owner = object()  # Names this engine's entries in the cache.
        self.reuses = reference.is_repeatable and not disabled
        self.renderer = Renderer(cache)
        self.cuts: Cuts | None = None
        self.fast: FastEngine | None = None
        self.fast_declined = ""  # Why the fast engine was asked for and does not serve.
        # It names ids that outlive the process, so it covers the rules that made them.
        self.fingerprint = digest(reference.fingerprint, f"rules {RULES}")
        self._known: dict[tuple[bool, bool], KnownIds] = {}
        pipeline = reference.pipeline() if self.reuses else None
        if disabled:
            self.route = Route("no reuse", "TOKSEAM_DISABLE is set")
            return
        self.route = self._analyse(reference, pipeline)
        if fast:
            self._load_fast(reference, pipeline)

    def known_ids(self, *, split: bool, special: bool) -> KnownIds:
        """With `special`, the ids hold special tokens, so only whole texts can be reused."""
        known = self._known.get((split, special))
        if known is None:
            cuts, sizes = None if special else self.cuts, layout.SIZES
            known = KnownIds(
                digest(self.fingerprint, f"{split} {special}"),
                cuts,
                sizes,
                Memo(self.cache, bytes_in, self.owner),
                Memo(self.cache, bytes_in, self.owner),
                RecentTexts(sizes, self.cache, self.owner) if cuts else None,
                set(),
            )
            known = self._known.setdefault((split, special), known)
        return known

    def forget(self) -> None:
        """Drop all that is cached in memory."""
        self.cache.discard_all(self.owner)
        self.renderer.clear()
        for known in list(self._known.values()):
            known.short_texts.clear()
            known.segments.clear()

    def stop_reuse(self) -> None:
        """Trust nothing any more, since `verify` has found a wrong result."""
        self.reuses, self.route = False, Route("no reuse", "verify found a mismatch")
        self.forget()

    def _analyse(self, reference: Reference, pipeline: Pipeline | None) -> Route:
        if not self.reuses:
            return Route("no reuse", reference.obstacle or "its model samples the ids at random")
        if pipeline is None:
            return Route("whole-text reuse", reference.obstacle)
        try:
            self.cuts = find_cuts(reference, pipeline)
        except NoSafeCuts as why:
            return Route("whole-text reuse", str(why))
        return Route("incremental", f"its {pipeline.model_type} pipeline has safe cuts")

    def _load_fast(self, reference: Reference, pipeline: Pipeline | None) -> None:
        try:
            if pipeline is None or self.cuts is None:
                raise FastEngineDeclined("it admits only tokenizers with safe cuts")
            self.fast = FastEngine(reference, pipeline)
        except FastEngineDeclined as why:
            self.fast_declined = str(why)
