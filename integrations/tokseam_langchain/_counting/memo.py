"""Remembers each message's count, for the models whose counts are known to add up.

For those, a list's count is a fixed part plus one part for each message. Stock code gives both:

    fixed part = count([])
    a message's part = count([message]) - count([])

So we never restate how a model counts. A message's part is kept under its content and a *scope*,
which names all else that decides it, such as "gpt-4o o200k_base".
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.metadata import version
from time import perf_counter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from langchain_core import messages as lc

from tokseam.extension import (
    EngineLease,
    ReuseSwitch,
    digest,
    is_disabled,
    resolve,
    serialized,
    shared_memo,
    stock_of,
)
from tokseam_langchain import _hooks as hooks

if TYPE_CHECKING:
    from tiktoken import Encoding

# A scope, the message's class, its content, and its other fields if it has any. It is a plain
# tuple because one is made for every message of every count.
_Key = tuple[Any, ...]

# The fields beside content, name and additional_kwargs that may decide a message's count.
# A subclass may have more, so its count is never remembered.
_FIELDS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((lc.HumanMessage, lc.SystemMessage, lc.FunctionMessage), ()),
    **dict.fromkeys((lc.HumanMessageChunk, lc.SystemMessageChunk, lc.FunctionMessageChunk), ()),
    **dict.fromkeys((lc.ToolMessage, lc.ToolMessageChunk), ()),
    **dict.fromkeys((lc.AIMessage, lc.AIMessageChunk), ("tool_calls", "invalid_tool_calls")),
    **dict.fromkeys((lc.ChatMessage, lc.ChatMessageChunk), ("role",)),
}


def _weigh(key: Any, count: bytes) -> int:
    """Returns the bytes of an entry, less its scope and class, which many entries share."""
    return sum(map(sys.getsizeof, (key, count, *key[2:])))


# One memo serves every model, since apps copy and rebuild their models freely.
_counts = shared_memo("counts of messages", _weigh)
# For each scope, whether it is still trusted: `verify` may have found a wrong sum.
_switches: defaultdict[str, ReuseSwitch] = defaultdict(ReuseSwitch)
_fingerprints: "WeakKeyDictionary[Encoding, str]" = WeakKeyDictionary()

# A count is kept as bytes, which is what a store takes. Five are enough for 10**12 tokens.
_COUNT_BYTES = 5
_STORED_KEY_BYTES = 16  # As for the store's other keys.
# About what ChatOpenAI takes to count, which decides whether it pays to ask the store.
_MS_PER_MESSAGE = 0.03
_CHARS_PER_MS = 10_000


def count_messages(
    lease: EngineLease,
    method: Callable[..., int],
    model: Any,
    messages: Iterable[lc.BaseMessage],
    /,
    *args: Any,
    **kwargs: Any,
) -> int:
    """Returns `method(model, messages, ...)`, where that is a `get_num_tokens_from_messages`."""
    stock: Callable[..., int] = stock_of(method)
    scope = None if is_disabled() else _scope(stock, model)
    if scope is None or not _switches[scope].reuses:
        return stock(model, messages, *args, **kwargs)

    # This call also gives stock's own warnings and errors for the arguments. These models ignore
    # tools with a warning, which the later calls must not repeat.
    fixed = stock(model, [], *args, **kwargs)
    kwargs.pop("tools", None)

    started = perf_counter()
    given = list(messages)
    total = fixed
    reused_chars = 0
    missing = []
    # Trimming runs this loop over the history many times a turn, so it avoids every call it can.
    recall = lease.using(_counts).get
    for message in given:
        key = _key(scope, message)
        count = recall(key)
        if count is None:
            missing.append((key, message))
        else:
            content = message.content
            reused_chars += len(content) if isinstance(content, str) else _chars_in(content)
            total += int.from_bytes(count)

    if missing:
        # Counts go to a store only where we can name all that decides them.
        is_storable = hooks.owner_of(stock) == hooks.CHAT_OPENAI
        tiers = lease.tiered_cache(_counts, stored=is_storable)
        salt = _salt(lease, model) if tiers.store else b""
        stored_key = partial(_stored_key, salt)
        keys = [key for key, _ in missing if key]
        known = tiers.get(keys, stored_key, saves_ms=_counting_ms(missing))
        new = {}
        for key, message in missing:
            count = known.get(key)
            if count is None:
                # The tokenizer's own counters record this time and this text, so ours skip them.
                paused = perf_counter()
                count = (stock(model, [message], **kwargs) - fixed).to_bytes(_COUNT_BYTES)
                started += perf_counter() - paused
                if key is not None:
                    known[key] = new[key] = count
            else:
                reused_chars += _chars_in(message.content)
            total += int.from_bytes(count)
        tiers.put(new, stored_key)

    lease.counters.count(reused_chars, 0, started)
    if not lease.verifier.is_due():
        return total
    expected = stock(model, given, **kwargs)
    lease.verifier.check(total, expected, _switches[scope], f"The count of {len(given):,} messages")
    return expected


def _scope(stock: Callable[..., int], model: Any) -> str | None:
    """Names all that decides a count beside the message. Returns None if we cannot tell.

    We can only if every method on the way to the tokenizer is LangChain's own. The name is
    interned, so that the keys share one string.
    """
    owner = hooks.owner_of(stock)
    if owner == hooks.CHAT_OPENAI and hooks.has_stock_encoding(model):
        name, encoding = hooks.encoding_model_of(model)
        return sys.intern(f"{name} {encoding.name}")

    # LangChain's default adds up `get_num_tokens`, which is the length of `get_token_ids`.
    is_default = owner == hooks.owner_of(model.get_num_tokens) == hooks.CORE
    if not is_default or model.custom_get_token_ids:
        return None
    ids_owner = hooks.owner_of(model.get_token_ids)
    if ids_owner == hooks.OPENAI:
        special = model.allowed_special, model.disallowed_special
        return sys.intern(repr((model.tiktoken_model_name or model.model_name, special)))
    if ids_owner == hooks.CORE:
        return "gpt2"
    return None


def _counting_ms(missing: list[tuple[_Key | None, lc.BaseMessage]]) -> float:
    """Estimates how long stock code takes to count those of the messages that a store may hold."""
    return sum(
        _MS_PER_MESSAGE + _chars_in(message.content) / _CHARS_PER_MS
        for key, message in missing
        if key
    )


def _salt(lease: EngineLease, model: object) -> bytes:
    """Digests what may differ in the next process to read a count: the vocabulary and the code."""
    _, encoding = hooks.encoding_model_of(model)
    if encoding not in _fingerprints:
        _fingerprints[encoding] = resolve(encoding, lease.options).fingerprint
    return digest("counts of messages", _fingerprints[encoding], _versions())


@cache
def _versions() -> str:
    return " ".join(map(version, ("langchain-core", "langchain-openai")))


def _stored_key(salt: bytes, key: Any) -> bytes:
    scope, cls, content, *rest = key
    # The content's type tells a text from serialized blocks that have the same bytes.
    header = f"{scope} {cls.__name__} {type(content).__name__}"
    return digest(salt, header, content, *rest)[:_STORED_KEY_BYTES]


def _key(scope: str, message: lc.BaseMessage) -> _Key | None:
    """Returns the message's key in the memo, or None if its count must not be remembered.

    The key holds the content and not the object, since apps rebuild their messages and edit them.
    """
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
            content = serialized(content)
        if fields or extra or name is not None:
            return scope, cls, content, serialized([name, extra, *[state[key] for key in fields]])
    except (ValueError, TypeError):  # It holds something other than plain data.
        return None
    return scope, cls, content


def _is_text(block: object) -> bool:
    return isinstance(block, str) or (isinstance(block, dict) and block.get("type") == "text")


def _chars_in(content: str | list[Any]) -> int:
    """Returns the length of a message's text, which may be a string or a list of blocks."""
    if isinstance(content, str):
        return len(content)
    return sum(len(each if isinstance(each, str) else each.get("text") or "") for each in content)
