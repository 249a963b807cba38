"""A transformers tokenizer as a reference."""

import os
from collections.abc import Sequence
from typing import Any

from tokseam._base.threads import ProcessLock
from tokseam._hooks import transformers as hooks
from tokseam._ids import pack
from tokseam._references import base, copies, tokenizers


class TransformersReference(base.Reference):
    """A tokenizer that only hands text to its backend, which is what gets analysed and called."""

    def __init__(
        self, tokenizer: hooks.PretrainedTokenizer, backend: tokenizers.TokenizersReference
    ) -> None:
        self.backend = backend
        self.source = hooks.copy_over(tokenizer, backend.source)
        self.default_split, self.is_repeatable = backend.default_split, backend.is_repeatable
        self.fingerprint, self.special_ids = backend.fingerprint, backend.special_ids
        self._unpatched: dict[bool, hooks.PretrainedTokenizer] = {}

    def pipeline(self) -> base.Pipeline:
        return self.backend.pipeline()

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        return self.backend.encode(texts, split=split, special=special)

    def ask(self, text: str, *, split: bool, special: bool) -> bytes:
        if split not in self._unpatched:  # A call leaves this option on the backend.
            self._unpatched[split] = hooks.unpatched(
                self.source, self.backend.new_copy(split=split)
            )
        options = {"add_special_tokens": special, "split_special_tokens": split, "verbose": False}
        return pack(self._unpatched[split].encode(text, **options))

    def locate(self, text: str) -> tuple[Sequence[int], Sequence[int]] | None:
        return self.backend.locate(text)

    def serialized(self) -> str:
        return self.backend.serialized()

    def is_intact(self) -> bool:
        return self.backend.is_intact()

    def is_like(self, other: base.Reference) -> bool:
        if not isinstance(other, TransformersReference) or not self.backend.is_like(other.backend):
            return False
        try:
            has_same_settings = hooks.settings_of(self.source) == hooks.settings_of(other.source)
        except Exception:  # An attribute that an app put there may compare in any way.
            return False
        return has_same_settings and super().is_like(other)


class OpaqueTokenizer(base.Reference):
    """A tokenizer with encoding code of its own, which is called as the user would call it."""

    special_ids = None

    def __init__(self, tokenizer: Any, obstacle: str) -> None:
        self.obstacle = obstacle
        try:
            self.source = copies.deepcopy(tokenizer, tokenizer)
        except Exception:  # Whatever its parts raise. Uncopied, it may change under us.
            self.source, self.is_repeatable = tokenizer, False
        self.default_split = bool(getattr(tokenizer, "split_special_tokens", False))
        # Code cannot be fingerprinted, so no other instance trusts the ids of this one.
        self.fingerprint = os.urandom(32)
        self._lock = ProcessLock()  # Calls set options on the object.
        sampling = (getattr(tokenizer, "sp_model_kwargs", None) or {}).get("enable_sampling")
        if sampling or copies.is_sampled(getattr(hooks.backend_of(tokenizer), "model", None)):
            self.is_repeatable = False
        if "encode_batch" in getattr(hooks.backend_of(tokenizer), "__dict__", ()):
            self.source, self.is_repeatable = tokenizer, False  # A copy would lose that method.

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        options = {"add_special_tokens": special, "verbose": False}
        if split != self.default_split:  # Not every class takes this option.
            options["split_special_tokens"] = split
        with self._lock():
            return [pack(self.source.encode(text, **options)) for text in texts]


def reference_for(tokenizer: Any, *, borrow: bool) -> base.Reference:
    if obstacle := hooks.override_reason(tokenizer):
        return OpaqueTokenizer(tokenizer, obstacle)
    split = tokenizer.split_special_tokens
    backend = tokenizers.copy_of(
        hooks.backend_of(tokenizer), split=split, limited=False, borrow=borrow
    )
    if backend is None:
        return OpaqueTokenizer(tokenizer, tokenizers.UNCOPYABLE)
    return TransformersReference(tokenizer, backend)
