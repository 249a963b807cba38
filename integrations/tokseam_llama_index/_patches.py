"""What `tokseam.install` patches in LlamaIndex. It imports no framework.

The global tokenizer is tiktoken's or transformers', which the core patches, and it still returns
lists. The buffers want only a length, dozens of times a turn, and building a history's list costs
more than all the rest of such a call: so they are spared it.
"""

import sys
from functools import partial, wraps
from typing import Any

from tokseam._dropins import ranks, report
from tokseam._dropins.patching import Method, Patch
from tokseam._dropins.pretrained import chars_in
from tokseam._dropins.process import encoding_cache, is_active


class _Counting:
    """Stands in for a buffer, so that LlamaIndex's own code still decides what text is counted."""

    def __init__(self, memory: Any, tokenizer_fn: Any) -> None:
        self._memory, self.tokenizer_fn = memory, tokenizer_fn

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)


def _without_lists(stock: Method) -> Method:
    @wraps(stock)
    def _token_count_for_messages(self: Any, messages: Any) -> Any:
        ids = ranks.for_counting(self.tokenizer_fn, encoding_cache) if is_active() else None
        if ids is None:
            return stock(self, messages)
        if report.meter:
            watched = report.meter.watch(lambda _, text, ids=ids: ids(text), chars_in)
            return stock(_Counting(self, partial(watched, None)), messages)
        return stock(_Counting(self, ids), messages)

    return _token_count_for_messages


def rebind() -> None:
    """The global tokenizer holds a bound method, which a patch on its class does not reach."""
    core: Any = sys.modules.get("llama_index.core")
    tokenize = getattr(core, "global_tokenizer", None)
    method: Any = tokenize.func if type(tokenize) is partial else tokenize
    if ranks.stock_encode(method) is None:
        return
    current = method.__self__.encode
    if ranks.stock_encode(current) is not None and current != method:
        if type(tokenize) is partial:
            current = partial(current, *tokenize.args, **tokenize.keywords)
        core.global_tokenizer = current


PATCHES = [
    Patch(
        "llama_index.core.memory.chat_memory_buffer",
        "ChatMemoryBuffer._token_count_for_messages",
        "messages",
        _without_lists,
    ),
    Patch(
        "llama_index.core.memory.chat_summary_memory_buffer",
        "ChatSummaryMemoryBuffer._token_count_for_messages",
        "messages",
        _without_lists,
    ),
    Patch("tokseam_llama_index.tokenizer", "TokseamTokenizer.encode", "text", None, chars_in),
]
