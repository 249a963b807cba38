"""tokseam for LangChain."""

from typing import TYPE_CHECKING

from tokseam.extension import lazy_exports

if TYPE_CHECKING:
    from tokseam_langchain._counting.wrap import wrap
    from tokseam_langchain.callbacks import CallReport, TokseamCallbackHandler
    from tokseam_langchain.chat_models import ChatTokseam
    from tokseam_langchain.embeddings import LongTextEmbeddings
    from tokseam_langchain.llms import TokseamLLM
    from tokseam_langchain.middleware import StableWindowMiddleware
else:
    __getattr__, __dir__ = lazy_exports(needs=("langchain_core", "langchain"))

__all__ = [
    "CallReport",
    "ChatTokseam",
    "LongTextEmbeddings",
    "StableWindowMiddleware",
    "TokseamCallbackHandler",
    "TokseamLLM",
    "wrap",
]
