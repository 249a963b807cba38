"""Puts the user's tokenizer, from whichever library, behind one interface: the *reference*.

The reference defines the right ids. Ids are only worth keeping if it cannot change, so it is a
snapshot of the tokenizer wherever an exact one can be taken. It also describes its pipeline, from
which `tokseam._cuts` derives the cuts, and has a *fingerprint*, under which its ids are kept.

Start with `base`, which defines the interface. `reference_for` then chooses among these:

| Module | If we know all that the tokenizer does | If we do not |
|---|---|---|
| `tiktoken` | `TiktokenReference` | `LiveEncoding`, with no reuse |
| `tokenizers` | `TokenizersReference` | `LiveTokenizer`, with no reuse |
| `tokenizers1` | `Tokenizers1Reference` | |
| `transformers` | `TransformersReference` | `OpaqueTokenizer`, with at most whole texts reused |

The other modules serve those. `copies` copies a tokenizer exactly, `signatures` notices that one
has changed, `loading` loads one by name, and `panics` catches a crash in a library's Rust code.
"""

import os
from typing import Any

from tokseam._base.checks import is_instance
from tokseam._errors import InvalidType
from tokseam._hooks.tiktoken import is_encoding
from tokseam._hooks.tokenizers import is_version_1
from tokseam._hooks.transformers import is_tokenizer
from tokseam._references.base import Reference


def reference_for(tokenizer: Any, *, borrow: bool) -> Reference:
    """Returns a snapshot of a tokenizer from any of the three libraries.

    With `borrow`, the snapshot shares the tokenizer's vocabulary instead of copying it, which
    saves up to seconds and hundreds of megabytes. It stops reuse if that is ever changed in place.
    """
    # Each module imports its library, which only that library's users should have to load.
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

    message = (
        "reference must be a transformers tokenizer, a tokenizers.Tokenizer or a "
        f"tiktoken.Encoding, not {type(tokenizer).__name__}."
    )
    if isinstance(tokenizer, str | os.PathLike):
        message += " To load one by name, use load, from_pretrained, from_file or from_tiktoken."
    raise InvalidType(message)
