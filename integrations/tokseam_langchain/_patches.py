"""Lists what `tokseam.install` patches in LangChain.

Models count text with tiktoken or transformers, which the core patches. This adds only the memo
of each message's count, which also spares converting each message again. With the stable
window on, it also changes where `trim_messages` cuts.

This module is loaded before the app starts, so it imports no framework until a patch is called.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from tokseam.extension import PatchPoint, installation
from tokseam_langchain import _hooks as hooks


def _remembering(stock: Callable[..., int]) -> Callable[..., int]:
    """Returns a counting method that uses the memo for as long as tokseam is installed."""

    @wraps(stock)
    def get_num_tokens_from_messages(self: Any, messages: Any, *args: Any, **kwargs: Any) -> int:
        lease = installation.lease
        # While the interpreter shuts down, nothing can be imported any more.
        if lease is None or sys.is_finalizing():
            return stock(self, messages, *args, **kwargs)
        from tokseam_langchain._counting.memo import count_messages

        return count_messages(lease, stock, self, messages, *args, **kwargs)

    return get_num_tokens_from_messages


def _in_steps(stock: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Returns a trimming function that drops a step at a time for as long as the window is on."""

    @wraps(stock)
    def _last_max_tokens(messages: Any, **options: Any) -> list[Any]:
        step = installation.window_step
        if step is None or sys.is_finalizing():
            return stock(messages, **options)
        from tokseam_langchain._window.stepping import trim_in_steps

        return trim_in_steps(stock, messages, options, step)

    return _last_max_tokens


PATCHES = [
    PatchPoint(
        "langchain_core.language_models.base",
        "BaseLanguageModel.get_num_tokens_from_messages",
        hooks.CORE_COUNT_PARAMETERS,
        _remembering,
    ),
    PatchPoint(
        "langchain_openai.chat_models.base",
        "BaseChatOpenAI.get_num_tokens_from_messages",
        hooks.CHAT_OPENAI_COUNT_PARAMETERS,
        _remembering,
    ),
    # An app may have imported `trim_messages` itself already, but that looks this up in each call.
    PatchPoint(
        "langchain_core.messages.utils",
        "_last_max_tokens",
        hooks.LAST_MAX_TOKENS_PARAMETERS,
        _in_steps,
        is_watched=False,
        only_for_window=True,
    ),
]
