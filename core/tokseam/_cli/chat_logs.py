"""The conversations in a JSON or JSON Lines file."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tokseam._errors import InvalidInput
from tokseam._messages import Json, read, read_tools
from tokseam._messages.formats import is_enveloped, is_message
from tokseam._messages.requests import Request, is_request, requests_in

# Logs that were joined with `cat` keep the byte-order mark of each.
_GAP = re.compile(r"[\s\ufeff]*")
_EXPECTED = (
    'A chat log holds messages with a "role", lists of them, or objects with "messages". '
    "To count the file as it is, pass --format text"
)
# JSON keeps only the last of two equal keys, which here would lose text.
_ONLY_ONCE = (
    *("messages", "contents", "conversations", "chosen", "rejected"),
    *("role", "content", "parts"),
)
_LOOKS = re.compile(
    r'[\s\ufeff]*[\[{].*?"(role|messages|contents|conversations|additional_kwargs|kwargs)"\s*:',
    re.DOTALL,
)


@dataclass(frozen=True)
class Conversation:
    place: str  # For errors.
    done: float  # The share of the file up to its end.
    messages: list[Json]  # As they were read.
    tools: list[Any] = field(default_factory=list)
    others: int = 0  # Records among its envelopes that hold no message.
    unread: tuple[str, ...] = ()  # The keys of its record that hold text which was not read.


def looks_like_one(start: str) -> bool:
    return _LOOKS.match(start[:10_000]) is not None


def conversations(text: str) -> Iterator[Conversation]:
    """Messages that stand alone, one to a line, are together one conversation."""
    loose: list[tuple[str, Any]] = []
    whole = False
    for line, done, value in _values(text):
        place = f"line {line}"
        if isinstance(value, dict) and not _is_conversation(value):
            loose.append((place, value))
        elif isinstance(value, list) and value and _is_conversation(value[0]):
            whole = True
            for number, item in enumerate(value, 1):
                yield from _conversations_in(
                    item, f"conversation {number}", done * number / len(value)
                )
        else:
            whole = True
            yield from _conversations_in(value, place, done)
        if loose and whole:
            if not is_message(loose[0][1]):
                raise InvalidInput(f"{loose[0][0]} holds no messages. {_EXPECTED}")
            raise InvalidInput(f"{place}: single messages are mixed with whole conversations")
    if loose:
        kept = _without_bookkeeping(loose)
        if strays := [place for place, value in kept if not is_message(value)]:
            raise InvalidInput(f"{strays[0]} holds no messages. {_EXPECTED}")
        yield Conversation("its messages", 1.0, _read(kept), others=len(loose) - len(kept))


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
        for key in _ONLY_ONCE:
            if sum(name == key for name, _ in pairs) > 1:
                raise ValueError(f'an object has "{key}" twice')
    return found


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) or is_request(value)


def _conversations_in(value: Any, place: str, done: float) -> Iterator[Conversation]:
    requests = requests_in(value if isinstance(value, dict) else {"messages": value})
    if not requests:
        raise InvalidInput(f"{place} holds no messages. {_EXPECTED}")
    for request in requests:
        yield _conversation(request, place, done)


def _conversation(request: Request, place: str, done: float) -> Conversation:
    if request.answer:
        place = f'{place}, "{request.answer}"'
    listed = [(f"{place}, message {n}", message) for n, message in enumerate(request.messages, 1)]
    kept = _without_bookkeeping(listed)
    prompts = [(f'{place}, "{key}"', prompt) for key, prompt in request.system.items()]
    tools = [
        tool for key, given in request.tools.items() for tool in _tools(given, f'{place}, "{key}"')
    ]
    others = len(listed) - len(kept)
    return Conversation(place, done, _read(prompts + kept), tools, others, request.unread)


def _without_bookkeeping(records: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """A log that puts messages in envelopes also notes titles, timings and the like."""
    if not any(is_enveloped(value) for _, value in records):
        return records
    return [
        (place, value)
        for place, value in records
        if not isinstance(value, dict) or is_enveloped(value) or "role" in value
    ]


def _tools(given: Any, place: str) -> list[Any]:
    try:
        return read_tools(json.loads(given) if given and isinstance(given, str) else given or None)
    except (ValueError, RecursionError):  # ShareGPT's are JSON inside a string.
        raise InvalidInput(f"{place} must be a list of tools") from None


def _read(records: list[tuple[str, Any]]) -> list[Json]:
    messages = (message for _, message in records)
    return read(messages, text_only=True, place=lambda at: records[at][0]).chat
