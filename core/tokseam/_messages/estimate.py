"""Estimates a prompt's tokens where there is no template, from messages that were read."""

from collections.abc import Callable, Iterable

from tokseam._messages.form import Json, as_json, media_of, texts_of

CountText = Callable[[str], int]
# The markers around a message and before the reply, as OpenAI's chat models have them.
_PER_MESSAGE = _PER_RESULT = _PER_REPLY = 3
_PER_NAME = 1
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


def estimate_from_bytes(text: str) -> int:
    """Estimates a text's tokens from its length in UTF-8, where there is no tokenizer."""
    if text.isascii():  # This spares a copy of the text.
        return round(len(text) / _BYTES_PER_TOKEN)
    return round(len(text.encode("utf-8", "surrogatepass")) / _BYTES_PER_TOKEN)
