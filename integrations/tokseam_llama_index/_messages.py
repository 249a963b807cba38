"""Gives the facts of LlamaIndex's messages to the core's window, and keeps its notes on replies.

LlamaIndex sends a message's `additional_kwargs` to some providers, so a note cannot go there. Only
a reply with Claude's thinking needs one, and it is kept beside the signature of that thinking.
"""

from collections.abc import Callable, Hashable, Sized
from functools import cache, partial
from typing import Any

from llama_index.core.llms import ChatMessage

from tokseam.extension import (
    NOTE_KEY,
    Describer,
    is_signed,
    is_stock_encode,
    serialized,
    without_thinking,
)
from tokseam_llama_index._hooks import is_default_tokenizer
from tokseam_llama_index.tokenizer import TokseamTokenizer, is_over_tiktoken


def describer_for(tokenizer_fn: Callable[[str], Sized] | None = None) -> Describer:
    """Returns what describes messages, with their tokens by this tokenizer or else by bytes."""
    if tokenizer_fn is None:
        return Describer(None, "bytes", _key)
    if is_default_tokenizer(tokenizer_fn):
        return Describer(partial(_count, _shared_default_tokenizer()), "LlamaIndex's default", _key)
    # We cannot tell one function of the app's from another, so nothing is remembered.
    return Describer(partial(_count, tokenizer_fn), with_markup=not _is_openais(tokenizer_fn))


def note_of(reply: ChatMessage) -> object:
    signed: Any = next(filter(is_signed, reply.blocks), None)
    return None if signed is None else signed.additional_information.get(NOTE_KEY)


def with_note(messages: list[ChatMessage], note: dict[str, Any] | None) -> list[ChatMessage]:
    """Returns the messages, with the note on a copy of the first reply if that has thinking."""
    index = next((at for at, each in enumerate(messages) if each.role == "assistant"), None)
    if note is None or index is None or note_of(messages[index]) is not None:
        return messages
    reply = messages[index]
    if not any(map(is_signed, reply.blocks)):
        return messages
    blocks: list[Any] = list(reply.blocks)
    for position, block in enumerate(blocks):
        if is_signed(block):
            information = {**block.additional_information, NOTE_KEY: note}
            blocks[position] = block.model_copy(update={"additional_information": information})
    return [*messages[:index], reply.model_copy(update={"blocks": blocks}), *messages[index + 1 :]]


def without_bound_thinking(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Returns the messages, with copies in place of those that have Claude's thinking."""
    stripped = [
        without_thinking(message) if any(map(is_signed, message.blocks)) else message
        for message in messages
    ]
    return [message for message in stripped if message is not None]


def _is_openais(tokenize: object) -> bool:
    """Tells whether tiktoken counts. Any other tokenizer's model is served through a template."""
    if isinstance(tokenize, TokseamTokenizer):
        return is_over_tiktoken(tokenize)
    return is_stock_encode(tokenize.func if isinstance(tokenize, partial) else tokenize)


def _count(tokenize: Callable[[str], Sized], text: str) -> int:
    return len(tokenize(text))


def _key(scope: str, message: ChatMessage) -> Hashable | None:
    """Returns all that decides a message's facts, or None if some of it is not plain data."""
    try:
        fields = [str(message.role), message.additional_kwargs, *map(vars, message.blocks)]
        return scope, type(message), serialized(fields)
    except ValueError:
        return None


@cache
def _shared_default_tokenizer() -> TokseamTokenizer:
    """Returns a tokenizer with the ids of LlamaIndex's default, which encodes only what is new."""
    return TokseamTokenizer()
