"""A `tokenizers.Tokenizer` before version 1.0 as a reference."""

import json
import os
from collections.abc import Sequence
from itertools import compress
from typing import Any

from tokenizers import Tokenizer, models

from tokseam._base import thresholds
from tokseam._base.threads import map_texts
from tokseam._errors import InvalidInput
from tokseam._ids import pack
from tokseam._references import base, copies, signatures
from tokseam._references.panics import panics_as_errors

UNCOPYABLE = "it cannot be copied exactly, as happens when a part of it is written in Python"
_STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_FLAGS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
_TEMPLATES = {"TemplateProcessing", "BertProcessing", "RobertaProcessing", "ByteLevel"}
_MOST_AT_ONCE = 2**20  # Characters in a call. Its results take a hundred bytes for each token.
_OFF = ("", "off", "false", "f", "no", "n", "0")


class TokenizersReference(base.Reference):
    """Holds a copy of the tokenizer for each way of calling it, all over one model.

    The library keeps a call's options on the object, so threads could not share one copy.
    """

    def __init__(self, tokenizer: Any, *, split: bool, limited: bool, borrow: bool) -> None:
        """Raises if the tokenizer cannot be copied exactly."""
        self.default_split, self._shell = split, _without_vocabulary(tokenizer)
        self._added, self._model = tokenizer.get_added_tokens_decoder(), tokenizer.model
        self.spec = spec = json.loads(self._shell)
        has_limits = bool(spec["truncation"] or spec["padding"])
        if limited and has_limits:
            self.limits = base.Limits(spec["truncation"], spec["padding"])
        self.is_repeatable = not copies.is_sampled(self._model)
        described = None
        if self.is_repeatable and not borrow:  # Sampling settings would not survive a copy.
            self._model, described = copies.copy_model(tokenizer)
        self._copies: dict[tuple[bool, bool], Any] = {}
        self._plain = self._copy(split=split)
        self.source = self.new_copy(split=split, limited=limited)
        self._borrowed = signatures.model_signature_of(self._plain) if borrow else None
        self._has_changed = False
        size = self._plain.get_vocab_size(False)
        if borrow and size and self._model.id_to_token(size - 1) is None:
            raise ValueError(
                "Tokens share an id, and the fingerprint would cover only one of them."
            )

        fingerprint = signatures.known_fingerprint(tokenizer) if borrow else None
        if fingerprint is None:
            # Without limits, as they change no text's own ids.
            whole = described if described and not has_limits else self._plain.to_str()
            fingerprint = signatures.fingerprint_of(whole)
            signatures.note_fingerprint(tokenizer, fingerprint)
        self.fingerprint = fingerprint
        steps = base.flatten(spec["post_processor"], "processors")
        is_template = self.is_repeatable and all(step["type"] in _TEMPLATES for step in steps)
        self.special_ids = base.find_special_ids(self) if is_template else None

    def pipeline(self) -> base.Pipeline:
        normalizer, model = self._plain.normalizer, self._model
        return base.Pipeline(
            [
                {flag: getattr(self._added[id], flag) for flag in _FLAGS}
                for id in sorted(self._added)
            ],
            base.flatten(self.spec["normalizer"], "normalizers"),
            base.flatten(self.spec["pre_tokenizer"], "pretokenizers"),
            type(model).__name__,
            lambda: json.loads(model.__getstate__()),
            str if normalizer is None else normalizer.normalize_str,
        )

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        tokenizer = self._copy(split=split)
        # Waking the library's threads takes as long as encoding a few hundred characters.
        if len(texts) < 2 or (
            sum(map(len, texts)) > thresholds.MIN_CHARS_FOR_THREAD_POOL and not _pool_may_be_dead()
        ):
            return _encode(tokenizer, texts, special=special)
        return map_texts(
            lambda text: _encode(tokenizer, [text], special=special)[0],
            texts,
            thresholds.TOKENIZERS_CHARS_PER_THREAD,
        )

    def encode_with_limits(
        self, texts: Sequence[str], *, split: bool, special: bool
    ) -> list[bytes]:
        return _encode(self._copy(split=split, limited=True), texts, special=special)

    def ask(self, text: str, *, split: bool, special: bool) -> bytes:
        return pack(self._copy(split=split).encode(text, add_special_tokens=special).ids)

    def locate(self, text: str) -> tuple[Sequence[int], Sequence[int]] | None:
        found = self._copy(split=self.default_split).encode(text, add_special_tokens=False)
        return found.ids, [end for _, end in found.offsets]

    def serialized(self) -> str:
        return str(self._plain.to_str())

    def is_intact(self) -> bool:
        if self._borrowed and self._borrowed != signatures.model_signature_of(self._plain):
            self._has_changed = True
        return not self._has_changed

    def is_like(self, other: base.Reference) -> bool:
        # A fingerprint is not taken again for a new decoder alone.
        is_same_kind = isinstance(other, TokenizersReference) and self.spec == other.spec
        return is_same_kind and super().is_like(other)

    def new_copy(self, *, split: bool, limited: bool = False) -> Any:
        """A copy that the caller may set options on. It costs no copy of the vocabulary."""
        copy = Tokenizer.from_str(self._shell)
        copy.model = self._model
        copy.add_tokens([self._added[id] for id in sorted(self._added)])
        if copy.get_added_tokens_decoder() != self._added:  # As when their ids have gaps.
            raise ValueError("The copy differs from the tokenizer.")
        copy.encode_special_tokens = split
        if not (limited and self.limits):
            copy.no_truncation()
            copy.no_padding()
        return copy

    def _copy(self, *, split: bool, limited: bool = False) -> Any:
        copy = self._copies.get((split, limited))
        if copy is None:
            copy = self._copies[split, limited] = self.new_copy(split=split, limited=limited)
        return copy


class LiveTokenizer(base.Reference):
    """A tokenizer that cannot be copied. It is called as it stands, and nothing is reused."""

    special_ids = None
    is_repeatable = False

    def __init__(self, tokenizer: Any, obstacle: str) -> None:
        self.source, self.obstacle = tokenizer, obstacle
        self.default_split = bool(tokenizer.encode_special_tokens)
        self.fingerprint = os.urandom(32)
        if tokenizer.truncation or tokenizer.padding:
            self.limits = base.Limits(None, None)

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        if self.source.truncation or self.source.padding:
            raise InvalidInput(
                "This tokenizer cannot be copied, so its truncation and padding cannot be "
                "switched off for this call. Call its no_truncation() and no_padding() first."
            )
        return self.encode_with_limits(texts, split=split, special=special)

    def encode_with_limits(
        self, texts: Sequence[str], *, split: bool, special: bool
    ) -> list[bytes]:
        if split != self.source.encode_special_tokens:
            raise InvalidInput(
                "This tokenizer cannot be copied, so split_special_tokens cannot differ from "
                "its own encode_special_tokens. Set that instead."
            )
        if self.source.padding and len(texts) > 1:  # Rows are padded to the longest.
            return _encode(self.source, texts, special=special)
        return [pack(self.source.encode(text, add_special_tokens=special).ids) for text in texts]


def reference_for(tokenizer: Any, *, borrow: bool) -> base.Reference:
    if "encode" in vars(tokenizer):
        return LiveTokenizer(tokenizer, "it was given an encode() of its own")
    copy = copy_of(tokenizer, split=tokenizer.encode_special_tokens, limited=True, borrow=borrow)
    return copy or LiveTokenizer(tokenizer, UNCOPYABLE)


def copy_of(
    tokenizer: Any, *, split: bool, limited: bool, borrow: bool
) -> TokenizersReference | None:
    """None unless the tokenizer can be copied exactly."""
    try:
        with panics_as_errors():
            copy = TokenizersReference(tokenizer, split=bool(split), limited=limited, borrow=borrow)
            return copy if _matches_alike(tokenizer, copy) else None
    except Exception:  # The library raises nothing narrower.
        return None


def _without_vocabulary(tokenizer: Any) -> str:
    """The tokenizer.json of all but the model and the added tokens."""
    shell = Tokenizer(models.BPE())
    for stage in _STAGES:
        if (part := getattr(tokenizer, stage)) is not None:
            setattr(shell, stage, part)
    if truncation := tokenizer.truncation:
        shell.enable_truncation(**truncation)
    if padding := tokenizer.padding:
        shell.enable_padding(**padding)
    return str(shell.to_str())


def _matches_alike(tokenizer: Any, copy: TokenizersReference) -> bool:
    """A normalizer that was changed in place leaves added tokens as the old one spelled them."""
    if tokenizer.normalizer is None:
        return True
    splits = tokenizer.encode_special_tokens or copy.default_split
    for token in tokenizer.get_added_tokens_decoder().values():
        if token.normalized and not (token.special and splits):
            live = tokenizer.encode(token.content, add_special_tokens=False)
            unpadded = pack(compress(live.ids, live.attention_mask))
            if [unpadded] != copy.encode([token.content], split=copy.default_split):
                return False
    return True


def _pool_may_be_dead() -> bool:
    """Whether a batch might wait for threads that stayed behind in the parent of a fork.

    The library stops using its pool in a forked child, unless this variable tells it to go on.
    """
    return os.environ.get("TOKENIZERS_PARALLELISM", "").lower() not in _OFF


def _encode(tokenizer: Any, texts: Sequence[str], *, special: bool) -> list[bytes]:
    if len(texts) > 1 and not tokenizer.padding and sum(map(len, texts)) > _MOST_AT_ONCE:
        middle = len(texts) // 2
        halves = texts[:middle], texts[middle:]
        return [buffer for half in halves for buffer in _encode(tokenizer, half, special=special)]
    # Unlike `encode`, the batch call releases the GIL and works out no offsets.
    encodings = tokenizer.encode_batch_fast(list(texts), add_special_tokens=special)
    return [pack(encoding.ids) for encoding in encodings]
