"""Makes a reference of a transformers tokenizer.

Most such tokenizers only hand text to their *backend*, a `tokenizers.Tokenizer`. The backend is
then analysed and called directly. Any other is a black box, of which only whole texts are reused.
"""

import os
from collections.abc import Sequence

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
        self.source = hooks.copy_with_backend(tokenizer, backend.source)
        self.default_split = backend.default_split
        self.is_repeatable = backend.is_repeatable
        self.fingerprint = backend.fingerprint
        self.special_ids = backend.special_ids
        # The copies that `encode_as_user` calls, by `split`. They go round what `install` has
        # patched, or `verify` would compare tokseam with itself.
        self._unpatched: dict[bool, hooks.PretrainedTokenizer] = {}

    def pipeline(self) -> base.Pipeline:
        return self.backend.pipeline()

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        return self.backend.encode(texts, split=split, special=special)

    def encode_as_user(self, text: str, *, split: bool, special: bool) -> bytes:
        if split not in self._unpatched:  # A call leaves this option on the backend.
            backend = self.backend.new_copy(split=split)
            self._unpatched[split] = hooks.unpatched(self.source, backend)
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

    def __init__(self, tokenizer: hooks.PretrainedTokenizer, obstacle: str) -> None:
        self.obstacle = obstacle
        self.default_split = bool(getattr(tokenizer, "split_special_tokens", False))
        # Code cannot be fingerprinted, so no other instance trusts the ids of this one.
        self.fingerprint = os.urandom(32)
        self._lock = ProcessLock()  # Calls set options on the object.

        copy = _exact_copy(tokenizer)
        if copy is None:  # The user's own object may change under us.
            self.source = tokenizer
            self.is_repeatable = False
        else:
            self.source = copy
            self.is_repeatable = not _is_sampled(tokenizer)

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        options = {"add_special_tokens": special, "verbose": False}
        if split != self.default_split:  # Not every class takes this option.
            options["split_special_tokens"] = split
        with self._lock():
            return [pack(self.source.encode(text, **options)) for text in texts]


def reference_for(tokenizer: hooks.PretrainedTokenizer, *, borrow: bool) -> base.Reference:
    """Returns a reference over the tokenizer's backend if that alone decides the ids."""
    obstacle = hooks.override_reason(tokenizer)
    if obstacle:
        return OpaqueTokenizer(tokenizer, obstacle)
    # Any truncation or padding on the backend is only what transformers' last call left there.
    backend = tokenizers.copy_of(
        hooks.backend_of(tokenizer),
        split=tokenizer.split_special_tokens,
        limited=False,
        borrow=borrow,
    )
    if backend is None:
        return OpaqueTokenizer(tokenizer, tokenizers.UNCOPYABLE)
    return TransformersReference(tokenizer, backend)


def _exact_copy(tokenizer: hooks.PretrainedTokenizer) -> hooks.PretrainedTokenizer | None:
    """Returns a deep copy that encodes as the tokenizer does, or None if there can be none."""
    if "encode_batch" in getattr(hooks.backend_of(tokenizer), "__dict__", ()):
        return None  # A copy of the backend would lose that method.
    try:
        return copies.deepcopy(tokenizer, tokenizer)
    except Exception:  # Its parts may raise anything.
        return None


def _is_sampled(tokenizer: hooks.PretrainedTokenizer) -> bool:
    """Tells whether the tokenizer picks ids at random, in SentencePiece or in its backend."""
    sentencepiece_options = getattr(tokenizer, "sp_model_kwargs", None) or {}
    if sentencepiece_options.get("enable_sampling"):
        return True
    return copies.is_sampled(getattr(hooks.backend_of(tokenizer), "model", None))
