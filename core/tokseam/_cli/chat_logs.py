"""Finds the conversations in a JSON or JSON Lines file.

A file is read as a series of JSON values, whatever its name. Each value is one of these:

- a conversation: a list of messages, or an object that holds them, such as an API request;
- a list of such conversations;
- a single message. All of those together are one conversation.

Some logs put each message in an *envelope*: a record of the log's own, with the message under one
of its keys. `tokseam._messages` knows the formats of envelopes, requests and messages.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from tokseam._errors import InvalidInput
from tokseam._hooks.stock import warn
from tokseam._messages import InvalidMessage, Json, as_json, read, read_tools
from tokseam._messages.form import encodable
from tokseam._messages.formats import is_enveloped, is_message
from tokseam._messages.opaque import readable_json
from tokseam._messages.reader import leave_out_media
from tokseam._messages.requests import ChatRequestBody, is_request, requests_in

# Logs that were joined with `cat` keep the byte-order mark of each, so one may precede any value.
_VALUE_START = re.compile(r"[^\s\ufeff]")
_PLAIN_TEXT_HINT = ". To count the file as it is, pass --format text"
_EXPECTED = (
    'A chat log holds messages with a "role", lists of them, or objects with "messages". '
    "To count the file as it is, pass --format text"
)
# JSON keeps only the last of two equal keys, which here would lose text.
_KEYS_REFUSED_TWICE = ("messages", "role", "content")
# A released version let these repeat, so they give only a warning.
_KEYS_WARNED_OF_TWICE = ("contents", "conversations", "chosen", "rejected", "parts")
_CHAT_LOG_START = re.compile(
    r'[\s\ufeff]*[\[{].*?"(role|messages|contents|conversations|additional_kwargs|kwargs)"\s*:',
    re.DOTALL,
)
# The guess only leads to a hint, so it is not worth searching a long text for.
_CHARS_TO_GUESS_FROM = 10_000


@dataclass(frozen=True)
class LoggedChat:
    """One conversation of a log, with its messages and tools in tokseam's own form."""

    location: str  # Where it is in the file, as in "line 3".
    share_done: float  # The share of the file up to its end, for the progress bar.
    messages: list[Json]
    tools: list[Any] = field(default_factory=list)
    bookkeeping_count: int = 0  # How many records among its envelopes hold no message.
    unread: tuple[str, ...] = ()  # The keys of its record that hold text which was not read.


class _TopLevelValue(NamedTuple):
    value: Any
    line: int  # The line on which it starts.
    share_done: float


class _LogRecord(NamedTuple):
    """A JSON value that should be a message, with its location for errors."""

    location: str
    value: Any


def looks_like_chat_log(start: str) -> bool:
    """Guesses whether a text that starts like this is a chat log.

    >>> looks_like_chat_log('[{"role": "user", "content": "Hi"')
    True
    >>> looks_like_chat_log("The role: a cook")
    False
    """
    return _CHAT_LOG_START.match(start[:_CHARS_TO_GUESS_FROM]) is not None


def conversations(text: str) -> Iterator[LoggedChat]:
    """Yields the conversations of a log. Raises `InvalidInput` at the first thing that is wrong.

    >>> [chat.location for chat in conversations('[{"role": "user", "content": "Hi"}]\\n' * 2)]
    ['line 1', 'line 2']
    """

    @cache
    def among_envelopes() -> bool:
        # This parses the file a second time, so it waits until a record cannot be told without it.
        return _has_envelopes(each.value for each in top_level_values(text))

    singles: list[_LogRecord] = []
    has_conversations = False
    for value, line, share_done in top_level_values(text):
        location = f"line {line}"
        if isinstance(value, dict) and not _is_conversation(value, among_envelopes):
            singles.append(_LogRecord(location, value))
        else:
            has_conversations = True
            yield from _conversations_in_value(value, location, share_done)
        if singles and has_conversations:
            _check_is_message(singles[0])
            raise InvalidInput(f"{location}: single messages are mixed with whole conversations")
    if singles:
        yield _conversation_of_singles(singles)


def top_level_values(text: str, hint: str = _PLAIN_TEXT_HINT) -> Iterator[_TopLevelValue]:
    """Yields one JSON value after another, so that the file's name need not say how many it has."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")  # Inside a string they are escaped.
    decoder = json.JSONDecoder(object_pairs_hook=_checked_object)
    line = 1
    start = end = 0
    while next_value := _VALUE_START.search(text, end):
        line += text.count("\n", start, next_value.start())
        start = next_value.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InvalidInput(
                f"line {error.lineno}, column {error.colno} is not JSON "
                f"({error.msg.removesuffix(' at')}){hint}"
            ) from None
        except RecursionError:
            raise InvalidInput(f"line {line}: the JSON is nested too deeply") from None
        except ValueError as error:
            raise InvalidInput(f"line {line}: {error}") from None
        yield _TopLevelValue(value, line, end / len(text))


def _checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a JSON object, but does not let a repeated key lose text in silence."""
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    keys = [key for key, _ in pairs]
    for key in _KEYS_REFUSED_TWICE:
        if keys.count(key) > 1:
            raise ValueError(f'an object has "{key}" twice')
    for key in _KEYS_WARNED_OF_TWICE:
        if keys.count(key) > 1:
            warn(f'An object has "{key}" twice, and only the last was counted.')
    return fields


def _is_conversation(value: object, among_envelopes: Callable[[], bool]) -> bool:
    return isinstance(value, list) or is_request(value, among_envelopes=among_envelopes)


def _is_list_of_conversations(value: object) -> bool:
    """Tells such a list from a list of messages, by its first item."""
    if not isinstance(value, list) or not value:
        return False
    return _is_conversation(value[0], partial(_has_envelopes, value))


def _has_envelopes(values: Iterable[object]) -> bool:
    return any(map(is_enveloped, values))


def _check_is_message(record: _LogRecord) -> None:
    if not is_message(record.value):
        raise InvalidInput(f"{record.location} holds no messages. {_EXPECTED}")


def _conversation_of_singles(records: list[_LogRecord]) -> LoggedChat:
    kept = _without_bookkeeping(records)
    for record in kept:
        _check_is_message(record)
    return LoggedChat("its messages", 1.0, _read(kept), bookkeeping_count=len(records) - len(kept))


def _conversations_in_value(value: Any, location: str, share_done: float) -> Iterator[LoggedChat]:
    """Reads a top-level value, which is a conversation or a list of them."""
    if not _is_list_of_conversations(value):
        yield from _conversations_in_item(value, location, share_done)
        return
    for number, item in enumerate(value, 1):
        share = share_done * number / len(value)
        yield from _conversations_in_item(item, f"conversation {number}", share)


def _conversations_in_item(item: Any, location: str, share_done: float) -> Iterator[LoggedChat]:
    """Reads one conversation. A preference pair gives two, one with each of its answers."""
    if not isinstance(item, dict):
        item = {"messages": item}
    requests = requests_in(item)
    if not requests:
        raise InvalidInput(f"{location} holds no messages. {_EXPECTED}")
    for request in requests:
        yield _conversation_of_request(request, location, share_done)


def _conversation_of_request(
    request: ChatRequestBody, location: str, share_done: float
) -> LoggedChat:
    """Reads a request's tools and messages. Its system prompts become the first messages."""
    if request.answer:
        location = f'{location}, "{request.answer}"'
    listed = [
        _LogRecord(f"{location}, message {number}", message)
        for number, message in enumerate(request.messages, 1)
    ]
    kept = _without_bookkeeping(listed)
    prompts = [_LogRecord(f'{location}, "{key}"', prompt) for key, prompt in request.system.items()]

    tools = []
    for key, given in request.tools.items():
        tools += _read_tools(given, f'{location}, "{key}"')
    read_messages = _read_leniently if request.is_lenient else _read
    return LoggedChat(
        location,
        share_done,
        read_messages(prompts + kept),
        tools,
        bookkeeping_count=len(listed) - len(kept),
        unread=request.unread,
    )


def _without_bookkeeping(records: list[_LogRecord]) -> list[_LogRecord]:
    """Drops the titles, timings and the like that a log with envelopes notes between them."""
    if not _has_envelopes(record.value for record in records):
        return records
    return [record for record in records if not _is_bookkeeping(record.value)]


def _is_bookkeeping(value: object) -> bool:
    return isinstance(value, dict) and not is_enveloped(value) and "role" not in value


def _read_tools(given: Any, location: str) -> list[Any]:
    try:
        if not given:
            return read_tools(None)
        if isinstance(given, str):  # ShareGPT's are JSON inside a string.
            given = json.loads(given)
        return read_tools(given)
    except (ValueError, RecursionError):
        raise InvalidInput(f"{location} must be a list of tools") from None


def _read(records: list[_LogRecord]) -> list[Json]:
    messages = (record.value for record in records)
    return read(messages, text_only=True, name_of=lambda index: records[index].location).chat


def _read_leniently(records: list[_LogRecord]) -> list[Json]:
    """Reads the messages, and warns where `_read` would refuse."""
    # The trip through JSON mends half surrogates, which no tokenizer could encode.
    messages = json.loads(encodable(as_json([record.value for record in records])))
    try:
        chat = read(messages).chat
    except InvalidMessage:
        chat = read(map(_as_readable, messages)).chat
    leave_out_media(chat)
    return chat


def _as_readable(message: object) -> object:
    """Returns the message, or if it is in no known format, one whose content is its JSON."""
    try:
        read([message])
    except InvalidMessage:
        warn("A message is in no known format, and was counted as its JSON.")
        role = "user"
        if isinstance(message, dict) and isinstance(message.get("role"), str):
            role = message["role"]
        return {"role": role, "content": readable_json(message)}
    return message
