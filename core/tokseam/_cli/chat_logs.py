"""The conversations in a JSON or JSON Lines file."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokseam._errors import InvalidInput

# Logs that were joined with `cat` keep the byte-order mark of each.
_GAP = re.compile(r"[\s\ufeff]*")
_EXPECTED = (
    'A chat log holds messages with a "role", lists of them, or objects with "messages". '
    "To count the file as it is, pass --format text"
)


@dataclass(frozen=True)
class Conversation:
    place: str  # For errors.
    done: float  # The share of the file up to its end.
    messages: list[dict[str, Any]]
    tools: Any = None


def conversations(text: str) -> Iterator[Conversation]:
    """Messages that stand alone, one to a line, are together one conversation."""
    loose: list[dict[str, Any]] = []
    whole = False
    for line, done, value in _values(text):
        place = f"line {line}"
        if _is_message(value):
            loose.append(_checked(value, place))
        elif isinstance(value, list) and value and _is_conversation(value[0]):
            whole = True
            for number, item in enumerate(value, 1):
                yield _conversation(item, f"conversation {number}", done * number / len(value))
        else:
            whole = True
            yield _conversation(value, place, done)
        if loose and whole:
            raise InvalidInput(f"{place}: single messages are mixed with whole conversations")
    if loose:
        yield Conversation("its messages", 1.0, loose)


def texts_of(conversation: Conversation) -> Iterator[str]:
    """What the messages say, and their tool calls, without any template."""
    if conversation.tools:
        yield _as_text(conversation.tools)
    for message in conversation.messages:
        content = message.get("content") or []
        for part in content if isinstance(content, list) else [content]:
            yield part["text"] if isinstance(part, dict) else part
        yield _as_text(message.get("reasoning_content") or "")
        for call in message.get("tool_calls") or []:
            function = call.get("function", call)
            yield from (_as_text(function.get(key, "")) for key in ("name", "arguments"))


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _values(text: str) -> Iterator[tuple[int, float, Any]]:
    """One JSON value after another, so that the file's name need not say how many there are."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")  # Inside a string they are escaped.
    decoder, line, start, end = json.JSONDecoder(object_pairs_hook=_object), 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InvalidInput(
                f"line {error.lineno}, column {error.colno} is not JSON "
                f"({error.msg.removesuffix(' at')}). To count the file as it is, pass --format text"
            ) from None
        except RecursionError:
            raise InvalidInput(f"line {line}: the JSON is nested too deeply") from None
        except ValueError as error:
            raise InvalidInput(f"line {line}: {error}") from None
        yield line, end / len(text), value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key in ("messages", "role", "content"):
            if sum(name == key for name, _ in pairs) > 1:
                raise ValueError(f'an object has "{key}" twice')
    return found


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and "messages" not in value


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and "messages" in value)


def _conversation(value: Any, place: str, done: float) -> Conversation:
    fields = value if isinstance(value, dict) else {"messages": value}
    if not isinstance(fields.get("messages"), list):
        raise InvalidInput(f"{place} holds no messages. {_EXPECTED}")
    messages = [_checked(m, f"{place}, message {n}") for n, m in enumerate(fields["messages"], 1)]
    if fields.get("system"):  # Where Anthropic's requests keep the system prompt.
        system = {"role": "system", "content": fields["system"]}
        messages.insert(0, _checked(system, f'{place}, "system"'))
    return Conversation(place, done, messages, fields.get("tools") or None)


def _checked(message: Any, place: str) -> dict[str, Any]:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise InvalidInput(f'{place} has no "role". {_EXPECTED}')
    calls = message.get("tool_calls") or []
    if "content" not in message and not calls:
        raise InvalidInput(f'{place} has neither "content" nor "tool_calls"')
    content = message.get("content")
    if not isinstance(content, str | list | None):
        raise InvalidInput(f'{place}: "content" must be a string, a list of parts or null')
    for part in content if isinstance(content, list) else []:
        if not isinstance(part.get("text") if isinstance(part, dict) else part, str):
            kind = part.get("type") if isinstance(part, dict) else type(part).__name__
            raise InvalidInput(
                f"{place}: a part of type {kind!r:.40} is not text, and has no count"
            )
    if not isinstance(calls, list) or not all(
        isinstance(call, dict) and isinstance(call.get("function", call), dict) for call in calls
    ):
        raise InvalidInput(f'{place}: "tool_calls" must be a list of function calls')
    return message
