"""An engine, together with the reference, options and counters of one of its users."""

import math
import warnings
from collections.abc import Iterable

from tokseam._counters import Counters, Stats, stats_of
from tokseam._engine.encoder import Encoder
from tokseam._engine.engine import Engine
from tokseam._options import MAX_CHARS, Options
from tokseam._references.base import Reference


class EngineHandle:
    """Gives an `Encoder` for each way of calling the reference.

    Args:
        lease: Whatever must live as long as this does. None if the engine is not shared.
    """

    def __init__(
        self,
        engine: Engine,
        reference: Reference,
        options: Options,
        counters: Counters,
        *,
        max_chars: float = MAX_CHARS,
        lease: object = None,
    ) -> None:
        self.engine, self.reference, self.options = engine, reference, options
        self.counters, self.max_chars, self.lease = counters, max_chars, lease
        self._max_stretch = math.inf
        self._encoders: dict[tuple[bool | None, bool], Encoder] = {}
        if engine.fast_declined:
            warnings.warn(
                'engine="fast" does not serve this tokenizer, so the reference will: '
                f"{engine.fast_declined}.",
                RuntimeWarning,
                stacklevel=3,
            )
        self.encoder()
        self.preload(options.preload)

    def encoder(self, *, split: bool | None = None, special: bool = False) -> Encoder:
        """The encoder for `split_special_tokens`, or its default, and `add_special_tokens`."""
        encoder = self._encoders.get((split, special))
        if encoder is None:
            encoder = self._encoders[split, special] = Encoder(
                self.engine,
                self.reference,
                self.options,
                self.counters,
                split=self.reference.default_split if split is None else bool(split),
                special=bool(special),
                max_stretch=self._max_stretch,
            )
        return encoder

    def limit_uncut_length(self, chars: int) -> None:
        self._max_stretch, self._encoders = chars, {}

    def preload(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.encoder().preload(text)
            if self.reference.special_ids is None:  # Then ids with special tokens are cached apart.
                self.encoder(special=True).preload(text)

    def stats(self) -> Stats:
        store = self.engine.store
        counters = [self.counters, store.counters] if store else [self.counters]
        return stats_of(counters, self.engine.cache.held)
