"""Pools the vectors of a text's chunks into one vector for the text."""

import numpy as np
from numpy.typing import NDArray

from tokseam._errors import ModelError

Vector = NDArray[np.float64]
# How far from 1 a normalised vector's length may be. A model in bfloat16 is this coarse.
_UNIT_TOLERANCE = 0.01


class Mean:
    """A weighted mean, which is summed as it goes so that a long text's vectors do not pile up.

    >>> mean = Mean()
    >>> mean.add(np.array([2.0, 0.0]), weight=3)
    >>> mean.add(np.array([0.0, 2.0]), weight=1)
    >>> mean.result()
    [1.5, 0.5]

    If every vector has unit length, so has the result, as the model's users will count on that:

    >>> mean = Mean()
    >>> mean.add(np.array([1.0, 0.0]), weight=3)
    >>> mean.add(np.array([0.0, 1.0]), weight=4)
    >>> mean.result()
    [0.6, 0.8]
    """

    def __init__(self) -> None:
        self._sum: Vector | None = None
        self._total_weight = 0
        self._all_have_unit_length = True

    def add(self, vector: Vector, weight: int) -> None:
        """Adds a vector. Raises `ModelError` if its size is not that of the others."""
        if self._sum is None:
            self._sum = np.zeros_like(vector)
        if len(vector) != len(self._sum):
            raise ModelError(
                f"The chunks of one text have vectors of {len(self._sum)} and of {len(vector)} "
                "numbers. If the model has changed, give it a new model_id."
            )
        self._sum += weight * vector
        self._total_weight += weight
        if self._all_have_unit_length:
            self._all_have_unit_length = bool(abs(np.linalg.norm(vector) - 1) < _UNIT_TOLERANCE)

    def result(self) -> list[float]:
        """Returns the mean. At least one vector must have been added."""
        assert self._sum is not None
        divisor = float(self._total_weight)
        if self._all_have_unit_length:
            length = float(np.linalg.norm(self._sum))
            if length != 0:  # Opposite vectors may cancel.
                divisor = length
        return list((self._sum / divisor).tolist())
