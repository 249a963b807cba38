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
from tokseam._engine.growth import grown
from tokseam._engine.pieces import Encode, Piece, PieceEncoder
from tokseam._engine.recent_texts import Found
from tokseam._errors import InputTooLarge
from tokseam._ids import ID_BYTES, TokenIds, from_array, from_buffers, joined, to_bytes
from tokseam._monitor.verify import is_due, report_mismatch
from tokseam._options import Options
from tokseam._references.base import Reference, SpecialIds

_NO_FRAME = SpecialIds()
_QUICK_SHORTS = 3  # A quick reference's texts are remembered whole up to so many times `short`.
_CHECKED_STRETCHES = 4  # Under a limit on stretches, `verify` checks texts up to so many times it.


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
        max_stretch: float = math.inf,
    ) -> None:
        self.engine, self.counters = engine, counters
        self._reference, self._verify = reference, options.verify
        self.split, self._special, self._max_stretch = split, special, max_stretch
        # Special tokens are added to the joined ids, unless only the reference knows where they go.
        self._frame = (
            reference.special_ids if special and reference.special_ids != _NO_FRAME else None
        )
        self._inner_special = special and reference.special_ids is None
        known = engine.known_ids(split=split, special=self._inner_special)
        self.fingerprint, self.cuts, self.sizes = known.fingerprint, known.cuts, known.sizes
        self._short, self._recent = known.short_texts, known.recent_texts
        self._preloaded = known.preloaded
        # No bound method: its cycle would keep a dropped tokenizer's vocabulary until a collection.
        self._encode: Encode = partial(
            _by_reference, reference, max_stretch, split=split, special=self._inner_special
        )
        self._encode_short = reference.short_encoder(split=split, special=self._inner_special)
        self.is_fast = bool(
            engine.fast and self.cuts and engine.fast.agrees(reference, split=split)
        )
        if engine.fast and self.is_fast:
            fast = self._encode = engine.fast.encoder(self._encode, counters, split=split)
            if not reference.is_cheap:  # Else a word would take longer to guard than to encode.
                self._encode_short = lambda text: array("I", fast([text])[0])
        # A longer text may cost less than the reference even if this process has never seen it.
        store, self._helps_in_memory = engine.store, bool(options.preload or self.is_fast)
        stored = store.lookup_ms * reference.chars_per_ms if store else math.inf
        self.longest_direct = max(self.sizes.short, 0 if self._helps_in_memory else stored)
        # Cutting a message up would take a quick reference as long as encoding it.
        self._stores_whole = reference.is_cheap
        anchor = self.cuts.anchor if self.cuts else ""
        is_cheap = self.is_fast or reference.is_cheap
        self._takes_short_way = is_cheap and not anchor and store is None  # See `growth.py`.
        # With no segment cache behind it, a match that the search misses is encoded again.
        self._searches_all = self._takes_short_way and not self.is_fast
        # Filing a text takes nearly as long as a quick reference does on `short` characters.
        self._whole_up_to = self.sizes.short * (_QUICK_SHORTS if self._searches_all else 1)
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
        right = self._ask(text) if self._verify and self.is_due(len(text)) else None
        started = perf_counter()
        if self._is_short(text):
            short, encoded = self._short.get(text), 0
            if short is None:
                short, encoded = self._encode_short(text), len(text)
                self._short.put(text, short)
            ids = from_array(short)
        else:
            result, encoded = self._encode_long(text)
            ids = from_buffers(result.chunks, result.size // ID_BYTES)
        if self._frame:
            ids = with_frame(ids, self._frame)
        self.counters.count(len(text), encoded, started)
        return ids if right is None else self._compared(ids, right, len(text))

    def encode_batch(self, texts: Sequence[str]) -> list[TokenIds]:
        """All that is new in the long texts goes into one call, and the short ones into another."""
        if not self.reuses:
            return self.encode_whole(texts)
        rights = (
            list(map(self._ask, texts))
            if self._verify and self.is_due(sum(map(len, texts)))
            else None
        )
        started = perf_counter()
        done: dict[str, TokenIds] = {}
        new, planned = [], []
        for text in dict.fromkeys(texts):
            if not self._is_short(text):
                found = self._matches(text)
                planned.append((self._plan(text, found), found))
            elif (short := self._short.get(text)) is None:
                new.append(text)
            else:
                done[text] = from_array(short)
        for text, chunk in zip(new, self._encode(new) if new else (), strict=True):
            self._short.put(text, array("I", chunk))
            done[text] = from_buffers([chunk])
        wanted, encoded = self.pieces.ids([p for builder, _ in planned for p in builder.wanted])
        chunks = iter(wanted)
        for builder, found in planned:
            result = builder.build([next(chunks) for _ in builder.wanted])
            if self._recent:
                self._recent.add(result, found)
            done[result.text] = from_buffers(result.chunks, result.size // ID_BYTES)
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
        self.check_stretch(max(map(len, texts), default=0))
        chunks = self._reference.encode(texts, split=self.split, special=self._special)
        self.counters.fallbacks += len(texts) if is_fallback else 0
        self.counters.count(chars, chars, started)
        return [from_buffers([chunk]) for chunk in chunks]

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
        if len(text) <= self.sizes.short:
            chunks, encoded = self.pieces.encode([Piece(text, first)]), len(text)
        else:
            builder = self.builder(text, first=first)
            builder.close(len(text))
            chunks, encoded = self.pieces.ids(builder.wanted)
        self.counters.count(len(text), encoded, started, calls=0)
        return from_buffers(chunks)

    def appended(self, tail: str, more: str) -> tuple[list[str], list[bytes]] | None:
        """The pieces and ids of a session's last piece and a turn, if they take the short way.

        A session finds moved text by its segments, so what takes that way is encoded again if it
        moves. Only the fast engine is quick enough for that not to matter.
        """
        is_turn = 0 < len(more) <= self.sizes.most - len(tail)
        if not (is_turn and self.is_fast and self._takes_short_way and self.cuts):
            return None
        text = tail + more
        cut = self.cuts.near_end(text, 1)
        texts = [text[:cut], text[cut:]] if cut else [text]
        return texts, self._encode(texts)

    def preload(self, text: str) -> None:
        """Encode a text now, and keep its ids for good."""
        if not self.reuses or text in self._preloaded:
            return
        started, encoded = perf_counter(), len(text)
        if len(text) <= self.sizes.short:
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
        return EncodedTextBuilder(text, self.cuts, self.sizes, first=first)

    def is_due(self, chars: int = 0) -> bool:
        """Whether `verify` checks this call. The reference would take the text in one piece."""
        return is_due(self._verify) and chars <= _CHECKED_STRETCHES * self._max_stretch

    def check_stretch(self, chars: int) -> None:
        if chars > self._max_stretch:
            raise _too_long(chars, self._max_stretch, reuses=self.reuses)

    def verified(self, text: str, ids: TokenIds) -> TokenIds:
        """`ids` itself if the reference agrees. Otherwise the reference's, and reuse stops."""
        return self._compared(ids, self._ask(text), len(text))

    def _is_short(self, text: str) -> bool:
        return len(text) <= (self.sizes.short if self._preloaded else self._whole_up_to)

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
        elif self._takes_short_way and not self._preloaded:
            ids, encoded = array("I", self._encode([text])[0]), len(text)
        elif self._stores_whole and not self._helps_in_memory:
            chunks, encoded = self.pieces.ids([Piece(text, first=True)])
            ids = array("I", chunks[0])
        else:
            builder = self._plan(text, self._matches(text))
            chunks, encoded = self.pieces.ids(builder.wanted)
            ids = array("I", b"".join(builder.build(chunks).chunks))
        self._short.put(text, ids)
        return ids, encoded

    def _encode_long(self, text: str) -> tuple[EncodedText, int]:
        """The text's pieces, which are now remembered, and the characters encoded."""
        recents, cuts, found = self._recent, self.cuts, []
        if recents and cuts:
            recent, old, same = recents.likeliest(text)
            found = recents.moved(text, same, recent, thorough=self._searches_all)
            may_hold_preload = self._preloaded and same < len(text) // 2
            if self._takes_short_way and not (found or may_hold_preload):
                result, encoded = grown(old, same, text, cuts, self.sizes, self._encode)
                recents.add_grown(result, recent, old, same)
                return result, encoded
            if recent:
                found.insert(0, (recent, Match(old, 0, same, 0)))
        builder = self._plan(text, found)
        chunks, encoded = self.pieces.ids(builder.wanted)
        result = builder.build(chunks)
        if recents:
            recents.add(result, found)
        return result, encoded

    def _matches(self, text: str) -> Found:
        if self._recent is None:
            return []
        recent, old, same = self._recent.likeliest(text)
        first = [(recent, Match(old, 0, same, 0))] if recent else []
        return first + self._recent.moved(text, same, recent, thorough=self._searches_all)

    def _plan(self, text: str, found: Found) -> EncodedTextBuilder:
        builder = self.builder(text)
        self.counters.fallbacks += self.cuts is None
        has_grown = False
        for _, match in found:
            builder.reuse(match)
            has_grown = match.end == len(match.old.text)
        # The end of a text that has just grown will be outgrown again, so it is not worth caching.
        builder.finish(keep_loose=not has_grown)
        return builder

    def _ask(self, text: str) -> bytes:
        return self._reference.ask(text, split=self.split, special=self._special)

    def _compared(self, ids: TokenIds, right: bytes, chars: int) -> TokenIds:
        if right == to_bytes(ids):
            return ids
        if self.engine.reuses:  # Else an earlier text of the same batch has said it all.
            self.engine.stop_reuse()
            report_mismatch(self.counters, f"The ids of a text of {chars:,} characters")
        return from_buffers([right])


def with_frame(ids: TokenIds, special_ids: SpecialIds) -> TokenIds:
    if special_ids.before:
        ids = joined(from_buffers([special_ids.before]), ids)
    return joined(ids, from_buffers([special_ids.after])) if special_ids.after else ids


def _by_reference(
    reference: Reference, max_stretch: float, texts: Sequence[str], *, split: bool, special: bool
) -> list[bytes]:
    if max_stretch < math.inf and (chars := max(map(len, texts), default=0)) > max_stretch:
        raise _too_long(chars, max_stretch, reuses=True)
    return reference.encode(texts, split=split, special=special)


def _too_long(chars: int, limit: float, *, reuses: bool) -> InputTooLarge:
    why = "in a row with no place to cut them" if reuses else "and reuse is off"
    return InputTooLarge(
        f"It has {chars:,} characters {why}, and the limit is {limit:,}, which --max-stretch sets."
    )
