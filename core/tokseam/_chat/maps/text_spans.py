"""Finds where messages' texts end up, by rendering them between two signs."""

import re
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from tokseam._messages import Json
from tokseam._messages.form import REASONING_FIELDS

_PRIVATE_USE = range(0xF0000, 0xF0100)


class TextSpan(NamedTuple):
    """A range of the text that is one message's. It is empty if the template split its text."""

    start: int
    end: int
    message: int


def find_text_spans(
    text: str,
    messages: list[Json],
    render: Callable[[list[Json]], str],
    unplaced: Container[int],
    *,
    only_unplaced: bool,
) -> list[TextSpan] | None:
    """In order. None if the signs change what else the template writes.

    The calls of `unplaced` messages are marked too, as they may have no other text.
    """
    sign = next((chr(code) for code in _PRIVATE_USE if chr(code) not in text), None)
    if sign is None:
        return None
    marked = [
        message
        if only_unplaced and at not in unplaced
        else _marked(message, f"{sign}{at}", sign, with_calls=at in unplaced)
        for at, message in enumerate(messages)
    ]
    try:
        parts = re.split(f"{sign}([0-9]+)([()]){sign}", render(marked))
    except Exception:  # A template is a program, and may raise anything.
        return None
    if "".join(parts[::3]) != text:
        return None
    text_spans: list[TextSpan] = []
    at, opened = 0, None
    for before, number, side in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        at += len(before)
        start = text_spans.pop().start if side == ")" and opened == number else at
        text_spans.append(TextSpan(start, at, int(number)))
        opened = number if side == "(" else None
    return text_spans


def _marked(message: Json, mark: str, sign: str, *, with_calls: bool) -> Json:
    def between_marks(value: Any) -> Any:
        if isinstance(value, list):
            return [with_marks(part, ("text", "thinking")) for part in value]
        if not isinstance(value, str) or not (core := value.strip()):
            return value
        return value.replace(core, f"{mark}({sign}{core}{mark}){sign}", 1)

    def with_marks(item: Any, keys: tuple[str, ...]) -> Any:
        if not isinstance(item, dict):
            return item
        return {key: between_marks(value) if key in keys else value for key, value in item.items()}

    marked: Json = with_marks(message, ("content", *REASONING_FIELDS))
    if with_calls and isinstance(calls := message.get("tool_calls"), list):
        marked["tool_calls"] = [
            {**call, "function": with_marks(call["function"], ("name",))}
            if isinstance(call, dict) and "function" in call
            else with_marks(call, ("name",))
            for call in calls
        ]
    return marked
