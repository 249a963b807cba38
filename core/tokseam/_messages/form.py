"""Defines the form that every message is read into: OpenAI's, with each thing said in one way.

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
Content = str | list[Json]  # A message's text, or its parts.
SYSTEM_ROLES = ("system", "developer")
# The fields in which a given message may bring its reasoning. The form has only the first.
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
# Gateways repeat the reasoning in these, as lists of blocks.
REASONING_DETAILS_FIELDS = ("reasoning_details", "thinking_blocks")


class InvalidMessage(InvalidType):
    """A message cannot be read. `field` says where, as in `messages[2].content[0]`."""

    field = "messages"


class MessageProblem(Exception):
    """Says what is wrong with a message, where its index is not known.

    `read` turns it into an `InvalidMessage`.

    Args:
        problem: A sentence with `{}` where the message's name belongs.
        field: The path to the fault inside the message, such as `.content[0]`.
    """

    def __init__(self, problem: str, field: str = "") -> None:
        self.problem = problem
        self.field = field


def fields_of(value: Any, what: str = "{}", field: str = "") -> Json:
    """Returns a shallow copy of a mapping, or the fields of an SDK's object.

    Anything else raises a `MessageProblem` with this `field`, whose sentence has `what` as subject.
    """
    if type(value) is dict or isinstance(value, Mapping):  # The first test is much the quicker.
        return dict(value)
    if hasattr(value, "additional_kwargs"):  # A framework's message, which is slow to dump.
        return dict(vars(value))
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if callable(getattr(value, "model_dump", None)):
        return dict(value.model_dump())
    raise MessageProblem(f"{what} must be a dict, not {type(value).__name__}.", field)


def as_json(value: object) -> str:
    """Returns a string as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=_serializable)


def encodable(text: str) -> str:
    """Replaces half of a surrogate pair with U+FFFD, as tiktoken does. Other tokenizers refuse it.

    It is for text that a released version skipped, which must not make a message fail now.
    """
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_list(value: object) -> list[Any]:
    """Returns the items of a list, nothing for None, and any other value as the only item."""
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


def plain_key(key: object) -> str:
    """Returns a key's plain form, by which our tables match both snake case and camel case.

    >>> plain_key("mime_type"), plain_key("mimeType")
    ('mimetype', 'mimetype')
    """
    return str(key).replace("_", "").lower()


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def as_parts(content: Content) -> list[Json]:
    """Returns content as a list of parts. A list is not copied, and an empty string has none."""
    if isinstance(content, list):
        return content
    return [text_part(content)] if content else []


def texts_of(message: Json) -> Iterator[str]:
    """Yields what a message in our form says: text, reasoning, and calls' names and arguments."""
    content = message["content"]
    if isinstance(content, str):
        yield content
    else:
        yield from (part["text"] for part in content if part["type"] == "text")
    reasoning = message.get("reasoning_content")
    if reasoning:
        yield reasoning
    for call in message.get("tool_calls", ()):
        yield from (as_json(call["function"][key]) for key in ("name", "arguments"))


def media_of(message: Json) -> list[str]:
    """Returns the type of each medium in a message in our form, such as `["image", "file"]`."""
    content = message["content"]
    if isinstance(content, str):
        return []
    return [part["type"] for part in content if part["type"] != "text"]


def _serializable(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return str(value)


Unreadable = InvalidMessage  # An error that an earlier release pickled has this name.
