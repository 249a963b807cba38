"""One vector for a text of any length, from a model with a fixed window."""

from tokseam._embeddings.embedder import Embedder

__all__ = ["Embedder"]
