"""The ids of pieces: from memory, from the store, or else from one batch call."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import NamedTuple

from tokseam._cache.tiered import TieredCache

Encode = Callable[[Sequence[str]], list[bytes]]


class Piece(NamedTuple):
    """Text that runs from a cut, or the start, to a cut, or the end."""

    text: str
    first: bool  # Whether it starts the whole text.
    keep: bool = True  # False for one that the next turn will outgrow.
    known: int = 0  # The piece has a cut after this many characters,
    known_ids: bytes = b""  # and these are the ids before it.


class PieceEncoder:
    """Encodes pieces, and caches their ids under a digest of all that decides them.

    With an `anchor`, the reference treats the start of a text specially. A piece that follows a
    cut is then encoded behind that letter, whose ids are dropped again.
    """

    def __init__(
        self,
        encode: Encode,
        anchor: str,
        fingerprint: bytes,
        cache: TieredCache[bytes],
        chars_per_ms: int,
    ) -> None:
        self._chars_per_ms = chars_per_ms
        self._encode, self._anchor, self._cache = encode, anchor, cache
        self._anchor_size = len(encode([anchor])[0]) if anchor else 0
        # Only under an anchor does it matter whether a piece is the first.
        self._salts = {False: fingerprint + b"\0", True: fingerprint + bytes([bool(anchor)])}

    def ids(self, pieces: Sequence[Piece], *, pin: bool = False) -> tuple[list[bytes], int]:
        """A chunk for each piece, and how many characters had to be encoded."""
        cache = self._cache
        # Equal pieces share a key, and so are encoded once. One that is cached nowhere needs no
        # digest, and goes by its place. A store takes it: the next process may start from there.
        keys = [
            self._key(piece) if piece.keep or cache.store else b"%d" % place
            for place, piece in enumerate(pieces)
        ]
        keyed = list(zip(keys, pieces, strict=True))
        saves_ms = sum(len(p.text) for p in pieces) / self._chars_per_ms if cache.store else 0
        found = cache.get([key for key, piece in keyed if piece.keep], bytes, saves_ms=saves_ms)
        missing = {key: piece for key, piece in keyed if key not in found}
        encoded = 0
        if missing:
            kept: dict[bytes, bytes] = {}
            outgrown: dict[bytes, bytes] = {}
            chunks = self.encode(list(missing.values()))
            for (key, piece), chunk in zip(missing.items(), chunks, strict=True):
                (kept if piece.keep else outgrown)[key] = found[key] = chunk
                encoded += len(piece.text) - piece.known
            cache.put(kept, bytes)
            cache.put_in_store(outgrown, bytes)
        if pin:
            for key in keys:
                cache.memo.pin(key, found[key])
        return [found[key] for key in keys], encoded

    def encode(self, pieces: Sequence[Piece]) -> list[bytes]:
        """Encode the pieces, and remember nothing."""
        texts = [piece.text[piece.known :] for piece in pieces]
        if self._anchor:
            follows_cut = [bool(piece.known) or not piece.first for piece in pieces]
            chunks = self._encode_anchored(texts, follows_cut)
        else:
            chunks = self._encode(texts)
        return [piece.known_ids + ids for piece, ids in zip(pieces, chunks, strict=True)]

    def _encode_anchored(self, texts: list[str], follows_cut: list[bool]) -> list[bytes]:
        pairs = zip(texts, follows_cut, strict=True)
        chunks = self._encode([self._anchor + text if follows else text for text, follows in pairs])
        results = zip(chunks, follows_cut, strict=True)
        return [ids[self._anchor_size :] if follows else ids for ids, follows in results]

    def _key(self, piece: Piece) -> bytes:
        data = self._salts[piece.first] + piece.text.encode("utf-8", "surrogatepass")
        return sha256(data).digest()[:16]
