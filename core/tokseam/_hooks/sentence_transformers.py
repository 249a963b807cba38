"""Finds the SentenceTransformer inside an embedding class of LangChain or LlamaIndex."""

# The attribute that holds it in LangChain's classes, in its older ones, and in LlamaIndex's.
_ATTRIBUTES = ("_client", "client", "_model")


def max_seq_length_of(embeddings: object) -> int | None:
    """Returns the length at which the model inside truncates, or None if there is no such model."""
    for name in _ATTRIBUTES:
        model = getattr(embeddings, name, None)
        length = getattr(model, "max_seq_length", None)
        if isinstance(length, int):
            return length
    return None
