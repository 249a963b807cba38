"""A `tokenizers.Tokenizer` from version 1.0 on as a reference."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import tokenizers

from tokseam._base.digest import digest
from tokseam._ids import pack
from tokseam._references import base


class Tokenizers1Reference(base.Reference):
    """A compiled tokenizer never changes, and takes its options with each call."""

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
        spec = json.loads(self._json)
        steps = [_respell(step) for step in base.flatten(spec["pre_tokenizer"], "pretokenizers")]
        return base.Pipeline(
            spec["added_tokens"],
            [_respell(step) for step in base.flatten(spec["normalizer"], "normalizers")],
            _piece_steps(spec.get("piece_normalizer"), steps) + steps,
            spec["model"].get("type"),
            lambda: spec["model"],
            _normalizer(spec) if spec["normalizer"] else str,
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
        self, texts: Sequence[str], *, split: bool, special: bool, **off: None
    ) -> list[bytes]:
        encodings = self._compiled.encode_batch(
            list(texts), add_special_tokens=special, encode_special_tokens=split, **off
        )
        return [pack(encoding.ids) for encoding in encodings]


def _normalizer(spec: dict[str, Any]) -> Callable[[str], str]:
    """The library runs a normalizer only inside a tokenizer, so make one whose ids are bytes."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True}
    kept = {"version": spec["version"], "normalizer": spec["normalizer"], "added_tokens": []}
    bare = dict.fromkeys(spec) | kept | {"model": model | {"byte_level": False}}
    compiled = tokenizers.Tokenizer.from_str(json.dumps(bare)).compile()
    return lambda text: bytes(compiled.encode(text).ids).decode()


def _respell(step: dict[str, Any]) -> dict[str, Any]:
    """A step as earlier versions write it."""
    regex = step.get("pattern", {}).get("Regex")
    if isinstance(regex, dict):
        step = step | {"pattern": {"Regex": regex["pattern"]}}
    return {"behavior": "Isolated", "invert": False} | step if step["type"] == "Split" else step


def _piece_steps(step: dict[str, Any] | None, later: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The piece normalizer, as the pre-tokenizers that do the same in earlier versions."""
    if step is None or step["type"] != "Metaspace":
        return [step] if step else []
    if step["whitespace_match"] == "only_space":
        return [step | {"split": False}]
    splits = {"pattern": {"String": step["replacement"]}, "behavior": "MergedWithNext"}
    if later and splits.items() <= later[0].items():
        return [{"type": "WhitespaceSplit"}, step]
    return [{"type": "whitespace-replacing Metaspace"}]
