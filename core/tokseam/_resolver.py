"""Turns whatever a `tokenizer=` argument accepts into a `StatefulTokenizer`."""

import os
import weakref
from collections.abc import Hashable

from tokseam._engine.registry import EngineLease
from tokseam._errors import InvalidInput
from tokseam._hooks.stock import warn
from tokseam._options import Location, Options
from tokseam._references import loading, reference_for
from tokseam._references.base import LibraryTokenizer
from tokseam._tokenizer import StatefulTokenizer, handle_of, tokenizer_on

TokenizerSource = Location | LibraryTokenizer | StatefulTokenizer
_DEFAULTS = Options()
# Apps rebuild their models freely, and each rebuilt one gets the same tokenizer from here.
_resolved: "weakref.WeakValueDictionary[Hashable, StatefulTokenizer]" = (
    weakref.WeakValueDictionary()
)


def resolve(
    tokenizer: TokenizerSource, options: Options = _DEFAULTS, *, strict: bool = True
) -> StatefulTokenizer:
    """Returns a tokenizer on a shared engine, for a name, a path or a library's tokenizer.

    A `StatefulTokenizer` is returned as it is, so options that differ from its own cannot take
    effect. They are refused if `strict`, and otherwise ignored with a warning.
    """
    if isinstance(tokenizer, StatefulTokenizer):
        for name in _differing(options, handle_of(tokenizer).options):
            problem = f"A StatefulTokenizer has its own {name}. Pass that when you make it."
            if strict:
                raise InvalidInput(problem)
            warn(f"{problem} The {name} given here is ignored.")
        tokenizer.preload(options.preload)
        return tokenizer

    loaded = tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        loaded = loading.load(tokenizer)
    reference = reference_for(loaded, borrow=True)
    lease = EngineLease(options)
    key = reference.fingerprint, options, lease.is_disabled
    known = _resolved.get(key)
    if known is None or not reference.is_like(handle_of(known).reference):
        known = _resolved[key] = tokenizer_on(lease.bind(reference))
    return known


def _differing(given: Options, own: Options) -> list[str]:
    """Returns the options that the caller set, and that differ from the tokenizer's own."""
    return [
        name
        for name in ("store", "engine", "verify", "memory_limit")
        if getattr(given, name) not in (getattr(_DEFAULTS, name), getattr(own, name))
    ]
