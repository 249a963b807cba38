"""Keeps pickles from earlier releases loading, though they name modules that have since moved."""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

_MODELS = "tokseam_langchain._models"
_ERRORS = (
    "ContextOverflow ServerUnreachable ServerTimeout ReplyIncomplete Unauthenticated Forbidden "
    "NotFound RateLimited RequestRefused ServerFailed ModelFailed"
)
# Each module that a pickle may name, with where those names are now, and the names.
_MOVED = {
    "tokseam._segments": (__name__, ""),
    "tokseam._segments.memory": (__name__, "Memory"),
    "tokseam._segments.stats": ("tokseam._counters", "Stats"),
    "tokseam._dropins.classes": ("tokseam._dropins.subclasses", "accelerate_encoding restore"),
    "tokseam._dropins.options": ("tokseam._options", "Options"),
    "tokseam._embeddings.vectors": (__name__, "VectorCache"),
    "tokseam._generation": (__name__, ""),
    "tokseam._generation.formats": (f"{_MODELS}.formats", "ReplyFormat"),
    "tokseam._generation.local": (f"{_MODELS}.local", "Local"),
    "tokseam._generation.server": (f"{_MODELS}.server", "Server"),
    "tokseam_langchain._model_errors": (f"{_MODELS}.errors", _ERRORS),
    "tokseam_langchain._wrap": ("tokseam_langchain._counting.wrap", "_recast _Settings"),
}

Memory = SimpleNamespace


class VectorCache:
    """Becomes an empty `ChunkVectors` with the same settings."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vectors = import_module("tokseam._embeddings.vector_cache").ChunkVectors
        self.__class__ = vectors
        limit = vars(state["_memory"])["_limit"]
        vectors.__init__(self, state["_tokenizer"], state["_model_id"], limit)


class _Alias(ModuleType):
    def __getattr__(self, name: str) -> Any:
        module, names = _MOVED[self.__name__]
        if name not in names.split():
            raise AttributeError(name)
        return getattr(import_module(module), name)


def add_aliases() -> None:
    for name in _MOVED:
        sys.modules.setdefault(name, _Alias(name))
