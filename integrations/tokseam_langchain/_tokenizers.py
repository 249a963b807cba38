"""The `tokenizer` argument of `wrap` and of the callback handler."""

import os
from typing import Any

from tokseam import _references
from tokseam._dropins.options import Options
from tokseam._dropins.shared import tokenizer_for
from tokseam._errors import InvalidInput
from tokseam._tokenizer import StatefulTokenizer


def resolve(tokenizer: Any, options: Options) -> StatefulTokenizer:
    """Takes a `StatefulTokenizer`, a reference, or the name or path of one."""
    if isinstance(tokenizer, StatefulTokenizer):
        own = Options.of(tokenizer._options["store"], tokenizer._options["engine"])
        if options.store not in (None, own.store) or options.engine not in (
            "reference",
            own.engine,
        ):
            raise InvalidInput(
                "A StatefulTokenizer has its own store and engine. Pass them when you make it."
            )
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _references.load(os.fspath(tokenizer))
    return tokenizer_for(tokenizer, **options._asdict())
