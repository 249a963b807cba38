"""Makes a reference of a `tokenizers.Tokenizer` from version 1.0 on.

That version writes some steps of a tokenizer.json differently. They are translated here into what
earlier versions write, so that `tokseam._cuts` needs only one set of rules.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import tokenizers

from tokseam._base.digest import digest
from tokseam._ids import pack
from tokseam._references import base


class Tokenizers1Reference(base.Reference):
    """Calls a compiled tokenizer, which never changes and takes its options with each call."""

    def __init__(self, tokenizer: Any) -> None:
        self._json: str = tokenizer.to_str()
        self._compiled = tokenizer.compile()
        self.source = tokenizers.Tokenizer.from_str(self._json)
        self.fingerprint = digest("tokenizers", tokenizers.__version__, self._json)
        spec = json.loads(self._json)
        if spec["truncation"] or spec["padding"]:
            self.limits = base.Limits(spec["truncation"], spec["padding"])
        self.is_repeatable = not (spec["model"].get("dropout") or spec["model"].get("alpha"))
        self.special_ids = base.find_special_ids(self) if self.is_repeatable else None

    def pipeline(self) -> base.Pipeline:
        spec = json.loads(self._json)  # It holds the vocabulary, so it is not kept in parsed form.
        normalizers = base.flatten(spec["normalizer"], "normalizers")
        pre_tokenizers = base.flatten(spec["pre_tokenizer"], "pretokenizers")
        pre_tokenizers = list(map(_in_old_form, pre_tokenizers))
        piece_steps = _piece_normalizer_steps(spec.get("piece_normalizer"), pre_tokenizers)
        return base.Pipeline(
            added_tokens=spec["added_tokens"],
            normalizers=list(map(_in_old_form, normalizers)),
            pre_tokenizers=piece_steps + pre_tokenizers,
            model_type=spec["model"].get("type"),
            read_model=lambda: spec["model"],
            normalize=_normalize_function(spec),
        )

    def encode(self, texts: Sequence[str], *, split: bool, special: bool = False) -> list[bytes]:
        return self._encode(texts, split=split, special=special, padding=None, truncation=None)

    def encode_with_limits(
        self, texts: Sequence[str], *, split: bool, special: bool
    ) -> list[bytes]:
        return self._encode(texts, split=split, special=special)

    def decode(self, ids: list[int], *, skip_special_tokens: bool) -> str:
        return str(self._compiled.decode(ids, skip_special_tokens=skip_special_tokens))

    def _encode(
        self, texts: Sequence[str], *, split: bool, special: bool, **switched_off: None
    ) -> list[bytes]:
        """Encodes under the tokenizer's stored limits, apart from those that are passed as None."""
        encodings = self._compiled.encode_batch(
            list(texts), add_special_tokens=special, encode_special_tokens=split, **switched_off
        )
        return [pack(encoding.ids) for encoding in encodings]


def _normalize_function(spec: dict[str, Any]) -> Callable[[str], str]:
    """Returns a function that runs the tokenizer's normalizers on a text.

    The library runs a normalizer only inside a tokenizer. So this builds one with no other step,
    whose ids are the bytes of the normalized text.
    """
    if not spec["normalizer"]:
        return str
    bare: dict[str, Any] = dict.fromkeys(spec)
    bare["version"] = spec["version"]
    bare["normalizer"] = spec["normalizer"]
    bare["added_tokens"] = []
    bare["model"] = {
        "type": "BPE",
        "vocab": {f"<0x{byte:02X}>": byte for byte in range(256)},
        "merges": [],
        "byte_fallback": True,
        "byte_level": False,
    }
    compiled = tokenizers.Tokenizer.from_str(json.dumps(bare)).compile()
    return lambda text: bytes(compiled.encode(text).ids).decode()


def _in_old_form(step: dict[str, Any]) -> dict[str, Any]:
    """Returns a step as earlier versions write it: with a regex as a string, and with defaults."""
    regex = step.get("pattern", {}).get("Regex")
    if isinstance(regex, dict):
        step = step | {"pattern": {"Regex": regex["pattern"]}}
    if step["type"] == "Split":
        step = {"behavior": "Isolated", "invert": False} | step
    return step


def _piece_normalizer_steps(
    step: dict[str, Any] | None, pre_tokenizers: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Returns the pre-tokenizers that do in earlier versions what the piece normalizer does."""
    if step is None:
        return []
    if step["type"] != "Metaspace":
        return [step]
    if step["whitespace_match"] == "only_space":  # It replaces spaces, and splits nothing.
        return [step | {"split": False}]

    # It replaces other whitespace too. That has an earlier form only if a split at the
    # replacement comes next.
    split = {"pattern": {"String": step["replacement"]}, "behavior": "MergedWithNext"}
    if pre_tokenizers and split.items() <= pre_tokenizers[0].items():
        return [{"type": "WhitespaceSplit"}, step]
    # No rule knows this type, so there will be no cuts, and the user is told this name.
    return [{"type": "whitespace-replacing Metaspace"}]
