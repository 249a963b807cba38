"""Parses a request's body, and skips the messages that an earlier body had too.

Parsing a long history again on every call would add a fifth to the app's own work. So for each two
messages in a row, we remember the JSON of the one that followed. If the body goes on with just that
text, one comparison passes over it. After a change, the guesses are right again two messages later.

The body is scanned as Latin-1, which has one character for each byte. JSON's punctuation is the
same in that, and it spares decoding and widening the whole body, which takes longer than all the
comparisons. Only the values that have to be parsed are read as UTF-8.
"""

import json
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tokseam._cache.memo import Memo

T = TypeVar("T")
_LISTS_OF_MESSAGES = ("messages", "input", "contents")
_PUNCTUATION = re.compile(r"\s*([][{},:]?)\s*", re.ASCII)
_decode = json.JSONDecoder().raw_decode


class BodyParser(Generic[T]):
    """Parses bodies as `json.loads` does, but gives `convert(message)` for each message.

    Should a body have several lists of messages, those after the first are not converted.

    Args:
        following: By the hashes of two messages: the JSON of the next one with the comma before it,
            and that message converted.
    """

    def __init__(
        self, convert: Callable[[Any], T], following: Memo[tuple[int, int], tuple[str, T]]
    ) -> None:
        self._convert = convert
        self._following = following

    def parse(self, body: bytes) -> dict[str, Any]:
        """Returns the body's fields, or raises `ValueError` if it is no JSON object."""
        text = body.decode("latin-1")
        fields: dict[str, Any] = {}
        mark, position = _mark_at(text, 0, "{")
        while mark != "}":
            has_read_messages = any(fields.get(name) for name in _LISTS_OF_MESSAGES)
            if has_read_messages:
                # Nothing more can be skipped. The SDKs put the tools and the system prompt here.
                rest: dict[str, Any] = json.loads("{" + body[position:].decode())
                return fields | rest
            key, position = _value_at(text, position)
            _, position = _mark_at(text, position, ":")
            if key in _LISTS_OF_MESSAGES and text.startswith("[", position):
                fields[key], position = self._messages_at(text, position + 1)
            else:
                fields[key], position = _value_at(text, position)
            mark, position = _mark_at(text, position, ",}")
        return fields

    def _messages_at(self, text: str, position: int) -> tuple[list[T], int]:
        """Reads the items of a list, and returns them with the position after its bracket."""
        messages: list[T] = []
        before = (0, 0)
        recall = self._following.get
        while True:
            guess = recall(before)
            if guess is None or not text.startswith(guess[0], position):
                start = _PUNCTUATION.match(text, position)
                assert start is not None
                if start[1] == "]":
                    return messages, start.end()
                value, end = _value_at(text, start.end() if start[1] == "," else start.start(1))
                guess = text[position:end], self._convert(value)
                if isinstance(value, dict):  # A number could be the beginning of a longer one.
                    self._following.put(before, guess)
            source, message = guess
            messages.append(message)
            position += len(source)
            before = before[1], hash(source)


def _value_at(text: str, position: int) -> tuple[Any, int]:
    """Returns the JSON value at a position of the Latin-1 text, and the position after it."""
    value, end = _decode(text, position)  # Beyond ASCII, this only finds where the value ends.
    source = text[position:end]
    if not source.isascii():
        value = json.loads(source.encode("latin-1").decode())
    return value, end


def _mark_at(text: str, position: int, allowed: str) -> tuple[str, int]:
    """Returns the punctuation at a position, and where the next value begins."""
    found = _PUNCTUATION.match(text, position)
    if found is None or not found[1] or found[1] not in allowed:
        raise ValueError("The body is no JSON object.")
    return found[1], found.end()
