"""Describes a call of `trim_messages(strategy="last")` to the core, for `--stable-window`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from tokseam.extension import StockTrim, stepped
from tokseam_langchain import _hooks as hooks
from tokseam_langchain._counting.trimming import is_trial_counter
from tokseam_langchain._window.messages import describer_for
from tokseam_langchain._window.replies import warn_if_uncached

MessageKinds = str | type[BaseMessage] | Sequence[str | type[BaseMessage]]
Trim = Callable[..., list[BaseMessage]]


def trim_in_steps(
    stock: Trim, messages: Iterable[BaseMessage], options: dict[str, Any], step: float
) -> list[BaseMessage]:
    """Returns what `stock` keeps with these options, from a start that seldom moves."""
    # Neither of these trims is for a prompt that a later one will continue.
    if is_trial_counter(options["token_counter"]) or hooks.is_trimming_for_summary():
        return stock(messages, **options)
    history = list(messages)
    kept = stepped(_LastMessages(stock, history, options), step)
    _cache_watch.check(history, is_trimmed=len(kept) < len(history))
    return kept


class _CacheWatch:
    """Warns once in a process if the newest reply shows that Claude caches nothing."""

    def __init__(self) -> None:
        self._has_warned = False

    def check(self, history: list[BaseMessage], *, is_trimmed: bool) -> None:
        replies = (message for message in reversed(history) if isinstance(message, AIMessage))
        newest_reply = next(replies, None)
        if newest_reply is not None and not self._has_warned:
            self._has_warned = warn_if_uncached(newest_reply, is_trimmed=is_trimmed)


_cache_watch = _CacheWatch()


class _LastMessages(StockTrim[BaseMessage]):
    """A call of LangChain's `_last_max_tokens`, whose options are those of `trim_messages`."""

    def __init__(self, stock: Trim, history: list[BaseMessage], options: dict[str, Any]) -> None:
        self.history = history
        self.budget = options["max_tokens"]
        self.describer = describer_for()
        has_system_prompt = bool(history) and isinstance(history[0], SystemMessage)
        if has_system_prompt and options.get("include_system"):
            self.pinned = 1
        self._stock = stock
        self._options = options

    def run(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        return self._stock(messages, **self._options)

    def count(self, messages: list[BaseMessage]) -> int:
        tokens: int = self._options["token_counter"](messages)
        return tokens

    def may_start_on(self, message: BaseMessage) -> bool:
        return _is_of_kind(message, self._options.get("start_on"))

    def end_of(self, length: int) -> int:
        while length and not _is_of_kind(self.history[length - 1], self._options.get("end_on")):
            length -= 1
        return length


def _is_of_kind(message: BaseMessage, kinds: MessageKinds | None) -> bool:
    """Tells whether a message is one that this value of `start_on` or `end_on` allows."""
    if not kinds:
        return True
    if isinstance(kinds, str):
        return message.type == kinds
    if isinstance(kinds, type):
        return isinstance(message, kinds)
    return any(_is_of_kind(message, kind) for kind in kinds if kind)
