"""Splits a text into chunks that fit a model's window, at positions that its content chooses.

Chunks of a fixed length would all shift after an edit, and would all have to be embedded again.
So the text is split in two steps:

1. It is divided into *spans* of a sentence or so, and the tokens of each are counted.
2. A chunk takes spans until the window is full. Of the span ends in the window's second half, it
   then stops at the best: the end of a paragraph, say, before the end of a sentence.

"Best" depends on the characters around a span's end, and not on where the chunk began. So the
chunks after an edit soon end where they did before, and are found in the cache.
"""

import re
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise

from tokseam._base.digest import digest
from tokseam._base.threads import cached_property
from tokseam._cache.memo import Memo
from tokseam._cache.tiered import bytes_in
from tokseam._cuts.hints import boundary_hints
from tokseam._errors import InvalidInput
from tokseam._ids import pack
from tokseam._tokenizer import StatefulTokenizer, handle_of

# Each of these matches the last character before a boundary.
_SENTENCE_OR_LINE_END = re.compile(r"[.!?](?=\s)|[。！？]|\S(?=\r?\n)")
_PARAGRAPH_ENDS = ("\n\n", "\r\n\r\n")
_WORD_END = re.compile(r"\S(?=\s)")
# Spans are encoded so many at a time, so that a huge text's ids are never all held at once.
_SPANS_PER_BATCH = 1024
# A few words: enough to tell most boundaries apart, and so few that an edit reranks hardly any.
_HASHED_CHARS = 24

# A span starts where the one before it ends. These are its end, its tokens, and its level: which
# method of `Chunker._spans` found the end. A lower level is a better end. It is a plain tuple, as
# every append makes one for each sentence of the text.
_CountedSpan = tuple[int, int, int]


class _SpanBoundaries:
    """The boundaries of a text's spans, by index. The first and the last are the text's ends.

    They are kept in arrays, since a text may have millions of tokens.
    """

    def __init__(self, text: str, spans: Iterable[_CountedSpan]) -> None:
        self.text = text
        self.positions = array("q", [0])
        self.tokens_before = array("q", [0])
        self._levels = bytearray(1)
        for end, tokens, level in spans:
            self.positions.append(end)
            self.tokens_before.append(self.tokens_before[-1] + tokens)
            self._levels.append(level)
        self.last = len(self.positions) - 1

    def best_stop(self, first: int, room: int) -> int:
        """Returns the boundary at which to end a chunk of up to `room` tokens from `first` on.

        The chunk gets at least one span, even if that is too large.
        """
        tokens_before = self.tokens_before
        farthest = bisect_right(tokens_before, tokens_before[first] + room) - 1
        farthest = max(farthest, first + 1)
        if farthest == self.last:
            return farthest
        past_half = bisect_right(tokens_before, tokens_before[first] + room // 2)
        candidates = range(max(past_half, first + 1), farthest + 1)
        # If a paragraph ends among them at the best level, the others need not be ranked.
        text, positions, levels = self.text, self.positions, self._levels
        paragraph_ends = [
            index
            for index in candidates
            if levels[index] == 0 and text.startswith(_PARAGRAPH_ENDS, positions[index])
        ]
        return max(paragraph_ends or candidates, key=self._rank, default=farthest)

    def _rank(self, index: int) -> tuple[int, ...]:
        """Returns a sort key that is greater for a better end of a chunk."""
        position = self.positions[index]
        before = self.text[max(position - _HASHED_CHARS, 0) : position]
        ends_paragraph = self.text.startswith(_PARAGRAPH_ENDS, position)
        ends_only_sentence = not ends_paragraph and before[-1] in ".!?。！？"
        # A hash picks the same one among equals wherever the window lies, as "the last" would not.
        checksum = zlib.crc32(before.encode("utf-8", "surrogatepass"))
        return -self._levels[index], ends_paragraph, ends_only_sentence, checksum, index


class Chunker:
    """Splits texts into chunks of at most `max_tokens`.

    The model sees each chunk behind `prefix` and with the tokenizer's special ids, so those count
    too. Older pickles hold this class's attributes by name.
    """

    def __init__(self, tokenizer: StatefulTokenizer, max_tokens: int, prefix: str) -> None:
        self.prefix = prefix
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens
        taken = tokenizer.count(prefix)
        self._room = max_tokens - taken  # The tokens that are left for a chunk's own text.
        if self._room < 1:
            raise InvalidInput(
                f"max_tokens is {max_tokens}, and the special tokens and the prefix alone take "
                f"{taken}. Pass a larger max_tokens."
            )
        # The most tokens that a span should have: a quarter of the room leaves at least two ends
        # to choose from in its second half. It also spaces boundary hints, in characters.
        self._gap = max(self._room // 4, 1)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy or a pickle has the same settings, and remembers no counts."""
        return Chunker, (self._tokenizer, self._max_tokens, self.prefix)

    def excess(self, text: str) -> int:
        """Returns by how many tokens the model's input would overflow. It fits at zero or less."""
        return self._tokenizer.count(self.prefix + text) - self._max_tokens

    def split(self, text: str) -> Iterator[str]:
        """Yields chunks that each fit the window, and that join to the text."""
        boundaries = _SpanBoundaries(text, self._spans(text, 0, len(text), level=0))
        positions, tokens_before = boundaries.positions, boundaries.tokens_before
        first = 0
        room = self._room
        while first < boundaries.last:
            stop = boundaries.best_stop(first, room)
            chunk = text[positions[first] : positions[stop]]
            # The spans' counts are only a guide: each chunk is counted as the model will see it.
            excess = self.excess(chunk)
            if excess > 0 and stop > first + 1:
                room = tokens_before[stop] - tokens_before[first] - excess
                continue  # Try again with fewer spans.

            if excess > 0:
                yield from self._split_in_halves(chunk)
            else:
                yield chunk
            first = stop
            room = self._room

    def _spans(self, text: str, start: int, end: int, level: int) -> Iterator[_CountedSpan]:
        """Divides `text[start:end]` by one method, and any span that is too large by the next."""
        # Each method, and the most tokens that it may leave in a span. The last two split words,
        # so they are kept for a span that has no cut and is larger than a whole chunk.
        methods = (
            (self._sentence_ends, self._gap),
            (self._cuts_after_hints, self._gap),
            (self._all_cuts, self._room),
            (partial(boundary_hints, gap=self._gap), self._room),
            (self._strides, None),
        )
        find_boundaries, max_tokens = methods[level]
        ranges = pairwise(chain([start], find_boundaries(text, start + 1, end), [end]))
        while batch := list(islice(ranges, _SPANS_PER_BATCH)):
            counts = self._count_spans([text[low:high] for low, high in batch])
            for (low, high), tokens in zip(batch, counts, strict=True):
                if max_tokens is not None and tokens > max_tokens:
                    # The last of the finer spans ends at `high`, and so keeps this better level.
                    for finer in self._spans(text, low, high, level + 1):
                        finer_end, tokens, _ = finer
                        if finer_end < high:
                            yield finer
                yield high, tokens, level

    def _count_spans(self, spans: list[str]) -> "array[int]":
        """Returns the tokens in each span. A full batch's counts are remembered as one entry.

        The engine remembers each span by itself, but a text of millions of tokens has more spans
        than fit there. After an append, each would be evicted just before it is asked for again.
        """
        encoder = handle_of(self._tokenizer).encoder()
        if len(spans) < _SPANS_PER_BATCH or not encoder.reuses:
            return array("I", map(len, encoder.encode_batch(spans)))
        key = digest("".join(spans), pack(map(len, spans)))
        counts = self._batch_counts.get(key)
        if counts is None:
            counts = array("I", map(len, encoder.encode_batch(spans)))
            self._batch_counts.put(key, counts)
        return counts

    @cached_property
    def _batch_counts(self) -> "Memo[bytes, array[int]]":
        """Is made on first use, since a chunker from an older pickle has none."""
        engine = handle_of(self._tokenizer).engine
        return Memo(engine.cache, bytes_in, engine.owner)

    # Each of the next four methods gives boundaries in `range(start, end)`, from left to right.

    def _sentence_ends(self, text: str, start: int, end: int) -> Iterator[int]:
        """Yields the ends of sentences and lines. If the tokenizer has cuts, they must be cuts."""
        cuts = handle_of(self._tokenizer).engine.cuts
        for match in _SENTENCE_OR_LINE_END.finditer(text, start - 1, end):
            position = match.end()
            if position == end:
                return
            if cuts is None or cuts.is_safe(text[position - 1 : position + 1]):
                yield position

    def _cuts_after_hints(self, text: str, start: int, end: int) -> Iterator[int]:
        """Yields the first cut after each boundary hint."""
        for hint, next_hint in pairwise([*boundary_hints(text, start, end, self._gap), end]):
            yield from islice(self._all_cuts(text, hint, next_hint), 1)

    def _all_cuts(self, text: str, start: int, end: int) -> Iterable[int]:
        """Returns every cut. Where the tokenizer has none, the ends of words stand in for them."""
        cuts = handle_of(self._tokenizer).engine.cuts
        if cuts is None:
            return (match.end() for match in _WORD_END.finditer(text, start - 1, end))
        return cuts.between(text, start, end)

    def _strides(self, text: str, start: int, end: int) -> Iterable[int]:
        """Returns evenly spaced positions, for text such as "aaaa" in which nothing stands out."""
        return range(start - 1 + self._gap, end, self._gap)

    def _split_in_halves(self, text: str) -> Iterator[str]:
        """Halves a single span that overflows the window, until every part fits."""
        if len(text) == 1:
            raise InvalidInput(
                f"max_tokens is {self._max_tokens}, and one character of the text needs "
                f"{self._max_tokens + self.excess(text)}. Pass a larger max_tokens."
            )
        middle = len(text) // 2
        for half in (text[:middle], text[middle:]):
            if self.excess(half) > 0:
                yield from self._split_in_halves(half)
            else:
                yield half
