"""Finds the first of some ever shorter windows that fits a budget, with few counts."""

from bisect import bisect_left
from collections.abc import Callable

from tokseam._errors import InputTooLarge
from tokseam._window.notes import Shape

# This many counts are aimed by the estimate. If it has not led to the answer by then, a local
# search goes on by bisection, and a remote one, whose every count is a request, stops.
_GUESSES = 3
# If nothing has fitted yet, the last remote count aims at this share of the budget. A window that
# is a little short is better than falling back on the last turn alone.
_LAST_GUESS_SHARE = 0.85


class Search:
    """One search among shapes, which are listed from the longest window to the shortest.

    Args:
        size: Counts the window of a shape. This is the costly step, so none is counted twice.
        estimate: Guesses that count cheaply.
        ratio: What is known so far of the count, divided by its estimate.
        is_remote: Whether each count may be a request. At most three are made then.
    """

    def __init__(
        self,
        budget: int,
        size: Callable[[Shape], int],
        estimate: Callable[[Shape], int],
        *,
        ratio: float,
        is_remote: bool,
    ) -> None:
        self._budget = budget
        self._size = size
        self._estimate = estimate
        self._is_remote = is_remote
        self.ratio = ratio  # It follows the last count.
        self.sizes: dict[Shape, int] = {}
        self.refusals: dict[Shape, InputTooLarge] = {}  # Windows too long to be counted.

    def calibrate(self, shapes: list[Shape]) -> None:
        """Counts the likeliest window, to learn the ratio."""
        self._fits(self.likeliest(shapes))

    def likeliest(self, shapes: list[Shape]) -> Shape:
        """Returns the first shape that the estimate says will fit, or else the last."""
        return shapes[self._guess(shapes, 0, len(shapes), self._budget)]

    def first_that_fits(self, shapes: list[Shape]) -> Shape | None:
        """Returns the first shape whose window fits, or None if even the last does not.

        A template could make a later window count more than an earlier one. The result may then
        not be the first, but it was counted and does fit. The one exception is a remote search that
        runs out of requests before any window has fitted.
        """
        # The shapes before `low` are too long. The one at `high` fits, if there is one.
        low, high = 0, len(shapes)
        # Use the count that `calibrate` made. Its start may come from another grid than these.
        for counted in list(self.sizes):
            if self._fits(counted):
                high = bisect_left(shapes, counted.start, key=lambda shape: shape.start)
                shapes = [*shapes[:high], counted]
            else:
                low = bisect_left(shapes, counted.start + 1, key=lambda shape: shape.start)

        while low < high:
            if self._is_remote and len(self.sizes) >= _GUESSES:
                # If none has fitted, this is the last shape. Should that be too long as well, then
                # nothing fits, and the provider will say so.
                return shapes[min(high, len(shapes) - 1)]
            index = self._next_to_count(shapes, low, high)
            if self._fits(shapes[index]):
                high = index
            else:
                low = index + 1
        if high == len(shapes):
            return None
        return shapes[high]

    def _next_to_count(self, shapes: list[Shape], low: int, high: int) -> int:
        """Chooses an index from `low` up to `high`."""
        guesses_left = _GUESSES - len(self.sizes)
        if guesses_left <= 0:
            return (low + high) // 2
        none_has_fitted = high == len(shapes)
        is_last_chance = self._is_remote and guesses_left == 1 and none_has_fitted
        if is_last_chance:
            return self._guess(shapes, low, high, self._budget * _LAST_GUESS_SHARE)
        return self._guess(shapes, low, high, self._budget)

    def _guess(self, shapes: list[Shape], low: int, high: int, budget: float) -> int:
        """Returns the first index in the range whose corrected estimate fits, or else the last."""

        def seems_to_fit(shape: Shape) -> bool:
            return self._estimate(shape) * self.ratio <= budget

        return bisect_left(shapes, True, low, high - 1, key=seems_to_fit)

    def _fits(self, shape: Shape) -> bool:
        if shape not in self.sizes:
            self._count(shape)
        return self.sizes[shape] <= self._budget

    def _count(self, shape: Shape) -> None:
        """Counts a window, and corrects later estimates by how far this one's was off."""
        try:
            self.sizes[shape] = self._size(shape)
        except InputTooLarge as refusal:  # It is past `max_chars`, and a later window may not be.
            self.sizes[shape] = self._budget + 1
            # Keep a new error, since the traceback of this one keeps the whole text alive.
            self.refusals[shape] = InputTooLarge(*refusal.args)
            return
        self.ratio = max(self.sizes[shape], 1) / max(self._estimate(shape), 1)
