"""Exact copies of a tokenizers backend.

The library copies and pickles by way of JSON, and its parser can miss a float's last bit. Unigram
breaks ties by those bits, so a copy of T5's tokenizer splits "----" otherwise than the original.
"""

import copy
import json
from typing import Any, TypeVar

T = TypeVar("T")
Scores = dict[str, Any] | None


def from_json(serialized: str) -> Any:
    from tokenizers import Tokenizer

    backend = Tokenizer.from_str(serialized)
    if _is_unigram(backend):
        set_scores(backend, json.loads(serialized)["model"])
    return backend


def deepcopy(value: T, tokenizer: Any, memo: dict[int, Any] | None = None) -> T:
    """A deep copy of a value that holds the backend of a transformers tokenizer, if it has one."""
    memo = {} if memo is None else memo
    twin, backend = copy.deepcopy(value, memo), _backend(tokenizer)
    if id(backend) in memo:
        set_scores(memo[id(backend)], scores_of(backend))
    return twin


def scores_of(tokenizer: Any) -> Scores:
    backend = _backend(tokenizer)
    return json.loads(backend.model.__getstate__()) if _is_unigram(backend) else None


def set_scores(tokenizer: Any, scores: Scores) -> None:
    if scores is not None:
        backend = _backend(tokenizer)
        vocabulary = list(map(tuple, scores["vocab"]))
        backend.model = type(backend.model)(vocabulary, scores["unk_id"], scores["byte_fallback"])


def _backend(tokenizer: Any) -> Any:
    return getattr(tokenizer, "_tokenizer", tokenizer)


def _is_unigram(backend: Any) -> bool:
    """Before version 1.0, and not sampled."""
    model = getattr(backend, "model", None)
    plain = not hasattr(backend, "compile") and not getattr(model, "alpha", None)
    return type(model).__name__ == "Unigram" and plain
