"""The vectors of chunks that were embedded before."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokseam._base.digest import digest
from tokseam._cache.memo import Memo
from tokseam._cache.tiered import TieredCache, bytes_in
from tokseam._embeddings.pooling import Vector
from tokseam._tokenizer import StatefulTokenizer, handle_of


class ChunkVectors:
    """Vectors by the model's input: in memory, and under a `model_id` in the tokenizer's store.

    They take at most `limit` bytes, and count toward the tokenizer's `memory_limit` too.
    """

    def __init__(self, tokenizer: StatefulTokenizer, model_id: str | None, limit: int) -> None:
        self._arguments, self._model_id = (tokenizer, model_id, limit), model_id
        handle = handle_of(tokenizer)
        memo: Memo[bytes, bytes] = Memo(handle.engine.cache, bytes_in, object(), limit)
        self._cache = TieredCache(memo, handle.engine.store if model_id else None, handle.counters)

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkVectors, self._arguments

    def key(self, role: str, prefix: str, chunk: str) -> bytes:
        """The prefix decides the vector whether we add it or the model does."""
        return digest("vector", self._model_id or "", role, prefix, chunk)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Vector]:
        return {key: _unpack(data) for key, data in self._cache.get(keys, bytes).items()}

    def put(self, vectors: dict[bytes, Vector]) -> None:
        # A model's bad moment must not outlast the call.
        self._cache.put({k: _pack(v) for k, v in vectors.items() if np.isfinite(v).all()}, bytes)


def _pack(vector: Vector) -> bytes:
    """Four bytes a number where that loses nothing, so a hit equals what the model returned."""
    with np.errstate(over="ignore"):
        width = 4 if np.array_equal(vector.astype(np.float32), vector) else 8
    return bytes([width]) + vector.astype(f"<f{width}").tobytes()


def _unpack(data: bytes) -> Vector:
    return np.frombuffer(data, f"<f{data[0]}", offset=1).astype(np.float64)
