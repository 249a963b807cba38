"""Gives the ids of pieces: from memory, from the store, or else from one call to the tokenizer."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from tokseam._cache.tiered import TieredCache
from tokseam._references.base import Encode

_KEY_BYTES = 16


class Piece(NamedTuple):
    """Text that runs from a cut, or the start of a text, to a cut, or the end."""

    text: str
    starts_text: bool
    # Whether it is looked up and kept in the segment cache. A piece that was cut by stride, or
    # that the next turn will outgrow, would never be found there.
    is_cacheable: bool = True
    # If the piece has a cut after this many characters, and the ids before that cut are known.
    known_chars: int = 0
    known_ids: bytes = b""


class PieceEncoder:
    """Encodes pieces, and caches their ids under a digest of everything that decides them.

    Some tokenizers treat the start of a text specially: SentencePiece, for one, puts a space
    there. A piece from the middle of a text would then get other ids by itself than in its place.
    So it is encoded behind a fixed letter, the *anchor*, whose own ids are dropped again.

    Args:
        anchor: That letter, or "" if the tokenizer needs none.
        fingerprint: Identifies the tokenizer, the way that it is called, and the cut rules.
        chars_per_ms: About how fast it encodes, which decides whether to ask the store.
    """

    def __init__(
        self,
        encode: Encode,
        anchor: str,
        fingerprint: bytes,
        cache: TieredCache[bytes],
        chars_per_ms: int,
    ) -> None:
        self._encode = encode
        self._anchor = anchor
        self._anchor_bytes = len(encode([anchor])[0]) if anchor else 0
        self._cache = cache
        self._chars_per_ms = chars_per_ms
        # A piece's key begins with one of these, by `starts_text`. Without an anchor the two are
        # equal, as a piece then has the same ids at the start of a text as anywhere else.
        self._key_prefixes = {False: fingerprint + b"\0", True: fingerprint + bytes([bool(anchor)])}

    def ids(self, pieces: Sequence[Piece], *, pin: bool = False) -> tuple[list[bytes], int]:
        """Returns each piece's ids, and how many characters had to be encoded.

        With `pin`, the ids are never evicted.
        """
        cache = self._cache
        if cache.store is None and not any(piece.is_cacheable for piece in pieces):
            return self.encode(pieces), _unknown_chars(pieces)

        # Equal pieces have the same key, and so are encoded only once.
        keys = list(map(self._key, pieces))
        by_key = dict(zip(keys, pieces, strict=True))
        found = self._look_up(by_key)
        missing = {key: piece for key, piece in by_key.items() if key not in found}
        new_pieces = list(missing.values())
        new = dict(zip(missing, self.encode(new_pieces), strict=True))
        found |= new

        cache.put({key: ids for key, ids in new.items() if missing[key].is_cacheable}, bytes)
        # This process will outgrow the other pieces, but the next one may start from them.
        cache.put_in_store(
            {key: ids for key, ids in new.items() if not missing[key].is_cacheable}, bytes
        )
        if pin:
            for key in keys:
                cache.memo.pin(key, found[key])
        return [found[key] for key in keys], _unknown_chars(new_pieces)

    def encode(self, pieces: Sequence[Piece]) -> list[bytes]:
        """Encodes the pieces, and neither looks them up nor remembers them."""
        if not pieces:
            return []
        texts = [piece.text[piece.known_chars :] for piece in pieces]
        if self._anchor:
            follows_cut = [piece.known_chars > 0 or not piece.starts_text for piece in pieces]
            buffers = self._encode_anchored(texts, follows_cut)
        else:
            buffers = self._encode(texts)
        return [piece.known_ids + ids for piece, ids in zip(pieces, buffers, strict=True)]

    def _look_up(self, pieces: dict[bytes, Piece]) -> dict[bytes, bytes]:
        keys = [key for key, piece in pieces.items() if piece.is_cacheable]
        encoding_ms = sum(len(piece.text) for piece in pieces.values()) / self._chars_per_ms
        # A key is the same in the store as in memory, so `bytes` is all the conversion it needs.
        return self._cache.get(keys, bytes, saves_ms=encoding_ms)

    def _encode_anchored(self, texts: list[str], follows_cut: list[bool]) -> list[bytes]:
        pairs = zip(texts, follows_cut, strict=True)
        buffers = self._encode(
            [self._anchor + text if follows else text for text, follows in pairs]
        )
        results = zip(buffers, follows_cut, strict=True)
        return [ids[self._anchor_bytes :] if follows else ids for ids, follows in results]

    def _key(self, piece: Piece) -> bytes:
        data = self._key_prefixes[piece.starts_text] + piece.text.encode("utf-8", "surrogatepass")
        return sha256(data).digest()[:_KEY_BYTES]


def _unknown_chars(pieces: Sequence[Piece]) -> int:
    return sum(len(piece.text) - piece.known_chars for piece in pieces)
