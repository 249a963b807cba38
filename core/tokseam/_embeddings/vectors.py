"""Chunk vectors: where they are kept, and how they are pooled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokseam._errors import ModelError
from tokseam._references.base import digest
from tokseam._segments.memory import Memory
from tokseam._tokenizer import StatefulTokenizer

Vector = NDArray[np.float64]
_UNIT = 0.01  # How far from 1 a normalised vector's length may be: bfloat16 is this coarse.


class VectorCache:
    """Vectors by the model's input: in memory, and under a `model_id` in the tokenizer's store."""

    def __init__(self, tokenizer: StatefulTokenizer, model_id: str | None, limit: int) -> None:
        self._tokenizer, self._model_id = tokenizer, model_id
        self._memory = Memory(limit)

    def key(self, role: str, prefix: str, chunk: str) -> bytes:
        """The prefix decides the vector whether we add it or the model does."""
        return digest("vector", self._model_id or "", role, prefix, chunk)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Vector]:
        found = {key: self._memory.get(key) for key in keys}
        missing = [key for key, data in found.items() if data is None]
        if missing and self._model_id and (store := self._tokenizer._store):
            for key, data in zip(missing, store.segments.get(missing), strict=True):
                if data is not None:
                    found[key] = data
                    self._memory.put(key, data, len(data))
        return {key: _unpack(data) for key, data in found.items() if data is not None}

    def put(self, vectors: dict[bytes, Vector]) -> None:
        # A model's bad moment must not outlast the call.
        items = [(key, _pack(v)) for key, v in vectors.items() if np.isfinite(v).all()]
        for key, data in items:
            self._memory.put(key, data, len(data))
        if self._model_id and (store := self._tokenizer._store):
            store.segments.put(items)


class Mean:
    """A running weighted mean, which has unit length if every vector had."""

    def __init__(self) -> None:
        self._sum: Vector | None = None
        self._weight = 0
        self._unit = True

    def add(self, vector: Vector, weight: int) -> None:
        if self._sum is None:
            self._sum = np.zeros_like(vector)
        if len(vector) != len(self._sum):
            raise ModelError(
                f"The chunks of one text have vectors of {len(self._sum)} and of {len(vector)} "
                "numbers. If the model has changed, give it a new model_id."
            )
        self._sum += weight * vector
        self._weight += weight
        self._unit = self._unit and bool(abs(np.linalg.norm(vector) - 1) < _UNIT)

    def result(self) -> list[float]:
        assert self._sum is not None
        divisor = (self._unit and np.linalg.norm(self._sum)) or self._weight
        return list((self._sum / divisor).tolist())


def _pack(vector: Vector) -> bytes:
    """Four bytes a number where that loses nothing, so a hit equals what the model returned."""
    with np.errstate(over="ignore"):
        width = 4 if np.array_equal(vector.astype(np.float32), vector) else 8
    return bytes([width]) + vector.astype(f"<f{width}").tobytes()


def _unpack(data: bytes) -> Vector:
    return np.frombuffer(data, f"<f{data[0]}", offset=1).astype(np.float64)
