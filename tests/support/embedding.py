"""A toy embedding model that records its input, and pooling done the plain way."""

import zlib

import numpy as np


class Toy:
    """Gives each text a pseudo-random vector of its own."""

    def __init__(self, *, unit: bool = True, size: int = 16) -> None:
        self.unit, self.size = unit, size
        self.calls: list[list[str]] = []

    def __call__(self, texts: list[str]) -> list[list[float]]:
        self.calls.append(list(texts))
        return [self.vector(text) for text in texts]

    def vector(self, text: str) -> list[float]:
        vector = np.random.default_rng(zlib.crc32(text.encode())).normal(size=self.size)
        return (vector / np.linalg.norm(vector) if self.unit else vector).tolist()

    def take(self) -> list[str]:
        """The texts sent since this was last called."""
        sent = [text for call in self.calls for text in call]
        self.calls.clear()
        return sent


def pooled(vectors, weights, *, unit: bool = True) -> np.ndarray:
    mean = np.average(vectors, axis=0, weights=weights)
    return mean / np.linalg.norm(mean) if unit else mean
