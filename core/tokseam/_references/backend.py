"""A `tokenizers.Tokenizer` before version 1.0 as a reference."""

import json
import os
import re
from collections.abc import Sequence
from itertools import compress
from typing import Any

import tokenizers

from tokseam._errors import InvalidInput
from tokseam._ids import pack
from tokseam._references import base, copies

_ESCAPE_OR_CLASS = re.compile(r"\\[pP]\{\w+\}|\\.|\[(?:\\.|[^\]\\])*\]")
_TEMPLATES = {"TemplateProcessing", "BertProcessing", "RobertaProcessing", "ByteLevel"}


class Backend(base.Reference):
    """Holds a copy for each way of calling, as the library keeps call options on the object."""

    def __init__(self, tokenizer: Any, split: bool, *, limited: bool) -> None:
        """Raises if the tokenizer has parts written in Python, which cannot be copied."""
        self._json: str = tokenizer.to_str()
        self.default_split = split
        if limited and (tokenizer.truncation or tokenizer.padding):
            spec = json.loads(self._json)
            self.limits = base.Limits(spec["truncation"], spec["padding"])
        self._copies: dict[tuple[bool, bool], Any] = {}
        plain = self._copy(self.default_split, False)
        self.source = self._copy(self.default_split, self.limits is not None)
        # Without limits, as they change no text's own ids.
        described = plain.to_str() if tokenizer.truncation or tokenizer.padding else self._json
        self.fingerprint = base.digest("tokenizers", tokenizers.__version__, described)
        if _has_disputed_pattern(plain):
            self.fingerprint = base.digest(self.fingerprint, "never from the fast engine")
        model = tokenizer.model
        self.repeatable = not (getattr(model, "dropout", None) or getattr(model, "alpha", None))
        if not self.repeatable:
            plain.model = self.source.model = model  # Sampling settings are not all serialized.
        processor = plain.post_processor
        steps = base.flatten(processor and json.loads(processor.__getstate__()), "processors")
        known = self.repeatable and all(step["type"] in _TEMPLATES for step in steps)
        self.frame = base.find_frame(self) if known else None

    def pipeline(self) -> base.Pipeline:
        spec = json.loads(self._json)
        normalizer = self.source.normalizer
        return base.Pipeline(
            spec["added_tokens"],
            base.flatten(spec["normalizer"], "normalizers"),
            base.flatten(spec["pre_tokenizer"], "pretokenizers"),
            spec["model"],
            str if normalizer is None else normalizer.normalize_str,
        )

    def encode(self, texts: Sequence[str], split: bool, framed: bool = False) -> list[bytes]:
        return _encode(self._copy(split, False), texts, framed)

    def encode_limited(self, texts: Sequence[str], split: bool, framed: bool) -> list[bytes]:
        return _encode(self._copy(split, self.limits is not None), texts, framed)

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return str(self.source.decode(ids, skip_special_tokens=skip_special_tokens))

    def serialized(self) -> str:
        return self._json

    def _copy(self, split: bool, limited: bool) -> Any:
        copy = self._copies.get((split, limited))
        if copy is None:
            copy = copies.from_json(self._json)
            # Reading also renumbers added tokens whose ids have gaps, for one.
            if not self._copies and copy.to_str() != self._json:
                raise ValueError("The copy differs from the tokenizer.")
            copy.encode_special_tokens = split
            if not limited:
                copy.no_truncation()
                copy.no_padding()
            copy = self._copies.setdefault((split, limited), copy)
        return copy


class LiveBackend(base.Reference):
    """A tokenizer that cannot be copied. It is called as it stands, and nothing is reused."""

    frame = None
    repeatable = False
    opaque = "it cannot be copied exactly, as happens when a part of it is written in Python"

    def __init__(self, tokenizer: Any) -> None:
        self.source = tokenizer
        self.default_split = bool(tokenizer.encode_special_tokens)
        self.fingerprint = os.urandom(32)
        if tokenizer.truncation or tokenizer.padding:
            self.limits = base.Limits(None, None)

    def pipeline(self) -> None:
        return None

    def encode(self, texts: Sequence[str], split: bool, framed: bool = False) -> list[bytes]:
        if self.source.truncation or self.source.padding:
            raise InvalidInput(
                "This tokenizer cannot be copied, so its truncation and padding cannot be "
                "switched off for this call. Call its no_truncation() and no_padding() first."
            )
        return self.encode_limited(texts, split, framed)

    def encode_limited(self, texts: Sequence[str], split: bool, framed: bool) -> list[bytes]:
        if split != self.source.encode_special_tokens:
            raise InvalidInput(
                "This tokenizer cannot be copied, so split_special_tokens cannot differ from "
                "its own encode_special_tokens. Set that instead."
            )
        return _encode(self.source, texts, framed)

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return str(self.source.decode(ids, skip_special_tokens=skip_special_tokens))


def copy_of(tokenizer: Any, split: bool, *, limited: bool) -> Backend | None:
    """None unless the tokenizer survives being written out and read back."""
    try:
        copy = Backend(tokenizer, bool(split), limited=limited)
        same = _matches_alike(tokenizer, copy)
    except Exception:  # The library raises nothing narrower.
        return None
    return copy if same else None


def _matches_alike(tokenizer: Any, copy: Backend) -> bool:
    """A normalizer that was changed in place leaves added tokens as the old one spelled them."""
    split = bool(tokenizer.encode_special_tokens)
    texts = [
        token.content
        for token in tokenizer.get_added_tokens_decoder().values()
        if token.normalized and not (token.special and (split or copy.default_split))
    ]
    if tokenizer.normalizer is None or not texts:
        return True
    live = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    unpadded = [pack(compress(row.ids, row.attention_mask)) for row in live]
    return unpadded == copy.encode(texts, copy.default_split)


def _has_disputed_pattern(tokenizer: Any) -> bool:
    """Whether a pattern holds `{m,n}+` or `$`, which fastokens reads otherwise than tokenizers.

    A store may hold fastokens' ids for such a tokenizer, under its plain fingerprint.
    """
    stage = tokenizer.pre_tokenizer
    steps = base.flatten(stage and json.loads(stage.__getstate__()), "pretokenizers")
    patterns = (step.get("pattern", {}).get("Regex", "") for step in steps)
    syntax = "".join(_ESCAPE_OR_CLASS.sub("x", pattern) for pattern in patterns)
    return "}+" in syntax or "$" in syntax


def _encode(tokenizer: Any, texts: Sequence[str], framed: bool) -> list[bytes]:
    # Unlike `encode`, the batch call releases the GIL and works out no offsets.
    encodings = tokenizer.encode_batch_fast(list(texts), add_special_tokens=framed)
    return [pack(encoding.ids) for encoding in encodings]
