"""The form that every message is read into. It is OpenAI's, with each thing said in one way.

role               a str
content            a str, or a list of {"type": "text", "text": ...} and {"type": "image"} and so on
reasoning_content  if an assistant has any
tool_calls         if any: {"id": ..., "type": "function", "function": {"name", "arguments"}}
tool_call_id       in a result, where the call has an id

Any other field of a message in OpenAI's format stays, since a template may read it.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from tokseam._errors import InvalidType

Json = dict[str, Any]
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class InvalidMessage(InvalidType):
    """A message cannot be read. `field` is the place, such as `messages[2].content[0]`."""

    field = "messages"


class MessageProblem(Exception):
    """What is wrong with a message, whose place the reader adds. `{}` in `problem` is for that."""

    def __init__(self, problem: str, field: str = "") -> None:
        self.problem, self.field = problem, field


def fields_of(value: Any, what: str = "{}", field: str = "") -> Json:
    """A shallow copy of a mapping, or the fields of an SDK's object."""
    if type(value) is dict or isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "additional_kwargs"):  # A framework's message, which is slow to dump.
        return dict(vars(value))
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if callable(getattr(value, "model_dump", None)):
        return dict(value.model_dump())
    raise MessageProblem(f"{what} must be a dict, not {type(value).__name__}.", field)


def as_json(value: object) -> str:
    """A str as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=_plain)


def encodable(text: str) -> str:
    """Replaces half of a surrogate pair with U+FFFD, as tiktoken does. Other tokenizers refuse it.

    It is for text that a released version skipped, which must not make a message fail now.
    """
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_list(value: Any) -> list[Any]:
    """Returns the items of a list, nothing for None, and any other value as the only item."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def plain_key(key: object) -> str:
    """Returns one spelling for keys such as `mime_type` and `mimeType`."""
    return str(key).replace("_", "").lower()


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def texts_of(message: Json) -> Iterator[str]:
    """What a message that was read says: its text, reasoning, and calls' names and arguments."""
    content = message["content"]
    if isinstance(content, str):
        yield content
    else:
        yield from (part["text"] for part in content if part["type"] == "text")
    if reasoning := message.get("reasoning_content"):
        yield reasoning
    for call in message.get("tool_calls", ()):
        yield from (as_json(call["function"][key]) for key in ("name", "arguments"))


def media_of(message: Json) -> list[str]:
    content = message["content"]
    return [] if isinstance(content, str) else [p["type"] for p in content if p["type"] != "text"]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


Unreadable = InvalidMessage  # An error that an earlier release pickled has this name.
