"""Chooses the newest whole turns of a conversation that fit a budget."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from tokseam._chat.normalizing import as_dict
from tokseam._chat.rendering import check_messages
from tokseam._checks import check_integer
from tokseam._errors import InputTooLarge

Message = TypeVar("Message", bound=Mapping[str, Any])


def fit(
    messages: Sequence[Message], max_tokens: int, count: Callable[[list[Message]], int]
) -> list[Message]:
    """The system prompt and the newest whole turns whose `count` is within `max_tokens`.

    Templates rewrite earlier turns, so counts do not add up: each candidate is counted whole.
    """
    check_messages(messages)
    check_integer("max_tokens", max_tokens, 0)
    whole = list(messages)
    starts = _turn_starts([as_dict(m, f"messages[{at}]") for at, m in enumerate(whole)])
    system = whole[: starts[0]]

    @cache
    def size(start: int) -> int:
        return count(system + whole[start:])

    if size(starts[0]) <= max_tokens:
        return whole
    # Whether or not counts fall steadily, bisection ends on a candidate that it saw fit.
    turn = bisect_left(starts, True, lo=1, key=lambda start: size(start) <= max_tokens)
    if turn == len(starts):
        needed = size(starts[-1])
        what = "The system prompt and the last turn need" if system else "The last turn needs"
        raise InputTooLarge(
            f"{what} {needed:,} tokens, {needed - max_tokens:,} more than max_tokens "
            f"({max_tokens:,}). Shorten the turn or raise max_tokens."
        )
    return system + whole[starts[turn] :]


def _turn_starts(chat: list[dict[str, Any]]) -> list[int]:
    """Where the system prompt ends, then each user message that parts no call from its result."""
    first = 0
    while first < len(chat) and chat[first].get("role") in ("system", "developer"):
        first += 1
    starts, last_call = [first], first
    calls: dict[str, int] = {}
    for at, message in enumerate(chat[first:], first):
        if _is_result(message):
            called = calls.get(str(message.get("tool_call_id")), last_call)
            while starts[-1] > called:
                starts.pop()
        elif message.get("role") == "assistant":
            last_call = at
            for call in message.get("tool_calls") or ():
                if id_ := as_dict(call, f"A tool call of messages[{at}]").get("id"):
                    calls[str(id_)] = at
        elif message.get("role") == "user" and at > first:
            starts.append(at)
    return starts


def _is_result(message: dict[str, Any]) -> bool:
    """Some apps hand a result back in the user's role, as Qwen's or Anthropic's format does."""
    content = message.get("content")
    if message.get("role") != "user":
        return message.get("role") in ("tool", "function", "ipython")
    if isinstance(content, list):
        return any(isinstance(p, Mapping) and p.get("type") == "tool_result" for p in content)
    return isinstance(content, str) and content.startswith("<tool_response>")
