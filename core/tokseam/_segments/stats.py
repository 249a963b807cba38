"""Counts of the work done and spared."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """Totals since the tokenizer was made."""

    calls: int
    chars_reused: int
    chars_encoded: int
    fallbacks: (
        int  # Texts encoded whole for want of cuts, and pieces that the fast engine declined.
    )
    mismatches: int  # Results that `verify` found wrong.
    bytes_held: int
    seconds: float


@dataclass(slots=True)
class Tally:
    calls: int = 0
    chars: int = 0
    encoded: int = 0
    fallbacks: int = 0
    mismatches: int = 0
    seconds: float = 0.0

    def stats(self, bytes_held: int) -> Stats:
        reused = max(self.chars - self.encoded, 0)
        return Stats(
            self.calls,
            reused,
            self.encoded,
            self.fallbacks,
            self.mismatches,
            bytes_held,
            self.seconds,
        )
