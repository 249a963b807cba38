"""tokseam for LlamaIndex."""

from typing import TYPE_CHECKING

from tokseam.extension import lazy_exports

if TYPE_CHECKING:
    from tokseam_llama_index.embeddings import LongTextEmbedding
    from tokseam_llama_index.memory import StableWindowMemory
    from tokseam_llama_index.tokenizer import TokseamTokenizer
else:
    __getattr__, __dir__ = lazy_exports(needs=("llama_index.core", "llama-index"))

__all__ = ["LongTextEmbedding", "StableWindowMemory", "TokseamTokenizer"]
