"""The fast engine: fastokens, behind a guard that hands it only text on which it is known right."""

import json
import re
import sys
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import compress, groupby, pairwise

from tokseam._checks import require
from tokseam._counters import Counters
from tokseam._engine import fast_patterns
from tokseam._engine.pieces import Encode
from tokseam._engine.trials import trial_texts
from tokseam._ids import WIDTH
from tokseam._references.base import Pipeline, Reference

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


class FastEngine:
    """fastokens, loaded with one tokenizer. Raises `Declined` for one that it does not admit."""

    def __init__(self, reference: Reference, pipeline: Pipeline) -> None:
        fastokens = require("fastokens", "fast")
        _check_pipeline(pipeline)
        serialized = reference.serialized()
        if serialized is None:
            raise Declined(
                "it admits only tokenizers with a tokenizer.json from before version 1.0"
            )
        spec = json.loads(serialized)
        if spec["model"].get("continuing_subword_prefix") or spec["model"].get(
            "end_of_word_suffix"
        ):
            raise Declined("it admits no BPE model with word prefixes or suffixes")
        spec.update(normalizer=None, post_processor=None, truncation=None, padding=None)
        try:
            self._tokenizer = fastokens.Tokenizer.from_json_str(json.dumps(spec))
        except Exception as error:
            raise Declined(f"fastokens cannot load it ({error})") from error
        self._composes = bool(pipeline.normalizers)
        self._tokens = [token["content"] for token in pipeline.added_tokens]
        self._suspects = _suspects(pipeline)
        self._verified = _verified().fullmatch
        self._agrees: dict[bool, bool] = {}
        if not self.agrees(reference, split=reference.default_split):
            raise Declined("it gave other ids than the reference on a trial text")

    def agrees(self, reference: Reference, *, split: bool) -> bool:
        """Whether it gives the reference's ids for the trial texts and for each added token."""
        if split not in self._agrees:
            trials = [*trial_texts(), *(f"a {t}{t} b{t}\n" for t in self._tokens)]
            trials = list(filter(self.admits, trials))
            self._agrees[split] = self._encode(trials, split=split) == reference.encode(
                trials, split=split
            )
        return self._agrees[split]

    def encoder(self, fallback: Encode, counters: Counters, *, split: bool) -> Encode:
        """A function that encodes what the guard admits, and leaves the rest to `fallback`."""

        def encode(texts: Sequence[str]) -> list[bytes]:
            # A turn's few pieces are quicker to check as one, and none is doubtful if that is not.
            if len(texts) < 8 and self.admits("\n".join(texts)):
                admitted, good = [True] * len(texts), texts
            else:
                admitted = list(map(self.admits, texts))
                good = list(compress(texts, admitted))
            chunks = self._encode(good, split=split)
            if chunks is None:
                admitted, chunks = [False] * len(texts), []
            if len(chunks) == len(texts):
                return chunks
            refused = [text for text, is_good in zip(texts, admitted, strict=True) if not is_good]
            counters.fallbacks += len(refused)
            fast, slow = iter(chunks), iter(fallback(refused))
            return [next(fast if is_good else slow) for is_good in admitted]

        return encode

    def admits(self, text: str) -> bool:
        """The guard: whether the text holds nothing on which the two libraries may differ."""
        if len(text) > _LONGEST or any(map(text.__contains__, self._suspects)):
            return False
        if text.isascii():
            return True
        if not self._verified(text):
            return False
        return not self._composes or unicodedata.is_normalized("NFC", text)

    def _encode(self, texts: Sequence[str], *, split: bool) -> list[bytes] | None:
        try:
            ids, offsets = self._tokenizer.encode_batch_flat(texts, False, split)
        except Exception:  # Such as a limit of its regex engine.
            return None
        return [ids[a * WIDTH : b * WIDTH] for a, b in pairwise(memoryview(offsets).cast("Q"))]


def _check_pipeline(pipeline: Pipeline) -> None:
    steps = pipeline.pre_tokenizers
    if pipeline.model_type != "BPE" or not steps or steps[-1]["type"] != "ByteLevel":
        raise Declined("it admits only byte-level BPE from the tokenizers library")
    if any(step["type"] != "NFC" for step in pipeline.normalizers):
        raise Declined("it admits no normalizer but NFC")
    if steps[-1].get("add_prefix_space") or not all(map(fast_patterns.is_admitted, steps[:-1])):
        raise Declined("its pre-tokenizer is not one on which the two are known to agree")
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
