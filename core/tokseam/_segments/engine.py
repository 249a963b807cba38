"""The engine: chooses a route for a reference, and keeps the promise on every call."""

import logging
import os
import random
import warnings
from collections.abc import Sequence
from functools import partial

from tokseam._cuts import RULES, find_cuts
from tokseam._cuts.rule import Cuts, Unreadable
from tokseam._errors import require
from tokseam._ids import TokenIds, from_chunks, joined, to_bytes
from tokseam._references.base import Frame, Pipeline, Reference, digest
from tokseam._segments import limits
from tokseam._segments.fast import Declined, Fast
from tokseam._segments.lane import Lane
from tokseam._segments.memory import Memory
from tokseam._segments.pieces import Encode
from tokseam._segments.stats import Tally
from tokseam._stores.contract import SegmentStore

_log = logging.getLogger("tokseam")
_chance = random.Random()  # Our own, so that a seeded program draws the same numbers as without us.


def is_disabled() -> bool:
    return os.environ.get("TOKSEAM_DISABLE", "").strip().lower() not in ("", "0", "false", "no")


class Engine:
    def __init__(
        self,
        reference: Reference,
        *,
        fast: bool,
        verify: float,
        memory_limit: int,
        store: SegmentStore | None,
    ) -> None:
        self.reference, self.verify = reference, verify
        self.memory, self.tally = Memory(memory_limit), Tally()
        self.cuts: Cuts | None = None
        self.fast: Fast | None = None
        self.reuses = reference.repeatable and not is_disabled()
        self._store = store
        self._lanes: dict[tuple[bool, bool], Lane] = {}
        if fast:
            require("fastokens", "fast")
        pipeline = reference.pipeline() if self.reuses else None
        self.route = self._analyse(pipeline)
        if fast and not is_disabled():
            self._load_fast(pipeline)
        self.lane(reference.default_split)

    def lane(self, split: bool, framed: bool = False) -> Lane:
        """A `framed` lane is for references whose special tokens cannot be added afterwards."""
        lane = self._lanes.get((split, framed))
        if lane is None:
            mode = f"{RULES} {split} {framed}"
            lane = Lane(
                self._encoder(split, framed),
                None if framed else self.cuts,
                digest(self.reference.fingerprint, mode),
                self.memory,
                self._store,
                self.tally,
            )
            lane = self._lanes.setdefault((split, framed), lane)
        return lane

    def encode(self, text: str, split: bool, framed: bool) -> TokenIds:
        """The ids of the whole text, without truncation or padding."""
        self.tally.chars += len(text)
        if not self.reuses:
            return self.whole([text], split, framed)[0]
        frame = self.reference.frame
        ids = self.lane(split, framed and frame is None).encode(text)
        if framed and frame is not None:
            ids = _framed(ids, frame)
        return self.checked(text, ids, split, framed) if self.is_due() else ids

    def encode_batch(self, texts: Sequence[str], split: bool, framed: bool) -> list[TokenIds]:
        self.tally.chars += sum(map(len, texts))
        if not self.reuses:
            return self.whole(texts, split, framed)
        frame = self.reference.frame
        batch = self.lane(split, framed and frame is None).encode_batch(texts)
        if framed and frame is not None:
            batch = [_framed(ids, frame) for ids in batch]
        if self.is_due():
            pairs = zip(texts, batch, strict=True)
            batch = [self.checked(text, ids, split, framed) for text, ids in pairs]
        return batch

    def encode_limited(self, texts: Sequence[str], split: bool, framed: bool) -> list[TokenIds]:
        """The same under the truncation and padding that the reference stores."""
        stored = self.reference.limits
        if stored is None:
            return self.encode_batch(texts, split, framed)
        frame = self.reference.frame if framed else Frame()
        if not self.reuses or frame is None or not limits.is_plain(stored, frame):
            self.tally.chars += sum(map(len, texts))
            self._count_whole(texts)
            return [from_chunks([c]) for c in self.reference.encode_limited(texts, split, framed)]
        batch = self.encode_batch(texts, split, False)
        return limits.pad(
            [_framed(limits.truncate(i, stored, frame), frame) for i in batch], stored
        )

    def whole(self, texts: Sequence[str], split: bool, framed: bool) -> list[TokenIds]:
        self._count_whole(texts)
        return [from_chunks([chunk]) for chunk in self.reference.encode(texts, split, framed)]

    def is_due(self) -> bool:
        """Whether this call is one of those that `verify` checks."""
        return bool(self.verify) and _chance.random() < self.verify

    def checked(self, text: str, ids: TokenIds, split: bool, framed: bool) -> TokenIds:
        (right,) = self.reference.encode([text], split, framed)
        if right == to_bytes(ids):
            return ids
        if not self.reuses:  # An earlier text of the same batch has said it all.
            return from_chunks([right])
        self.tally.mismatches += 1
        self.reuses, self.route = False, "no reuse: verify found a mismatch"
        self.memory.clear()
        _log.error(
            "The ids of a text of %d characters differed from the reference's. The reference's "
            "were returned, and this tokenizer now reuses nothing. Please report this.",
            len(text),
        )
        return from_chunks([right])

    def _count_whole(self, texts: Sequence[str]) -> None:
        self.tally.encoded += sum(map(len, texts))
        self.tally.fallbacks += len(texts)

    def _analyse(self, pipeline: Pipeline | None) -> str:
        if is_disabled():
            return "no reuse: TOKSEAM_DISABLE is set"
        if not self.reuses:
            return f"no reuse: {self.reference.opaque or 'its model samples the ids at random'}"
        if pipeline is None:
            return f"whole-text reuse: {self.reference.opaque}"
        try:
            self.cuts = find_cuts(self.reference, pipeline)
        except Unreadable as why:
            return f"whole-text reuse: {why}"
        return f"incremental: its {pipeline.model.get('type')} pipeline has safe cuts"

    def _load_fast(self, pipeline: Pipeline | None) -> None:
        if pipeline is None or self.cuts is None:
            _warn("it admits only tokenizers with safe cuts")
            return
        try:
            self.fast = Fast(self.reference, pipeline, self.tally)
        except Declined as why:
            _warn(why)

    def _encoder(self, split: bool, framed: bool) -> Encode:
        if self.fast and not framed:
            try:
                return self.fast.encoder(split)
            except Declined as why:
                self.fast = None
                _warn(why)
        return partial(self.reference.encode, split=split, framed=framed)


def _framed(ids: TokenIds, frame: Frame) -> TokenIds:
    if frame.before:
        ids = joined(from_chunks([frame.before]), ids)
    return joined(ids, from_chunks([frame.after])) if frame.after else ids


def _warn(why: object) -> None:
    warnings.warn(
        f'engine="fast" does not serve this tokenizer, so the reference will: {why}.',
        RuntimeWarning,
        stacklevel=2,
    )
