"""What `tokseam.install` patches in LangChain. It imports no framework until a patch is called.

Models count text with tiktoken or transformers, which the core patches. This adds only the memo
of counts per message, which also spares converting each message again.
"""

from functools import wraps
from typing import Any

from tokseam._dropins.patching import Method, Patch
from tokseam._dropins.process import is_active


def _remembering(stock: Method) -> Method:
    @wraps(stock)
    def get_num_tokens_from_messages(self: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_active():
            return stock(self, messages, *args, **kwargs)
        from tokseam_langchain._counts import count_messages

        return count_messages(stock, self, messages, *args, **kwargs)

    return get_num_tokens_from_messages


def _chars(messages: Any) -> int:
    contents = (getattr(m, "content", "") for m in messages) if type(messages) is list else ()
    return sum(len(content) for content in contents if isinstance(content, str))


PATCHES = [
    Patch(
        "langchain_core.language_models.base",
        "BaseLanguageModel.get_num_tokens_from_messages",
        "messages tools",
        _remembering,
        _chars,
    ),
    Patch(
        "langchain_openai.chat_models.base",
        "BaseChatOpenAI.get_num_tokens_from_messages",
        "messages tools allow_fetching_images",
        _remembering,
        _chars,
    ),
]
