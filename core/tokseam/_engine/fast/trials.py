"""Short texts on which two ways of splitting are likely to differ, if they differ anywhere."""

from itertools import product

from tokseam._cuts import PROBE

_PARTS = (
    "a",
    "The",
    "ΑΒ",
    "中文",
    "7",
    "٣",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    ".",
    "/",
    "'",
    "'s",
    "'LL",
)
_RUNS = ("a", "A", "1", " ", "\n", ".", "-", "中")


def trial_texts() -> list[str]:
    """Numbers of each length, long runs, and every meeting of three kinds of character."""
    numbers = [str(7**power) for power in range(40)] + list(map(str, range(1900, 2100)))
    return [
        *PROBE.split("\n"),
        *(f"Order {number}." for number in numbers),
        *(f"x{run * count}{end}" for run in _RUNS for count in range(1, 12) for end in ("", "y")),
        *map("".join, product(_PARTS, repeat=3)),
    ]
