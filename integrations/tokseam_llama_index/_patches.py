"""Lists what `tokseam.install` patches in LlamaIndex.

LlamaIndex's global tokenizer is tiktoken's or transformers'. The core patches those, and they still
return lists. But the memory buffers want only a length, dozens of times a turn, and building a
history's list costs more than all the rest of such a call. So the buffers are patched to count
without it. With the stable window on, `ChatMemoryBuffer` is also made to drop a step at a time.

This module is loaded before the app starts, so it must import no framework.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from tokseam.extension import PatchPoint, for_counting, installation, is_stock_encode
from tokseam_llama_index._proxy import MemoryProxy

if TYPE_CHECKING:
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import ChatMemoryBuffer, ChatSummaryMemoryBuffer


def _without_lists(stock: Callable[..., int]) -> Callable[..., int]:
    """Wraps a memory's counting method, so that a tiktoken encoding builds no list for it."""

    @wraps(stock)
    def _token_count_for_messages(
        self: "ChatMemoryBuffer | ChatSummaryMemoryBuffer", messages: "list[ChatMessage]"
    ) -> int:
        if installation.lease:  # There is none after `uninstall`, which this method may outlive.
            tokenize = for_counting(self.tokenizer_fn)
            if tokenize is not None:
                return stock(MemoryProxy(self, tokenizer_fn=tokenize), messages)
        return stock(self, messages)

    return _token_count_for_messages


def _in_steps(stock: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Wraps a buffer's `get`, so that it drops a step at a time for as long as the window is on."""

    @wraps(stock)
    def get(self: "ChatMemoryBuffer", *args: Any, **kwargs: Any) -> "list[ChatMessage]":
        step = installation.window_step
        if step is None or sys.is_finalizing():
            return stock(self, *args, **kwargs)
        from tokseam.extension import stepped
        from tokseam_llama_index._stepping import BufferGet

        return stepped(BufferGet(self, lambda memory: stock(memory, *args, **kwargs)), step)

    return get


def rebind() -> None:
    """Points LlamaIndex's global tokenizer at the `encode` that its encoding has now.

    That tokenizer holds a bound method, which a patch on the class does not reach. So `install`
    and `uninstall` both call this.
    """
    core: Any = sys.modules.get("llama_index.core")
    tokenize: Any = getattr(core, "global_tokenizer", None)
    is_partial = type(tokenize) is partial
    bound = tokenize.func if is_partial else tokenize
    if not is_stock_encode(bound):
        return
    current = bound.__self__.encode
    if not is_stock_encode(current) or current == bound:
        return
    if is_partial:
        current = partial(current, *tokenize.args, **tokenize.keywords)
    core.global_tokenizer = current


PATCHES = [
    PatchPoint(
        "llama_index.core.memory.chat_memory_buffer",
        "ChatMemoryBuffer._token_count_for_messages",
        "messages",
        _without_lists,
        is_watched=False,
    ),
    PatchPoint(
        "llama_index.core.memory.chat_summary_memory_buffer",
        "ChatSummaryMemoryBuffer._token_count_for_messages",
        "messages",
        _without_lists,
        is_watched=False,
    ),
    # `aget` calls this. `StableWindowMemory` has its own of both.
    PatchPoint(
        "llama_index.core.memory.chat_memory_buffer",
        "ChatMemoryBuffer.get",
        "input initial_token_count",
        _in_steps,
        is_watched=False,
        only_for_window=True,
    ),
    # This one changes nothing. It is listed so that a report counts its time as tokenizing.
    PatchPoint(
        "tokseam_llama_index.tokenizer",
        "TokseamTokenizer.encode",
        "text",
        lambda stock: stock,
        only_for_report=True,
    ),
]
