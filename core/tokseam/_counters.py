"""Counts the work that was done and spared. Code adds to `Counters`, and users see `Stats`."""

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
    bytes_held: int  # What the caches in memory hold now. This one is no total.
    seconds: float  # The time that the calls took, by the wall clock.
    store_hits: int = 0  # Values that the store's segment cache supplied.
    store_errors: int = 0
    patches_applied: tuple[str, ...] = ()  # The methods that `install` has replaced,
    patches_skipped: tuple[str, ...] = ()  # and those that it found unfit.
    window_calls: int = 0  # Histories that a stable window was asked to fit.
    window_moves: int = 0  # Those in which it began elsewhere than in the call before.
    window_fallbacks: int = 0  # Trims that stayed stock, as the window could not serve them.
    # What was not sent. These three are summed over the calls, so a message may count many times.
    messages_left_out: int = 0
    results_cleared: int = 0  # Tool results that were cleared or cut.
    thinking_left_out: int = 0  # Replies whose thinking was left out.


@dataclass(slots=True, eq=False)
class Counters:
    """The running totals behind `Stats`, which explains them. Each only grows, until `reset`.

    They take no lock, as they are added to on every call.
    """

    calls: int = 0
    chars_reused: int = 0
    chars_encoded: int = 0
    fallbacks: int = 0
    mismatches: int = 0
    seconds: float = 0.0
    store_hits: int = 0
    store_errors: int = 0
    window_calls: int = 0
    window_moves: int = 0
    window_fallbacks: int = 0
    messages_left_out: int = 0
    results_cleared: int = 0
    thinking_left_out: int = 0

    def count(self, chars: int, encoded: int, started: float, *, calls: int = 1) -> None:
        """Counts a call that has just ended.

        Args:
            chars: The length of its text.
            encoded: How many characters it gave to the tokenizer. The rest count as reused.
            started: What `perf_counter` said as it began.
        """
        seconds = perf_counter() - started
        self.calls += calls
        if chars > encoded:
            self.chars_reused += chars - encoded
        self.chars_encoded += encoded
        self.seconds += seconds

    def reset(self) -> None:
        for name in _NAMES:
            setattr(self, name, 0)


_NAMES = [field.name for field in fields(Counters)]


def total(counters: Iterable[Counters]) -> Counters:
    """Returns new counters that hold the sums of these."""
    summands = list(counters)
    sums = {name: sum(getattr(each, name) for each in summands) for name in _NAMES}
    return Counters(**sums)


def stats_of(counters: Iterable[Counters], bytes_held: int) -> Stats:
    """Returns the sums of the counters, in the form that users are shown."""
    summed = total(counters)
    return Stats(bytes_held=bytes_held, **{name: getattr(summed, name) for name in _NAMES})
