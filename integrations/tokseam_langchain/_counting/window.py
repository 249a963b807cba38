"""Fits a request into a window, for `StableWindowMiddleware`.

The core's `Window` chooses the messages. This module finds a way to count a whole request, tools
included, with one call to whatever counts for the model.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableWithFallbacks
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
from tokseam_langchain._messages import ToolSchemas, fields_of, to_openai

Messages = list[BaseMessage]
# A model, which may have tools or fallbacks bound, a tokenizer, or a function of messages.
MessageCounter = Runnable[Any, Any] | StatefulTokenizer | Callable[..., int]


def fit(
    window: Window, messages: Messages, tools: ToolSchemas, counter: MessageCounter
) -> Messages:
    """Returns the messages of the window, which leave room for the tools."""
    inner = _unbound(counter)
    parsed = read(map(fields_of, messages), lenient=True)
    choose = partial(window.fit, messages, parsed=parsed)
    method = getattr(inner, "get_num_tokens_from_messages", inner)
    owner = hooks.owner_of(method)
    if owner == hooks.CHAT_OPENAI and hooks.has_stock_encoding(inner):
        # ChatOpenAI's own count leaves out tools, and raises on reasoning and on others' models.
        _, encoding = hooks.encoding_model_of(inner)
        inner = resolve(encoding)

    if isinstance(inner, StatefulTokenizer):
        count_text = partial(inner.count, add_special_tokens=False)
        return choose(None, count_text, fixed=overhead_tokens(tools, count_text))

    fixed = overhead_tokens(tools, estimate_from_bytes)
    count: Callable[[Messages], int]
    if owner == hooks.CORE:
        # LangChain's default counts only a message's text, and each message apart, which for
        # Gemini is a request each.
        count = partial(_count_as_one_text, inner, tools)
    elif tools and hooks.has_parameter(method, "tools"):
        count = partial(method, tools=tools)
    else:
        count = partial(_count_with_tools_as_text, method, tools)
    # Any counter but our own may send a request for each count, so it is asked sparingly.
    return choose(count, fixed=fixed, is_remote=not owner.startswith("tokseam_langchain."))


def _unbound(counter: object) -> Any:
    """Returns the model inside any bindings and fallbacks, and anything else as it is."""
    while True:
        if isinstance(counter, RunnableBindingBase):
            counter = counter.bound
        elif isinstance(counter, RunnableWithFallbacks):
            counter = counter.runnable
        else:
            return counter


def _count_as_one_text(
    model: "BaseLanguageModel[Any]", tools: ToolSchemas, messages: Messages
) -> int:
    """Counts the tools and all that the messages say as the lines of one text."""
    lines = list(map(as_json, tools))
    for message in to_openai(messages):
        calls = map(as_json, message.pop("tool_calls", ()))
        lines += [f"{message['role']}:", *texts_of(message), *calls]
    # Most tokenizers fail on half of a surrogate pair, so it is counted as U+FFFD.
    text = "\n".join(lines).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return int(model.get_num_tokens(text))


def _count_with_tools_as_text(
    count: Callable[[Messages], int], tools: ToolSchemas, messages: Messages
) -> int:
    """Shows the tools, as a system message, to a counter that has no argument for them."""
    if not tools:
        return count(messages)
    return count([SystemMessage(as_json(tools)), *messages])
