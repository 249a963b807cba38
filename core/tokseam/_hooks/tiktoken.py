"""Reaches a tiktoken encoding's compiled core, and the vocabulary that it was built from."""

import sys
from collections.abc import Set
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tokseam._base.checks import is_instance
from tokseam._hooks.stock import is_stock

if TYPE_CHECKING:
    from tiktoken import Encoding

MODULE = "tiktoken.core"
CORE = "_core_bpe"  # The attribute that holds an encoding's compiled half.
_ATTRIBUTES = (CORE, "_pat_str", "_mergeable_ranks", "_special_tokens")  # As in `Internals`.
_CORE_METHODS = ("encode", "encode_to_tiktoken_buffer", "encode_single_token", "decode_bytes")


class TiktokenCore(Protocol):
    """The Rust object inside an `Encoding`, which does the work and never changes."""

    def encode(self, text: str, allowed_special: Set[str], /) -> list[int]: ...
    def encode_to_tiktoken_buffer(self, text: str, allowed_special: Set[str], /) -> bytes: ...
    def encode_single_token(self, token: bytes, /) -> int: ...
    def decode_bytes(self, ids: list[int], /) -> bytes: ...
    def token_byte_values(self) -> list[bytes]: ...


class Internals(NamedTuple):
    """An encoding's private attributes. An app may have changed the dicts since it was built."""

    core: TiktokenCore
    pattern: str
    ranks: dict[bytes, int]
    special: dict[str, int]


def is_encoding(value: object) -> bool:
    """Tells whether the value is a `tiktoken.Encoding`, without importing tiktoken."""
    return is_instance(value, MODULE, "Encoding")


def should_have_method(name: str) -> bool:
    """Tells whether this version's `Encoding` is meant to have a method that we replace.

    tiktoken 0.8 lacks `encode_to_numpy`. Any other method counts as present, so that `install`
    reports it if it is missing.
    """
    if name != "encode_to_numpy":
        return True
    cls = getattr(sys.modules.get(MODULE), "Encoding", None)
    return hasattr(cls, name)


def internals_of(encoding: object) -> Internals | None:
    """Returns the encoding's internals, or None under a version that keeps them otherwise."""
    parts: list[Any] = [getattr(encoding, name, None) for name in _ATTRIBUTES]
    if any(part is None for part in parts):
        return None
    internals = Internals(*parts)
    if not all(hasattr(internals.core, name) for name in _CORE_METHODS):
        return None
    return internals


def override_reason(encoding: object) -> str:
    """Returns why the encoding's ids may not be its core's, or "" if they are."""
    for method in ("encode", "encode_ordinary"):
        if not is_stock(encoding, method, (MODULE,)):
            return f"{type(encoding).__name__} has its own {method}()"
    return ""


def bare_copy(encoding: "Encoding") -> "Encoding":
    """Returns a plain `Encoding` over the same core, which does not keep the original alive."""
    from tiktoken import Encoding

    bare = object.__new__(Encoding)  # The constructor would build another core, which is slow.
    names = (*_ATTRIBUTES, "name", "special_tokens_set")
    vars(bare).update({name: getattr(encoding, name) for name in names if hasattr(encoding, name)})
    return bare
