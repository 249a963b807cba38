"""The conversations in a JSON or JSON Lines file."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from tokseam._errors import InvalidInput
from tokseam._hooks.stock import warn
from tokseam._messages import InvalidMessage, Json, as_json, read, read_tools
from tokseam._messages.form import encodable
from tokseam._messages.formats import is_enveloped, is_message
from tokseam._messages.opaque import readable_json
from tokseam._messages.reader import leave_out_media
from tokseam._messages.requests import ChatRequestBody, is_request, requests_in

# Logs that were joined with `cat` keep the byte-order mark of each.
_GAP = re.compile(r"[\s\ufeff]*")
_EXPECTED = (
    'A chat log holds messages with a "role", lists of them, or objects with "messages". '
    "To count the file as it is, pass --format text"
)
# JSON keeps only the last of two equal keys, which here would lose text.
_ONLY_ONCE = ("messages", "role", "content")
# A released version let these repeat, so they give only a warning.
_BETTER_ONCE = ("contents", "conversations", "chosen", "rejected", "parts")
_LOOKS = re.compile(
    r'[\s\ufeff]*[\[{].*?"(role|messages|contents|conversations|additional_kwargs|kwargs)"\s*:',
    re.DOTALL,
)


@dataclass(frozen=True)
class LoggedChat:
    place: str  # For errors.
    done: float  # The share of the file up to its end.
    messages: list[Json]  # As they were read.
    tools: list[Any] = field(default_factory=list)
    others: int = 0  # Records among its envelopes that hold no message.
    unread: tuple[str, ...] = ()  # The keys of its record that hold text which was not read.


def looks_like_one(start: str) -> bool:
    return _LOOKS.match(start[:10_000]) is not None


def conversations(text: str) -> Iterator[LoggedChat]:
    """Messages that stand alone, one to a line, are together one conversation."""
    loose: list[tuple[str, Any]] = []
    whole = False
    among_envelopes = cache(lambda: _has_envelopes(value for _, _, value in _values(text)))
    for line, done, value in _values(text):
        place = f"line {line}"
        if isinstance(value, dict) and not _is_conversation(value, among_envelopes):
            loose.append((place, value))
        elif isinstance(value, list) and _lists_conversations(value):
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
        yield LoggedChat("its messages", 1.0, _read(kept), others=len(loose) - len(kept))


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
        for key in (*_ONLY_ONCE, *_BETTER_ONCE):
            if sum(name == key for name, _ in pairs) < 2:
                continue
            if key in _ONLY_ONCE:
                raise ValueError(f'an object has "{key}" twice')
            warn(f'An object has "{key}" twice, and only the last was counted.')
    return found


def _is_conversation(value: object, among_envelopes: Callable[[], bool]) -> bool:
    return isinstance(value, list) or is_request(value, among_envelopes=among_envelopes)


def _lists_conversations(items: list[Any]) -> bool:
    return bool(items) and _is_conversation(items[0], partial(_has_envelopes, items))


def _has_envelopes(records: Iterable[Any]) -> bool:
    return any(map(is_enveloped, records))


def _conversations_in(value: Any, place: str, done: float) -> Iterator[LoggedChat]:
    requests = requests_in(value if isinstance(value, dict) else {"messages": value})
    if not requests:
        raise InvalidInput(f"{place} holds no messages. {_EXPECTED}")
    for request in requests:
        yield _conversation(request, place, done)


def _conversation(request: ChatRequestBody, place: str, done: float) -> LoggedChat:
    if request.answer:
        place = f'{place}, "{request.answer}"'
    listed = [(f"{place}, message {n}", message) for n, message in enumerate(request.messages, 1)]
    kept = _without_bookkeeping(listed)
    prompts = [(f'{place}, "{key}"', prompt) for key, prompt in request.system.items()]
    tools = [
        tool for key, given in request.tools.items() for tool in _tools(given, f'{place}, "{key}"')
    ]
    others = len(listed) - len(kept)
    chat = _read_leniently(prompts + kept) if request.is_lenient else _read(prompts + kept)
    return LoggedChat(place, done, chat, tools, others, request.unread)


def _without_bookkeeping(records: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """A log that puts messages in envelopes also notes titles, timings and the like."""
    if not _has_envelopes(value for _, value in records):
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


def _read_leniently(records: list[tuple[str, Any]]) -> list[Json]:
    """Warns where `_read` would refuse."""
    messages = json.loads(encodable(as_json([message for _, message in records])))
    try:
        chat = read(messages).chat
    except InvalidMessage:
        chat = read(map(_as_readable, messages)).chat
    leave_out_media(chat)
    return chat


def _as_readable(message: Any) -> Any:
    try:
        read([message])
    except InvalidMessage:
        warn("A message is in no known format, and was counted as its JSON.")
        role = message.get("role") if isinstance(message, dict) else None
        return {
            "role": role if isinstance(role, str) else "user",
            "content": readable_json(message),
        }
    return message
