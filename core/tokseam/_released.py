"""Keeps pickles from earlier releases loading, though they name modules that have since moved.

A pickle holds each class and function as a module's name and a name in it. `add_aliases` puts a
stand-in for each old module into `sys.modules`, which looks the name up where it is now. Nothing is
imported until a pickle asks for it, and no other module of tokseam needs this one.
"""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

_MODELS = "tokseam_langchain._models"
_ERRORS = (
    "ContextOverflow ServerUnreachable ServerTimeout ReplyIncomplete Unauthenticated Forbidden "
    "NotFound RateLimited RequestRefused ServerFailed ModelFailed"
)
# By old module: the module that has its names now, and those names. A package is listed with none,
# as Python imports it on the way to its modules.
_MOVED = {
    "tokseam._segments": (__name__, ""),
    "tokseam._segments.memory": (__name__, "Memory"),
    "tokseam._segments.stats": ("tokseam._counters", "Stats"),
    "tokseam._chat.fitting": ("tokseam._window.window", "Window"),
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

# The first release pickled its cache inside a `VectorCache`. Only its limit is read from it.
Memory = SimpleNamespace


class VectorCache:
    """The first release's cache of vectors. It loads as a `ChunkVectors` with its settings."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vectors = import_module("tokseam._embeddings.vector_cache").ChunkVectors
        self.__class__ = vectors
        limit = vars(state["_memory"])["_limit"]
        vectors.__init__(self, state["_tokenizer"], state["_model_id"], limit)


class _Alias(ModuleType):
    """Stands in for a module of an earlier release."""

    def __getattr__(self, name: str) -> Any:
        module, names = _MOVED[self.__name__]
        if name not in names.split():
            raise AttributeError(name)
        return getattr(import_module(module), name)


def add_aliases() -> None:
    """Registers the stand-ins. `tokseam` calls this as it is imported."""
    for name in _MOVED:
        sys.modules.setdefault(name, _Alias(name))
