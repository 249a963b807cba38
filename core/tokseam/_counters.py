"""Counts of the work done and spared."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from time import perf_counter


@dataclass(frozen=True)
class Stats:
    """Totals since a tokenizer was made or, from `tokseam.stats()`, since the process began."""

    calls: int
    chars_reused: int
    chars_encoded: int
    # Texts encoded whole for want of cuts, pieces that the fast engine declined, and
    # conversations that were left to transformers to render.
    fallbacks: int
    mismatches: int  # Results that `verify` found wrong.
    bytes_held: int
    seconds: float
    store_hits: int = 0  # Values that the store's segment cache supplied.
    store_errors: int = 0
    patches_applied: tuple[str, ...] = ()  # The methods that `install` has replaced,
    patches_skipped: tuple[str, ...] = ()  # and those that it found unfit.


@dataclass(slots=True, eq=False)
class Counters:
    """Raised wherever a call is answered. Each only ever grows."""

    calls: int = 0
    chars_reused: int = 0
    chars_encoded: int = 0
    fallbacks: int = 0
    mismatches: int = 0
    seconds: float = 0.0
    store_hits: int = 0
    store_errors: int = 0

    def count(self, chars: int, encoded: int, started: float, *, calls: int = 1) -> None:
        """Count a call that began at `started`, and had to encode so many of its characters."""
        seconds = perf_counter() - started
        self.calls += calls
        self.chars_reused += chars - encoded if chars > encoded else 0
        self.chars_encoded += encoded
        self.seconds += seconds

    def reset(self) -> None:
        for name in _NAMES:
            setattr(self, name, 0)


_NAMES = [field.name for field in fields(Counters)]


def total(counters: Iterable[Counters]) -> Counters:
    everyone = list(counters)
    return Counters(*(sum(getattr(each, name) for each in everyone) for name in _NAMES))


def stats_of(counters: Iterable[Counters], bytes_held: int) -> Stats:
    summed = total(counters)
    return Stats(bytes_held=bytes_held, **{name: getattr(summed, name) for name in _NAMES})
