"""Makes exact copies of a `tokenizers.Tokenizer`, alone or inside a transformers tokenizer.

The library copies and pickles by way of JSON, which loses two things. One is the setting
`encode_special_tokens`. The other is a float's last bit: Unigram breaks ties by those bits, so a
copy of T5's tokenizer splits "----" otherwise than the original. So the scores are read from the
original, and set again on the copy. The setting is left to the callers.
"""

import copy
import json
from typing import Any, TypeVar

from tokseam._hooks.tokenizers import TokenizersModel, TokenizersTokenizer, is_version_1
from tokseam._hooks.transformers import backend_of

T = TypeVar("T")
# A Unigram model's part of a tokenizer.json, or None for a model with no scores to restore.
Scores = dict[str, Any] | None


def copy_model(backend: TokenizersTokenizer) -> tuple[TokenizersModel, str]:
    """Returns a copy of the model, and the tokenizer.json that it is shown to agree with.

    Raises:
        ValueError: If the copy is not exact.
    """
    serialized = backend.to_str()
    twin = type(backend).from_str(serialized)
    set_scores(twin, scores_of(backend))
    # Of tokens that share an id, only one is written out. That shows in the size alone.
    size = backend.get_vocab_size(with_added_tokens=False)
    if twin.to_str() != serialized or twin.get_vocab_size(with_added_tokens=False) != size:
        raise ValueError("The copy differs from the tokenizer.")
    return twin.model, serialized


def deepcopy(value: T, tokenizer: object, memo: dict[int, Any] | None = None) -> T:
    """Returns a deep copy of `value`, in which any copy of the tokenizer's backend is exact.

    `value` is the tokenizer, or something that holds its backend. If `memo` already names a
    replacement for the backend, that is left as it is.
    """
    if memo is None:
        memo = {}
    backend = _backend(tokenizer)
    is_replaced = id(backend) in memo
    twin = copy.deepcopy(value, memo)
    if id(backend) in memo and not is_replaced:
        set_scores(memo[id(backend)], scores_of(backend))
    return twin


def scores_of(tokenizer: object) -> Scores:
    """Returns a Unigram tokenizer's exact scores, for `set_scores`.

    They are written out exactly, and Python reads them exactly. Only the library's reading is off.
    """
    backend = _backend(tokenizer)
    model: Any = getattr(backend, "model", None)
    if type(model).__name__ != "Unigram" or is_version_1(backend):
        return None
    if is_sampled(model):  # Building the model again would lose its settings for sampling.
        return None
    scores: Scores = json.loads(model.__getstate__())
    return scores


def set_scores(tokenizer: object, scores: Scores) -> None:
    """Gives a copy the original's scores, by building its model again from Python floats."""
    if scores is not None:
        backend = _backend(tokenizer)
        vocabulary = list(map(tuple, scores["vocab"]))
        backend.model = type(backend.model)(vocabulary, scores["unk_id"], scores["byte_fallback"])


def is_sampled(model: object) -> bool:
    """Tells whether the model picks ids at random, by BPE's dropout or Unigram's sampling."""
    return bool(getattr(model, "dropout", None) or getattr(model, "alpha", None))


def _backend(tokenizer: object) -> Any:
    """Returns a transformers tokenizer's backend, and any other tokenizer as it is."""
    backend = backend_of(tokenizer)
    return tokenizer if backend is None else backend
