"""What a loop's iterations have needed of its inputs, and how far other inputs meet that.

Every need is a number that only rises from one iteration to the next, and is met if the inputs
supply at least as much. So the first iteration with an unmet need is found by bisection.

>>> needs = Needs()
>>> for iteration in range(5):  # Each has seen `loop.index0 < ns.last`.
...     needs.note(iteration, Need("at least", ("ns", "last")), iteration + 1)
>>> needs.first_unmet(lambda need: 3, 5)  # With `ns.last` at 3, that fails in iteration 3.
(3, Need(kind='at least', place=('ns', 'last')))
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

Place = tuple[str, str]  # A name, and an attribute of that namespace or "".
Kind = Literal[
    "whole",  # 1: the value is the same.
    "prefix",  # So many leading items are the same.
    "dicts",  # 1: every item is a dict.
    "at least",
    "at most",  # Negated, so that it rises too.
    "length at least",
    "length at most",
]


class Need(NamedTuple):
    kind: Kind
    place: Place


class Needs:
    """For each need, the iterations at which it rose, and to what."""

    def __init__(self, rises: dict[Need, tuple[list[int], list[float]]] | None = None) -> None:
        self._rises = rises or {}

    def __iter__(self) -> Iterator[Need]:
        return iter(self._rises)

    def count(self) -> int:
        return sum(len(iterations) for iterations, _ in self._rises.values())

    def note(self, iteration: int, need: Need, amount: float) -> None:
        rises = self._rises.get(need)
        if rises is None:
            self._rises[need] = [iteration], [amount]
        elif amount > rises[1][-1]:
            rises[0].append(iteration)
            rises[1].append(amount)

    def first_unmet(self, supply: Callable[[Need], float], end: int) -> tuple[int, Need | None]:
        """The first iteration before `end` that needed more than is supplied, and of what."""
        unmet = None
        for need, (iterations, amounts) in self._rises.items():
            if iterations[0] < end and (at := bisect_right(amounts, supply(need))) < len(amounts):
                end, unmet = (iterations[at], need) if iterations[at] < end else (end, unmet)
        return end, unmet

    def before(self, end: int) -> "Needs":
        """A copy with the needs of the iterations before `end`."""
        earlier = {}
        for need, (iterations, amounts) in self._rises.items():
            if at := bisect_left(iterations, end):
                earlier[need] = iterations[:at], amounts[:at]
        return Needs(earlier)
