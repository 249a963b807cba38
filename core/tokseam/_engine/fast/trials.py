"""Makes short texts on which two ways of splitting are likely to differ, if they ever do."""

from itertools import product

from tokseam._cuts import PROBE

# One of each thing that split patterns tell apart.
_PARTS = (
    *("a", "The", "ΑΒ", "中文"),
    *("7", "٣"),
    *(" ", "  ", "\n", "\r\n", "\t"),
    *(".", "/", "'", "'s", "'LL"),
)
# Runs of these show how a quantifier is read, and what a lookahead gives back.
_RUNS = ("a", "A", "1", " ", "\n", ".", "-", "中")


def trial_texts() -> list[str]:
    """Returns the probe's lines, numbers, runs of one character, and every three parts in a row."""
    # Patterns group digits differently. The powers of 7 have every length up to 33 digits, and
    # years are the long numbers that a vocabulary is likeliest to have tokens for.
    numbers = [7**power for power in range(40)] + list(range(1900, 2100))
    return [
        *PROBE.split("\n"),
        *(f"Order {number}." for number in numbers),
        *(f"x{run * count}{end}" for run in _RUNS for count in range(1, 12) for end in ("", "y")),
        *map("".join, product(_PARTS, repeat=3)),
    ]
