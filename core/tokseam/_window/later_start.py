"""Chooses a start that seldom moves, inside what a framework's own trimming has kept.

The messages' sizes, added up from the history's beginning, divide it into cells of one step each.
Each cell has one start, and the window begins at the first of those that the stock result holds.
With cells of 6,000 tokens, a stock result that begins 7,000 tokens into the history is cut to begin
at about 12,000, and so are the next ones until stock itself has passed that point.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

from tokseam._window.facts import MessageFacts
from tokseam._window.starts import starts_of

# A cell's start may lie up to a turn past its edge, so a little more than one step must be allowed.
_MAX_STEPS_GIVEN_UP = 1.5
# Budgets are rounded to a power of this, since an app may subtract each question from its own.
_BUDGET_RATIO = 2**0.25


class Grid:
    """Measures a history so that new messages change no measure of the old ones.

    Args:
        pinned: How many leading messages are always kept.
        budget: The limit, in the units of the app's counter.
        count_prefix: Asks that counter about the messages from the pinned ones up to an index.
    """

    def __init__(
        self,
        facts: Sequence[MessageFacts],
        pinned: int,
        budget: int,
        count_prefix: Callable[[int], int],
    ) -> None:
        self.facts = facts
        self._pinned = pinned
        self._budget = budget
        self._count_prefix = count_prefix
        starts = [shape.start for shape in starts_of(facts, split_turns=True)]
        # A prefix that ends before one of these has a result for each call, as counters may demand.
        self._prefix_ends = starts[1:]
        self._starts = [index for index in starts if index < len(facts)]
        sizes = [0] * pinned + [each.tokens for each in facts[pinned:]]
        self._tokens_before = [0, *accumulate(sizes)]

    def starts(self) -> list[int]:
        """Returns the user's and the assistant's messages before which no call awaits a result."""
        starts = set()
        for index in self._starts:
            role = self.facts[index].role
            if role in ("user", "assistant"):
                starts.add(index)
            has_next = index + 1 < len(self.facts)
            if role == "user" and has_next and self.facts[index + 1].role == "assistant":
                starts.add(index + 1)
        return sorted(starts)

    def calibrate(self) -> tuple[Sequence[int], float]:
        """Returns where each message begins, and the budget in the same units.

        The app's counter may count tokens, characters or messages, and may be remote. It is asked
        at most twice, about prefixes that stay the same as the history grows.
        """
        budget = _BUDGET_RATIO ** round(math.log(max(self._budget, 1), _BUDGET_RATIO))
        positions = self._tokens_before
        # This is small enough for a full history to hold it, even if the budget is in bytes.
        short = self._prefix_of(budget / 16)
        if short is None:
            return positions, budget
        short_count = self._count_prefix(short)
        if short_count == short - self._pinned:
            return range(len(positions)), budget
        if short_count <= 0:
            return positions, budget

        tokens_per_unit = positions[short] / short_count
        long = self._prefix_of(tokens_per_unit * budget / 2)
        if long is not None and long > short:
            # The difference leaves out what a counter adds to every count, such as the tools.
            growth = self._count_prefix(long) - short_count
            if growth > 0:
                tokens_per_unit = (positions[long] - positions[short]) / growth
        return positions, tokens_per_unit * budget

    def _prefix_of(self, tokens: float) -> int | None:
        """Returns where the shortest prefix of at least so many tokens ends, if there is one."""
        ends = (end for end in self._prefix_ends if self._tokens_before[end] >= tokens)
        return next(ends, None)


def later_start(
    grid: Grid,
    step: float,
    stock_start: int,
    part_tokens: int,
    *,
    is_allowed: Callable[[int], bool],
) -> int | None:
    """Returns the index at which the window starts, or None if no start serves.

    Args:
        stock_start: The index of the first whole message in the stock result.
        part_tokens: The size of what stock has kept of the message before that one.
        is_allowed: Tells whether the caller lets a result begin at an index.
    """
    starts = list(filter(is_allowed, grid.starts()))
    last = _last_start(grid.facts, stock_start)
    inside = [index for index in starts if stock_start <= index <= last]
    if not inside:
        return None
    if stock_start == starts[0] and not part_tokens:
        return stock_start  # Stock has dropped only what no window may begin with.

    positions, budget = grid.calibrate()
    whole_size = positions[-1] - positions[stock_start]
    part_size = 0.0
    if part_tokens:
        share_of_message = part_tokens / max(grid.facts[stock_start - 1].tokens, part_tokens)
        part_size = share_of_message * (positions[stock_start] - positions[stock_start - 1])
    allowance = _MAX_STEPS_GIVEN_UP * step * (part_size + whole_size) - part_size
    serving = {index for index in inside if positions[index] - positions[stock_start] <= allowance}
    if not serving:
        return None

    # Halving keeps every start that there was, so a window never moves back.
    spacing = step * budget
    while spacing >= 1:
        found = serving.intersection(_start_of_each_cell(grid.facts, starts, positions, spacing))
        if found:
            return min(found)
        spacing /= 2
    return min(serving)


def _last_start(facts: Sequence[MessageFacts], stock_start: int) -> int:
    """Returns the index of the first message that must stay as long as stock keeps it.

    Those are the user's newest message, and any system message that changes the tools.
    """
    kept = range(stock_start, len(facts))
    questions = [index for index in kept if facts[index].role == "user"]
    changes = [index for index in kept if facts[index].changes_tools]
    return min([*questions[-1:], *changes], default=len(facts))


def _start_of_each_cell(
    facts: Sequence[MessageFacts], starts: list[int], positions: Sequence[int], spacing: float
) -> list[int]:
    """Returns each cell's first start at a user's message, or else its first at the assistant's."""
    start_of_cell: dict[float, int] = {}
    for index in sorted(starts, key=lambda index: facts[index].role != "user"):
        start_of_cell.setdefault(positions[index] // spacing, index)
    return list(start_of_cell.values())
