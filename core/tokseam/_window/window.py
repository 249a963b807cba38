"""The rule by which a window is chosen: which shapes are tried, and in which order.

Without `clear_results`, the starts on the grid are tried from the earliest on. With it, there are
three stages, and the first window that fits is taken:

1. Choose the start: the earliest from which the messages fit with every result cleared, and with
   room to spare for a step of results.
2. From that start, clear the oldest results, a step at a time. If even all but the newest are not
   enough, try the later starts.
3. Cut the middle out of the newest results.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple

from tokseam._base.checks import check_integer
from tokseam._counters import Counters
from tokseam._engine.registry import window_counters
from tokseam._errors import InputTooLarge, InvalidInput, InvalidType
from tokseam._window.history import Given, History
from tokseam._window.measurements import (
    CALLS_BETWEEN_COUNTS,
    Extrapolation,
    is_plausible,
    surely_fits,
)
from tokseam._window.notes import Measurement, Note, Shape
from tokseam._window.search import Search
from tokseam._window.starts import on_grid, starts_of
from tokseam._window.tally import tally

# A result is cut to one of so many lengths, up to that at which it would fill the budget alone even
# with this many characters to a token.
_CUT_LENGTHS = 128
_MOST_CHARS_PER_TOKEN = 8


class Choice(NamedTuple, Generic[Given]):
    """A window, and what the reply to it has to remember."""

    messages: list[Given]
    note: Note
    estimate: int
    is_whole: bool  # Whether nothing was dropped, cleared or cut.

    def note_with_usage(self, input_tokens: int, output_tokens: int, reply_estimate: int) -> Note:
        """Returns the note, with the provider's count of this request and of its reply."""
        if not is_plausible(Measurement(input_tokens, self.estimate)):
            return self.note
        tokens = input_tokens + max(output_tokens, reply_estimate)
        return self.note._replace(measured=Measurement(tokens, self.estimate + reply_estimate))


@dataclass(frozen=True)
class Window:
    """The options of a window. `StatefulTokenizer.fit_chat` describes them."""

    max_tokens: int
    step: float = 0
    split_turns: bool = False
    keep_first: bool = False
    clear_results: bool = False

    def __post_init__(self) -> None:
        check_integer("max_tokens", self.max_tokens, 0)
        _check_step(self.step)
        for name in ("keep_first", "clear_results"):
            if not isinstance(getattr(self, name), bool):
                raise InvalidType(f"{name} must be True or False, not {getattr(self, name)!r}.")

    def choose(
        self,
        history: History[Given],
        count: Callable[[list[Given]], int] | None = None,
        *,
        is_remote: bool = False,
        by_usage: bool = False,
        must_fit: bool = True,
        counters: Counters = window_counters,
    ) -> Choice[Given]:
        """Returns the window, or raises `InputTooLarge` if none fits.

        Args:
            count: Counts the tokens of a whole window. Templates rewrite earlier turns, so that
                need not be the sum of its messages' counts. Without it, the estimate is the count.
            is_remote: Whether each count may be a request. A stage makes at most three then.
            by_usage: Whether the counts in the replies' notes may stand in for `count`.
            must_fit: Without this, the shortest window is returned where none fits.
        """
        chooser = _Chooser(self, history, count, is_remote=is_remote)
        try:
            shape = chooser.by_usage() if by_usage else chooser.by_counting()
        except InputTooLarge:
            if must_fit:
                raise
            shape = chooser.shapes[-1]

        messages_left_out = history.left_out_by(shape)
        results_cleared = len(history.cleared_in(shape)) + len(history.cut_in(shape))
        # The conversation is known by its first message, and the window's front by its own.
        firsts = [history.facts[index : index + 1] for index in (history.system_end, shape.start)]
        tally(
            counters,
            (shape, *(facts.identity for first in firsts for facts in first)),
            len(history.messages),
            messages_left_out=messages_left_out,
            results_cleared=results_cleared,
            thinking_left_out=len(history.stale_thinking_in(shape)),
        )
        is_whole = not messages_left_out and not results_cleared
        return Choice(history.window(shape), chooser.note(shape), history.estimate(shape), is_whole)


def _check_step(step: object) -> None:
    """Refuses a step that is no share of a budget."""
    if not isinstance(step, int | float) or isinstance(step, bool) or not 0 <= step <= 1:
        raise InvalidInput(f"step must be a share of the budget from 0 to 1, not {step!r}.")


class _Chooser(Generic[Given]):
    """Makes one call's choice. `Window.choose` describes the arguments."""

    def __init__(
        self,
        window: Window,
        history: History[Given],
        count: Callable[[list[Given]], int] | None,
        *,
        is_remote: bool,
    ) -> None:
        self._window = window
        self._history = history
        self._count = count
        self._size: Callable[[Shape], int] = history.estimate  # What decides whether one fits.
        self._is_remote = self._has_remote_count = is_remote
        self._ratio = 1.0  # What is known of a window's size, divided by its estimate.
        self._step_size = window.step * window.max_tokens  # In the estimate's tokens.
        self._search: Search | None = None  # The last one.

        # A window for which a margin was kept, or whose thinking has gone since, might fit again
        # from an earlier start. Going back would only spoil the cache once more.
        self._floor = Shape(history.system_end)
        self._measured: Measurement | None = None
        self._calls_since_count = CALLS_BETWEEN_COUNTS
        self._unmeasured_from = 0  # The index of the first message that came after that.
        latest = history.latest_note()
        if latest is not None:
            note, index = latest
            self._measured = note.measured
            self._unmeasured_from = index + 1
            self._calls_since_count = note.calls_since_count + 1
            if note.index == index and note.max_tokens == window.max_tokens:
                cleared = note.shape.cleared if window.clear_results else 0
                self._floor = Shape(note.floor, cleared=min(cleared, history.newest))
        self._chosen_start: int | None = None  # By stage 1.
        self.shapes = self._all_shapes()

    def by_counting(self) -> Shape:
        """Returns the shape of the window, having counted it."""
        self._is_remote = self._has_remote_count
        if self._count is not None:
            self._size = self._counted
        try:
            return self._choose()
        except InvalidInput as error:
            if isinstance(error, InputTooLarge) or not self._start_on_replies():
                raise
        return self._choose()

    def by_usage(self) -> Shape:
        """Returns the shape of the window, and has it counted only if there is no other way."""
        history, budget = self._history, self._window.max_tokens
        unmoved = self._clearing(self._at_floor(), self._floor.cleared)
        if self._measured is None:
            if surely_fits(history.estimate(unmoved), budget):
                return unmoved
            return self.by_counting()

        extrapolation = Extrapolation(history, self._measured, self._unmeasured_from, budget)
        may_count = self._calls_since_count >= CALLS_BETWEEN_COUNTS
        if may_count and extrapolation.is_in_doubt(unmoved):
            self._counted(unmoved)
            extrapolation = Extrapolation(history, self._measured, len(history.messages), budget)
        self._size = extrapolation.most_tokens
        self._is_remote = False
        with suppress(InputTooLarge):
            return self._choose()
        shortest = self.shapes[-1]
        if extrapolation.likely_tokens(shortest) <= budget:  # Only the margin does not fit.
            return shortest
        return self.by_counting()  # No run ends on an estimate.

    def note(self, shape: Shape) -> Note:
        """Returns the note for the reply to this window."""
        floor = shape.start if self._chosen_start is None else self._chosen_start
        return Note(
            len(self._history.messages),
            self._window.max_tokens,
            shape,
            floor,
            self._measured,
            min(self._calls_since_count, CALLS_BETWEEN_COUNTS),
        )

    def _choose(self) -> Shape:
        clears = self._window.clear_results and bool(self._history.clearable)
        shape = self._keeping_new_results() if clears else self._first_start(clears=False)
        if shape is None:
            raise self._overflow()
        return shape

    def _keeping_new_results(self) -> Shape | None:
        """Clears and cuts, and drops results that the model has yet to see only if it must.

        A reminder that an app adds after them looks like a new turn, which would fit by itself.
        """
        history, all_shapes = self._history, self.shapes
        earlier = [shape for shape in all_shapes if shape.start < history.newest]
        if history.has_new_results and 0 < len(earlier) < len(all_shapes):
            self.shapes = earlier
            try:
                shape = self._with_clearing()
            finally:
                self.shapes = all_shapes
            if shape is not None:
                return shape
        return self._with_clearing()

    def _first_start(self, *, clears: bool) -> Shape | None:
        """Returns the earliest start that fits. With `clears`, this is stage 1."""
        history = self._history
        size, estimate = self._size, history.estimate
        if clears:
            size = partial(self._with_room_for_results, size)
            estimate = partial(self._with_room_for_results, estimate)
        search = self._new_search(size, estimate)
        self._step_size = self._window.step * self._window.max_tokens
        if history.describer.count_text is None and self._step_size:
            # An estimate from bytes may be far from the counter's tokens, so correct the grid.
            search.calibrate(self._starts_on_grid(clears=clears))
            self._step_size /= _rounded_ratio(search.ratio)
        shape = search.first_that_fits(self._starts_on_grid(clears=clears))
        self._ratio = search.ratio
        return shape

    def _with_room_for_results(self, size: Callable[[Shape], int], shape: Shape) -> int:
        """Sizes the window with every result cleared, and adds a step of results if it has so many.

        That only grows as the conversation does, whatever the size of the newest result. So the
        start that it gives never moves back.
        """
        history = self._history
        clearable = history.clearable_before[-1] - history.clearable_before[shape.start]
        room = min(clearable, round(self._window.step * self._window.max_tokens))
        return size(self._clearing(shape, len(history.messages))) + room

    def _with_clearing(self) -> Shape | None:
        """Goes through the three stages."""
        history = self._history
        start = self._first_start(clears=True) or self.shapes[-1]
        self._chosen_start = start.start

        shapes = [self._clearing(start, end) for end in self._ends_of_clearing(start)]
        later = [shape for shape in self._starts_on_grid(clears=True) if shape.start > start.start]
        shapes += [self._clearing(shape, history.newest) for shape in later]
        shape = self._new_search(self._size, history.estimate).first_that_fits(shapes)
        if not history.has_new_results:
            return shape
        # A remote search that has run out of requests gives the last shape uncounted.
        if shape is not None and self._seems_to_fit(shape):
            return shape

        # It is better to cut more of the result than to drop messages, up to a point.
        budget = self._window.max_tokens
        lengths = range(_CUT_LENGTHS, -1, -1)
        lengths_in_chars = [budget * _MOST_CHARS_PER_TOKEN * n // _CUT_LENGTHS for n in lengths]
        ample = [chars for chars in lengths_in_chars if chars >= budget // 2]
        for base, choices in ((start, ample), (self.shapes[-1], lengths_in_chars)):
            base = self._clearing(base, history.newest)
            shapes = [base._replace(cut=chars) for chars in choices]
            shape = self._new_search(self._size, history.estimate).first_that_fits(shapes)
            if shape is not None and self._seems_to_fit(shape):
                break
        return shape

    def _ends_of_clearing(self, start: Shape) -> list[int]:
        """Lists the indices up to which results may be cleared, a step of them at a time."""
        history = self._history
        ends = [0, *(index + 1 for index in history.clearable if index < history.newest)]
        # The first end in each cell is the one that completes a step.
        positions = [history.clearable_before[end] for end in ends]
        on_the_grid = on_grid(ends, positions, self._step_size)
        least = self._floor.cleared
        if start.start > history.system_end:
            # Messages have been dropped, so every whole step of results is cleared.
            whole_steps: float = positions[-1]
            if self._step_size:
                whole_steps -= positions[-1] % self._step_size
            least = max(least, ends[bisect_left(positions, whole_steps)])
        least = min(least, ends[-1])
        return [least, *(end for end in on_the_grid if end > least)]

    def _clearing(self, shape: Shape, end: int) -> Shape:
        """Returns the shape with its results cleared up to `end`. Equal windows get one shape."""
        cleared = self._history.cleared_in(shape._replace(cleared=end))
        return shape._replace(cleared=cleared[-1] + 1 if cleared else 0)

    def _starts_on_grid(self, *, clears: bool) -> list[Shape]:
        """Returns the shapes whose starts may be used. With `clears`, results take no room."""
        history = self._history
        positions = [history.tokens_before[shape.start] for shape in self.shapes]
        if clears:
            saved = [history.clearable_before[shape.start] for shape in self.shapes]
            positions = [position - less for position, less in zip(positions, saved, strict=True)]
        at_floor = self._at_floor()
        shapes = on_grid(self.shapes, positions, self._step_size)
        return [at_floor, *(shape for shape in shapes if shape.start > at_floor.start)]

    def _at_floor(self) -> Shape:
        """Returns the shape with the earliest start that is still allowed."""
        allowed = (shape for shape in self.shapes if shape.start >= self._floor.start)
        return next(allowed, self.shapes[-1])

    def _all_shapes(self) -> list[Shape]:
        """Returns the shape for each start, which keeps its task and perhaps the first message."""
        shapes = starts_of(self._history.facts, split_turns=self._window.split_turns)
        first = self._history.first_user
        if self._window.keep_first and first is not None:
            for index, shape in enumerate(shapes):
                if first < shape.start and first not in shape.kept:
                    shapes[index] = Shape(shape.start, (first, *shape.kept))
        return shapes

    def _start_on_replies(self) -> bool:
        """Changes to starts at which the roles alternate, and tells whether that is a change.

        With `keep_first`, two messages of the user's stand side by side, which some templates
        refuse. The window then goes on at a reply.
        """
        facts, first = self._history.facts, self._history.first_user
        if not self._window.keep_first or first is None or len(self.shapes) == 1:
            return False
        replies = {shape.start for shape in self.shapes if facts[shape.start].role == "assistant"}
        for shape in self.shapes[1:]:
            before = facts[shape.start - 1]
            if facts[shape.start].role == "user" and before.role == "assistant":
                replies.add(shape.start - 1)
        starts = sorted(index for index in replies if index > first + 1)
        self.shapes = [self.shapes[0], *(Shape(index, (first,)) for index in starts)]
        return True

    def _new_search(self, size: Callable[[Shape], int], estimate: Callable[[Shape], int]) -> Search:
        budget = self._window.max_tokens
        self._search = Search(budget, size, estimate, ratio=self._ratio, is_remote=self._is_remote)
        return self._search

    def _seems_to_fit(self, shape: Shape) -> bool:
        """Tells whether the last search counted this window, or else estimates that it fits."""
        search = self._search
        assert search is not None
        estimate = self._history.estimate(shape) * search.ratio
        return shape in search.sizes or estimate <= self._window.max_tokens

    def _counted(self, shape: Shape) -> int:
        assert self._count is not None
        tokens = self._count(self._history.window(shape))
        self._measured = Measurement(tokens, self._history.estimate(shape))
        self._calls_since_count = 0
        return tokens

    def _overflow(self) -> InputTooLarge:
        """Returns the error that says why even the shortest window is too long."""
        search = self._search
        assert search is not None
        shortest = min(search.sizes, key=lambda shape: (-shape.start, search.sizes[shape]))
        if shortest in search.refusals:
            return search.refusals[shortest]
        history, budget = self._history, self._window.max_tokens
        is_inside_turn = bool(shortest.kept) and history.facts[shortest.start].role != "user"
        parts = ["the task and its newest call" if is_inside_turn else "the last turn"]
        if len(shortest.kept) > is_inside_turn:
            parts.insert(0, "the first message")
        if history.system_end:
            parts.insert(0, "the system prompt")
        subject = " and ".join(parts).capitalize()
        verb = "need" if " and " in subject else "needs"
        needed = search.sizes[shortest]
        advice = "Shorten the turn or raise max_tokens."
        has_results = history.clearable_before[-1] > history.clearable_before[shortest.start]
        if has_results and not self._window.clear_results:
            advice = "Shorten the turn, raise max_tokens or pass clear_results=True."
        return InputTooLarge(
            f"{subject} {verb} {needed:,} tokens, "
            f"{needed - budget:,} more than max_tokens ({budget:,}). {advice}"
        )


def _rounded_ratio(ratio: float) -> float:
    """Rounds a correction of the grid to a power of two, and a small one to 1.

    The ratio differs a little from turn to turn, and the grid must not. When the rounded ratio does
    change, the finer of the two grids still holds every point of the coarser.

    >>> [_rounded_ratio(ratio) for ratio in (0.3, 0.7, 1.45, 1.6)]
    [0.25, 1.0, 1.0, 2.0]
    """
    if 2 / 3 < ratio < 3 / 2:
        return 1.0
    return 2.0 ** round(math.log2(ratio))
