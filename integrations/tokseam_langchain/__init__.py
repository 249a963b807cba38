"""tokseam for LangChain: faster and truer token counts, and models that are sent token ids.

Each public name is a separate way in, so start with the module of the one that you care about.

| Module | Job |
|---|---|
| `_counting` | `wrap`, which changes how a model counts and nothing else. |
| `_patches` | Gives every model the memo of `wrap`, under `tokseam.install`. |
| `middleware` | Trims an agent's requests so that the provider's prompt cache stays valid. |
| `_window` | The parts of that middleware. |
| `callbacks` | Saves each conversation as a session. `_conversations` tells which one it is. |
| `chat_models`, `llms` | Models that are sent token ids. `_models` has their parts. |
| `embeddings` | Embeds texts that are longer than the model's window. |
| `_messages` | Converts LangChain's messages and tools to OpenAI's format. |
| `_hooks` | The private names that we rely on, and what differs between versions. |

The names are imported on first use, since `tokseam.install` loads `_patches` before the app has
imported LangChain, and the app may never do so.
"""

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
