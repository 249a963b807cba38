"""Counts a request for a window, with one call to whatever counts for the model."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from tokseam import StatefulTokenizer
from tokseam.extension import (
    Window,
    as_json,
    estimate_from_bytes,
    overhead_tokens,
    read,
    resolve,
    texts_of,
)
from tokseam_langchain import _hooks as hooks
from tokseam_langchain._messages import fields_of, to_openai

Messages = list[BaseMessage]
Schemas = list[dict[str, Any]]


def fit(window: Window, messages: Messages, tools: Schemas, counter: Any) -> Messages:
    """`counter` is a model, a `StatefulTokenizer` or a function of messages."""
    while isinstance(counter, RunnableBindingBase | RunnableWithFallbacks):
        counter = counter.bound if isinstance(counter, RunnableBindingBase) else counter.runnable
    reading = read(map(fields_of, messages), lenient=True)
    choose = partial(window.fit, messages, reading=reading)
    method = getattr(counter, "get_num_tokens_from_messages", counter)
    owner = hooks.owner_of(method)
    if owner == hooks.CHAT_OPENAI and hooks.has_stock_encoding(counter):
        # Its own count leaves out tools, and raises on reasoning and on others' models.
        counter = resolve(hooks.encoding_model_of(counter)[1])
    if isinstance(counter, StatefulTokenizer):
        count_text = partial(counter.count, add_special_tokens=False)
        return choose(None, count_text, fixed=overhead_tokens(tools, count_text))
    fixed = overhead_tokens(tools, estimate_from_bytes)
    if owner == hooks.CORE:
        # That would count each message apart, by a request each for Gemini, and only its text.
        count: Callable[[Messages], int] = partial(_as_one_text, counter, tools)
    elif tools and _takes_tools(method):
        count = partial(method, tools=tools)
    else:
        count = partial(_with_tools_as_text, method, tools)
    return choose(count, fixed=fixed, is_remote=not owner.startswith("tokseam_langchain."))


def _as_one_text(model: Any, tools: Schemas, messages: Messages) -> int:
    lines = list(map(as_json, tools))
    for message in to_openai(messages):
        calls = map(as_json, message.pop("tool_calls", ()))
        lines += [f"{message['role']}:", *texts_of(message), *calls]
    # Most tokenizers fail on half of a surrogate pair, so it is counted as U+FFFD.
    text = "\n".join(lines).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return int(model.get_num_tokens(text))


def _with_tools_as_text(
    count: Callable[[Messages], int], tools: Schemas, messages: Messages
) -> int:
    return count([SystemMessage(as_json(tools)), *messages] if tools else messages)


def _takes_tools(function: Callable[..., int]) -> bool:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # By default annotations are evaluated, which fails on a name under `TYPE_CHECKING`.
        options["annotation_format"] = Format.FORWARDREF
    try:
        return "tools" in inspect.signature(function, **options).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False
