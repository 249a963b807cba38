"""Notices that a `tokenizers.Tokenizer` has changed, for far less than its fingerprint costs.

A fingerprint takes writing the whole vocabulary out. So each is kept with the signature that its
tokenizer had at the time, and holds for as long as that stays the same.
"""

import json
from typing import Any, NamedTuple

import tokenizers

from tokseam._base.attached import Attached
from tokseam._base.digest import digest

_MODEL_SETTINGS = {
    "BPE": (
        *("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"),
        *("fuse_unk", "byte_fallback", "ignore_merges"),
    ),
    "WordPiece": ("unk_token", "continuing_subword_prefix", "max_input_chars_per_word"),
    "WordLevel": ("unk_token",),
    "Unigram": ("alpha", "nbest_size"),
}
_UNLIMITED = b'{"version":"1.0","truncation":null,"padding":null'


class Signature(NamedTuple):
    """All that can be set on a tokenizer, with its vocabulary only sampled."""

    stages: list[bytes]
    model: list[object]
    added: dict[int, Any]  # Added tokens compare by their flags too.


_fingerprints: Attached[tuple[Signature, bytes]] = Attached()


def signature_of(backend: Any) -> Signature | None:
    """None if a part of the tokenizer is written in Python, and so may do anything."""
    try:
        if type(backend) is not tokenizers.Tokenizer or "encode_batch" in vars(backend):
            return None
        stages = backend.normalizer, backend.pre_tokenizer, backend.post_processor
        return Signature(
            [b"" if stage is None else stage.__getstate__() for stage in stages],
            model_signature_of(backend),
            backend.get_added_tokens_decoder(),
        )
    except Exception:  # The library raises nothing narrower.
        return None


def model_signature_of(backend: Any) -> list[object]:
    model, size = backend.model, backend.get_vocab_size(False)
    settings = [getattr(model, name, None) for name in _MODEL_SETTINGS[type(model).__name__]]
    return [*settings, size, model.id_to_token(size // 2), model.id_to_token(max(size - 1, 0))]


def fingerprint_of(described: str | bytes) -> bytes:
    """The fingerprint of a tokenizer.json that holds no truncation or padding."""
    return digest("tokenizers", tokenizers.__version__, described)


def known_fingerprint(backend: Any) -> bytes | None:
    known = _fingerprints.get(backend)
    return known[1] if known and known[0] == signature_of(backend) else None


def note_fingerprint(backend: Any, fingerprint: bytes | None) -> None:
    can_be_watched = type(backend).__weakrefoffset__  # It cannot under tokenizers 0.22.
    if fingerprint and can_be_watched and (signature := signature_of(backend)):
        _fingerprints.set(backend, (signature, fingerprint))


def note_state(backend: Any, state: bytes) -> None:
    """Take the fingerprint of a copy from the JSON that it was just read from."""
    start, end = state.find(b',"added_tokens":['), state.find(b',"normalizer":')
    # Reading may change a Unigram score's last bit, and renumbers added tokens with gaps.
    if not 0 < start < end or type(backend.model).__name__ == "Unigram":
        return
    written = {token["id"] for token in json.loads(state[:end] + b"}")["added_tokens"]}
    if written == backend.get_added_tokens_decoder().keys():
        note_fingerprint(backend, fingerprint_of(_UNLIMITED + state[start:]))
