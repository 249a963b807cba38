"""Reads the text of reasoning, from any of the blocks and fields in which providers put it."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokseam._messages.leftovers import unread
from tokseam._messages.opaque import readable_json

REASONING_BLOCKS = ("reasoning", "thinking", "reasoning_content", "redacted_thinking")
_TEXTS = ("summary", "content", "text", "value", "reasoningText", *REASONING_BLOCKS)
# Fields that hold no text, as `plain_key` spells them.
_SKIPPED = ("format", "effort", "redactedcontent")


def reasoning_in(value: Any) -> str:
    """Returns the readable text of reasoning. Signatures and encrypted reasoning have none."""
    return "\n\n".join(_distinct_thoughts(value))


def reasoning_with_details(reasoning: list[Any], details: list[Any]) -> str:
    """Returns a message's reasoning, and whatever a gateway's details do not merely repeat."""
    thoughts = _distinct_thoughts(reasoning)
    more = _distinct_thoughts(details)
    if not more:
        return "\n\n".join(thoughts)
    said = _unspaced(thoughts)
    is_repeated = _unspaced(more) in said or _unspaced(list(_thoughts_in(details))) in said
    return "\n\n".join(dict.fromkeys(thoughts if is_repeated else thoughts + more))


def _distinct_thoughts(value: Any) -> list[str]:
    return list(dict.fromkeys(filter(None, _thoughts_in(value))))


def _unspaced(texts: list[str]) -> str:
    """Gateways join the details in different ways, so they are compared without white space."""
    return "".join("".join(texts).split())


def _thoughts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        rest = dict(value)
        for key in _TEXTS:
            yield from _thoughts_in(rest.pop(key, None))
        # LangChain moves what it does not know, such as raw reasoning, among its own metadata.
        if isinstance(extras := rest.get("extras"), Mapping):
            yield from _thoughts_in([extras.get(key) for key in _TEXTS])
        if left := unread(rest, _SKIPPED):
            yield readable_json(left)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _thoughts_in(each)
    elif hasattr(value, "model_dump"):
        yield from _thoughts_in(value.model_dump())
