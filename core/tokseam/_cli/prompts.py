"""`tokseam prompts` gives the report of `tokseam run --prompts` for calls that were logged.

A log is a series of JSON values. Each is a request's body, or a record that holds one and perhaps
its reply and its time, or a reply that belongs to the request before it.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import typer

from tokseam._cli import files
from tokseam._cli.terminal import AsJson, print_json
from tokseam._errors import InvalidInput

_REQUESTS = ("request", "request_body", "body", "params", "kwargs")
_REPLIES = ("response", "response_body", "reply", "result", "body", "message")
_TIMES = ("timestamp", "time", "ts", "start_time", "started_at", "created", "created_at")
_MESSAGES = ("messages", "contents", "input")
# Any reply has one of these, and no request has any.
_KEYS_OF_REPLIES = ("choices", "candidates", "output", "usage", "usageMetadata", "stop_reason")
_STATUSES = ("status", "status_code")
_REFUSALS = range(400, 600)
_LATEST_SECONDS = 1e11  # A later time must be in milliseconds.


@dataclass
class _LoggedCall:
    line: int
    record: dict[str, Any]
    body: dict[str, Any]
    reply: Any  # An object, a list of a stream's events, a stream's text, or None.


def prompts(
    logs: Annotated[
        list[str],
        typer.Argument(metavar="LOG...", help="JSON Lines of requests, oldest first. - is stdin."),
    ],
    as_json: AsJson = False,
    show_text: Annotated[
        bool, typer.Option("--show-text", help="Show the text around each difference.")
    ] = False,
) -> None:
    """Show where logged requests defeat the provider's prompt cache, and what that costs."""
    from tokseam._prompts.replies import events_in, read_reply
    from tokseam._prompts.report import report_of
    from tokseam._prompts.tracker import Tracker

    tracker = Tracker(show_text=show_text)
    for log in logs:
        with files.reading(log) as stream:
            for call in _calls_in("".join(files.chunks(stream, None))):
                if _was_refused(call) or _is_embedding(call):
                    continue
                events = call.reply if isinstance(call.reply, list) else [call.reply]
                if isinstance(call.reply, str):
                    events = list(events_in(call.reply.encode(errors="replace")))
                started = _time_of(call.record) or _time_of(events[0] if events else None)
                model = _model_of(call, events)
                try:
                    tracker.add(call.body, read_reply(events, events[::-1]), model, started, None)
                except InvalidInput as error:
                    raise InvalidInput(f"line {call.line}: {error}") from None
                except (AttributeError, RecursionError, TypeError, ValueError):
                    raise InvalidInput(f"line {call.line} has a shape that no API takes") from None
    tracker.close()

    report = report_of(tracker.totals)
    if as_json:
        print_json(report.as_json())
    else:
        encoding = sys.stdout.encoding or "utf-8"
        print(str(report).encode(encoding, "replace").decode(encoding))


def _calls_in(text: str) -> Iterator[_LoggedCall]:
    """Yields each call once it is clear that no reply to it follows."""
    from tokseam._cli.chat_logs import top_level_values

    call: _LoggedCall | None = None
    for value, line, _ in top_level_values(text, hint=""):
        for record in value if isinstance(value, list) else [value]:
            body = _request_in(record)
            if body is not None:
                if call is not None:
                    yield call
                call = _LoggedCall(line, record, body, _reply_in(record, beside=body))
                continue
            reply = _reply_in(record, beside=None)
            if reply is not None and call is not None and call.reply is not None:
                raise InvalidInput(
                    f"line {line} is a second reply in a row. Where calls overlap, log each as one "
                    'object with "request" and "response"'
                )
            if call is None or reply is None:
                raise InvalidInput(
                    f'line {line} holds no request. A request\'s body has "messages", "input" or '
                    '"contents", and may stand under "request", with its reply under "response"'
                )
            call.reply = reply
    if call is None:
        raise InvalidInput("it holds no request")
    yield call


def _decoded(value: object) -> object:
    """Returns the object in a string of JSON, as proxies log a body, and anything else as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _request_in(record: object, depth: int = 0) -> dict[str, Any] | None:
    if not isinstance(record, dict) or depth > 2:
        return None
    if any(isinstance(record.get(key), str | list) for key in _MESSAGES):
        return record
    inner = (_request_in(_decoded(record.get(key)), depth + 1) for key in _REQUESTS)
    return next(filter(None, inner), None)


def _reply_in(record: object, *, beside: object, depth: int = 0) -> Any:
    if not isinstance(record, dict) or depth > 2:
        return None
    if record.get("error") or any(record.get(key) in _REFUSALS for key in _STATUSES):
        return {"error": True}
    for key in _REPLIES:
        value = _decoded(record.get(key))
        if isinstance(value, str | list) and not record.get("choices"):
            return value
        inner = None if value == beside else _reply_in(value, beside=beside, depth=depth + 1)
        if inner is not None:
            return inner
    is_reply = any(record.get(key) for key in _KEYS_OF_REPLIES)
    return record if is_reply and (record is not beside or "usage" in record) else None


def _was_refused(call: _LoggedCall) -> bool:
    return isinstance(call.reply, dict) and bool(call.reply.get("error"))


def _is_embedding(call: _LoggedCall) -> bool:
    """A request for embeddings has an `input` too."""
    names = [call.body.get("model"), *map(call.record.get, ("url", "path", "endpoint"))]
    return any("embed" in str(name) for name in names)


def _model_of(call: _LoggedCall, events: list[Any]) -> str:
    """Returns the model's name for a body that lacks it, as Gemini's does."""
    for holder in (call.record, *events[:1]):
        match holder:
            case {"model": str(name)} | {"modelVersion": str(name)} | {"model_version": str(name)}:
                return name
    return "gemini" if "contents" in call.body else ""


def _time_of(record: object) -> float | None:
    """Returns a record's time in seconds, from a number or from ISO 8601."""
    for key in _TIMES:
        value = record.get(key) if isinstance(record, dict) else None
        if isinstance(value, int | float):
            return value / 1000 if value > _LATEST_SECONDS else value
        if isinstance(value, str):
            with suppress(ValueError, OverflowError):
                return datetime.fromisoformat(value).timestamp()
    return None
