"""Splices long texts together from the pieces of recent texts, cached segments and new pieces."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

from tokseam._engine.append import encode_append
from tokseam._engine.encoded_text import EncodedText, EncodedTextBuilder
from tokseam._engine.engine import CachedIds
from tokseam._engine.layout import Layout
from tokseam._engine.matching import TextMatch
from tokseam._engine.pieces import Piece, PieceEncoder
from tokseam._references.base import Encode


class _Plan(NamedTuple):
    """A text that is divided into pieces, some of which still lack their ids."""

    builder: EncodedTextBuilder
    matches: list[TextMatch]


class Splicer:
    """Gives the ids of texts that are too long to be looked up whole.

    It remembers nothing itself: recent texts and segments are in `cached`, which is shared.
    """

    def __init__(self, cached: CachedIds, pieces: PieceEncoder, encode: Encode) -> None:
        self._cached = cached
        self._pieces = pieces
        self._encode = encode

    def encode(self, texts: list[str], *, remember_whole: bool) -> tuple[list[EncodedText], int]:
        """Returns each text with its ids, and how many characters had to be encoded.

        The texts become recent texts, unless the caller is to `remember_whole` each.
        """
        strategy, recent_texts = self._cached.strategy, self._cached.recent_texts
        layout = strategy.whole_text_layout if remember_whole else strategy.layout
        may_append = strategy.fast_text_appends and not remember_whole
        results: dict[int, EncodedText] = {}
        plans: dict[int, _Plan] = {}
        encoded_chars = 0

        # 1. Find what each text shares with recent ones, and divide the rest into pieces.
        for position, text in enumerate(texts):
            prefix = recent_texts.find_prefix(text)
            appended = self._append(text, prefix) if prefix and may_append else None
            if appended is None:
                plans[position] = self._plan(text, prefix, layout)
            else:
                results[position], chars = appended
                encoded_chars += chars

        # 2. Get the ids of those pieces, for all the texts at once, and complete the texts.
        if plans:
            buffers, chars = self._missing_ids(list(plans.values()))
            encoded_chars += chars
            remaining = iter(buffers)
            for position, (builder, matches) in plans.items():
                results[position] = builder.build(list(islice(remaining, len(builder.missing))))
                if not remember_whole:
                    recent_texts.add(results[position], matches)
        return [results[position] for position in range(len(texts))], encoded_chars

    def _plan(self, text: str, prefix: TextMatch | None, layout: Layout) -> _Plan:
        cached = self._cached
        matches = [prefix] if prefix else []
        matches += cached.recent_texts.find_moved(
            text, prefix, everywhere=cached.strategy.searches_everywhere
        )
        builder = EncodedTextBuilder(text, cached.cuts, cached.sizes, layout)
        for match in matches:
            builder.reuse(match.old, match.start, match.end, match.shift)
        # The end of a text that has just grown will be outgrown again, so it is not worth caching.
        has_grown = bool(matches) and matches[-1].end == len(matches[-1].old.text)
        builder.finish(cache_provisional=not has_grown)
        return _Plan(builder, matches)

    def _missing_ids(self, plans: Sequence[_Plan]) -> tuple[list[bytes], int]:
        """Returns the ids of all the plans' missing pieces, and the characters encoded."""
        if len(plans) == 1:
            return self._pieces.ids(plans[0].builder.missing)
        # The texts of a batch often begin alike, and each distinct piece need be encoded only once.
        missing = list(chain.from_iterable(plan.builder.missing for plan in plans))
        distinct: list[Piece] = list(dict.fromkeys(missing))
        buffers, encoded_chars = self._pieces.ids(distinct)
        ids_of = dict(zip(distinct, buffers, strict=True))
        return [ids_of[piece] for piece in missing], encoded_chars

    def _append(self, text: str, prefix: TextMatch) -> tuple[EncodedText, int] | None:
        """Takes the fast path, if the text is all of a recent one and a little more.

        It returns the text with its ids and the characters encoded, or else None.
        """
        old, cuts, sizes = prefix.old, self._cached.cuts, self._cached.sizes
        added_chars = len(text) - len(old.text)
        if cuts is None or prefix.end < len(old.text) or added_chars > sizes.max_chars:
            return None

        kept = max(len(old.ends) - 2, 0)  # The last two pieces are replaced.
        ends, old_buffers, old_texts = old.ends[:kept], old.buffers[kept:], []
        position = start = ends[-1] if kept else 0
        for end in old.ends[kept:]:
            old_texts.append(text[start:end])
            start = end
        replaced = encode_append(old_texts, old_buffers, text[start:], cuts, sizes, self._encode)
        if replaced is None:
            return None

        new_texts, new_buffers = replaced
        for piece in new_texts:
            position += len(piece)
            ends.append(position)
        buffers = old.buffers[:kept]
        buffers += new_buffers
        dropped_bytes = sum(map(len, old_buffers))
        id_bytes = old.id_bytes - dropped_bytes + sum(map(len, new_buffers))
        shared_bytes = min(old.shared_bytes, old.id_bytes - dropped_bytes)
        new = EncodedText(text, ends, buffers, len(ends) - 1, id_bytes, shared_bytes)
        self._cached.recent_texts.add_appended(new, prefix)
        return new, len(old_texts[-1]) + added_chars
