"""The fast engine: fastokens, behind a guard that hands it only text on which it is known right."""

import json
import re
import sys
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise

from tokseam._errors import require
from tokseam._ids import WIDTH
from tokseam._references.base import Pipeline, Reference
from tokseam._segments import fast_patterns
from tokseam._segments.pieces import Encode
from tokseam._segments.stats import Tally
from tokseam._segments.trials import trial_texts

# Regex engines give up on very long matches, each at its own length.
_LONGEST = 16_384
# Two that Unicode has reclassified, and the long s, which only tokenizers folds to "s" in "'s".
_DISPUTED = "\u180e\u166d\u017f"
# Symbols and emoji added since Unicode 3.2, on which the exactness campaign's sweep finds no fault.
_SYMBOLS = ((0x20A0, 0x20BF), (0x2300, 0x23FF), (0x2600, 0x27BF), (0x2B00, 0x2B73),
            (0x1F1E6, 0x1F1FF), (0x1F300, 0x1F6D7), (0x1F7E0, 0x1F7EB), (0x1F90C, 0x1F9FF),
            (0x1FA70, 0x1FA7C), (0x1FA80, 0x1FA88), (0x1FA90, 0x1FABD), (0x1FAD0, 0x1FADB),
            (0x1FAE0, 0x1FAE8), (0x1FAF0, 0x1FAF8))  # fmt: skip


class Declined(Exception):
    """The fast engine does not admit this tokenizer. The message says why."""


class Fast:
    def __init__(self, reference: Reference, pipeline: Pipeline, tally: Tally) -> None:
        fastokens = require("fastokens", "fast")
        serialized = reference.serialized()
        if serialized is None:
            raise Declined(
                "it admits only tokenizers with a tokenizer.json from before version 1.0"
            )
        _check_pipeline(pipeline)
        spec = json.loads(serialized)
        spec.update(normalizer=None, post_processor=None, truncation=None, padding=None)
        try:
            self._engine = fastokens.Tokenizer.from_json_str(json.dumps(spec))
        except Exception as error:
            raise Declined(f"fastokens cannot load it ({error})") from error
        self._reference, self._tally = reference, tally
        self._composes = bool(pipeline.normalizers)
        self._tokens = [token["content"] for token in pipeline.added_tokens]
        self._suspects = _suspects(pipeline)
        self._verified = _verified().fullmatch

    def encoder(self, split: bool) -> Encode:
        """Raises `Declined` unless it agrees with the reference on trials and each added token."""
        probes = trial_texts()
        probes += [f"a {token}{token} b{token}\n" for token in self._tokens]
        probes = list(filter(self.admits, probes))
        if self._flat(probes, split) != self._reference.encode(probes, split):
            raise Declined("it gave other ids than the reference on a trial text")
        return lambda texts: self._encode(texts, split)

    def admits(self, text: str) -> bool:
        if len(text) > _LONGEST or any(map(text.__contains__, self._suspects)):
            return False
        if text.isascii():
            return True
        if not self._verified(text):
            return False
        return not self._composes or unicodedata.is_normalized("NFC", text)

    def _encode(self, texts: Sequence[str], split: bool) -> list[bytes]:
        # A turn's few pieces are quicker to check as one, and none is doubtful if that is not.
        if len(texts) < 8 and self.admits("\n".join(texts)):
            return self._flat(texts, split)
        admitted = list(map(self.admits, texts))
        if all(admitted):
            return self._flat(texts, split)
        refused = [text for text, good in zip(texts, admitted, strict=True) if not good]
        self._tally.fallbacks += len(refused)
        slow = iter(self._reference.encode(refused, split))
        fast = iter(self._flat([t for t, good in zip(texts, admitted, strict=True) if good], split))
        return [next(fast if good else slow) for good in admitted]

    def _flat(self, texts: Sequence[str], split: bool) -> list[bytes]:
        try:
            ids, offsets = self._engine.encode_batch_flat(texts, False, split)
        except Exception:  # Such as a limit of its regex engine.
            self._tally.fallbacks += len(texts)
            return self._reference.encode(texts, split)
        return [ids[a * WIDTH : b * WIDTH] for a, b in pairwise(memoryview(offsets).cast("Q"))]


def _check_pipeline(pipeline: Pipeline) -> None:
    steps, model = pipeline.pre_tokenizers, pipeline.model
    if model.get("type") != "BPE" or not steps or steps[-1]["type"] != "ByteLevel":
        raise Declined("it admits only byte-level BPE")
    if any(step["type"] != "NFC" for step in pipeline.normalizers):
        raise Declined("it admits no normalizer but NFC")
    if steps[-1].get("add_prefix_space") or not all(map(fast_patterns.is_admitted, steps[:-1])):
        raise Declined("its pre-tokenizer is not one on which the two are known to agree")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise Declined("it admits no BPE model with word prefixes or suffixes")
    if sys.byteorder != "little":
        raise Declined("it runs only on little-endian machines")


def _suspects(pipeline: Pipeline) -> list[str]:
    """Added tokens whose matches depend on more than their text: on flags, or on their rivals."""
    contents = {token["content"] for token in pipeline.added_tokens}
    openings = {content[:end] for content in contents for end in range(1, len(content) + 1)}

    def overlaps(content: str) -> bool:
        for start in range(len(content)):
            for end in range(start + 1, len(content) + 1):
                part = content[start:end]
                if part not in openings:
                    break
                if part != content and (part in contents or end == len(content)):
                    return True
        return False

    suspects = []
    for token in pipeline.added_tokens:
        content, normalized = token["content"], pipeline.normalize(token["content"])
        flagged = token["lstrip"] or token["rstrip"] or token["single_word"]
        if flagged or normalized != content or overlaps(content):
            suspects += [content, normalized]
    return sorted(set(suspects))


@cache
def _verified() -> "re.Pattern[str]":
    """Matches characters whose class is the same in both libraries' versions of Unicode."""
    old = unicodedata.ucd_3_2_0.category
    ranges = list(_SYMBOLS)
    start = 0
    for good, members in groupby(
        old(char) not in ("Cn", "Cs") and char not in _DISPUTED for char in map(chr, range(0x10000))
    ):
        count = len(list(members))
        if good:
            ranges.append((start, start + count - 1))
        start += count
    ranges.append((0x20000, 0x2A6D6))  # The rarer Han characters of Unicode 3.2.
    return re.compile("[" + "".join(rf"\U{low:08x}-\U{high:08x}" for low, high in ranges) + "]*")
