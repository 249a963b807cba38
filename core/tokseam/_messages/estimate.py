"""Estimates a prompt's tokens where there is no template, from messages that were read."""

from collections.abc import Callable, Iterable

from tokseam._messages.form import Json, as_json, media_of, texts_of

CountText = Callable[[str], int]
# The markers around a message and before the reply, as OpenAI's chat models have them.
_PER_MESSAGE = _PER_RESULT = _PER_REPLY = 3
_PER_NAME = 1
# What open models' templates write beyond those markers, at most: around any message, around a
# call and a result with their ids, and to open a prompt with tools or without.
_MARKUP_PER_MESSAGE = 2
_MARKUP_PER_CALL = 20
_MARKUP_PER_RESULT = 10
_MARKUP_OF_OPENING = 40
_MARKUP_OF_TOOLS = 120
# This is an allowance for an image or the like, whose tokens only the model knows.
TOKENS_PER_MEDIA_ITEM = 256
# English prose has about 4 bytes to a token, and code and JSON have fewer.
_BYTES_PER_TOKEN = 3.5


def tokens_of(message: Json, count: CountText, per_medium: int = 0) -> int:
    """Estimates one message's tokens: those of its role, name and texts, and the markers."""
    tokens = sum(map(count, filter(None, [message["role"], *texts_of(message)])))
    name = message.get("name")
    if name:
        tokens += count(str(name)) + _PER_NAME
    if message["role"] == "tool":
        tokens += _PER_RESULT
    return tokens + _PER_MESSAGE + per_medium * len(media_of(message))


def overhead_tokens(tools: Iterable[object], count: CountText) -> int:
    """Estimates a prompt's tokens beside its messages: the tools, and the start of the reply."""
    return _PER_REPLY + sum(count(as_json(tool)) for tool in tools)


def template_markup(message: Json) -> int:
    """Returns an allowance for what a chat template adds to a message, beyond `tokens_of`."""
    tokens = _MARKUP_PER_MESSAGE + _MARKUP_PER_CALL * len(message.get("tool_calls", ()))
    if message["role"] == "tool":
        tokens += _MARKUP_PER_RESULT
    return tokens


def opening_markup(*, has_tools: bool) -> int:
    """Returns an allowance for a template's default system prompt, and its words about tools."""
    return _MARKUP_OF_OPENING + (_MARKUP_OF_TOOLS if has_tools else 0)


def estimate_from_bytes(text: str) -> int:
    """Estimates a text's tokens from its length in UTF-8, where there is no tokenizer."""
    if text.isascii():  # This spares a copy of the text.
        return round(len(text) / _BYTES_PER_TOKEN)
    return round(len(text.encode("utf-8", "surrogatepass")) / _BYTES_PER_TOKEN)
