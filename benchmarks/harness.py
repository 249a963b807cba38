"""Timing and tables for the benchmarks."""

import resource
import time
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")


def timed(call: Callable[..., T], *args: Any, **kwargs: Any) -> tuple[float, T]:
    """The seconds that a call took, and its result."""
    started = time.perf_counter()
    result = call(*args, **kwargs)
    return time.perf_counter() - started, result


def median_ms(seconds: Iterable[float]) -> float:
    return median(seconds) * 1000


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    lines = [list(header), ["---"] * len(header), *([_cell(v) for v in row] for row in rows)]
    print(f"\n{title}\n")
    for line in lines:
        print("| " + " | ".join(line) + " |", flush=True)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def resident() -> int:
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()
