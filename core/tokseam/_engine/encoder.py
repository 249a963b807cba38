"""`Encoder`: the path that every text takes to its ids."""

import math
from array import array
from collections.abc import Sequence
from functools import partial
from time import perf_counter

from tokseam._cache.tiered import TieredCache
from tokseam._counters import Counters
from tokseam._engine.encoded_text import EncodedText, EncodedTextBuilder, Match
from tokseam._engine.engine import Engine
from tokseam._engine.pieces import Encode, Piece, PieceEncoder
from tokseam._ids import WIDTH, TokenIds, from_array, from_chunks, joined, to_bytes
from tokseam._options import Options
from tokseam._references.base import Frame, Reference
from tokseam._verifying import is_due, report_mismatch

_NO_FRAME = Frame()


class Encoder:
    """Encodes texts under one setting of the reference, reusing the ids that its engine knows.

    A short text is remembered whole. A long one takes what it can from recent texts that it
    resembles, and the rest is cut into pieces, which are looked up and only then encoded. With no
    safe cuts a text is one piece, so it is reused only whole.

    Each public method counts its work, and is sampled by `verify`.
    """

    def __init__(
        self,
        engine: Engine,
        reference: Reference,
        options: Options,
        counters: Counters,
        *,
        split: bool,
        special: bool,
    ) -> None:
        self.engine, self.counters = engine, counters
        self._reference, self._verify = reference, options.verify
        self.split, self._special = split, special
        # Special tokens are added to the joined ids, unless only the reference knows where they go.
        self._frame = reference.frame if special and reference.frame != _NO_FRAME else None
        self._inner_special = special and reference.frame is None
        known = engine.known_ids(split=split, special=self._inner_special)
        self.fingerprint, self.cuts, self._sizes = known.fingerprint, known.cuts, known.sizes
        self._short, self._recent = known.short_texts, known.recent_texts
        self._preloaded = known.preloaded
        self._encode: Encode = partial(reference.encode, split=split, special=self._inner_special)
        self._encode_short = reference.short_encoder(split=split, special=self._inner_special)
        self.is_fast = bool(
            engine.fast and self.cuts and engine.fast.agrees(reference, split=split)
        )
        if engine.fast and self.is_fast:
            fast = self._encode = engine.fast.encoder(self._encode, counters, split=split)
            self._encode_short = lambda text: array("I", fast([text])[0])
        # A longer text may cost less than the reference even if this process has never seen it.
        store, self._helps_in_memory = engine.store, bool(options.preload or self.is_fast)
        stored = store.lookup_ms * reference.chars_per_ms if store else math.inf
        self.longest_direct = max(self._sizes.short, 0 if self._helps_in_memory else stored)
        # Cutting a message up would take a quick reference as long as encoding it.
        self._stores_whole = reference.chars_per_ms > Reference.chars_per_ms
        anchor = self.cuts.anchor if self.cuts else ""
        cache = TieredCache(known.segments, engine.store, counters)
        self.pieces = PieceEncoder(
            self._encode, anchor, self.fingerprint, cache, reference.chars_per_ms
        )

    @property
    def reuses(self) -> bool:
        return self.engine.reuses and self._reference.is_intact()

    def encode(self, text: str) -> TokenIds:
        """The ids of the whole text, without truncation or padding."""
        if not self.reuses:
            return self.encode_whole([text])[0]
        # Asked first: the library leaves a UTF-8 copy in the str, which the cache must count.
        right = self._ask(text) if self._verify and is_due(self._verify) else None
        started = perf_counter()
        if len(text) <= self._sizes.short:
            short, encoded = self._short.get(text), 0
            if short is None:
                short, encoded = self._encode_short(text), len(text)
                self._short.put(text, short)
            ids = from_array(short)
        else:
            builder, matches = self._plan(text)
            chunks, encoded = self.pieces.ids(builder.wanted)
            ids = self._remembered(builder.build(chunks), matches)
        if self._frame:
            ids = with_frame(ids, self._frame)
        self.counters.count(len(text), encoded, started)
        return ids if right is None else self._compared(ids, right, len(text))

    def encode_batch(self, texts: Sequence[str]) -> list[TokenIds]:
        """All that is new in the long texts goes into one call, and the short ones into another."""
        if not self.reuses:
            return self.encode_whole(texts)
        rights = list(map(self._ask, texts)) if is_due(self._verify) else None
        started = perf_counter()
        done: dict[str, TokenIds] = {}
        new, planned = [], []
        for text in dict.fromkeys(texts):
            if len(text) > self._sizes.short:
                planned.append(self._plan(text))
            elif (short := self._short.get(text)) is None:
                new.append(text)
            else:
                done[text] = from_array(short)
        for text, chunk in zip(new, self._encode(new) if new else (), strict=True):
            self._short.put(text, array("I", chunk))
            done[text] = from_chunks([chunk])
        found, encoded = self.pieces.ids([p for builder, _ in planned for p in builder.wanted])
        chunks = iter(found)
        for builder, matches in planned:
            result = builder.build([next(chunks) for _ in builder.wanted])
            done[result.text] = self._remembered(result, matches)
        batch = [
            with_frame(done[text], self._frame) if self._frame else done[text] for text in texts
        ]
        self.counters.count(sum(map(len, texts)), encoded + sum(map(len, new)), started)
        return (
            batch if rights is None else list(map(self._compared, batch, rights, map(len, texts)))
        )

    def encode_whole(self, texts: Sequence[str], *, is_fallback: bool = True) -> list[TokenIds]:
        """Ask the reference for all of each text, and remember nothing."""
        started, chars = perf_counter(), sum(map(len, texts))
        chunks = self._reference.encode(texts, split=self.split, special=self._special)
        self.counters.fallbacks += len(texts) if is_fallback else 0
        self.counters.count(chars, chars, started)
        return [from_chunks([chunk]) for chunk in chunks]

    def recall(self, text: str) -> "array[int]":
        """`encode` for a word or a message, which is remembered whole whatever its length.

        It is for encoders without special tokens. The result is the cache's own, and must not be
        changed. A hit is not timed, as reading the clock would take longer than the hit.
        """
        counters, chars = self.counters, len(text)
        if self._verify and is_due(self._verify):
            return self._recall_verified(text)
        ids = self._short.young.get(text)
        if ids is not None or (ids := self._short.get(text)) is not None:
            counters.calls += 1
            counters.chars_reused += chars
            return ids
        started = perf_counter()
        if chars > self.longest_direct or not self.engine.reuses:
            ids, encoded = self._recall_from_pieces(text)
            counters.count(chars, encoded, started)
            return ids
        # A word takes a few microseconds, so each further call here would show.
        ids = self._encode_short(text)
        self._short.put(text, ids, text.__sizeof__() + ids.__sizeof__())
        counters.calls += 1
        counters.chars_encoded += chars
        counters.seconds += perf_counter() - started
        return ids

    def encode_stretch(self, text: str, *, first: bool) -> TokenIds:
        """The ids of a stretch between cuts that will not be asked for again as a whole."""
        started = perf_counter()
        if len(text) <= self._sizes.short:
            chunks, encoded = self.pieces.encode([Piece(text, first)]), len(text)
        else:
            builder = self.builder(text, first=first)
            builder.close(len(text))
            chunks, encoded = self.pieces.ids(builder.wanted)
        self.counters.count(len(text), encoded, started, calls=0)
        return from_chunks(chunks)

    def preload(self, text: str) -> None:
        """Encode a text now, and keep its ids for good."""
        if not self.reuses or text in self._preloaded:
            return
        started, encoded = perf_counter(), len(text)
        if len(text) <= self._sizes.short:
            self._short.pin(text, array("I", self._encode([text])[0]))
        else:
            builder = self.builder(text)
            builder.finish(keep_loose=True)
            chunks, encoded = self.pieces.ids(builder.wanted, pin=True)
            if self._recent:
                self._recent.pin(builder.build(chunks))
        self._preloaded.add(text)
        self.counters.count(len(text), encoded, started, calls=0)

    def builder(self, text: str, *, first: bool = True) -> EncodedTextBuilder:
        """`first` says whether the text starts a whole one, and does not follow a cut."""
        return EncodedTextBuilder(text, self.cuts, self._sizes, first=first)

    def is_due(self) -> bool:
        """Whether `verify` checks this call, for callers that put ids together themselves."""
        return is_due(self._verify)

    def verified(self, text: str, ids: TokenIds) -> TokenIds:
        """`ids` itself if the reference agrees. Otherwise the reference's, and reuse stops."""
        return self._compared(ids, self._ask(text), len(text))

    def _recall_verified(self, text: str) -> "array[int]":
        right, started = self._ask(text), perf_counter()
        ids, encoded = self._short.get(text), 0
        if ids is None:
            ids, encoded = self._recall_from_pieces(text)
        self.counters.count(len(text), encoded, started)
        return array("I", to_bytes(self._compared(from_array(ids), right, len(text))))

    def _recall_from_pieces(self, text: str) -> tuple["array[int]", int]:
        """A message's ids by way of the store and the preloads, and the characters encoded."""
        if not self.engine.reuses:
            return self._reference.short_encoder(split=self.split, special=False)(text), len(text)
        if len(text) <= self.longest_direct:
            ids, encoded = self._encode_short(text), len(text)
        elif self._stores_whole and not self._helps_in_memory:
            chunks, encoded = self.pieces.ids([Piece(text, first=True)])
            ids = array("I", chunks[0])
        else:
            builder, _ = self._plan(text)
            chunks, encoded = self.pieces.ids(builder.wanted)
            ids = array("I", b"".join(builder.build(chunks).chunks))
        self._short.put(text, ids)
        return ids, encoded

    def _plan(self, text: str) -> tuple[EncodedTextBuilder, list[Match]]:
        builder = self.builder(text)
        matches = self._recent.matches(text) if self._recent else []
        self.counters.fallbacks += self.cuts is None
        for match in matches:
            builder.reuse(match)
        # The end of a text that has just grown will be outgrown again, so it is not worth caching.
        has_grown = bool(matches) and matches[-1].end == len(matches[-1].old.text)
        builder.finish(keep_loose=not has_grown)
        return builder, matches

    def _remembered(self, result: EncodedText, matches: list[Match]) -> TokenIds:
        if self._recent:
            self._recent.add(result, matches)
        return from_chunks(result.chunks, result.size // WIDTH)

    def _ask(self, text: str) -> bytes:
        return self._reference.ask(text, split=self.split, special=self._special)

    def _compared(self, ids: TokenIds, right: bytes, chars: int) -> TokenIds:
        if right == to_bytes(ids):
            return ids
        if self.engine.reuses:  # Else an earlier text of the same batch has said it all.
            self.engine.stop_reuse()
            report_mismatch(self.counters, f"The ids of a text of {chars:,} characters")
        return from_chunks([right])


def with_frame(ids: TokenIds, frame: Frame) -> TokenIds:
    if frame.before:
        ids = joined(from_chunks([frame.before]), ids)
    return joined(ids, from_chunks([frame.after])) if frame.after else ids
