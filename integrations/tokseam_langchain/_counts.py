"""Remembers each message's count, for the models whose counts are known to add up."""

import marshal
import sys
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from langchain_core import messages as lc

from tokseam._segments.engine import is_disabled
from tokseam._segments.memory import Memory
from tokseam._segments.stats import Tally

CORE = "langchain_core.language_models.base.BaseLanguageModel"
CHAT_OPENAI = "langchain_openai.chat_models.base.BaseChatOpenAI"
OPENAI = "langchain_openai.llms.base.BaseOpenAI"

# The fields beside content, name and additional_kwargs that may decide a message's count.
# A subclass may have more, so it is never remembered.
_FIELDS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((lc.HumanMessage, lc.SystemMessage, lc.FunctionMessage), ()),
    **dict.fromkeys((lc.HumanMessageChunk, lc.SystemMessageChunk, lc.FunctionMessageChunk), ()),
    **dict.fromkeys((lc.ToolMessage, lc.ToolMessageChunk), ()),
    **dict.fromkeys((lc.AIMessage, lc.AIMessageChunk), ("tool_calls", "invalid_tool_calls")),
    **dict.fromkeys((lc.ChatMessage, lc.ChatMessageChunk), ("role",)),
}

# One memo serves every model, since apps copy and rebuild their models freely.
memory = Memory(64 * 2**20)
#: `chars` is the text that the memo answered for, which therefore reached no tokenizer.
tally = Tally()


def count_messages(
    stock: Callable[..., int],
    model: Any,
    messages: Iterable[lc.BaseMessage],
    /,
    *args: Any,
    **kwargs: Any,
) -> int:
    """`stock(model, messages, ...)`, where `stock` is a class's `get_num_tokens_from_messages`."""
    scope = None if is_disabled() else _scope(stock, model)
    if scope is None:
        return stock(model, messages, *args, **kwargs)
    started = time.perf_counter()
    # This gives the fixed part of the count, and stock's own warnings and errors for the arguments.
    total = fixed = stock(model, [], *args, **kwargs)
    kwargs.pop("tools", None)
    spared, recall = 0, memory.get
    for message in messages:
        key = _key(scope, message)
        count = recall(key)
        if count is None:
            paused = time.perf_counter()
            count = stock(model, [message], **kwargs) - fixed
            started += time.perf_counter() - paused
            if key is not None:
                memory.put(key, count, 100 + sum(map(sys.getsizeof, key[2:])))
        else:
            spared += len(message.content)
        total += count
    tally.calls += 1
    tally.chars += spared
    tally.seconds += time.perf_counter() - started
    return total


def owner(method: Any) -> str:
    """The class that defined a method. A patch made with `functools.wraps` does not hide it."""
    name = getattr(method, "__qualname__", "").rpartition(".")[0]
    return f"{getattr(method, '__module__', '')}.{name}"


def _scope(stock: Callable[..., int], model: Any) -> Hashable | None:
    """What decides a count apart from the message, or None if we cannot tell."""
    if owner(stock) == CHAT_OPENAI:
        name, encoding = model._get_encoding_model()
        return f"{name} {encoding.name}"
    if owner(stock) != CORE or owner(model.get_num_tokens) != CORE or model.custom_get_token_ids:
        return None
    if owner(model.get_token_ids) == OPENAI:
        special = model.allowed_special, model.disallowed_special
        return repr((model.tiktoken_model_name or model.model_name, special))
    return "gpt2" if owner(model.get_token_ids) == CORE else None


def _key(scope: Hashable, message: Any) -> tuple[Any, ...] | None:
    """Checkpointers rebuild messages and trimming edits them, so the key is their content."""
    cls = type(message)
    fields = _FIELDS.get(cls)
    if fields is None:
        return None
    state = message.__dict__
    content, name, extra = state["content"], state["name"], state["additional_kwargs"]
    try:
        if type(content) is not str:
            if not isinstance(content, str) and not all(map(_is_text, content)):
                return None  # An image is fetched, or a file warned about, on every count.
            content = _spelled(content)
        if fields or extra or name is not None:
            return scope, cls, content, _spelled([name, extra, *[state[f] for f in fields]])
    except (ValueError, TypeError):
        return None
    return scope, cls, content


def _spelled(value: Any) -> bytes:
    """Plain data as bytes that tell 1 from 1.0 and True. Anything else raises ValueError.

    It is several times as fast as `repr` or JSON. Version 2 spells equal values alike.
    """
    return marshal.dumps(value, 2)


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or (isinstance(block, dict) and block.get("type") == "text")
