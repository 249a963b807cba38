"""Keeps the vectors of chunks that were embedded before."""

from collections.abc import Sequence

import numpy as np

from tokseam._base.digest import digest
from tokseam._cache.memo import Memo
from tokseam._cache.tiered import TieredCache, bytes_in
from tokseam._embeddings.pooling import Vector
from tokseam._tokenizer import StatefulTokenizer, handle_of


class ChunkVectors:
    """Caches vectors under a digest of the model's input.

    Args:
        model_id: Names the model. Only with it do vectors also go to the tokenizer's store, where
            nothing else would tell one model's from another's.
        limit: About the most bytes to keep in memory. They count toward the tokenizer's
            `memory_limit` too.
    """

    def __init__(self, tokenizer: StatefulTokenizer, model_id: str | None, limit: int) -> None:
        self._arguments = (tokenizer, model_id, limit)
        self._model_id = model_id
        handle = handle_of(tokenizer)
        owner = object()  # No other embedder shares these entries, since its model may differ.
        memo: Memo[bytes, bytes] = Memo(handle.engine.cache, bytes_in, owner, limit)
        store = handle.engine.store if model_id else None
        self._cache = TieredCache(memo, store, handle.counters)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy or a pickle has the same settings, and starts with nothing in memory."""
        return ChunkVectors, self._arguments

    def key(self, role: str, prefix: str, chunk: str) -> bytes:
        """Returns a chunk's key. The prefix decides the vector whether we or the model add it."""
        return digest("vector", self._model_id or "", role, prefix, chunk)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Vector]:
        """Returns the vectors of those keys that are known."""
        return {key: _unpack(data) for key, data in self._cache.get(keys, bytes).items()}

    def put(self, vectors: dict[bytes, Vector]) -> None:
        """Keeps the vectors, but none with a NaN or an infinity: the next call may do better."""
        finite = {key: vector for key, vector in vectors.items() if np.isfinite(vector).all()}
        self._cache.put({key: _pack(vector) for key, vector in finite.items()}, bytes)


def _pack(vector: Vector) -> bytes:
    """Serializes a vector as one byte for the width of a number, and then the numbers.

    A cached vector must equal what the model returned, so float32 is used only if it loses nothing.

    >>> len(_pack(np.array([0.5, 0.25]))), len(_pack(np.array([0.5, 0.1])))
    (9, 17)
    """
    with np.errstate(over="ignore"):
        fits_float32 = np.array_equal(vector.astype(np.float32), vector)
    width = 4 if fits_float32 else 8
    return bytes([width]) + vector.astype(f"<f{width}").tobytes()


def _unpack(data: bytes) -> Vector:
    width = data[0]
    return np.frombuffer(data, f"<f{width}", offset=1).astype(np.float64)
