"""Notices that a `tokenizers.Tokenizer` has changed, for far less than its fingerprint costs.

A *fingerprint* is a digest of the whole tokenizer.json, so it takes writing the vocabulary out. A
*signature* holds every setting but only a sample of the vocabulary, and is cheap enough to read on
a call. So each fingerprint is kept with the signature that its tokenizer had at the time, and holds
for as long as that stays the same.
"""

import json
from typing import NamedTuple

import tokenizers

from tokseam._base.attached import Attached
from tokseam._base.digest import digest
from tokseam._hooks.tokenizers import AddedToken, TokenizersTokenizer

# The attributes of each kind of model that can be set in place, and that change its ids.
_MODEL_SETTINGS = {
    "BPE": (
        *("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"),
        *("fuse_unk", "byte_fallback", "ignore_merges"),
    ),
    "WordPiece": ("unk_token", "continuing_subword_prefix", "max_input_chars_per_word"),
    "WordLevel": ("unk_token",),
    "Unigram": ("alpha", "nbest_size"),
}
# How a tokenizer.json with no truncation or padding begins, up to its added tokens.
_HEAD_WITHOUT_LIMITS = b'{"version":"1.0","truncation":null,"padding":null'


class Signature(NamedTuple):
    """All that can be set on a tokenizer, with its vocabulary only sampled."""

    stages: list[bytes]  # The serialized normalizer, pre-tokenizer and post-processor.
    model: list[object]  # See `model_signature_of`.
    added: dict[int, AddedToken]  # Added tokens compare by their flags too.


_fingerprints: Attached[tuple[Signature, bytes]] = Attached()


def signature_of(backend: TokenizersTokenizer) -> Signature | None:
    """Returns the signature, or None if a part is written in Python and so may do anything."""
    try:
        if type(backend) is not tokenizers.Tokenizer or "encode_batch" in vars(backend):
            return None
        stages = backend.normalizer, backend.pre_tokenizer, backend.post_processor
        return Signature(
            [b"" if stage is None else stage.__getstate__() for stage in stages],
            model_signature_of(backend),
            backend.get_added_tokens_decoder(),
        )
    except Exception:
        # A stage in Python cannot be serialized. The library raises nothing narrower.
        return None


def model_signature_of(backend: TokenizersTokenizer) -> list[object]:
    """Returns the model's settings, the size of its vocabulary, and its middle and last tokens."""
    model = backend.model
    size = backend.get_vocab_size(with_added_tokens=False)
    settings = [getattr(model, name, None) for name in _MODEL_SETTINGS[type(model).__name__]]
    return [*settings, size, model.id_to_token(size // 2), model.id_to_token(max(size - 1, 0))]


def fingerprint_of(serialized: str | bytes) -> bytes:
    """Returns the fingerprint of a tokenizer.json that holds no truncation or padding."""
    return digest("tokenizers", tokenizers.__version__, serialized)


def known_fingerprint(backend: TokenizersTokenizer) -> bytes | None:
    """Returns the fingerprint that was noted for the tokenizer, unless it has changed since."""
    known = _fingerprints.get(backend)
    if known is None:
        return None
    signature, fingerprint = known
    return fingerprint if signature == signature_of(backend) else None


def note_fingerprint(backend: TokenizersTokenizer, fingerprint: bytes | None) -> None:
    """Keeps the fingerprint of the tokenizer as it now is, for as long as the tokenizer lives."""
    has_weak_references = type(backend).__weakrefoffset__  # It has none under tokenizers 0.22.
    if not fingerprint or not has_weak_references:
        return
    signature = signature_of(backend)
    if signature is not None:
        _fingerprints.set(backend, (signature, fingerprint))


def note_fingerprint_from_json(backend: TokenizersTokenizer, state: bytes) -> None:
    """Takes the fingerprint of a copy from the JSON that it was just read from.

    That spares writing the vocabulary out again. It is right only if the copy would write the same
    JSON, so nothing is noted where reading may have changed something.
    """
    added_start = state.find(b',"added_tokens":[')
    added_end = state.find(b',"normalizer":')
    if not 0 < added_start < added_end:
        return
    if type(backend.model).__name__ == "Unigram":  # Reading may change a score's last bit.
        return
    # Reading renumbers added tokens whose ids have gaps. Only the head is parsed to check that.
    head = json.loads(state[:added_end] + b"}")
    written_ids = {token["id"] for token in head["added_tokens"]}
    if written_ids == backend.get_added_tokens_decoder().keys():
        note_fingerprint(backend, fingerprint_of(_HEAD_WITHOUT_LIMITS + state[added_start:]))
