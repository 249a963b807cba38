"""Remembers each message's count, for the models whose counts are known to add up."""

import marshal
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial
from importlib.metadata import version
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core import messages as lc

from tokseam.extension import (
    EngineLease,
    ReuseSwitch,
    digest,
    is_disabled,
    resolve,
    shared_memo,
    stock_of,
)
from tokseam_langchain import _hooks as hooks

# The fields beside content, name and additional_kwargs that may decide a message's count.
# A subclass may have more, so it is never remembered.
_FIELDS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((lc.HumanMessage, lc.SystemMessage, lc.FunctionMessage), ()),
    **dict.fromkeys((lc.HumanMessageChunk, lc.SystemMessageChunk, lc.FunctionMessageChunk), ()),
    **dict.fromkeys((lc.ToolMessage, lc.ToolMessageChunk), ()),
    **dict.fromkeys((lc.AIMessage, lc.AIMessageChunk), ("tool_calls", "invalid_tool_calls")),
    **dict.fromkeys((lc.ChatMessage, lc.ChatMessageChunk), ("role",)),
}


def _weigh(key: Any, count: bytes) -> int:
    return sum(map(sys.getsizeof, (key, count, *key[2:])))


# One memo serves every model, since apps copy and rebuild their models freely.
_counts = shared_memo("counts of messages", _weigh)
# For each way of counting, whether it is still trusted: `verify` may have found a wrong sum.
_switches: defaultdict[str, ReuseSwitch] = defaultdict(ReuseSwitch)
_fingerprints: "WeakKeyDictionary[Any, str]" = WeakKeyDictionary()  # By tiktoken encoding.
_COUNT_BYTES = 5
_MS_PER_MESSAGE, _CHARS_PER_MS = 0.03, 10_000  # About what ChatOpenAI takes to count.


def count_messages(
    lease: EngineLease,
    method: Callable[..., int],
    model: Any,
    messages: Iterable[lc.BaseMessage],
    /,
    *args: Any,
    **kwargs: Any,
) -> int:
    """`method(model, messages, ...)`, for a class's `get_num_tokens_from_messages`."""
    stock: Callable[..., int] = stock_of(method)
    scope = None if is_disabled() else _scope(stock, model)
    if scope is None or not _switches[scope].reuses:
        return stock(model, messages, *args, **kwargs)
    # This gives the fixed part of the count, and stock's own warnings and errors for the arguments.
    total = fixed = stock(model, [], *args, **kwargs)
    kwargs.pop("tools", None)
    started, reused, given, recall = perf_counter(), 0, list(messages), lease.using(_counts).get
    missing = []
    for message in given:
        key = _key(scope, message)
        if (count := recall(key)) is None:
            missing.append((key, message))
        else:
            content = message.content
            reused += len(content) if isinstance(content, str) else _chars_in(content)
            total += int.from_bytes(count)
    if missing:
        # Counts go to a store only where we can name all that decides them.
        is_storable = hooks.owner_of(stock) == hooks.CHAT_OPENAI
        tiers = lease.tiered_cache(_counts, stored=is_storable)
        stored_key = partial(_stored_key, _salt(lease, model) if tiers.store else b"")
        ms = sum(_MS_PER_MESSAGE + _chars_in(m.content) / _CHARS_PER_MS for k, m in missing if k)
        known, new = tiers.get([key for key, _ in missing if key], stored_key, saves_ms=ms), {}
        for key, message in missing:
            if (count := known.get(key)) is None:
                paused = perf_counter()  # The tokenizer counts this time, and this text, itself.
                count = (stock(model, [message], **kwargs) - fixed).to_bytes(_COUNT_BYTES)
                started += perf_counter() - paused
                if key is not None:
                    known[key] = new[key] = count
            else:
                reused += _chars_in(message.content)
            total += int.from_bytes(count)
        tiers.put(new, stored_key)
    lease.counters.count(reused, 0, started)
    if not lease.verifier.is_due():
        return total
    expected = stock(model, given, **kwargs)
    lease.verifier.check(total, expected, _switches[scope], f"The count of {len(given):,} messages")
    return expected


def _scope(stock: Callable[..., int], model: Any) -> str | None:
    """What decides a count apart from the message, or None if we cannot tell."""
    if hooks.owner_of(stock) == hooks.CHAT_OPENAI and hooks.has_stock_encoding(model):
        name, encoding = hooks.encoding_model_of(model)
        return sys.intern(f"{name} {encoding.name}")
    is_stock = hooks.owner_of(stock) == hooks.owner_of(model.get_num_tokens) == hooks.CORE
    if not is_stock or model.custom_get_token_ids:
        return None
    if hooks.owner_of(model.get_token_ids) == hooks.OPENAI:
        special = model.allowed_special, model.disallowed_special
        return sys.intern(repr((model.tiktoken_model_name or model.model_name, special)))
    return "gpt2" if hooks.owner_of(model.get_token_ids) == hooks.CORE else None


def _salt(lease: EngineLease, model: Any) -> bytes:
    """What a stored count depends on beside its key in memory: the vocabulary and the code."""
    _, encoding = hooks.encoding_model_of(model)
    if encoding not in _fingerprints:
        _fingerprints[encoding] = resolve(encoding, lease.options).fingerprint
    return digest("counts of messages", _fingerprints[encoding], _versions())


@cache
def _versions() -> str:
    return " ".join(map(version, ("langchain-core", "langchain-openai")))


def _stored_key(salt: bytes, key: Any) -> bytes:
    scope, cls, content, *rest = key
    return digest(salt, f"{scope} {cls.__name__} {type(content).__name__}", content, *rest)[:16]


def _key(scope: Hashable, message: Any) -> tuple[Any, ...] | None:
    """The message's content as a key, or None. Apps rebuild their messages, and edit them."""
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
            content = _as_key(content)
        if fields or extra or name is not None:
            return scope, cls, content, _as_key([name, extra, *[state[f] for f in fields]])
    except (ValueError, TypeError):
        return None
    return scope, cls, content


def _as_key(value: Any) -> bytes:
    """Plain data as bytes that tell 1 from 1.0 and True. Anything else raises ValueError.

    It is several times as fast as `repr` or JSON. Version 2 spells equal values alike.
    """
    return marshal.dumps(value, 2)


def _is_text(block: Any) -> bool:
    return isinstance(block, str) or (isinstance(block, dict) and block.get("type") == "text")


def _chars_in(content: Any) -> int:
    if isinstance(content, str):
        return len(content)
    return sum(len(each if isinstance(each, str) else each.get("text") or "") for each in content)
