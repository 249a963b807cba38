"""Notices that a tokenizer was changed, for far less than the cost of fingerprinting it."""

from typing import Any

_MODEL_SETTINGS = {
    "BPE": (
        "dropout",
        "unk_token",
        "continuing_subword_prefix",
        "end_of_word_suffix",
        "fuse_unk",
        "byte_fallback",
        "ignore_merges",
    ),
    "WordPiece": ("unk_token", "continuing_subword_prefix", "max_input_chars_per_word"),
    "WordLevel": ("unk_token",),
    "Unigram": ("alpha", "nbest_size"),
}


def stamp(backend: Any) -> tuple[Any, ...] | None:
    """All that can be set on a `tokenizers.Tokenizer`, with its vocabularies only sampled.

    None if a part is written in Python, and so may do anything.
    """
    try:
        model, size = backend.model, backend.get_vocab_size(False)
        stages = backend.normalizer, backend.pre_tokenizer, backend.post_processor
        return (
            [None if stage is None else stage.__getstate__() for stage in stages],
            [getattr(model, name, None) for name in _MODEL_SETTINGS[type(model).__name__]],
            size,
            backend.id_to_token(size // 2),
            backend.id_to_token(size - 1),
            len(backend.get_added_tokens_decoder()),
        )
    except Exception:  # The library raises nothing narrower.
        return None
