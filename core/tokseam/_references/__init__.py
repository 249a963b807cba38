"""The user's tokenizer behind one interface."""

import os
from typing import Any

from tokseam._base.checks import is_instance
from tokseam._errors import InvalidType
from tokseam._hooks.tiktoken import is_encoding
from tokseam._hooks.tokenizers import is_version_1
from tokseam._hooks.transformers import is_tokenizer
from tokseam._references.base import Reference


def reference_for(tokenizer: Any, *, borrow: bool) -> Reference:
    """Take a snapshot of a tokenizer from any of the three libraries.

    With `borrow`, the snapshot shares the tokenizer's vocabulary instead of copying it, which
    saves up to seconds and hundreds of megabytes. It stops reuse if that is ever changed in place.
    """
    if is_encoding(tokenizer):
        from tokseam._references import tiktoken

        return tiktoken.reference_for(tokenizer)
    if is_tokenizer(tokenizer):
        from tokseam._references import transformers

        return transformers.reference_for(tokenizer, borrow=borrow)
    if is_instance(tokenizer, "tokenizers", "Tokenizer"):
        if is_version_1(tokenizer):
            from tokseam._references.tokenizers1 import Tokenizers1Reference

            return Tokenizers1Reference(tokenizer)
        from tokseam._references import tokenizers

        return tokenizers.reference_for(tokenizer, borrow=borrow)
    hint = " To load one by name, use load, from_pretrained, from_file or from_tiktoken."
    raise InvalidType(
        "reference must be a transformers tokenizer, a tokenizers.Tokenizer or a "
        f"tiktoken.Encoding, not {type(tokenizer).__name__}."
        + (hint if isinstance(tokenizer, str | os.PathLike) else "")
    )
