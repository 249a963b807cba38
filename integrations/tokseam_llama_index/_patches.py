"""What `tokseam.install` patches in LlamaIndex. It imports no framework.

The global tokenizer is tiktoken's or transformers', which the core patches, and it still returns
lists. The buffers want only a length, dozens of times a turn, and building a history's list costs
more than all the rest of such a call: so they are spared it.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from tokseam.extension import PatchPoint, for_counting, installation, is_stock_encode


class _Counting:
    """Stands in for a buffer, so that LlamaIndex's own code still decides what text is counted."""

    def __init__(self, memory: Any, tokenizer_fn: Any) -> None:
        self._memory, self.tokenizer_fn = memory, tokenizer_fn

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)


def _without_lists(stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def _token_count_for_messages(self: Any, messages: Any) -> Any:
        ids = for_counting(self.tokenizer_fn) if installation.lease else None
        return stock(_Counting(self, ids) if ids else self, messages)

    return _token_count_for_messages


def rebind() -> None:
    """The global tokenizer holds a bound method, which a patch on its class does not reach."""
    core: Any = sys.modules.get("llama_index.core")
    tokenize = getattr(core, "global_tokenizer", None)
    method: Any = tokenize.func if type(tokenize) is partial else tokenize
    if not is_stock_encode(method):
        return
    current = method.__self__.encode
    if is_stock_encode(current) and current != method:
        if type(tokenize) is partial:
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
    PatchPoint(
        "tokseam_llama_index.tokenizer",
        "TokseamTokenizer.encode",
        "text",
        lambda stock: stock,
        only_for_report=True,
    ),
]
