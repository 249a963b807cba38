"""One vector from those of a text's chunks."""

import numpy as np
from numpy.typing import NDArray

from tokseam._errors import ModelError

Vector = NDArray[np.float64]
_UNIT = 0.01  # How far from 1 a normalised vector's length may be: bfloat16 is this coarse.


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
