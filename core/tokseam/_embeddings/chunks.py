"""Cuts a text into chunks that fit a model's window, at places that its content chooses.

The text is first parted into spans of a sentence or so, which are counted. A chunk takes spans
until the window is full, and ends at the best stop in the window's second half. "Best" depends
only on the characters at a stop, so the chunks after an edit soon end where they did before.
"""

import re
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise

from tokseam._cuts.hints import boundary_hints
from tokseam._errors import InvalidInput
from tokseam._tokenizer import StatefulTokenizer, handle_of

_SENTENCE_OR_LINE = re.compile(r"[.!?](?=\s)|[。！？]|\S(?=\r?\n)")
_WORD = re.compile(r"\S(?=\s)")
_SPANS_AT_ONCE = 1024


class Chunker:
    """`prefix` and the tokenizer's special tokens count towards `max_tokens` in every chunk."""

    def __init__(self, tokenizer: StatefulTokenizer, max_tokens: int, prefix: str) -> None:
        self.prefix = prefix
        self._tokenizer, self._max_tokens = tokenizer, max_tokens
        taken = tokenizer.count(prefix)
        self._room = max_tokens - taken
        if self._room < 1:
            raise InvalidInput(
                f"max_tokens is {max_tokens}, and the special tokens and the prefix alone take "
                f"{taken}. Pass a larger max_tokens."
            )
        self._gap = max(self._room // 4, 1)

    def excess(self, text: str) -> int:
        """By how many tokens the model's input would overflow. It fits at zero or less."""
        return self._tokenizer.count(self.prefix + text) - self._max_tokens

    def split(self, text: str) -> Iterator[str]:
        """Chunks that join to the text."""
        ends, totals, levels = array("q", [0]), array("q", [0]), bytearray(1)
        for end, tokens, level in self._spans(text, 0, len(text), 0):
            ends.append(end)
            totals.append(totals[-1] + tokens)
            levels.append(level)

        def merit(stop: int) -> tuple[int, int, int, int]:
            return -levels[stop], *_merit(text, ends[stop]), stop

        at, last = 0, len(ends) - 1
        while at < last:
            # The spans' counts are only a guide: each chunk is counted as the model will see it.
            room = self._room
            while True:
                stop = max(bisect_right(totals, totals[at] + room) - 1, at + 1)
                if stop < last:
                    half = bisect_right(totals, totals[at] + room // 2)
                    stop = max(range(max(half, at + 1), stop + 1), key=merit, default=stop)
                chunk = text[ends[at] : ends[stop]]
                excess = self.excess(chunk)
                if excess <= 0 or stop == at + 1:
                    break
                room = totals[stop] - totals[at] - excess
            yield from [chunk] if excess <= 0 else self._halved(chunk)
            at = stop

    def _spans(self, text: str, start: int, end: int, level: int) -> Iterator[tuple[int, int, int]]:
        """Each span's end, its tokens, and how rough a way it took to find that end."""
        # Each way of parting, and the most tokens that it leaves to a span. The last two cut inside
        # words, so they are kept for a stretch that has no safe cut and is larger than a chunk.
        ways = (
            (self._sentences, self._gap),
            (self._some_cuts, self._gap),
            (self._all_cuts, self._room),
            (partial(boundary_hints, gap=self._gap), self._room),
            (self._strides, None),
        )
        find, most = ways[level]
        edges = pairwise(chain([start], find(text, start + 1, end), [end]))
        encoder = handle_of(self._tokenizer).encoder()
        while spans := list(islice(edges, _SPANS_AT_ONCE)):
            texts = [text[low:high] for low, high in spans]
            batch = encoder.encode_batch(texts)
            for (low, high), ids in zip(spans, batch, strict=True):
                tokens = len(ids)
                if most is not None and tokens > most:
                    for finer in self._spans(text, low, high, level + 1):
                        if finer[0] < high:
                            yield finer
                        tokens = finer[1]
                yield high, tokens, level

    def _sentences(self, text: str, start: int, end: int) -> Iterable[int]:
        cuts = handle_of(self._tokenizer).engine.cuts
        found = (match.end() for match in _SENTENCE_OR_LINE.finditer(text, start - 1, end))
        return (at for at in found if at < end and (not cuts or cuts.safe(text[at - 1 : at + 1])))

    def _some_cuts(self, text: str, start: int, end: int) -> Iterator[int]:
        for mark, following in pairwise([*boundary_hints(text, start, end, self._gap), end]):
            yield from islice(self._all_cuts(text, mark, following), 1)

    def _all_cuts(self, text: str, start: int, end: int) -> Iterable[int]:
        """Where the tokenizer has no safe cuts, the ends of words stand in for them."""
        if cuts := handle_of(self._tokenizer).engine.cuts:
            return cuts.between(text, start, end)
        return (match.end() for match in _WORD.finditer(text, start - 1, end))

    def _strides(self, text: str, start: int, end: int) -> Iterable[int]:
        return range(start - 1 + self._gap, end, self._gap)

    def _halved(self, text: str) -> Iterator[str]:
        if len(text) == 1:
            raise InvalidInput(
                f"max_tokens is {self._max_tokens}, and one character of the text needs "
                f"{self._max_tokens + self.excess(text)}. Pass a larger max_tokens."
            )
        for half in text[: len(text) // 2], text[len(text) // 2 :]:
            yield from [half] if self.excess(half) <= 0 else self._halved(half)


def _merit(text: str, at: int) -> tuple[int, int]:
    """A paragraph's end beats a sentence's, that beats a line's, and a hash settles the rest."""
    before = text[max(at - 24, 0) : at]
    paragraph = text.startswith(("\n\n", "\r\n\r\n"), at)
    kind = 2 if paragraph else int(before[-1] in ".!?。！？")
    return kind, zlib.crc32(before.encode("utf-8", "surrogatepass"))
