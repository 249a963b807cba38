"""Bounds an integer that a template only compares."""

import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any

from tokseam._render.dependencies import Place
from tokseam._render.loops import Pass


class Compared:
    """An input's integer, or its length, on its way into a comparison and nowhere else.

    It notes the side on which it lay: any other value on that side gives the same answer.
    """

    def __init__(self, owner: Pass, place: Place, value: int, *, is_length: bool) -> None:
        self._pass, self._place, self._value, self._added = owner, place, value, 0
        self._is_length = is_length
        self._bound("at least", -1e300)  # Whatever is compared, this must be a number.

    def exactly(self) -> int:
        self._bound("at least", self._value)
        self._bound("at most", -self._value)
        return self._value + self._added

    def __add__(self, number: int) -> "Compared":
        self._added += number
        return self

    def __sub__(self, number: int) -> "Compared":
        return self + -number

    def _compare(self, test: Callable[[Any, Any], bool], other: Any) -> bool:
        other = other.exactly() if isinstance(other, Compared) else other
        if type(other) is not int or self._value + self._added == other:
            return test(self.exactly(), other)
        limit = other - self._added
        if self._value > limit:
            self._bound("at least", limit + 1)
        else:
            self._bound("at most", -(limit - 1))
        return test(self._value, limit)

    def _bound(self, side: Any, amount: float) -> None:
        kind: Any = f"length {side}" if self._is_length else side
        self._pass.need(kind, self._place, amount)

    __lt__, __le__ = partialmethod(_compare, operator.lt), partialmethod(_compare, operator.le)
    __gt__, __ge__ = partialmethod(_compare, operator.gt), partialmethod(_compare, operator.ge)
    __eq__ = partialmethod(_compare, operator.eq)
    __ne__ = partialmethod(_compare, operator.ne)
    __hash__ = None  # type: ignore[assignment]
