"""Exact, stateful tokenization: the ids of the whole text, at the cost of what is new."""

from importlib import import_module
from typing import Any

_HOMES = {
    "StatefulTokenizer": "_tokenizer",
    "Stats": "_segments.stats",
    "Session": "_sessions.session",
    "Patch": "_sessions.content",
    "TokenIds": "_ids",
    "accelerate": "_dropins",
    "install": "_dropins",
    "uninstall": "_dropins",
    **dict.fromkeys(
        "TokseamError InvalidInput InputTooLarge MissingExtra StoreError SessionNotFound SessionConflict ModelError".split(),
        "_errors",
    ),
}
__all__ = [*_HOMES, "placeholders"]


def __getattr__(name: str) -> Any:
    if name == "placeholders":
        return import_module("tokseam.placeholders")
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"tokseam.{_HOMES[name]}"), name)
