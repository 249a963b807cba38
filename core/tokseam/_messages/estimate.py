"""Estimates a prompt's tokens where there is no template, from messages that were read."""

from collections.abc import Callable, Iterable
from typing import Any

from tokseam._messages.form import Json, as_json, media_of, texts_of

CountText = Callable[[str], int]
# The markers around a message and before the reply, as OpenAI's chat models have them.
_PER_MESSAGE = _PER_RESULT = _PER_REPLY = 3
TOKENS_PER_MEDIA_ITEM = (
    256  # An allowance for an image or the like, whose tokens only the model knows.
)
_BYTES_PER_TOKEN = 3.5


def tokens_of(message: Json, count: CountText, per_medium: int = 0) -> int:
    tokens = sum(map(count, filter(None, [message["role"], *texts_of(message)])))
    if name := message.get("name"):
        tokens += count(str(name)) + 1
    tokens += _PER_RESULT if message["role"] == "tool" else 0
    return tokens + _PER_MESSAGE + per_medium * len(media_of(message))


def overhead_tokens(tools: Iterable[Any], count: CountText) -> int:
    return _PER_REPLY + sum(count(as_json(tool)) for tool in tools)


def estimate_from_bytes(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))
    return round(size / _BYTES_PER_TOKEN)
