"""The fast engine: fastokens, behind a guard that hands it only text on which it is known right."""

import json
import sys
import tempfile
from base64 import b64encode
from collections.abc import Sequence
from itertools import compress, pairwise
from pathlib import Path
from typing import Any

from tokseam._base.checks import require
from tokseam._counters import Counters
from tokseam._engine.fast import patterns
from tokseam._engine.fast.guard import Guard
from tokseam._engine.fast.trials import trial_texts
from tokseam._ids import ID_BYTES
from tokseam._references.base import Encode, Pipeline, Ranks, Reference
from tokseam._references.panics import is_panic, panics_as_errors

_FEW = 4
_DISAGREE = "its pre-tokenizer is not one on which the two are known to agree"


class FastEngineDeclined(Exception):
    """The fast engine does not admit this tokenizer. The message says why."""


class FastEngine:
    """fastokens, loaded with one tokenizer. It raises `FastEngineDeclined` if it cannot be."""

    def __init__(self, reference: Reference, pipeline: Pipeline) -> None:
        loader = require("fastokens", "fast").Tokenizer
        if sys.byteorder != "little":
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
        self._tokens = [token["content"] for token in pipeline.added_tokens]
        self._agrees: dict[bool, bool] = {}
        if not self.agrees(reference, split=reference.default_split):
            raise FastEngineDeclined("it gave other ids than the reference on a trial text")

    def agrees(self, reference: Reference, *, split: bool) -> bool:
        """Whether it gives the reference's ids for the trial texts and for each added token."""
        if split not in self._agrees:
            trials = [*trial_texts(), *(f"a {t}{t} b{t}\n" for t in self._tokens)]
            trials = list(filter(self.guard.admits, trials))
            try:
                with panics_as_errors():
                    expected = reference.encode(trials, split=split)
                    self._agrees[split] = self._encode(trials, split=split) == expected
            except Exception:  # Such as a vocabulary that lacks a byte of a trial text.
                self._agrees[split] = False
        return self._agrees[split]

    def encoder(self, fallback: Encode, counters: Counters, *, split: bool) -> Encode:
        """A function that encodes what the guard admits, and leaves the rest to `fallback`."""

        def encode(texts: Sequence[str]) -> list[bytes]:
            admitted = self.guard.verdicts(texts)
            good = texts if all(admitted) else list(compress(texts, admitted))
            buffers = self._encode(good, split=split)
            if buffers is None:
                admitted, buffers = [False] * len(texts), []
            if len(buffers) == len(texts):
                return buffers
            refused = [text for text, is_good in zip(texts, admitted, strict=True) if not is_good]
            counters.fallbacks += len(refused)
            fast, slow = iter(buffers), iter(fallback(refused))
            return [next(fast if is_good else slow) for is_good in admitted]

        return encode

    def _encode(self, texts: Sequence[str], *, split: bool) -> list[bytes] | None:
        encode = self._tokenizer.encode_batch_flat
        try:
            # In a process with two of fastokens' tokenizers, a turn takes four times as long in
            # a batch, unless single texts have taught it the words.
            if len(texts) <= _FEW:
                return [encode([text], False, split)[0] for text in texts]
            ids, offsets = encode(texts, False, split)
        except BaseException as error:  # Such as a limit of its regex engine.
            if not (isinstance(error, Exception) or is_panic(error)):
                raise
            return None
        return [
            ids[a * ID_BYTES : b * ID_BYTES] for a, b in pairwise(memoryview(offsets).cast("Q"))
        ]


def _from_json(loader: Any, reference: Reference, pipeline: Pipeline) -> Any:
    steps = pipeline.pre_tokenizers
    if pipeline.model_type != "BPE" or not steps or steps[-1]["type"] != "ByteLevel":
        raise FastEngineDeclined("it admits only byte-level BPE")
    if any(step["type"] != "NFC" for step in pipeline.normalizers):
        raise FastEngineDeclined("it admits no normalizer but NFC")
    if steps[-1].get("add_prefix_space") or not all(map(patterns.is_admitted, steps[:-1])):
        raise FastEngineDeclined(_DISAGREE)
    serialized = reference.serialized()
    if serialized is None:
        raise FastEngineDeclined(
            "it admits only tokenizers with a tokenizer.json from before version 1.0"
        )
    spec = json.loads(serialized)
    if spec["model"].get("continuing_subword_prefix") or spec["model"].get("end_of_word_suffix"):
        raise FastEngineDeclined("it admits no BPE model with word prefixes or suffixes")
    spec.update(normalizer=None, post_processor=None, truncation=None, padding=None)
    return loader.from_json_str(json.dumps(spec))


def _from_ranks(loader: Any, ranks: Ranks) -> Any:
    if ranks.pattern not in patterns.TIKTOKEN.values():
        raise FastEngineDeclined(_DISAGREE)
    with tempfile.TemporaryDirectory() as folder:  # fastokens reads ranks only from a file.
        path = Path(folder, "ranks")
        path.write_bytes(b"".join(b"%s %d\n" % (b64encode(t), id) for t, id in ranks.tokens))
        return loader.from_tiktoken(str(path), ranks.pattern, ranks.special)
