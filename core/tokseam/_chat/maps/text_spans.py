"""Finds where the messages' texts end up, by rendering each between two sentinels.

With `§` for a character that the conversation lacks, the text "Hi" of message 3 becomes
`§3(§Hi§3)§`. If the render is the real text once the sentinels are taken out, they did not change
what the template does, and their positions are right.
"""

import re
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from tokseam._messages import Json
from tokseam._messages.form import REASONING_FIELDS

# Characters for private use. No template treats them specially, and few texts have any.
_DELIMITERS = range(0xF0000, 0xF0100)


class TextSpan(NamedTuple):
    """A part of the rendered text that is one message's."""

    start: int
    end: int
    message: int


def find_text_spans(
    text: str,
    messages: list[Json],
    render: Callable[[list[Json]], str],
    unassigned: Container[int],
    *,
    only_unassigned: bool,
) -> list[TextSpan] | None:
    """Returns the spans in order, or None if the sentinels change what else the template writes.

    If the template splits a text, a sentinel may come out without its partner. That gives an empty
    span.

    Args:
        unassigned: The messages that own no iteration. The names of their calls get sentinels too,
            as they may have no other text.
        only_unassigned: Whether to leave the other messages without sentinels.
    """
    delimiter = next((chr(code) for code in _DELIMITERS if chr(code) not in text), None)
    if delimiter is None:
        return None
    bracketed = list(messages)
    for index, message in enumerate(messages):
        if index in unassigned or not only_unassigned:
            sentinels = _Sentinels(
                f"{delimiter}{index}({delimiter}", f"{delimiter}{index}){delimiter}"
            )
            bracketed[index] = sentinels.in_message(message, with_calls=index in unassigned)
    try:
        parts = re.split(f"{delimiter}([0-9]+)([()]){delimiter}", render(bracketed))
    except Exception:  # A template is a program, and may raise anything.
        return None
    # `split` gives a text, a sentinel's number, its bracket, the next text, and so on.
    texts = parts[::3]
    if "".join(texts) != text:
        return None

    spans: list[TextSpan] = []
    position = 0
    open_number = None  # The previous sentinel's number, if that was an opening one.
    for text_before, number, bracket in zip(texts, parts[1::3], parts[2::3], strict=False):
        position += len(text_before)
        if bracket == ")" and number == open_number:
            spans[-1] = TextSpan(spans[-1].start, position, int(number))
        else:
            spans.append(TextSpan(position, position, int(number)))
        open_number = number if bracket == "(" else None
    return spans


class _Sentinels(NamedTuple):
    """One message's pair of sentinels. The message is as the user gave it, and may be any JSON."""

    opening: str
    closing: str

    def in_message(self, message: Json, *, with_calls: bool) -> Json:
        """Returns a copy of the message with each of its texts between the sentinels."""
        copy: Json = self._in_fields(message, ("content", *REASONING_FIELDS))
        calls = message.get("tool_calls")
        if with_calls and isinstance(calls, list):
            copy["tool_calls"] = list(map(self._in_call, calls))
        return copy

    def _in_call(self, call: Any) -> Any:
        if isinstance(call, dict) and "function" in call:
            return {**call, "function": self._in_fields(call["function"], ("name",))}
        return self._in_fields(call, ("name",))

    def _in_fields(self, holder: Any, keys: tuple[str, ...]) -> Any:
        if not isinstance(holder, dict):
            return holder
        return {**holder, **{key: self._around(holder[key]) for key in keys if key in holder}}

    def _around(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._in_fields(part, ("text", "thinking")) for part in value]
        if not isinstance(value, str) or not value.strip():
            return value
        # White space stays outside, where the template can still trim it.
        stripped = value.strip()
        return value.replace(stripped, f"{self.opening}{stripped}{self.closing}", 1)
