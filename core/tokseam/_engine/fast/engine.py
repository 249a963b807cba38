"""Loads fastokens with a tokenizer, and hands it only text on which it is known to be right."""

import json
import sys
import tempfile
from base64 import b64encode
from collections.abc import Sequence
from itertools import compress, pairwise
from pathlib import Path
from typing import Protocol

from tokseam._base.checks import require
from tokseam._counters import Counters
from tokseam._engine.fast import patterns
from tokseam._engine.fast.guard import Guard
from tokseam._engine.fast.trials import trial_texts
from tokseam._ids import ID_BYTES
from tokseam._references.base import Encode, Pipeline, Ranks, Reference
from tokseam._references.panics import is_panic, panics_as_errors

# Up to so many texts get a call each. In a process with two of fastokens' tokenizers, a turn takes
# four times as long in a batch, unless single texts have taught it the words. A turn of a history
# whose front is dropped has up to eight new pieces.
_MAX_SINGLE_CALLS = 8
_UNKNOWN_SPLIT = "its pre-tokenizer is not one on which the two are known to agree"


class _FastokensTokenizer(Protocol):
    """A `fastokens.Tokenizer`."""

    @classmethod
    def from_json_str(cls, json: str, /) -> "_FastokensTokenizer": ...
    @classmethod
    def from_tiktoken(
        cls, path: str, pattern: str, special: dict[str, int], /
    ) -> "_FastokensTokenizer": ...

    def encode_batch_flat(
        self, texts: Sequence[str], add_special_tokens: bool, split_special_tokens: bool, /
    ) -> tuple[bytes, bytes]:
        """Returns one buffer of all the ids, and one of the 64-bit indexes that divide it."""


class FastEngineDeclined(Exception):
    """The fast engine does not admit this tokenizer. The message says why."""


class FastEngine:
    """fastokens, loaded with one tokenizer.

    Raises:
        FastEngineDeclined: If it cannot load the tokenizer, or is not known to agree with it.
    """

    def __init__(self, reference: Reference, pipeline: Pipeline) -> None:
        loader = require("fastokens", "fast").Tokenizer
        if sys.byteorder != "little":  # Its buffers are used as they come, with no conversion.
            raise FastEngineDeclined("it runs only on little-endian machines")
        try:
            with panics_as_errors():
                ranks = reference.ranks()
                if ranks:
                    self._tokenizer = _from_ranks(loader, ranks)
                else:
                    self._tokenizer = _from_json(loader, reference, pipeline)
        except FastEngineDeclined:
            raise
        except Exception as error:
            raise FastEngineDeclined(f"fastokens cannot load it ({error})") from error
        self.guard = Guard(pipeline)
        self._added_tokens = [token["content"] for token in pipeline.added_tokens]
        self._agrees: dict[bool, bool] = {}  # By `split`.
        if not self.agrees(reference, split=reference.default_split):
            raise FastEngineDeclined("it gave other ids than the reference on a trial text")

    def agrees(self, reference: Reference, *, split: bool) -> bool:
        """Tells whether it gives the reference's ids for the trial texts and each added token.

        The trials run once for each value of `split`.
        """
        if split not in self._agrees:
            self._agrees[split] = self._passes_trials(reference, split=split)
        return self._agrees[split]

    def encoder(self, fallback: Encode, counters: Counters, *, split: bool) -> Encode:
        """Returns a function that encodes what the guard admits, and gives `fallback` the rest."""

        def encode(texts: Sequence[str]) -> list[bytes]:
            verdicts = self.guard.verdicts(texts)
            admitted = texts
            if not all(verdicts):
                admitted = list(compress(texts, verdicts))
            buffers = self._encode(admitted, split=split)
            if buffers is None:  # fastokens failed, so all of the texts are refused.
                verdicts = [False] * len(texts)
                buffers = []
            if len(buffers) == len(texts):
                return buffers

            pairs = zip(texts, verdicts, strict=True)
            refused = [text for text, is_admitted in pairs if not is_admitted]
            counters.fallbacks += len(refused)
            # Put the two lists of results back in the order of the texts.
            fast, slow = iter(buffers), iter(fallback(refused))
            return [next(fast if is_admitted else slow) for is_admitted in verdicts]

        return encode

    def _passes_trials(self, reference: Reference, *, split: bool) -> bool:
        with_tokens = [f"a {token}{token} b{token}\n" for token in self._added_tokens]
        trials = list(filter(self.guard.admits, trial_texts() + with_tokens))
        try:
            with panics_as_errors():
                expected = reference.encode(trials, split=split)
                return self._encode(trials, split=split) == expected
        except Exception:  # Such as a vocabulary that lacks a byte of a trial text.
            return False

    def _encode(self, texts: Sequence[str], *, split: bool) -> list[bytes] | None:
        """Returns a buffer for each text, or None if fastokens fails on any of them."""
        encode = self._tokenizer.encode_batch_flat
        add_special_tokens = False
        try:
            if len(texts) <= _MAX_SINGLE_CALLS:
                return [encode([text], add_special_tokens, split)[0] for text in texts]
            ids, offsets = encode(texts, add_special_tokens, split)
        except BaseException as error:  # Such as a limit of its regex engine.
            if isinstance(error, Exception) or is_panic(error):
                return None
            raise
        edges = memoryview(offsets).cast("Q")
        return [ids[start * ID_BYTES : end * ID_BYTES] for start, end in pairwise(edges)]


def _from_json(
    loader: type[_FastokensTokenizer], reference: Reference, pipeline: Pipeline
) -> _FastokensTokenizer:
    """Loads a tokenizer of the tokenizers library, or raises `FastEngineDeclined`."""
    # This comes first, as version 1.0 describes even byte-level BPE by other steps.
    serialized = reference.serialized()
    if serialized is None:
        raise FastEngineDeclined(
            "it is known to agree only with tiktoken, and with tokenizers before version 1.0"
        )
    _check_pipeline(pipeline)
    spec = json.loads(serialized)
    if spec["model"].get("continuing_subword_prefix") or spec["model"].get("end_of_word_suffix"):
        raise FastEngineDeclined("it admits no BPE model with word prefixes or suffixes")
    # The guard admits only text that is normalized already, and tokseam applies the other three.
    spec.update(normalizer=None, post_processor=None, truncation=None, padding=None)
    return loader.from_json_str(json.dumps(spec))


def _check_pipeline(pipeline: Pipeline) -> None:
    """Raises `FastEngineDeclined` unless every step is one on which the two are known to agree."""
    steps = pipeline.pre_tokenizers
    is_byte_level = bool(steps) and steps[-1]["type"] == "ByteLevel"
    if pipeline.model_type != "BPE" or not is_byte_level:
        raise FastEngineDeclined("it admits only byte-level BPE")
    if any(step["type"] != "NFC" for step in pipeline.normalizers):
        raise FastEngineDeclined("it admits no normalizer but NFC")
    *earlier_steps, byte_level = steps
    if byte_level.get("add_prefix_space") or not all(map(patterns.is_admitted, earlier_steps)):
        raise FastEngineDeclined(_UNKNOWN_SPLIT)


def _from_ranks(loader: type[_FastokensTokenizer], ranks: Ranks) -> _FastokensTokenizer:
    """Loads a tiktoken encoding, or raises `FastEngineDeclined`."""
    if ranks.pattern not in patterns.TIKTOKEN.values():
        raise FastEngineDeclined(_UNKNOWN_SPLIT)
    with tempfile.TemporaryDirectory() as folder:  # fastokens reads ranks only from a file.
        path = Path(folder, "ranks")
        lines = (b"%s %d\n" % (b64encode(token), id) for token, id in ranks.tokens)
        path.write_bytes(b"".join(lines))
        return loader.from_tiktoken(str(path), ranks.pattern, ranks.special)
