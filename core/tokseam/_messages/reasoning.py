"""Reads the text of reasoning, from any of the blocks and fields in which providers put it."""

from collections.abc import Iterator, Mapping

from tokseam._messages.leftovers import unread
from tokseam._messages.opaque import readable_json

REASONING_BLOCKS = ("reasoning", "thinking", "reasoning_content", "redacted_thinking")
# The keys under which a block of reasoning may hold text, or further such blocks.
_TEXTS = ("summary", "content", "text", "value", "reasoningText", *REASONING_BLOCKS)
# Fields that hold no text, in `plain_key`'s form.
_SKIPPED = ("format", "effort", "redactedcontent")


def reasoning_in(value: object) -> str:
    """Returns the readable text of reasoning. Signatures and encrypted reasoning have none."""
    return "\n\n".join(_distinct_thoughts(value))


def reasoning_with_details(reasoning: list[object], details: list[object]) -> str:
    """Returns a message's reasoning, and whatever a gateway's details do not merely repeat."""
    thoughts = _distinct_thoughts(reasoning)
    more = _distinct_thoughts(details)
    if not more:
        return "\n\n".join(thoughts)
    said = _unspaced(thoughts)
    # The details may be the chunks of a stream, in which a repeated word is no copy.
    is_repeated = _unspaced(more) in said or _unspaced(list(_thoughts_in(details))) in said
    if not is_repeated:
        thoughts += more
    return "\n\n".join(dict.fromkeys(thoughts))


def _distinct_thoughts(value: object) -> list[str]:
    return list(dict.fromkeys(filter(None, _thoughts_in(value))))


def _unspaced(texts: list[str]) -> str:
    """Joins texts without any white space, since gateways join the details in different ways."""
    return "".join("".join(texts).split())


def _thoughts_in(value: object) -> Iterator[str]:
    """Yields every text in a value, however deeply it is nested. Unknown fields come as JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        rest = dict(value)
        for key in _TEXTS:
            yield from _thoughts_in(rest.pop(key, None))
        # LangChain moves what it does not know, such as raw reasoning, among its own metadata.
        extras = rest.get("extras")
        if isinstance(extras, Mapping):
            yield from _thoughts_in([extras.get(key) for key in _TEXTS])
        left = unread(rest, _SKIPPED)
        if left:
            yield readable_json(left)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _thoughts_in(each)
    elif hasattr(value, "model_dump"):
        yield from _thoughts_in(value.model_dump())
