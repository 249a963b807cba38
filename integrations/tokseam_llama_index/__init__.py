"""tokseam for LlamaIndex."""

from importlib import import_module
from typing import Any

_HOMES = {"TokseamTokenizer": "tokenizer", "LongTextEmbedding": "embeddings"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
