"""Makes a framework's own trimming drop history a step at a time, for `--stable-window`.

The stock trimming runs first, and we only take more off the front of its result. So that result
still obeys the caller's arguments, and never grows. `later_start` chooses how much more.

Claude's thinking is valid only in the window in which it was produced. We see no replies here, and
so can note nothing on them. But a window follows from the history alone, so the one that a reply
answered is found by trimming the history as it then was.
"""

import logging
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache
from typing import Generic, TypeVar

from tokseam._engine.registry import window_counters
from tokseam._window.facts import Describer
from tokseam._window.later_start import Grid, later_start
from tokseam._window.tally import tally
from tokseam._window.thinking import without_thinking

Message = TypeVar("Message")


class StockTrim(ABC, Generic[Message]):
    """One call of a framework's trimming, with its arguments, which can be made again."""

    history: list[Message]
    budget: int
    describer: Describer
    pinned: int = 0  # How many leading messages it always keeps, as a system prompt.

    @abstractmethod
    def run(self, messages: list[Message]) -> list[Message]:
        """Returns what the stock code makes of these messages."""

    @abstractmethod
    def count(self, messages: list[Message]) -> int:
        """Counts messages as the stock code does, in the units of the budget."""

    @abstractmethod
    def may_start_on(self, message: Message) -> bool:
        """Tells whether the caller allows this to be the first message after the pinned ones."""

    def end_of(self, length: int) -> int:
        """Returns where the result ends, for a history of this length."""
        return length

    def length_before(self, reply: int) -> int:
        """Returns how long the history was when it was trimmed for the reply at this index."""
        return reply


@dataclass(frozen=True)
class _Kept(Generic[Message]):
    """A result, without its pinned messages: perhaps part of a message, and then whole ones."""

    part: Message | None
    start: int
    end: int
    is_fallback: bool = False  # Whether it is stock's for want of a start that serves.

    def begins_as(self, other: "_Kept[Message]") -> bool:
        return self.start == other.start and self.part == other.part


def stepped(trim: StockTrim[Message], step: float) -> list[Message]:
    """Returns the trimmed history, from a start that moves by `step` of the budget at a time.

    It raises only what the stock code raises. If anything else fails, the result is stock's.
    """
    stock_result = trim.run(trim.history)
    try:
        return _stepped(trim, step, stock_result)
    except Exception as error:  # The app's counter and messages may fail in any way.
        # Only its class is logged, as its message may quote the conversation.
        kind = type(error).__name__
        logging.getLogger("tokseam").debug("A trim was left to the stock code after %s.", kind)
        window_counters.window_fallbacks += 1
        tally(window_counters, None, len(trim.history), messages_left_out=0)
        return stock_result


def _stepped(trim: StockTrim[Message], step: float, stock_result: list[Message]) -> list[Message]:
    history, pinned = trim.history, trim.pinned
    by_stock = _locate(trim, len(history), stock_result)
    if by_stock.start <= pinned:
        tally(window_counters, None, len(history), messages_left_out=0)
        return stock_result

    stepper = _Stepper(trim, step)
    kept = stepper.move_start(by_stock)
    stale = stepper.replies_with_stale_thinking(kept)
    result = history[:pinned]
    for index, message in _numbered(history, kept):
        sent: Message | None = message
        if index in stale:
            sent = without_thinking(message)
        if sent is not None:
            result.append(sent)

    if kept.is_fallback:
        window_counters.window_fallbacks += 1
    # The first message tells conversations apart, and the last one that was dropped their windows.
    ends_of_dropped = stepper.facts[pinned].identity, stepper.facts[kept.start - 1].identity
    tally(
        window_counters,
        (kept.start, *ends_of_dropped),
        len(history),
        messages_left_out=kept.end - len(result),
        thinking_left_out=len(stale),
    )
    return result


class _Stepper(Generic[Message]):
    """Finds the window of one history, and the windows that it had when it was shorter."""

    def __init__(self, trim: StockTrim[Message], step: float) -> None:
        self.facts = trim.describer.describe(trim.history)
        self._trim = trim
        self._step = step
        self._count_prefix = cache(lambda end: trim.count(trim.history[trim.pinned : end]))

    def move_start(self, by_stock: _Kept[Message]) -> _Kept[Message]:
        """Takes more off the front of a stock result that has dropped something."""
        trim = self._trim
        grid = Grid(self.facts[: by_stock.end], trim.pinned, trim.budget, self._count_prefix)
        part_tokens = 0
        if by_stock.part is not None:
            part_tokens = trim.describer.read(by_stock.part, by_stock.start - 1).tokens
        start = later_start(
            grid,
            self._step,
            by_stock.start,
            part_tokens,
            is_allowed=lambda index: trim.may_start_on(trim.history[index]),
        )
        if start is None:
            return replace(by_stock, is_fallback=True)
        return _Kept(None, start, by_stock.end)

    def replies_with_stale_thinking(self, kept: _Kept[Message]) -> set[int]:
        """Returns the indices of the kept replies that were produced in another window.

        A window only moves forward, so those replies all come before the others.
        """
        indices = [index for index, _ in _numbered(self._trim.history, kept)]
        replies = [index for index in indices if self.facts[index].has_bound_thinking]
        window_at = cache(self._window_at)

        def is_current(reply: int) -> bool:
            return window_at(self._trim.length_before(reply)).begins_as(kept)

        return set(replies[: bisect_left(replies, True, key=is_current)])

    def _window_at(self, length: int) -> _Kept[Message]:
        trim = self._trim
        by_stock = _locate(trim, length, trim.run(trim.history[:length]))
        if by_stock.start <= trim.pinned:
            return by_stock
        return self.move_start(by_stock)


def _locate(trim: StockTrim[Message], length: int, result: list[Message]) -> _Kept[Message]:
    """Finds a stock result in the first `length` messages of the history."""
    end = trim.end_of(length)
    rest = result[trim.pinned :]
    start = end - len(rest)
    part = None
    if rest and rest[0] is not trim.history[start]:
        part, rest, start = rest[0], rest[1:], start + 1
    if list(map(id, rest)) != list(map(id, trim.history[start:end])):
        raise LookupError("This version of the framework keeps other messages than the newest.")
    return _Kept(part, start, end)


def _numbered(history: list[Message], kept: _Kept[Message]) -> list[tuple[int, Message]]:
    """Returns the kept messages, each with its index in the history."""
    messages = list(enumerate(history[kept.start : kept.end], kept.start))
    if kept.part is not None:
        messages.insert(0, (kept.start - 1, kept.part))
    return messages
