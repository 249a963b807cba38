"""Gives one vector for a text of any length, from a model that reads only so many tokens.

A text that fits the model's window goes to the model whole. A longer one is split into *chunks*
that fit, and its vector is the mean of theirs. The chunks' vectors are cached, so a text that has
been edited costs only the few chunks that changed. The LangChain and LlamaIndex classes and the
service's `/v1/embeddings` are thin layers over `Embedder`.

| Module | Job |
|---|---|
| `embedder` | Start here. Decides what the model is sent, with or without asyncio. |
| `chunks` | Splits a text so that most chunks survive an edit. |
| `pooling` | Takes the mean of the chunks' vectors. |
| `vector_cache` | Keeps the chunks' vectors, in memory and in the store. |
"""

from tokseam._embeddings.embedder import Embedder

__all__ = ["Embedder"]
