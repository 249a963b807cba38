"""Chooses the part of a conversation that fits a budget of tokens.

A *window* is the system prompt and every message from some *start* on. `Window.fit` lists the
starts that separate no tool call from its result, and searches for the earliest that fits.

If the start moved on with every turn, each prompt would begin differently, and a server's prefix
cache would be of no use. So `step` allows only the starts on a grid. With a budget of 32,000 and a
step of 0.25, the window may start 8,000 tokens into the conversation, or 16,000, and so on. The
grid is measured from the conversation's beginning, so new messages move no point of it. One prompt
is then a prefix of the next until that no longer fits, in any process and with no state.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from tokseam._base.checks import check_integer
from tokseam._errors import InputTooLarge, InvalidInput, InvalidType
from tokseam._messages import Json, ParsedChat, as_json, read
from tokseam._messages.estimate import (
    TOKENS_PER_MEDIA_ITEM,
    CountText,
    estimate_from_bytes,
    tokens_of,
)
from tokseam._messages.form import SYSTEM_ROLES

Message = TypeVar("Message", bound=Mapping[str, Any])
Given = TypeVar("Given")  # A message as the caller gave it, which may be a framework's object.
SURROGATE = re.compile("[\ud800-\udfff]")
# This many counts are aimed by the estimate. If it has not led to the answer by then, a local
# search goes on by bisection, and a remote one, whose every count is a request, stops.
_GUESSES = 3
# If nothing has fitted yet, the last remote count aims at this share of the budget. A window that
# is a little short is better than falling back on the last turn alone.
_LAST_GUESS_SHARE = 0.85


class _WindowStart(NamedTuple):
    """Where a window goes on after the system prompt. Both are indices of given messages."""

    message: int
    task: int | None = None  # For a start inside a turn: the user's message, which is kept too.


@dataclass(frozen=True)
class Window:
    """The rule by which messages are chosen. `StatefulTokenizer.fit_chat` describes the fields."""

    max_tokens: int
    step: float = 0
    split_turns: bool = False

    def __post_init__(self) -> None:
        check_integer("max_tokens", self.max_tokens, 0)
        step = self.step
        is_number = isinstance(step, int | float) and not isinstance(step, bool)
        if not is_number or not 0 <= step <= 1:
            raise InvalidInput(f"step must be a share of the budget from 0 to 1, not {step!r}.")

    def fit(
        self,
        messages: Sequence[Given],
        count: Callable[[list[Given]], int] | None,
        count_text: CountText | None = None,
        *,
        fixed: int = 0,
        is_remote: bool = False,
        parsed: ParsedChat | None = None,
    ) -> list[Given]:
        """Returns the messages of the window, or raises `InputTooLarge` if no window fits.

        Args:
            count: Counts the tokens of a whole window. Templates rewrite earlier turns, so that
                need not be the sum of its messages' counts. Without it, the estimate is the count.
            count_text: Counts a text for the estimate, which guides the search and lays the grid.
                Without it, the estimate goes by the text's bytes.
            fixed: About how many tokens a window has beside its messages, such as those of tools.
            is_remote: Whether each count is a request. At most three are made then.
            parsed: The messages as `read` gives them, if the caller has that already.
        """
        given = list(messages)
        if parsed is None:
            parsed = read(given, lenient=True)
        starts = _starts(parsed, len(given), split_turns=self.split_turns)
        system_end = starts[0].message

        # Estimating costs a pass over every text, so it is done only where it is needed.
        needs_estimate = bool(self.step) or is_remote or count is None
        weights = [0] * len(given)
        if needs_estimate:
            weights = _weights(parsed, len(given), count_text)
        tokens_before = [0, *accumulate(weights)]

        def window_from(start: _WindowStart) -> list[Given]:
            if start.task is None:
                return [*given[:system_end], *given[start.message :]]
            return [*given[:system_end], given[start.task], *given[start.message :]]

        def estimate(start: _WindowStart) -> int:
            tokens = fixed + tokens_before[system_end]
            if start.task is not None:
                tokens += weights[start.task]
            return tokens + tokens_before[-1] - tokens_before[start.message]

        def size(start: _WindowStart) -> int:
            if count is None:
                return estimate(start)
            return count(window_from(start))

        guide = estimate if needs_estimate else None
        search = _StartSearch(self.max_tokens, size, guide, is_remote=is_remote)
        spacing = self.step * self.max_tokens
        if count_text is None and spacing:
            # An estimate from bytes may be far from the counter's tokens, so correct the spacing.
            ratio = search.calibrate(_on_grid(starts, tokens_before, spacing))
            spacing /= _rounded_ratio(ratio)
        start = search.earliest(_on_grid(starts, tokens_before, spacing))
        if start is None:
            raise search.error_for(starts[-1], has_system_prompt=system_end > 0)
        return window_from(start)


class _StartSearch:
    """Finds the earliest start whose window fits, with few counts.

    Args:
        size: Counts the window from a start. This is the costly step, so no start is counted twice.
        estimate: Guesses that count cheaply. Without it, the search is a plain bisection.
    """

    def __init__(
        self,
        budget: int,
        size: Callable[[_WindowStart], int],
        estimate: Callable[[_WindowStart], int] | None,
        *,
        is_remote: bool,
    ) -> None:
        self._budget = budget
        self._size = size
        self._estimate = estimate
        self._is_remote = is_remote
        self._sizes: dict[_WindowStart, int] = {}
        self._refusals: dict[_WindowStart, InputTooLarge] = {}  # Windows too long to be counted.
        self._ratio = 1.0  # The last count, divided by its estimate.

    def calibrate(self, starts: list[_WindowStart]) -> float:
        """Counts the likeliest window, and returns the ratio of that count to its estimate."""
        self._fits(starts[self._guess(starts, 0, len(starts), self._budget)])
        return self._ratio

    def earliest(self, starts: list[_WindowStart]) -> _WindowStart | None:
        """Returns the earliest start that fits, or None if even the last does not.

        A template could make a later start count more than an earlier one. The result may then not
        be the earliest, but it was counted and does fit. The one exception is a remote search that
        runs out of requests before any window has fitted.
        """
        # The starts before `low` are too long. The one at `high` fits, if there is one.
        low, high = 0, len(starts)
        # Use the count that `calibrate` made. Its start may come from another grid than these.
        for counted in list(self._sizes):
            if self._fits(counted):
                high = bisect_left(starts, counted.message, key=lambda start: start.message)
                starts = [*starts[:high], counted]
            else:
                low = bisect_left(starts, counted.message + 1, key=lambda start: start.message)

        while low < high:
            if self._is_remote and len(self._sizes) >= _GUESSES:
                # If none has fitted, this is the last start. Should that be too long as well, then
                # nothing fits, and the provider will say so.
                return starts[min(high, len(starts) - 1)]
            index = self._next_to_count(starts, low, high)
            if self._fits(starts[index]):
                high = index
            else:
                low = index + 1
        if high == len(starts):
            return None
        return starts[high]

    def error_for(self, last: _WindowStart, *, has_system_prompt: bool) -> InputTooLarge:
        """Returns the error that says why even the window from the last start is too long."""
        if last in self._refusals:
            return self._refusals[last]
        kept = "the last turn" if last.task is None else "the task and its newest call"
        subject = kept.capitalize()
        if has_system_prompt:
            subject = f"The system prompt and {kept}"
        verb = "need" if " and " in subject else "needs"
        needed = self._sizes[last]
        return InputTooLarge(
            f"{subject} {verb} {needed:,} tokens, "
            f"{needed - self._budget:,} more than max_tokens ({self._budget:,}). "
            "Shorten the turn or raise max_tokens."
        )

    def _next_to_count(self, starts: list[_WindowStart], low: int, high: int) -> int:
        """Chooses an index from `low` up to `high`."""
        if self._estimate is None and not self._sizes:
            return 0  # If the whole conversation fits, one count is enough.
        guesses_left = _GUESSES - len(self._sizes)
        if self._estimate is None or guesses_left <= 0:
            return (low + high) // 2
        none_has_fitted = high == len(starts)
        is_last_chance = self._is_remote and guesses_left == 1 and none_has_fitted
        if is_last_chance:
            return self._guess(starts, low, high, self._budget * _LAST_GUESS_SHARE)
        return self._guess(starts, low, high, self._budget)

    def _guess(self, starts: list[_WindowStart], low: int, high: int, budget: float) -> int:
        """Returns the first index in the range whose corrected estimate fits, or else the last."""
        estimate = self._estimate
        assert estimate is not None

        def seems_to_fit(start: _WindowStart) -> bool:
            return estimate(start) * self._ratio <= budget

        return bisect_left(starts, True, low, high - 1, key=seems_to_fit)

    def _fits(self, start: _WindowStart) -> bool:
        if start not in self._sizes:
            self._count(start)
        return self._sizes[start] <= self._budget

    def _count(self, start: _WindowStart) -> None:
        """Counts a window, and corrects later estimates by how far this one's was off."""
        try:
            self._sizes[start] = self._size(start)
        except InputTooLarge as refusal:  # It is past `max_chars`, and a later start may not be.
            self._sizes[start] = self._budget + 1
            # Keep a new error, since the traceback of this one keeps the whole text alive.
            self._refusals[start] = InputTooLarge(*refusal.args)
            return
        if self._estimate is not None:
            self._ratio = max(self._sizes[start], 1) / max(self._estimate(start), 1)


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


def _weights(parsed: ParsedChat, given_count: int, count_text: CountText | None) -> list[int]:
    """Estimates the tokens of each given message, from that message alone."""
    count: CountText = estimate_from_bytes
    if count_text is not None:
        count = partial(_count_any_text, count_text)
    weights = [0] * given_count
    for message, origin in zip(parsed.chat, parsed.origins, strict=True):
        _check_json(message, origin)
        weights[origin] += tokens_of(message, count, TOKENS_PER_MEDIA_ITEM)
    return weights


def _check_json(message: Json, origin: int) -> None:
    """Refuses arguments that have no JSON to count: too deep, circular, or with a tuple as key."""
    try:
        for call in message.get("tool_calls", ()):
            as_json(call["function"]["arguments"])
    except (RecursionError, TypeError, ValueError) as error:
        raise InvalidType(
            f"A tool call of messages[{origin}] cannot be written as JSON ({type(error).__name__})."
        ) from None


def _count_any_text(count_text: CountText, text: str) -> int:
    """Counts even a text that the tokenizer refuses, since it may lie outside the window."""
    try:
        return count_text(text)
    except InputTooLarge:
        return len(text.encode("utf-8", "surrogatepass"))  # A token has at least one byte.
    except (TypeError, UnicodeError):
        if not SURROGATE.search(text):
            raise
        return _count_any_text(count_text, SURROGATE.sub("\ufffd", text))


def _on_grid(
    starts: list[_WindowStart], tokens_before: list[int], spacing: float
) -> list[_WindowStart]:
    """Returns the first start in each cell of `spacing` tokens, and every start in the last cell.

    Those are a last resort, for when the window from the last cell's first start is too long.

    >>> starts = [_WindowStart(index) for index in range(6)]
    >>> [start.message for start in _on_grid(starts, [0, 40, 120, 190, 410, 450], 100)]
    [0, 2, 4, 5]
    """
    if not spacing:
        return starts
    system_tokens = tokens_before[starts[0].message]
    cells = [(tokens_before[start.message] - system_tokens) // spacing for start in starts]
    return [
        start
        for start, cell, previous_cell in zip(starts, cells, [-1, *cells], strict=False)
        if cell != previous_cell or cell == cells[-1]
    ]


def _starts(parsed: ParsedChat, given_count: int, *, split_turns: bool) -> list[_WindowStart]:
    """Lists, in order, where a window may start. The first start is where the system prompt ends.

    The others are the user's messages and, with `split_turns`, the assistant's further steps in a
    turn. No start lies between a call and its result, or inside one given message.

    >>> roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    >>> parsed = read([{"role": role, "content": "."} for role in roles])
    >>> [tuple(start) for start in _starts(parsed, 6, split_turns=True)]
    [(1, None), (4, 1), (5, None)]
    """
    chat, origins = parsed
    first = 0
    while first < len(chat) and chat[first]["role"] in SYSTEM_ROLES:
        first += 1
    if first == len(chat):
        return [_WindowStart(given_count)]

    # `index` counts messages as they were read. Every other number is the index of a given one.
    starts = [_WindowStart(origins[first])]
    task: int | None = None  # The user's message that opened the current turn.
    task_of_reply: dict[int, int | None] = {}
    reply_of_call: dict[str, int] = {}  # By the call's id.
    last_reply = origins[first]
    for index in range(first, len(chat)):
        message = chat[index]
        origin = origins[index]
        may_start = index > first and origins[index - 1] != origin
        if _is_result(message):
            # The user may have spoken between the call and this result, which was no new turn.
            caller = reply_of_call.get(str(message.get("tool_call_id")), last_reply)
            while starts[-1].message > caller:
                starts.pop()
            task = task_of_reply.get(caller, task)
        elif message["role"] == "assistant":
            last_reply = origin
            task_of_reply[origin] = task
            for call in message.get("tool_calls", ()):
                if call.get("id"):
                    reply_of_call[str(call["id"])] = origin
            if split_turns and may_start:
                continues_reply = chat[index - 1]["role"] == "assistant"
                follows_task = task == origin - 1  # The start at the task gives the same window.
                if not continues_reply and not follows_task:
                    starts.append(_WindowStart(origin, task))
        elif message["role"] == "user":
            if may_start:
                starts.append(_WindowStart(origin))
            if may_start or index == first:
                task = origin
    return starts


def _is_result(message: Json) -> bool:
    """Tells whether this is a tool's result. In Qwen's format, one comes in the user's role."""
    if message["role"] != "user":
        return message["role"] in ("tool", "ipython")
    content = message["content"]
    return isinstance(content, str) and content.startswith("<tool_response>")
