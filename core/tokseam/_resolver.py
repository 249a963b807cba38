"""What every `tokenizer=` argument accepts."""

import os
import weakref
from collections.abc import Hashable

from tokseam._errors import InvalidInput
from tokseam._options import Location, Options
from tokseam._references import loading, reference_for
from tokseam._references.base import LibraryTokenizer
from tokseam._registry import Client
from tokseam._tokenizer import StatefulTokenizer, bound_engine_of, tokenizer_on

TokenizerSource = Location | LibraryTokenizer | StatefulTokenizer
_DEFAULTS = Options()
_resolved: "weakref.WeakValueDictionary[Hashable, StatefulTokenizer]" = (
    weakref.WeakValueDictionary()
)


def resolve(tokenizer: TokenizerSource, options: Options = _DEFAULTS) -> StatefulTokenizer:
    """A tokenizer on a shared engine, for a name, a path or a library's tokenizer as it is now.

    A `StatefulTokenizer` is returned as it is, and options that differ from its own are refused.
    """
    if isinstance(tokenizer, StatefulTokenizer):
        own = bound_engine_of(tokenizer).options
        for name in ("store", "engine", "verify", "memory_limit"):
            if getattr(options, name) not in (getattr(_DEFAULTS, name), getattr(own, name)):
                raise InvalidInput(
                    f"A StatefulTokenizer has its own {name}. Pass that when you make it."
                )
        tokenizer.preload(options.preload)
        return tokenizer
    loaded = loading.load(tokenizer) if isinstance(tokenizer, str | os.PathLike) else tokenizer
    reference, client = reference_for(loaded, borrow=True), Client(options)
    key = reference.fingerprint, options, client.is_disabled
    known = _resolved.get(key)
    if known is None or not reference.is_like(bound_engine_of(known).reference):
        known = _resolved[key] = tokenizer_on(client.bind(reference))
    return known
