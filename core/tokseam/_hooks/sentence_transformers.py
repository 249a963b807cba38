"""Where the frameworks' embedding classes keep a SentenceTransformer."""

_HOLDERS = ("_client", "client", "_model")  # LangChain's, its older ones', and LlamaIndex's.


def max_seq_length_of(embeddings: object) -> int | None:
    """The length at which the model inside truncates, or None if there is no such model."""
    lengths = (getattr(getattr(embeddings, n, None), "max_seq_length", None) for n in _HOLDERS)
    return next((length for length in lengths if isinstance(length, int)), None)
