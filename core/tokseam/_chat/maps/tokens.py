"""Encodes the training samples of one conversation, and says where their tokens lie.

The samples repeat one another's messages. So each is divided at cuts, which are the positions where
the tokenizer is known to encode both sides independently, and each distinct piece is encoded once.
Only the few characters around the edge of a message need offsets, which cost the library time.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokseam._base.checks import check_text
from tokseam._chat.errors import surrogates_explained
from tokseam._chat.maps.owners import Unmappable
from tokseam._engine.handle import EngineHandle
from tokseam._ids import ID_BYTES, TokenIds, from_buffers, joined, pack

# A reply that must be encoded apart from its prompt is put behind the first of these that stays a
# token of its own. On its own it would be the start of a text, which may get a space in front.
_SEPARATORS = ("\n", "0", "\x01", "a", ".")


class _LocatedPiece(NamedTuple):
    ids: bytes
    ends: NDArray[np.intp]  # For each token, the position in the piece at which it ends.


class SampleTokens(NamedTuple):
    """The tokens of one sample."""

    ids: TokenIds
    # For each token, where it ends in the text, or a later position no further than the next edge.
    ends: NDArray[np.intp]
    prompt_lengths: list[int]  # For each of its prompts, how many ids that has.


class SampleEncoder:
    """Encodes texts that have much in common. It lasts for one call."""

    def __init__(self, handle: EngineHandle) -> None:
        self._handle = handle
        self._encoder = handle.encoder()
        self._cuts = self._encoder.cached.cuts if self._encoder.reuses else None
        self._pieces: dict[tuple[str, str], _LocatedPiece] = {}
        self._inner_ids: dict[tuple[str, str], bytes] = {}  # Of the pieces between edges.

    def keeps_prompt(self, text: str, length: int) -> bool:
        """Tells whether the ids of a text begin with those of its first `length` characters.

        They do not if the prompt ends in a newline, the reply begins with one, and the vocabulary
        has a token for both.
        """
        start = self._cut_before(text, length)
        if start == length:
            return True
        both = self._piece(text, start, self._cut_after(text, length))
        return both.ids.startswith(self._piece(text, start, length).ids)

    def encode(self, text: str, prompt_ends: list[int], edges: Collection[int]) -> SampleTokens:
        """Encodes a sample so that it begins with the ids of each of its prompts.

        Args:
            prompt_ends: Where each prompt ends. `keeps_prompt` must hold for all but the last.
            edges: The positions at which the message changes, or a reply ends.
        """
        check_text(text, self._handle.max_chars)
        if self.keeps_prompt(text, prompt_ends[-1]):
            return self._encode_as_one(text, prompt_ends, edges)
        # The model is sent the prompt's own ids, and so has to learn how to go on from those.
        length = prompt_ends[-1]
        earlier_edges = [edge for edge in edges if edge < length]
        prompt = self._encode_as_one(text[:length], prompt_ends, earlier_edges)
        reply = self._continuation(text[length:])
        ends = np.concatenate([prompt.ends, reply.ends + length])
        ids = joined(prompt.ids, from_buffers([reply.ids]))
        return SampleTokens(ids, ends, prompt.prompt_lengths)

    def _encode_as_one(
        self, text: str, prompt_ends: list[int], edges: Collection[int]
    ) -> SampleTokens:
        """Returns the ids that the reference gives for the whole text."""
        prompt_cuts = [self._cut_before(text, end) for end in prompt_ends]
        cuts = {0, len(text), *prompt_cuts}
        starts_with_edges = set()
        for edge in {*edges, *prompt_ends} - {len(text)}:
            cut = self._cut_before(text, edge)
            cuts.add(cut)
            if cut < edge:
                starts_with_edges.add(cut)
                cuts.add(self._cut_after(text, edge))

        buffers, ends = [], []
        ids_before = {0: 0}  # By the position of a cut.
        for start, end in pairwise(sorted(cuts)):
            if start in starts_with_edges:
                piece = self._piece(text, start, end)
                buffers.append(piece.ids)
                ends.append(piece.ends + start)
            else:
                buffers.append(self._ids_behind(self._anchor_at(start), text[start:end]))
                ends.append(np.full(len(buffers[-1]) // ID_BYTES, end, np.intp))
            ids_before[end] = ids_before[start] + len(ends[-1])
        ids = from_buffers([b"".join(buffers)])

        is_checked = self._cuts is not None and self._encoder.is_verify_due(len(text))
        if is_checked and self._encoder.verified(text, ids) is not ids:
            self._cuts = None
            return self._encode_as_one(text, prompt_ends, edges)
        prompt_lengths = [
            ids_before[cut] + len(self._piece(text, cut, end).ends)
            for cut, end in zip(prompt_cuts, prompt_ends, strict=True)
        ]
        return SampleTokens(ids, np.concatenate(ends), prompt_lengths)

    def _cut_before(self, text: str, position: int) -> int:
        """Returns the last cut up to and including the position, or else 0."""
        if self._cuts is None:
            return 0
        return self._cuts.before(text, 1, min(position + 1, len(text))) or 0

    def _cut_after(self, text: str, position: int) -> int:
        """Returns a cut soon after the position, or else the end of the text."""
        if self._cuts is None:
            return len(text)
        return self._cuts.after(text, position, len(text)) or len(text)

    def _anchor_at(self, cut: int) -> str:
        """Returns the letter behind which a piece is encoded, so that it does not start a text."""
        if cut == 0 or self._cuts is None:
            return ""
        return self._cuts.anchor

    def _piece(self, text: str, start: int, end: int) -> _LocatedPiece:
        """Encodes a part of the text, which starts at 0 or at a cut."""
        return self._behind(self._anchor_at(start), text[start:end])

    def _ids_behind(self, anchor: str, text: str) -> bytes:
        """Does as `_behind`, without the offsets."""
        ids = self._inner_ids.get((anchor, text))
        if ids is None:
            with surrogates_explained(text):
                (ids,) = self._handle.reference.encode([anchor + text], split=self._encoder.split)
            ids = self._inner_ids[anchor, text] = ids[len(self._behind("", anchor).ids) :]
        return ids

    def _continuation(self, reply: str) -> _LocatedPiece:
        """Encodes a text that follows another, with which it must share no token."""
        for separator in _SEPARATORS:
            alone = self._behind("", separator)
            if alone.ids and self._behind("", separator + reply).ids.startswith(alone.ids):
                return self._behind(separator, reply)
        raise Unmappable("the tokenizer joins a reply to whatever stands before it")

    def _behind(self, anchor: str, text: str) -> _LocatedPiece:
        """Encodes a text behind an anchor, whose own ids are dropped."""
        piece = self._pieces.get((anchor, text))
        if piece is None:
            ids, ends = self._locate(anchor + text)
            skipped = 0
            if anchor:
                skipped = len(self._behind("", anchor).ends)
            own_ends = np.array(ends[skipped:], np.intp) - len(anchor)
            piece = self._pieces[anchor, text] = _LocatedPiece(pack(ids[skipped:]), own_ends)
        return piece

    def _locate(self, text: str) -> tuple[Sequence[int], Sequence[int]]:
        if not text:
            return [], []
        with surrogates_explained(text):
            located = self._handle.reference.locate(text)
        if located is None:
            raise Unmappable("the tokenizer does not say where its tokens lie")
        return located
