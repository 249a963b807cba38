"""Gives the facts of LangChain's messages to the core's window, and finds the note on a reply."""

from collections.abc import Hashable
from functools import partial

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from tokseam import StatefulTokenizer
from tokseam.extension import NOTE_KEY, Describer, serialized
from tokseam_langchain._messages import fields_of

_WITHOUT_CALLS = (HumanMessage, ToolMessage)


def describer_for(tokenizer: StatefulTokenizer | None = None) -> Describer:
    """Returns what describes messages, with their tokens by this tokenizer or else by bytes."""
    if tokenizer is None:
        return Describer(None, "bytes", _key, fields_of)
    count_text = partial(tokenizer.count, add_special_tokens=False)
    return Describer(count_text, tokenizer.fingerprint, _key, fields_of)


def note_of(reply: BaseMessage) -> object:
    return reply.response_metadata.get(NOTE_KEY)


def _key(scope: str, message: BaseMessage) -> Hashable | None:
    """Returns all that decides a message's facts, or None if some of it is not plain data.

    The key holds the content and not the object, since apps rebuild their messages and edit them.
    This runs for every message of every call, so a plain text is not copied into it.
    """
    state, cls = message.__dict__, type(message)
    content, name, extra = state["content"], state["name"], state["additional_kwargs"]
    is_plain = type(content) is str and not extra
    if is_plain and cls in _WITHOUT_CALLS:
        return scope, cls, content, name, state.get("tool_call_id")

    get = state.get
    others = name, get("tool_calls"), get("invalid_tool_calls"), get("tool_call_id"), get("role")
    try:
        if is_plain:
            return scope, cls, content, serialized(others)
        metadata = state["response_metadata"]  # It shows whose thinking this is.
        origin = metadata.get("model_provider"), metadata.get("model_name"), metadata.get("model")
        return scope, cls, serialized((content, extra, others, origin))
    except ValueError:
        return None
