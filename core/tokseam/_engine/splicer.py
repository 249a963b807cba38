"""Splices long texts together from the pieces of recent texts, cached segments and new pieces."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

from tokseam._engine.append import encode_append
from tokseam._engine.encoded_text import EncodedText, EncodedTextBuilder
from tokseam._engine.engine import CachedIds
from tokseam._engine.matching import TextMatch
from tokseam._engine.pieces import PieceEncoder
from tokseam._references.base import Encode


class SplicePlan(NamedTuple):
    """A text that is divided into pieces, some of which still lack their ids."""

    builder: EncodedTextBuilder
    matches: list[TextMatch]


class Splicer:
    """Gives the ids of texts that may share parts with known ones.

    A splice has two steps, `plan` and `complete`, so that the new pieces of a whole batch can go to
    the tokenizer in one call. It remembers nothing itself: recent texts and segments are in
    `cached`, which is shared.
    """

    def __init__(self, cached: CachedIds, pieces: PieceEncoder, encode: Encode) -> None:
        self._cached = cached
        self._pieces = pieces
        self._encode = encode

    def plan(self, text: str, prefix: TextMatch | None, *, remember_whole: bool) -> SplicePlan:
        """Takes over what the text shares with recent ones, and divides the rest into pieces.

        Args:
            prefix: What `RecentTexts.find_prefix` has found for the text.
            remember_whole: Whether the caller remembers the text whole, and not as a recent text.
        """
        cached, strategy = self._cached, self._cached.strategy
        matches = [prefix] if prefix else []
        matches += cached.recent_texts.find_moved(
            text, prefix, everywhere=strategy.searches_everywhere
        )
        layout = strategy.whole_text_layout if remember_whole else strategy.layout
        builder = EncodedTextBuilder(text, cached.cuts, cached.sizes, layout)
        for match in matches:
            builder.reuse(match.old, match.start, match.end, match.shift)
        # The end of a text that has just grown will be outgrown again, so it is not worth caching.
        has_grown = bool(matches) and matches[-1].end == len(matches[-1].old.text)
        builder.finish(cache_provisional=not has_grown)
        return SplicePlan(builder, matches)

    def complete(
        self, plans: Sequence[SplicePlan], *, remember_whole: bool
    ) -> tuple[list[EncodedText], int]:
        """Returns each planned text with its ids, and how many characters had to be encoded."""
        buffers, encoded_chars = self._missing_ids(plans)
        remaining = iter(buffers)
        completed = []
        for builder, matches in plans:
            new = builder.build(list(islice(remaining, len(builder.missing))))
            if not remember_whole:
                self._cached.recent_texts.add(new, matches)
            completed.append(new)
        return completed, encoded_chars

    def append(self, text: str, prefix: TextMatch) -> tuple[EncodedText, int] | None:
        """Takes the fast path in place of both steps, if the text is a recent one and a turn.

        It returns the text with its ids and the characters encoded, or else None.
        """
        cached, old = self._cached, prefix.old
        old_chars, kept = len(old.text), len(old.ends) - 2  # The last two pieces may change.
        has_only_grown = prefix.end == old_chars
        is_a_turn = len(text) - old_chars <= cached.sizes.max_chars
        if not has_only_grown or not is_a_turn or kept < 0 or cached.cuts is None:
            return None

        position = old.ends[kept - 1] if kept else 0
        tail_start = old.ends[kept]
        if tail_start - position < cached.sizes.min_chars:
            last_texts = [text[position:tail_start], text[tail_start:old_chars]]
        else:  # The piece before the tail is too long to be joined, so it need not be copied.
            kept, position = kept + 1, tail_start
            last_texts = [text[tail_start:old_chars]]
        last_buffers = old.buffers[kept:]
        replaced = encode_append(
            last_texts, last_buffers, text[old_chars:], cached.cuts, cached.sizes, self._encode
        )
        if replaced is None:
            return None

        new_texts, new_buffers = replaced
        ends, buffers = old.ends[:kept], old.buffers[:kept]
        for piece in new_texts:
            position += len(piece)
            ends.append(position)
        buffers += new_buffers
        kept_bytes = old.id_bytes - sum(map(len, last_buffers))
        id_bytes = kept_bytes + sum(map(len, new_buffers))
        shared_bytes = min(old.shared_bytes, kept_bytes)
        new = EncodedText(text, ends, buffers, len(ends) - 1, id_bytes, shared_bytes)
        cached.recent_texts.add_appended(new, prefix)
        return new, len(text) - tail_start

    def _missing_ids(self, plans: Sequence[SplicePlan]) -> tuple[list[bytes], int]:
        """Returns the ids of all the plans' missing pieces, and the characters encoded."""
        if len(plans) == 1:
            return self._pieces.ids(plans[0].builder.missing)
        # The texts of a batch often begin alike, and each distinct piece need be encoded only once.
        missing = list(chain.from_iterable(plan.builder.missing for plan in plans))
        distinct = list(dict.fromkeys(missing))
        buffers, encoded_chars = self._pieces.ids(distinct)
        ids_of = dict(zip(distinct, buffers, strict=True))
        return [ids_of[piece] for piece in missing], encoded_chars
