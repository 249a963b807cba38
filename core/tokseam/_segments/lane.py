"""A lane: the engine for one way of calling the reference."""

import sys
from collections.abc import Sequence

from tokseam._cuts.rule import Cuts
from tokseam._ids import WIDTH, TokenIds, from_chunks
from tokseam._segments import layout
from tokseam._segments.memory import Memory
from tokseam._segments.pieces import Encode, Piece, PieceCache
from tokseam._segments.recents import Recents
from tokseam._segments.runs import Draft, Match
from tokseam._segments.stats import Tally
from tokseam._stores.contract import SegmentStore

_MEMO = 250  # Bytes for a short text's key and result, beside the text and its ids.


class Lane:
    """Without `cuts`, a text is one piece, and is reused only whole."""

    def __init__(
        self,
        encode: Encode,
        cuts: Cuts | None,
        fingerprint: bytes,
        memory: Memory,
        store: SegmentStore | None,
        tally: Tally,
    ) -> None:
        self.cuts, self.fingerprint, self.sizes = cuts, fingerprint, layout.SIZES
        anchor = cuts.anchor if cuts else ""
        self.pieces = PieceCache(encode, anchor, fingerprint, memory, store, tally)
        self._encode, self._memory, self._tally = encode, memory, tally
        self._recents = Recents(cuts, self.sizes, memory) if cuts else None

    def encode(self, text: str) -> TokenIds:
        if len(text) <= self.sizes.short:
            ids: TokenIds | None = self._memory.get((self, text))
            if ids is None:
                self._tally.encoded += len(text)
                ids = self._remember(text, self._encode([text])[0])
            return ids
        draft, matches = self._plan(text)
        return self._complete(draft, matches, self.pieces.ids(draft.wanted))

    def encode_batch(self, texts: Sequence[str]) -> list[TokenIds]:
        """All that is new in the long texts goes into one call, and the short ones into another."""
        done: dict[str, TokenIds] = {}
        short, long = [], []
        for text in dict.fromkeys(texts):
            if len(text) > self.sizes.short:
                long.append(self._plan(text))
            elif (ids := self._memory.get((self, text))) is None:
                short.append(text)
            else:
                done[text] = ids
        if short:
            self._tally.encoded += sum(map(len, short))
            for text, chunk in zip(short, self._encode(short), strict=True):
                done[text] = self._remember(text, chunk)
        chunks = iter(self.pieces.ids([piece for draft, _ in long for piece in draft.wanted]))
        for draft, matches in long:
            own = [next(chunks) for _ in draft.wanted]
            done[draft.run.text] = self._complete(draft, matches, own)
        return [done[text] for text in texts]

    def preload(self, text: str) -> None:
        if len(text) <= self.sizes.short:
            self._memory.pin((self, text), self.encode(text))
        elif self._memory.get((self, "preloaded", text)) is None:
            draft = self.draft(text)
            draft.finish(keep_loose=True)
            run = draft.fill(self.pieces.ids(draft.wanted, pin=True))
            self._memory.pin((self, "preloaded", text), run)
            if self._recents:
                self._recents.pin(run)

    def draft(self, text: str, *, first: bool = True) -> Draft:
        return Draft(text, self.cuts, self.sizes, first=first)

    def settle(self, text: str, first: bool) -> TokenIds:
        """The ids of a stretch between cuts that will not be asked for again as a whole."""
        if len(text) <= self.sizes.short:
            return from_chunks(self.pieces.encode([Piece(text, first)]))
        draft = self.draft(text, first=first)
        draft.close(len(text))
        return from_chunks(self.pieces.ids(draft.wanted))

    def _plan(self, text: str) -> tuple[Draft, list[Match]]:
        draft = self.draft(text)
        matches = self._recents.matches(text) if self._recents else []
        self._tally.fallbacks += self.cuts is None
        for match in matches:
            draft.reuse(match)
        grown = bool(matches) and matches[-1].end == len(matches[-1].run.text)
        draft.finish(keep_loose=not grown)
        return draft, matches

    def _complete(self, draft: Draft, matches: list[Match], chunks: list[bytes]) -> TokenIds:
        run = draft.fill(chunks)
        if self._recents:
            self._recents.add(run, matches)
        return from_chunks(run.chunks, run.size // WIDTH)

    def _remember(self, text: str, chunk: bytes) -> TokenIds:
        ids = from_chunks((chunk,), len(chunk) // WIDTH)
        self._memory.put((self, text), ids, sys.getsizeof(text) + len(chunk) + _MEMO)
        return ids
