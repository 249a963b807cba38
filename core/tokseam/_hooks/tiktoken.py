"""What tokseam uses of tiktoken's private names."""

import sys
from collections.abc import Set
from typing import Any, NamedTuple, Protocol

from tokseam._base.checks import is_instance
from tokseam._hooks.stock import is_stock

MODULE = "tiktoken.core"
CORE = "_core_bpe"  # The attribute that holds an encoding's compiled half.
_ATTRIBUTES = (CORE, "_pat_str", "_mergeable_ranks", "_special_tokens")
_CORE_METHODS = ("encode", "encode_to_tiktoken_buffer", "encode_single_token", "decode_bytes")


class TiktokenCore(Protocol):
    def encode(self, text: str, allowed_special: Set[str], /) -> list[int]: ...
    def encode_to_tiktoken_buffer(self, text: str, allowed_special: Set[str], /) -> bytes: ...
    def encode_single_token(self, token: bytes, /) -> int: ...
    def decode_bytes(self, ids: list[int], /) -> bytes: ...
    def token_byte_values(self) -> list[bytes]: ...


class Internals(NamedTuple):
    core: TiktokenCore
    pattern: str
    ranks: dict[bytes, int]
    special: dict[str, int]


def is_encoding(value: object) -> bool:
    return is_instance(value, MODULE, "Encoding")


def has_method(name: str) -> bool:
    """False for the one method that we replace and tiktoken 0.8 lacks, under that version."""
    cls = getattr(sys.modules.get(MODULE), "Encoding", None)
    return name != "encode_to_numpy" or hasattr(cls, name)


def internals_of(encoding: object) -> Internals | None:
    """None under a version of tiktoken that keeps them otherwise."""
    parts: list[Any] = [getattr(encoding, name, None) for name in _ATTRIBUTES]
    is_known = all(part is not None for part in parts)
    has_methods = all(hasattr(parts[0], name) for name in _CORE_METHODS)
    return Internals(*parts) if is_known and has_methods else None


def override_reason(encoding: object) -> str:
    """Why the encoding's ids may not be its core's, or nothing if they are."""
    for method in ("encode", "encode_ordinary"):
        if not is_stock(encoding, method, (MODULE,)):
            return f"{type(encoding).__name__} has its own {method}()"
    return ""


def bare_copy(encoding: Any) -> Any:
    """A plain `Encoding` over the same core, which does not keep the original alive."""
    from tiktoken import Encoding

    bare = object.__new__(Encoding)
    names = (*_ATTRIBUTES, "name", "special_tokens_set")
    vars(bare).update({name: getattr(encoding, name) for name in names if hasattr(encoding, name)})
    return bare
