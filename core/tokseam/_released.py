"""Keeps pickles from earlier releases loading, though they name modules that have since moved."""

import sys
import weakref
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

T = TypeVar("T")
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
_unpickled: "weakref.WeakSet[Any]" = weakref.WeakSet()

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


def note_unpickled(tokenizer: T) -> T:
    _unpickled.add(tokenizer)
    return tokenizer


def is_from_old_pickle(tokenizer: object) -> bool:
    """Whether a `StatefulTokenizer` was pickled when options beside it were still ignored."""
    return any(known is tokenizer for known in _unpickled)
