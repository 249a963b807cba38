"""Makes a reference of a `tokenizers.Tokenizer` from before version 1.0.

Such a tokenizer can be changed at any time, so the reference works on copies. Nearly all of a
tokenizer's size is its model, which copies can share. A copy is put together from three parts: that
model, the added tokens, and the *shell*, which is a tokenizer.json of everything else.
"""

import json
import os
from collections.abc import Sequence
from itertools import compress

from tokenizers import Tokenizer, models

from tokseam._base import thresholds
from tokseam._base.threads import map_texts
from tokseam._errors import InvalidInput
from tokseam._hooks.tokenizers import TokenizersTokenizer
from tokseam._ids import pack
from tokseam._references import base, copies, signatures
from tokseam._references.panics import panics_as_errors

UNCOPYABLE = "it cannot be copied exactly, as happens when a part of it is written in Python"
_STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_ADDED_TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
# The post-processors that add the same ids to every text, or none.
_TEMPLATES = {"TemplateProcessing", "BertProcessing", "RobertaProcessing", "ByteLevel"}
_MAX_CHARS_PER_CALL = 2**20  # The library's results take a hundred bytes for each token.
_OFF = ("", "off", "false", "f", "no", "n", "0")  # What the library takes for false in a variable.


class TokenizersReference(base.Reference):
    """Holds a copy of the tokenizer for each way of calling it, all over one model.

    The library keeps a call's options on the object, so threads could not share one copy. The
    constructor raises if the tokenizer cannot be copied exactly, so make one with `copy_of`.

    Args:
        split: The default for `split_special_tokens`.
        limited: Whether the tokenizer's truncation and padding are kept, as its `limits`.
        borrow: Whether to share the tokenizer's own model instead of copying it.
    """

    def __init__(
        self, tokenizer: TokenizersTokenizer, *, split: bool, limited: bool, borrow: bool
    ) -> None:
        self.default_split = split
        self._shell = _shell_of(tokenizer)
        self._added = tokenizer.get_added_tokens_decoder()
        self._model = tokenizer.model
        self.spec = json.loads(self._shell)
        has_limits = bool(self.spec["truncation"] or self.spec["padding"])
        if limited and has_limits:
            self.limits = base.Limits(self.spec["truncation"], self.spec["padding"])

        self.is_repeatable = not copies.is_sampled(self._model)
        serialized = None
        if self.is_repeatable and not borrow:  # Sampling settings would not survive a copy.
            self._model, serialized = copies.copy_model(tokenizer)
        self._copies: dict[tuple[bool, bool], TokenizersTokenizer] = {}  # By `split` and `limited`.
        self._plain = self._copy(split=split)
        # Users can reach `source` and set options on it, so it is none of the copies that encode.
        self.source = self.new_copy(split=split, limited=limited)

        self._borrowed_signature = None
        self._has_changed = False
        if borrow:
            self._borrowed_signature = signatures.model_signature_of(self._plain)
            self._check_ids_are_distinct()

        fingerprint = signatures.known_fingerprint(tokenizer) if borrow else None
        if fingerprint is None:
            # The fingerprint leaves out the limits, as they change no text's own ids.
            if serialized is None or has_limits:
                serialized = self._plain.to_str()
            fingerprint = signatures.fingerprint_of(serialized)
            signatures.note_fingerprint(tokenizer, fingerprint)
        self.fingerprint = fingerprint
        self.special_ids = self._find_special_ids()

    def pipeline(self) -> base.Pipeline:
        model = self._model
        normalizer = self._plain.normalizer
        return base.Pipeline(
            added_tokens=[
                {field: getattr(self._added[id], field) for field in _ADDED_TOKEN_FIELDS}
                for id in sorted(self._added)
            ],
            normalizers=base.flatten(self.spec["normalizer"], "normalizers"),
            pre_tokenizers=base.flatten(self.spec["pre_tokenizer"], "pretokenizers"),
            model_type=type(model).__name__,
            read_model=lambda: json.loads(model.__getstate__()),
            normalize=str if normalizer is None else normalizer.normalize_str,
        )

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        tokenizer = self._copy(split=split)
        if len(texts) < 2:
            return _encode(tokenizer, texts, special=special)
        # A batch goes to the library's threads, and waking those takes as long as encoding a few
        # hundred characters. Without them, each text is a call of its own.
        repays_pool = sum(map(len, texts)) > thresholds.MIN_CHARS_FOR_THREAD_POOL
        if repays_pool and not _pool_may_be_dead():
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

    def encode_as_user(self, text: str, *, split: bool, special: bool) -> bytes:
        return pack(self._copy(split=split).encode(text, add_special_tokens=special).ids)

    def locate(self, text: str) -> tuple[Sequence[int], Sequence[int]] | None:
        found = self._copy(split=self.default_split).encode(text, add_special_tokens=False)
        return found.ids, [end for _, end in found.offsets]

    def serialized(self) -> str:
        return self._plain.to_str()

    def is_intact(self) -> bool:
        # A change counts even once it is undone, as ids may have been cached in between.
        borrowed = self._borrowed_signature
        if borrowed and borrowed != signatures.model_signature_of(self._plain):
            self._has_changed = True
        return not self._has_changed

    def is_like(self, other: base.Reference) -> bool:
        # Compare the shells too, as a fingerprint is not taken again for a new decoder alone.
        is_same_kind = isinstance(other, TokenizersReference) and self.spec == other.spec
        return is_same_kind and super().is_like(other)

    def new_copy(self, *, split: bool, limited: bool = False) -> TokenizersTokenizer:
        """Returns a copy that the caller may set options on. It shares the vocabulary."""
        copy: TokenizersTokenizer = Tokenizer.from_str(self._shell)
        copy.model = self._model
        copy.add_tokens([self._added[id] for id in sorted(self._added)])
        if copy.get_added_tokens_decoder() != self._added:  # As when their ids have gaps.
            raise ValueError("The copy differs from the tokenizer.")
        copy.encode_special_tokens = split
        if not (limited and self.limits):
            copy.no_truncation()
            copy.no_padding()
        return copy

    def _copy(self, *, split: bool, limited: bool = False) -> TokenizersTokenizer:
        """Returns the copy that all calls with these options share. It must not be changed."""
        copy = self._copies.get((split, limited))
        if copy is None:
            copy = self._copies[split, limited] = self.new_copy(split=split, limited=limited)
        return copy

    def _check_ids_are_distinct(self) -> None:
        """Raises if tokens share an id, which shows in that the last id is then unused."""
        size = self._plain.get_vocab_size(with_added_tokens=False)
        if size and self._model.id_to_token(size - 1) is None:
            raise ValueError(
                "Tokens share an id, and the fingerprint would cover only one of them."
            )

    def _find_special_ids(self) -> base.SpecialIds | None:
        steps = base.flatten(self.spec["post_processor"], "processors")
        is_template = all(step["type"] in _TEMPLATES for step in steps)
        if self.is_repeatable and is_template:
            return base.find_special_ids(self)
        return None


class LiveTokenizer(base.Reference):
    """A tokenizer that cannot be copied. It is called as it stands, and nothing is reused."""

    special_ids = None
    is_repeatable = False

    def __init__(self, tokenizer: TokenizersTokenizer, obstacle: str) -> None:
        self.source = tokenizer
        self.obstacle = obstacle
        self.default_split = bool(tokenizer.encode_special_tokens)
        self.fingerprint = os.urandom(32)
        if tokenizer.truncation or tokenizer.padding:
            # This only says that there are limits. The tokenizer applies them itself.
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


def reference_for(tokenizer: TokenizersTokenizer, *, borrow: bool) -> base.Reference:
    """Returns a reference over a copy of the tokenizer or, failing that, over the original."""
    if "encode" in vars(tokenizer):
        return LiveTokenizer(tokenizer, "it was given an encode() of its own")
    copy = copy_of(tokenizer, split=tokenizer.encode_special_tokens, limited=True, borrow=borrow)
    if copy is None:
        return LiveTokenizer(tokenizer, UNCOPYABLE)
    return copy


def copy_of(
    tokenizer: TokenizersTokenizer, *, split: bool, limited: bool, borrow: bool
) -> TokenizersReference | None:
    """Returns a `TokenizersReference`, or None if the tokenizer cannot be copied exactly."""
    try:
        with panics_as_errors():
            copy = TokenizersReference(tokenizer, split=bool(split), limited=limited, borrow=borrow)
            return copy if _added_tokens_match_alike(tokenizer, copy) else None
    except Exception:  # The library raises nothing narrower.
        return None


def _shell_of(tokenizer: TokenizersTokenizer) -> str:
    """Returns the tokenizer.json of all but the model and the added tokens."""
    shell = Tokenizer(models.BPE())
    for stage in _STAGES:
        part = getattr(tokenizer, stage)
        if part is not None:
            setattr(shell, stage, part)
    truncation, padding = tokenizer.truncation, tokenizer.padding
    if truncation:
        shell.enable_truncation(**truncation)
    if padding:
        shell.enable_padding(**padding)
    return str(shell.to_str())


def _added_tokens_match_alike(tokenizer: TokenizersTokenizer, copy: TokenizersReference) -> bool:
    """Tells whether the tokenizer and its copy give the same ids for each normalized added token.

    The library normalizes such a token once, as it is added. If the normalizer was changed in place
    after that, the original still looks for the old form, and the copy for the new one.
    """
    if tokenizer.normalizer is None:
        return True
    splits_special = tokenizer.encode_special_tokens or copy.default_split
    for token in tokenizer.get_added_tokens_decoder().values():
        is_split = token.special and splits_special  # At least one of the two does not look for it.
        if not token.normalized or is_split:
            continue
        original = tokenizer.encode(token.content, add_special_tokens=False)
        unpadded = pack(compress(original.ids, original.attention_mask))
        if [unpadded] != copy.encode([token.content], split=copy.default_split):
            return False
    return True


def _pool_may_be_dead() -> bool:
    """Tells whether a batch might wait for threads that stayed behind in the parent of a fork.

    The library stops using its pool in a forked child, unless this variable tells it to go on.
    """
    return os.environ.get("TOKENIZERS_PARALLELISM", "").lower() not in _OFF


def _encode(tokenizer: TokenizersTokenizer, texts: Sequence[str], *, special: bool) -> list[bytes]:
    """Encodes a batch, and halves a large one so that the library's results stay small."""
    can_be_halved = len(texts) > 1 and not tokenizer.padding  # Rows are padded to the longest.
    if can_be_halved and sum(map(len, texts)) > _MAX_CHARS_PER_CALL:
        middle = len(texts) // 2
        halves = texts[:middle], texts[middle:]
        return [buffer for half in halves for buffer in _encode(tokenizer, half, special=special)]
    # Unlike `encode`, the batch call releases the GIL and works out no offsets.
    encodings = tokenizer.encode_batch_fast(list(texts), add_special_tokens=special)
    return [pack(encoding.ids) for encoding in encodings]
