"""One user's hold on an engine, with that user's own reference, options and counters."""

import math
import warnings
from collections.abc import Iterable
from typing import Protocol, TypeVar

from tokseam._counters import Counters, Stats, stats_of
from tokseam._engine.encoder import Encoder
from tokseam._engine.engine import Engine
from tokseam._monitor.verify import Verifier
from tokseam._options import MAX_CHARS, Options
from tokseam._references.base import Reference

T = TypeVar("T")


class Lease(Protocol):
    """What a handle needs of `registry.EngineLease`."""

    def using(self, shared: T) -> T: ...


class EngineHandle:
    """Gives an `Encoder` for each way of calling the reference.

    Args:
        max_chars: The longest text that the user accepts.
        lease: The user's `EngineLease`, which must live as long as this handle does. It is None
            if the engine is the user's own, and not one of the process's shared engines.
    """

    def __init__(
        self,
        engine: Engine,
        reference: Reference,
        options: Options,
        counters: Counters,
        *,
        max_chars: float = MAX_CHARS,
        lease: Lease | None = None,
    ) -> None:
        self.engine = engine
        self.reference = reference
        self.options = options
        self.counters = counters
        self.max_chars = max_chars
        self.lease = lease
        self.verifier = Verifier(options.verify, counters)
        self._max_uncut_chars = math.inf
        self._encoders: dict[tuple[bool | None, bool], Encoder] = {}
        if engine.fast_declined:
            warnings.warn(
                'engine="fast" does not serve this tokenizer, so the reference will: '
                f"{engine.fast_declined}.",
                RuntimeWarning,
                stacklevel=3,
            )
        self.encoder()  # The usual encoder is made now, so that the first call does not pay for it.
        self.preload(options.preload)

    def encoder(self, *, split: bool | None = None, special: bool = False) -> Encoder:
        """Returns the encoder for these values of `split_special_tokens` and `add_special_tokens`.

        A `split` of None stands for the reference's own setting.
        """
        encoder = self._encoders.get((split, special))
        if encoder is None:
            encoder = self._encoders[split, special] = Encoder(
                self.engine,
                self.reference,
                self.verifier,
                self.counters,
                split=self.reference.default_split if split is None else bool(split),
                special=bool(special),
                max_uncut_chars=self._max_uncut_chars,
            )
        return encoder

    def limit_uncut_length(self, chars: int) -> None:
        """From now on, refuses a text of which more than this would be encoded in one piece."""
        self._max_uncut_chars = chars
        self._encoders = {}

    def preload(self, texts: Iterable[str]) -> None:
        """Encodes the texts now, and keeps their ids for good."""
        for text in texts:
            self.encoder().preload(text)
            if self.reference.special_ids is None:  # Then ids with special tokens are cached apart.
                self.encoder(special=True).preload(text)

    def stats(self) -> Stats:
        store = self.engine.store
        counters = [self.counters]
        if store is not None:
            counters.append(store.counters)
        return stats_of(counters, self.engine.cache.held)
