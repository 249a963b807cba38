"""Exact copies of a `tokenizers.Tokenizer`, alone or inside a transformers tokenizer.

The library copies and pickles by way of JSON, which loses two things. One is the setting
`encode_special_tokens`. The other is a float's last bit: Unigram breaks ties by those bits, so a
copy of T5's tokenizer splits "----" otherwise than the original.
"""

import copy
import json
from typing import Any, TypeVar

from tokseam._hooks.tokenizers import is_version_1
from tokseam._hooks.transformers import backend_of

T = TypeVar("T")
Scores = dict[str, Any] | None


def copy_model(backend: Any) -> tuple[Any, str]:
    """A copy of the model, and the tokenizer.json that it is shown to agree with."""
    described = backend.to_str()
    twin = type(backend).from_str(described)
    set_scores(twin, scores_of(backend))
    # Of tokens that share an id, only one is written out.
    if twin.to_str() != described or twin.get_vocab_size(False) != backend.get_vocab_size(False):
        raise ValueError("The copy differs from the tokenizer.")
    return twin.model, described


def deepcopy(value: T, tokenizer: object, memo: dict[int, Any] | None = None) -> T:
    """A deep copy of a value that holds the backend of a transformers tokenizer, if it has one."""
    memo = {} if memo is None else memo
    backend = _backend(tokenizer)
    is_replaced = id(backend) in memo
    twin = copy.deepcopy(value, memo)
    if id(backend) in memo and not is_replaced:
        set_scores(memo[id(backend)], scores_of(backend))
    return twin


def scores_of(tokenizer: object) -> Scores:
    backend = _backend(tokenizer)
    model: Any = getattr(backend, "model", None)
    is_exposed = type(model).__name__ == "Unigram" and not is_version_1(backend)
    return json.loads(model.__getstate__()) if is_exposed and not is_sampled(model) else None


def set_scores(tokenizer: object, scores: Scores) -> None:
    if scores is not None:
        backend = _backend(tokenizer)
        vocabulary = list(map(tuple, scores["vocab"]))
        backend.model = type(backend.model)(vocabulary, scores["unk_id"], scores["byte_fallback"])


def is_sampled(model: object) -> bool:
    return bool(getattr(model, "dropout", None) or getattr(model, "alpha", None))


def _backend(tokenizer: object) -> Any:
    backend = backend_of(tokenizer)
    return tokenizer if backend is None else backend
