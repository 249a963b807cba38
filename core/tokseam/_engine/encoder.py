"""The pipeline that every text goes through on its way to its ids."""

import math
from array import array
from collections.abc import Sequence
from sys import is_finalizing
from time import perf_counter

from tokseam._cache.tiered import TieredCache
from tokseam._counters import Counters
from tokseam._engine.append import encode_append
from tokseam._engine.encoded_text import EncodedTextBuilder
from tokseam._engine.engine import Engine
from tokseam._engine.layout import Layout
from tokseam._engine.pieces import Piece, PieceEncoder
from tokseam._engine.splicer import SplicePlan, Splicer
from tokseam._engine.uncached import UncachedEncoder, check_uncut_length
from tokseam._ids import Ids, TokenIds, as_token_ids, from_buffers, to_bytes
from tokseam._monitor import meter
from tokseam._monitor.verify import Verifier
from tokseam._references.base import Reference, SpecialIds

# `verify` gives the reference a whole text in one piece. Where the length of a piece is limited,
# it checks only texts up to this many times the limit.
_MAX_VERIFIED_PIECES = 4


class Encoder:
    """Encodes texts under one setting of the reference, reusing the ids that its engine knows.

    `encode`, `encode_batch` and `encode_memoized` all end in `_pipeline`. Between them and it,
    `_run` does what every call needs: counting, `verify`, and special tokens.

    Args:
        split: The value of `split_special_tokens`.
        special: The value of `add_special_tokens`.
        max_uncut_chars: The longest text that the reference may be given in one piece. It must be
            well above the length that pieces are cut to.
    """

    def __init__(
        self,
        engine: Engine,
        reference: Reference,
        verifier: Verifier,
        counters: Counters,
        *,
        split: bool,
        special: bool,
        max_uncut_chars: float = math.inf,
    ) -> None:
        self.counters = counters
        self.split = split
        self._special = special
        self._engine = engine
        self._reference = reference
        self._verifier = verifier
        self._max_uncut_chars = max_uncut_chars

        # Special tokens are usually a fixed prefix and suffix, which are added to the spliced ids.
        # Where they are more than that, only the reference can add them, to a whole text.
        reference_adds_special = special and reference.special_ids is None
        has_special_ids = special and reference.special_ids != SpecialIds()
        self._special_ids = reference.special_ids if has_special_ids else None

        self.cached = cached = engine.cached_ids(
            reference, split=split, reference_adds_special=reference_adds_special
        )
        self._whole_texts = cached.whole_texts
        self._uncached = UncachedEncoder(
            reference,
            engine.fast if cached.uses_fastokens else None,
            counters,
            split=split,
            special=reference_adds_special,
            short_chars=cached.sizes.short_chars,
            max_uncut_chars=max_uncut_chars,
        )
        self.pieces = PieceEncoder(
            self._uncached.encode,
            cached.cuts.anchor if cached.cuts else "",
            cached.fingerprint,
            TieredCache(cached.segments, engine.store, counters),
            reference.chars_per_ms,
        )
        self._splicer = Splicer(cached, self.pieces, self._uncached.encode)

    @property
    def reuses(self) -> bool:
        """Whether anything may be reused. If not, the reference encodes every text whole."""
        return self._engine.reuses and self._reference.is_intact()

    # The ways in

    def encode(self, text: str) -> TokenIds:
        """Returns the ids of the whole text, without truncation or padding."""
        verifies = self._verifier.share > 0 and self.is_verify_due(len(text))
        return as_token_ids(self._run([text], len(text), verifies, remember_whole=False)[0])

    def encode_batch(self, texts: Sequence[str]) -> list[TokenIds]:
        """Returns `encode` of each text. What is new in all of them is encoded in parallel."""
        chars, distinct = sum(map(len, texts)), list(dict.fromkeys(texts))
        batch = self._run(distinct, chars, self.is_verify_due(chars), remember_whole=False)
        ids_of = dict(zip(distinct, map(as_token_ids, batch), strict=True))
        return [ids_of[text] for text in texts]

    def encode_memoized(self, text: str) -> Ids:
        """Returns the ids of a word or a message, which is remembered whole whatever its length.

        Splitters and memories ask for the same short texts thousands of times, so a hit skips the
        pipeline. It is not even timed, as reading the clock would take longer than the hit. The
        caller must not change the result. It must have checked that the reference `is_intact`, and
        must use an encoder that adds no special tokens.
        """
        verifies = self._verifier.share > 0 and self._verifier.is_due()
        ids = self._whole_texts.young.get(text)
        if ids is None or verifies:
            return self._run([text], len(text), verifies, remember_whole=True)[0]
        self.counters.calls += 1
        self.counters.chars_reused += len(text)
        return ids

    # The pipeline

    def _run(
        self, texts: list[str], chars: int, verifies: bool, /, *, remember_whole: bool
    ) -> Sequence[Ids]:
        """Runs the pipeline for one call of `chars` characters, and counts and checks it."""
        # While Python shuts down, as in an app's `__del__`, a splice could not import NumPy.
        if not self.reuses or is_finalizing():
            return self.encode_whole(texts)
        # The reference is asked first, as it leaves a UTF-8 copy inside each str. The cache has
        # to see that copy when it weighs the text.
        expected = None
        if verifies:
            expected = list(map(self._ask_reference, texts))

        started = perf_counter()
        batch, encoded_chars = self._pipeline(texts, remember_whole=remember_whole)
        if self._special_ids is not None:
            batch = [self._special_ids.around(as_token_ids(ids)) for ids in batch]
        self.counters.count(chars, encoded_chars, started)
        if meter.current is not None and texts:
            meter.current.stock_rate.offer(texts[0], self._ask_reference)

        if expected is None:
            return batch
        return list(map(self._checked, texts, map(as_token_ids, batch), expected))

    def _pipeline(self, texts: list[str], *, remember_whole: bool) -> tuple[list[Ids], int]:
        """Returns each text's ids, and how many characters had to be encoded.

        Short texts are remembered whole, and so is any text under `remember_whole`. Others are
        spliced.
        """
        strategy, whole_texts = self.cached.strategy, self._whole_texts
        results: list[Ids] = [_NO_IDS] * len(texts)
        direct: dict[int, str] = {}  # By position, the texts that go straight to the tokenizer,
        plans: dict[int, SplicePlan] = {}  # and those that are spliced.
        encoded_chars = 0

        # 1. Take what is known of each text: all of it, all but a turn, or some of its pieces.
        for position, text in enumerate(texts):
            if remember_whole or len(text) <= strategy.max_short_chars:
                known = whole_texts.get(text)
                if known is not None:
                    results[position] = known
                    continue
                if len(text) <= strategy.max_direct_chars:
                    direct[position] = text
                    encoded_chars += len(text)
                    continue
            prefix = self.cached.recent_texts.find_prefix(text)
            if prefix is not None and strategy.fast_text_appends and not remember_whole:
                appended = self._splicer.append(text, prefix)
                if appended is not None:
                    new, chars = appended
                    results[position] = new.ids()
                    encoded_chars += chars
                    continue
            plans[position] = self._splicer.plan(text, prefix, remember_whole=remember_whole)

        # 2. Encode the new short texts, in one call.
        if direct:
            arrays = self._uncached.encode_to_arrays(list(direct.values()))
            for position, ids in zip(direct, arrays):  # noqa: B905 (`strict` would slow each word)
                whole_texts.put(texts[position], ids)
                results[position] = ids

        # 3. Encode the new pieces of the other texts, in one more call, and splice them in.
        if plans:
            built, chars = self._splicer.complete(
                list(plans.values()), remember_whole=remember_whole
            )
            encoded_chars += chars
            if self.cached.cuts is None:
                self.counters.fallbacks += len(built)
            for position, new in zip(plans, built, strict=True):
                results[position] = new.ids()
                if remember_whole:
                    whole_texts.put(new.text, array("I", b"".join(new.buffers)))
        return results, encoded_chars

    # Work that is not one call for whole texts

    def encode_whole(self, texts: Sequence[str], *, is_fallback: bool = True) -> list[TokenIds]:
        """Asks the reference for all of each text, and remembers nothing."""
        started, chars = perf_counter(), sum(map(len, texts))
        self.check_uncut_length(max(map(len, texts), default=0))
        buffers = self._reference.encode(texts, split=self.split, special=self._special)
        if is_fallback:
            self.counters.fallbacks += len(texts)
        self.counters.count(chars, chars, started)
        return [from_buffers([ids]) for ids in buffers]

    def encode_between_cuts(self, text: str, *, starts_text: bool) -> TokenIds:
        """Returns the ids of a part of a stream, which will not be asked for again as a whole."""
        started = perf_counter()
        if len(text) <= self.cached.sizes.short_chars:
            buffers, encoded_chars = self.pieces.encode([Piece(text, starts_text)]), len(text)
        else:
            builder = self.builder(text, starts_text=starts_text)
            builder.divide_until(len(text))  # It ends at a cut, or at the end of the stream.
            buffers, encoded_chars = self.pieces.ids(builder.missing)
        self.counters.count(len(text), encoded_chars, started, calls=0)
        return from_buffers(buffers)

    def preload(self, text: str) -> None:
        """Encodes a text now, and keeps its ids for good."""
        cached = self.cached
        if not self.reuses or text in cached.preloaded:
            return
        started, encoded_chars = perf_counter(), len(text)
        if len(text) <= cached.sizes.short_chars:
            self._whole_texts.pin(text, array("I", self._uncached.encode([text])[0]))
        else:
            builder = self.builder(text)
            builder.finish(cache_provisional=True)
            buffers, encoded_chars = self.pieces.ids(builder.missing, pin=True)
            cached.recent_texts.pin(builder.build(buffers))
        cached.note_preloaded(text)
        self.counters.count(len(text), encoded_chars, started, calls=0)

    # For sessions and streams, which hold their own text

    def builder(self, text: str, *, starts_text: bool = True) -> EncodedTextBuilder:
        """Returns a builder that divides the text into segments, which the cache can find again."""
        cuts, sizes = self.cached.cuts, self.cached.sizes
        return EncodedTextBuilder(text, cuts, sizes, Layout.BY_CONTENT, starts_text=starts_text)

    def append_to_session(
        self, texts: list[str], buffers: list[bytes], more: str
    ) -> tuple[list[str], list[bytes]] | None:
        """Returns `encode_append` for a session's last two pieces, if the strategy allows it."""
        cached = self.cached
        if not cached.strategy.fast_session_appends or cached.cuts is None:
            return None
        return encode_append(texts, buffers, more, cached.cuts, cached.sizes, self._uncached.encode)

    def check_uncut_length(self, chars: int) -> None:
        """Refuses a text that is too long to give to the reference in one piece."""
        check_uncut_length(chars, self._max_uncut_chars, reuses=self.reuses)

    # `verify`

    def is_verify_due(self, chars: int = 0) -> bool:
        """Tells whether `verify` checks this call, which has so many characters."""
        return self._verifier.is_due() and chars <= _MAX_VERIFIED_PIECES * self._max_uncut_chars

    def verified(self, text: str, ids: TokenIds) -> TokenIds:
        """Returns `ids` itself if the reference agrees. Otherwise it returns the reference's."""
        return self._checked(text, ids, self._ask_reference(text))

    def _ask_reference(self, text: str) -> bytes:
        return self._reference.encode_as_user(text, split=self.split, special=self._special)

    def _checked(self, text: str, ids: TokenIds, expected: bytes) -> TokenIds:
        subject = f"The ids of a text of {len(text):,} characters"
        if self._verifier.check(to_bytes(ids), expected, self._engine, subject):
            return ids
        return from_buffers([expected])


_NO_IDS = TokenIds()
