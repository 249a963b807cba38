"""One vector for a text of any length, from a model with a fixed window."""

from tokseam._embeddings.embedder import CACHE_LIMIT, MAX_EMBED_LEN, Embedder, window_of

__all__ = ["CACHE_LIMIT", "MAX_EMBED_LEN", "Embedder", "window_of"]
