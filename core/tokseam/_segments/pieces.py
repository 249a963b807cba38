"""The ids of pieces: from memory, from the store, or else from one batch call."""

import sys
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import NamedTuple

from tokseam._segments.memory import Memory
from tokseam._segments.stats import Tally
from tokseam._stores.contract import SegmentStore

Encode = Callable[[Sequence[str]], list[bytes]]
_OVERHEAD = sys.getsizeof(b"") * 2 + 16  # A key and a chunk, beside the chunk's ids.


class Piece(NamedTuple):
    """Text that runs from a cut, or the start, to a cut, or the end."""

    text: str
    first: bool
    keep: bool = True  # False for one that the next turn will outgrow.
    known: int = 0  # The piece has a cut after this many characters,
    known_ids: bytes = b""  # and these are the ids before it.


class PieceCache:
    """Holds ids under a digest of the text and of everything else that decides them."""

    def __init__(
        self,
        encode: Encode,
        anchor: str,
        fingerprint: bytes,
        memory: Memory,
        store: SegmentStore | None,
        tally: Tally,
    ) -> None:
        self._encode, self._anchor = encode, anchor
        self._anchor_size = len(encode([anchor])[0]) if anchor else 0
        self._salts = {False: fingerprint + b"\0", True: fingerprint + bytes([bool(anchor)])}
        self._memory, self._store, self._tally = memory, store, tally

    def ids(self, pieces: Sequence[Piece], *, pin: bool = False) -> list[bytes]:
        memory, store = self._memory, self._store
        chunks = [b""] * len(pieces)
        # Equal pieces share a key, and so are encoded once. A number stands for no key at all.
        missing: dict[bytes | int, list[int]] = {}
        for index, piece in enumerate(pieces):
            if not piece.keep and store is None:
                missing[index] = [index]
                continue
            key = self._key(piece)
            chunk = memory.get(key)
            if chunk is None:
                missing.setdefault(key, []).append(index)
            else:
                chunks[index] = chunk
        if missing:
            wanted = {key: pieces[places[0]] for key, places in missing.items()}
            for name, chunk in self._fetch(wanted).items():
                for index in missing[name]:
                    chunks[index] = chunk
                if wanted[name].keep:
                    memory.put(name, chunk, len(chunk) + _OVERHEAD)
        if pin:
            for piece, chunk in zip(pieces, chunks, strict=True):
                memory.pin(self._key(piece), chunk)
        return chunks

    def encode(self, pieces: Sequence[Piece]) -> list[bytes]:
        """Encode the pieces, and remember nothing."""
        texts = [text[known:] for text, _, _, known, _ in pieces]
        self._tally.encoded += sum(map(len, texts))
        if self._anchor:
            later = [bool(piece.known) or not piece.first for piece in pieces]
            chunks = self._encode([self._anchor * n + t for n, t in zip(later, texts, strict=True)])
            chunks = [ids[self._anchor_size * n :] for n, ids in zip(later, chunks, strict=True)]
        else:
            chunks = self._encode(texts)
        return [piece.known_ids + ids for piece, ids in zip(pieces, chunks, strict=True)]

    def _fetch(self, wanted: dict[bytes | int, Piece]) -> dict[bytes | int, bytes]:
        if self._store is None:
            return dict(zip(wanted, self.encode(list(wanted.values())), strict=True))
        keys = [key for key in wanted if isinstance(key, bytes)]
        asked = [key for key in keys if wanted[key].keep]
        stored = zip(asked, self._store.get(asked) if asked else (), strict=True)
        found: dict[bytes | int, bytes] = {key: ids for key, ids in stored if ids is not None}
        keys = [key for key in keys if key not in found]
        if keys:
            fresh = list(zip(keys, self.encode([wanted[key] for key in keys]), strict=True))
            self._store.put(fresh)
            found.update(fresh)
        return found

    def _key(self, piece: Piece) -> bytes:
        data = self._salts[piece.first] + piece.text.encode("utf-8", "surrogatepass")
        return sha256(data).digest()[:16]
