"""A transformers tokenizer as a reference."""

import copy
import os
import threading
from collections.abc import Sequence
from typing import Any

from tokseam._ids import pack
from tokseam._references import backend, base, copies

# A class that defines one of these may change the text or the ids outside the pipeline.
_ENCODING = ("__call__", "encode", "_encode_plus", "tokenize", "_convert_encoding")
_STOCK = ("transformers.tokenization_utils_base", "transformers.tokenization_utils_tokenizers")


class Pretrained(base.Reference):
    """One that only hands text to its backend, which is then what gets analysed and called."""

    def __init__(self, tokenizer: Any, inner: backend.Backend) -> None:
        self._inner = inner
        # The source shares our backend, to save a copy of the vocabulary. A call sets its options
        # on that backend, so it may only ever be called with the default ones.
        self.source = copy.deepcopy(tokenizer, {id(tokenizer.backend_tokenizer): inner.source})
        self.default_split = bool(tokenizer.split_special_tokens)
        self.fingerprint, self.frame = inner.fingerprint, inner.frame
        self.repeatable = inner.repeatable

    def pipeline(self) -> base.Pipeline:
        return self._inner.pipeline()

    def encode(self, texts: Sequence[str], split: bool, framed: bool = False) -> list[bytes]:
        return self._inner.encode(texts, split, framed)

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return str(self.source.decode(ids, skip_special_tokens=skip_special_tokens))

    def serialized(self) -> str:
        return self._inner.serialized()


class Opaque(base.Reference):
    """One with encoding code of its own, which is called as the user would call it."""

    frame = None

    def __init__(self, tokenizer: Any, why: str) -> None:
        self.opaque = why
        try:
            self.source = copies.deepcopy(tokenizer, tokenizer)
        except Exception:  # Whatever its parts raise. Uncopied, it may change under us.
            self.source, self.repeatable = tokenizer, False
        self.default_split = bool(getattr(tokenizer, "split_special_tokens", False))
        # Code cannot be fingerprinted, so no other instance trusts the ids of this one.
        self.fingerprint = os.urandom(32)
        self._locks: dict[int, threading.Lock] = {}
        model = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
        sampling = (getattr(tokenizer, "sp_model_kwargs", None) or {}).get("enable_sampling")
        if sampling or getattr(model, "dropout", None) or getattr(model, "alpha", None):
            self.repeatable = False

    def pipeline(self) -> None:
        return None

    def encode(self, texts: Sequence[str], split: bool, framed: bool = False) -> list[bytes]:
        options = {"add_special_tokens": framed, "verbose": False}
        if split != self.default_split:  # Not every class takes this option.
            options["split_special_tokens"] = split
        # Calls set options on the object. A lock for each process survives a fork in mid-call.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            return [pack(self.source.encode(text, **options)) for text in texts]

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return str(self.source.decode(ids, skip_special_tokens=skip_special_tokens))


def snapshot(tokenizer: Any) -> base.Reference:
    why = own_encoding(tokenizer)
    if why:
        return Opaque(tokenizer, why)
    inner = backend.copy_of(
        tokenizer.backend_tokenizer, tokenizer.split_special_tokens, limited=False
    )
    if inner is None:
        return Opaque(tokenizer, backend.LiveBackend.opaque)
    return Pretrained(tokenizer, inner)


def own_encoding(tokenizer: Any) -> str:
    """Why the tokenizer's ids may not be its backend's, or nothing if they are."""
    name = type(tokenizer).__name__
    if not getattr(tokenizer, "is_fast", False) or not hasattr(tokenizer, "backend_tokenizer"):
        return f"{name} has no backend from the tokenizers library"
    for method in _ENCODING:
        owners = [cls.__module__ for cls in type(tokenizer).__mro__ if method in vars(cls)]
        foreign = [o for o in owners if o not in _STOCK and not o.startswith("tokseam.")]
        if foreign or method in vars(tokenizer):
            return f"{name} has its own {method}()"
    if hasattr(tokenizer, "_switch_to_input_mode") and any(
        "_switch_to_input_mode" in vars(cls) and cls.__module__ not in _STOCK
        for cls in type(tokenizer).__mro__
    ):
        return f"{name} changes its special tokens between calls"
    return ""
