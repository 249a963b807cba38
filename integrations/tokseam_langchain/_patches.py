"""What `tokseam.install` patches in LangChain. It imports no framework until a patch is called.

Models count text with tiktoken or transformers, which the core patches. This adds only the memo
of counts per message, which also spares converting each message again.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from tokseam.extension import PatchPoint, installation


def _remembering(stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def get_num_tokens_from_messages(self: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
        lease = installation.lease
        if lease is None or sys.is_finalizing():  # Then nothing can be imported any more.
            return stock(self, messages, *args, **kwargs)
        from tokseam_langchain._counting.memo import count_messages

        return count_messages(lease, stock, self, messages, *args, **kwargs)

    return get_num_tokens_from_messages


PATCHES = [
    PatchPoint(
        "langchain_core.language_models.base",
        "BaseLanguageModel.get_num_tokens_from_messages",
        "messages tools",
        _remembering,
    ),
    PatchPoint(
        "langchain_openai.chat_models.base",
        "BaseChatOpenAI.get_num_tokens_from_messages",
        # Older versions have the second.
        ("messages tools allow_fetching_images", "messages tools"),
        _remembering,
    ),
]
