"""Brings tokseam to LlamaIndex: quicker counts, a stable chat window, and long embeddings.

Each public class has its own module, and is imported on first use. Start with `tokenizer`.

| Module | Job |
|---|---|
| `tokenizer` | `TokseamTokenizer`, for `Settings.tokenizer` and whatever else counts tokens. |
| `memory` | `StableWindowMemory`, a chat memory that keeps the provider's prompt cache. |
| `embeddings` | `LongTextEmbedding`, which embeds texts that are past a model's window. |
| `_agents` | Shows that memory what a running agent sends beside its messages. |
| `_messages` | Describes LlamaIndex's messages to the core's window. |
| `_patches` | What `tokseam.install` changes in LlamaIndex, for an app that is not edited. |
| `_stepping`, `_proxy` | Serve those patches: a buffer's trim, and a stand-in for a memory. |
| `_hooks` | The private names of LlamaIndex's that the others rely on. |
"""

from typing import TYPE_CHECKING

from tokseam.extension import lazy_exports

if TYPE_CHECKING:
    from tokseam_llama_index.embeddings import LongTextEmbedding
    from tokseam_llama_index.memory import StableWindowMemory
    from tokseam_llama_index.tokenizer import TokseamTokenizer
else:
    __getattr__, __dir__ = lazy_exports(needs=("llama_index.core", "llama-index"))

__all__ = ["LongTextEmbedding", "StableWindowMemory", "TokseamTokenizer"]
