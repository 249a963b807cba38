"""Chooses the part of a conversation that fits a budget.

A window is the system prompt and all from some start on. With a `step`, the start moves only along
a grid that is measured from the conversation's beginning. New messages move no point of it, so one
prompt is a prefix of the next until that no longer fits, in any process and with no state.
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
from tokseam._messages.estimate import TOKENS_PER_MEDIA_ITEM, estimate_from_bytes, tokens_of

Message = TypeVar("Message", bound=Mapping[str, Any])
Given = TypeVar("Given")
SURROGATE = re.compile("[\ud800-\udfff]")
_GUESSES = 3  # Counts that go by the weights. Any more are by bisection.
_MARGIN = 0.85  # The share of the budget at which the last guess aims, if none has fitted.


class _WindowStart(NamedTuple):
    at: int  # An index among the given messages.
    task: int | None = None  # Inside a turn, the user's message that opened it and stays.


@dataclass(frozen=True)
class Window:
    """The rule for choosing: see `StatefulTokenizer.fit_chat`."""

    max_tokens: int
    step: float = 0
    split_turns: bool = False

    def __post_init__(self) -> None:
        check_integer("max_tokens", self.max_tokens, 0)
        step = self.step
        if isinstance(step, bool) or not isinstance(step, int | float) or not 0 <= step <= 1:
            raise InvalidInput(f"step must be a share of the budget from 0 to 1, not {step!r}.")

    def fit(
        self,
        messages: Sequence[Given],
        count: Callable[[list[Given]], int] | None,
        count_text: Callable[[str], int] | None = None,
        *,
        fixed: int = 0,
        is_remote: bool = False,
        reading: ParsedChat | None = None,
    ) -> list[Given]:
        """The messages of the window. Raises `InputTooLarge` if there is none.

        Args:
            count: The tokens of a whole window. Templates rewrite earlier turns, so counts need
                not add up. Without it they do, and are the estimate's.
            count_text: For that estimate, which also lays the grid. Without it, bytes do.
            fixed: About how many tokens a window has beside its messages.
            is_remote: Whether each count is a request, of which there may be three.
            reading: The messages as read, if the caller has them.
        """
        whole = list(messages)
        reading = reading or read(whole, lenient=True)
        starts = _starts(reading, len(whole), split_turns=self.split_turns)
        first = starts[0].at

        def kept(start: _WindowStart) -> list[Given]:
            task = [] if start.task is None else [whole[start.task]]
            return [*whole[:first], *task, *whole[start.at :]]

        is_guided = bool(self.step) or is_remote or count is None
        weights = _weights(reading, len(whole), count_text) if is_guided else [0] * len(whole)
        before = [0, *accumulate(weights)]

        def estimate(start: _WindowStart) -> int:
            task = 0 if start.task is None else weights[start.task]
            return fixed + before[first] + task + before[-1] - before[start.at]

        size = estimate if count is None else lambda start: count(kept(start))
        search = _StartSearch(
            self.max_tokens, size, estimate if is_guided else None, is_remote=is_remote
        )
        spacing = self.step * self.max_tokens
        if count_text is None and spacing:
            # Bytes may be far from the counter's tokens. Powers of two keep the grids nested.
            ratio = search.calibrate(_on_grid(starts, before, spacing))
            spacing /= 1 if 2 / 3 < ratio < 3 / 2 else 2 ** round(math.log2(ratio))
        if (start := search.earliest(_on_grid(starts, before, spacing))) is not None:
            return kept(start)
        if starts[-1] in search.refusals:
            raise search.refusals[starts[-1]]
        needed = search.sizes[starts[-1]]
        what = "the last turn" if starts[-1].task is None else "the task and its newest call"
        what = f"The system prompt and {what}" if first else what.capitalize()
        raise InputTooLarge(
            f"{what} need{'' if ' and ' in what else 's'} {needed:,} tokens, "
            f"{needed - self.max_tokens:,} more than max_tokens ({self.max_tokens:,}). "
            "Shorten the turn or raise max_tokens."
        )


class _StartSearch:
    """Finds the earliest start that fits, with few counts."""

    def __init__(
        self,
        budget: int,
        size: Callable[[_WindowStart], int],
        estimate: Callable[[_WindowStart], int] | None,
        *,
        is_remote: bool,
    ) -> None:
        self._budget, self._size, self._estimate = budget, size, estimate
        self._is_remote = is_remote
        self.sizes: dict[_WindowStart, int] = {}
        self.refusals: dict[
            _WindowStart, InputTooLarge
        ] = {}  # Windows too long even to be counted.
        self._ratio = 1.0  # Of the last count to its estimate.

    def calibrate(self, starts: list[_WindowStart]) -> float:
        self._fits(starts[self._guess(starts, 0, len(starts), self._budget)])
        return self._ratio

    def earliest(self, starts: list[_WindowStart]) -> _WindowStart | None:
        """Whether or not counts fall steadily, it ends on a start that it saw fit."""
        low, high = 0, len(starts)  # Those before `low` are too long, and the one at `high` fits.
        for counted in list(self.sizes):
            if self._fits(counted):
                high = bisect_left(starts, counted.at, key=lambda start: start.at)
                starts = [*starts[:high], counted]
            else:
                low = bisect_left(starts, counted.at + 1, key=lambda start: start.at)
        while low < high:
            is_found, left = high < len(starts), _GUESSES - len(self.sizes)
            if self._is_remote and left <= 0:
                # If the last start does not fit, nothing does, and the provider will say so.
                return starts[high if is_found else -1]
            if self._estimate is None:
                at = (low + high) // 2 if self.sizes else 0
            elif left <= 0:
                at = (low + high) // 2
            else:
                is_last_chance = self._is_remote and left == 1 and not is_found
                at = self._guess(
                    starts, low, high, self._budget * (_MARGIN if is_last_chance else 1)
                )
            low, high = (low, at) if self._fits(starts[at]) else (at + 1, high)
        return starts[high] if high < len(starts) else None

    def _guess(self, starts: list[_WindowStart], low: int, high: int, budget: float) -> int:
        estimate = self._estimate
        assert estimate is not None
        return bisect_left(
            starts, True, low, high - 1, key=lambda start: estimate(start) * self._ratio <= budget
        )

    def _fits(self, start: _WindowStart) -> bool:
        if start not in self.sizes:
            self._count(start)
        return self.sizes[start] <= self._budget

    def _count(self, start: _WindowStart) -> None:
        try:
            self.sizes[start] = self._size(start)
        except InputTooLarge as refusal:  # It is past `max_chars`, and a later start may not be.
            self.sizes[start] = self._budget + 1
            # A new error, since the traceback of this one keeps the whole text alive.
            self.refusals[start] = InputTooLarge(*refusal.args)
            return
        if self._estimate is not None:
            self._ratio = max(self.sizes[start], 1) / max(self._estimate(start), 1)


def _weights(reading: ParsedChat, given: int, count_text: Callable[[str], int] | None) -> list[int]:
    """Estimates the tokens of each given message, from that message alone."""
    count = estimate_from_bytes if count_text is None else partial(_count_any_text, count_text)
    weights = [0] * given
    for message, origin in zip(*reading, strict=True):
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


def _count_any_text(count_text: Callable[[str], int], text: str) -> int:
    """Counts even a text that the tokenizer refuses, since it may lie outside the window."""
    try:
        return count_text(text)
    except InputTooLarge:
        return len(text.encode("utf-8", "surrogatepass"))  # A token has at least one byte.
    except (TypeError, UnicodeError):
        if not SURROGATE.search(text):
            raise
        return _count_any_text(count_text, SURROGATE.sub("\ufffd", text))


def _on_grid(starts: list[_WindowStart], before: list[int], spacing: float) -> list[_WindowStart]:
    """The first start in each stretch of `spacing` tokens, and all in the last, as a last resort.

    >>> starts = [_WindowStart(at) for at in range(6)]
    >>> [start.at for start in _on_grid(starts, [0, 40, 120, 190, 410, 450], 100)]
    [0, 2, 4, 5]
    """
    if not spacing:
        return starts
    stretches = [(before[start.at] - before[starts[0].at]) // spacing for start in starts]
    return [
        start
        for start, stretch, previous in zip(starts, stretches, [-1, *stretches], strict=False)
        if stretch != previous or stretch == stretches[-1]
    ]


def _starts(reading: ParsedChat, given: int, *, split_turns: bool) -> list[_WindowStart]:
    """Where the system prompt ends, then each place that parts no call from its result."""
    chat, origins = reading
    first = 0
    while first < len(chat) and chat[first]["role"] in ("system", "developer"):
        first += 1
    starts = [_WindowStart(origins[first] if first < len(chat) else given)]
    task, last_call = None, starts[0].at
    tasks: dict[int, int | None] = {}  # The task that was in force at each of the assistant's.
    calls: dict[str, int] = {}
    for index in range(first, len(chat)):
        message, at = chat[index], origins[index]
        may_start = index > first and origins[index - 1] != at
        if _is_result(message):
            called = calls.get(str(message.get("tool_call_id")), last_call)
            while starts[-1].at > called:
                starts.pop()
            task = tasks.get(called, task)
        elif message["role"] == "assistant":
            last_call, tasks[at] = at, task
            calls |= {
                str(call["id"]): at for call in message.get("tool_calls", ()) if call.get("id")
            }
            is_step = may_start and chat[index - 1]["role"] != "assistant" and task != at - 1
            if split_turns and is_step:
                starts.append(_WindowStart(at, task))
        elif message["role"] == "user" and (may_start or index == first):
            task = at
            starts += [_WindowStart(at)] if may_start else []
    return starts


def _is_result(message: Json) -> bool:
    """Some apps hand a result back in the user's role, as Qwen's format does."""
    content = message["content"]
    if message["role"] != "user":
        return message["role"] in ("tool", "ipython")
    return isinstance(content, str) and content.startswith("<tool_response>")
