"""`accelerate` for tiktoken and transformers: copies whose classes add the engine to their own."""

import os
import threading
from functools import cache
from typing import Any

from tokseam._dropins import pretrained, ranks, report
from tokseam._dropins.options import Options
from tokseam._dropins.patching import Method, parameters_of, stock_of, warn
from tokseam._dropins.shared import ENGINES
from tokseam._references import copies
from tokseam._segments.engine import is_disabled

_STOCK = "_tokseam_stock"
_ORIGINAL, _OPTIONS = "_tokseam_original", "_tokseam_options"


class _GuardedCache(pretrained.PretrainedCache):
    """transformers keeps each call's settings on the backend, where threads trade them."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.guard = threading.RLock()


def _renew_guards() -> None:
    """A thread that held one when the process forked does not exist in the child."""
    for known in list(pretrained.caches.values()):
        if isinstance(known, _GuardedCache):
            known.guard = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_guards)


def accelerate_encoding(encoding: Any, options: Options) -> Any:
    if hasattr(encoding, _STOCK):
        encoding = vars(encoding)[_ORIGINAL]
    cls: type = type(encoding)
    dropin: Any = object.__new__(_subclass(cls, _encoding_base()))
    vars(encoding).setdefault(ENGINES, {})
    vars(dropin).update(vars(encoding), **{_ORIGINAL: encoding, _OPTIONS: options})
    vars(dropin).pop(ranks.CACHE, None)
    if not is_disabled():
        known = vars(dropin)[ranks.CACHE] = ranks.RanksCache(encoding, options)
        known.engine.built = known.build()
    return dropin


def accelerate_pretrained(tokenizer: Any, options: Options) -> Any:
    from transformers.tokenization_utils_tokenizers import TokenizersBackend

    name = type(tokenizer).__name__
    if not pretrained.is_keyable(tokenizer):
        warn(f"{name} defines its own equality, so it is only copied.")
        return copies.deepcopy(tokenizer, tokenizer)
    if not isinstance(tokenizer, TokenizersBackend):
        warn(f"{name} has no backend from the tokenizers library, so it is only copied.")
        return copies.deepcopy(tokenizer, tokenizer)
    if not all(
        parameters_of(getattr(TokenizersBackend, method, None)) == parameters
        for method, (_, parameters) in pretrained.METHODS.items()
    ):
        warn(f"tokseam does not know this version of transformers, so {name} is only copied.")
        return copies.deepcopy(tokenizer, tokenizer)
    try:
        state = copies.deepcopy(vars(tokenizer), tokenizer)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        warn(f"{name} cannot be copied ({error}), so it is returned as it is.")
        return tokenizer
    dropin = restore(getattr(type(tokenizer), _STOCK, type(tokenizer)), state, options)
    known = pretrained.caches[dropin]
    known.engine.built = known.build(dropin)
    return dropin


def restore(cls: type, state: dict[str, Any], options: Options) -> Any:
    """A drop-in from a pickle. Workers that never repeat a text need no engine, so it has none."""
    dropin: Any = object.__new__(_subclass(cls, _pretrained_base()))
    vars(dropin).update(state)
    pretrained.caches[dropin] = _GuardedCache(options)
    return dropin


@cache
def _subclass(cls: type, base: type) -> type:
    """Our methods go just above the library's own, so that a model's overrides still run first.

    It keeps the class's name and module, which `save_pretrained` writes down.
    """
    bases = (base,) if cls in base.__bases__ else (cls, base)
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    # Calling the class makes a plain tokenizer, as `train_new_from_iterator` expects.
    new = {"__new__": lambda _, *args, **kwargs: cls(*args, **kwargs), _STOCK: cls}
    if hasattr(cls, "from_pretrained"):
        new["from_pretrained"] = cls.from_pretrained
    return type(cls.__name__, bases, {**names, **new})


@cache
def _encoding_base() -> type:
    from tiktoken import Encoding

    def __reduce_ex__(self: Any, protocol: int) -> tuple[Any, ...]:
        return accelerate_encoding, (vars(self)[_ORIGINAL], vars(self)[_OPTIONS])

    def __copy__(self: Any, memo: object = None) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    methods = {
        name: _watched(wrap(stock_of(getattr(Encoding, name)), ranks.own_cache))
        for name, (wrap, parameters) in ranks.METHODS.items()
        if parameters_of(getattr(Encoding, name, None)) == parameters
    }
    copying = {"__reduce_ex__": __reduce_ex__, "__copy__": __copy__, "__deepcopy__": __copy__}
    return type("Accelerated", (Encoding,), {**methods, **copying})


@cache
def _pretrained_base() -> type:
    from transformers.tokenization_utils_tokenizers import TokenizersBackend

    def __reduce_ex__(self: Any, protocol: int) -> tuple[Any, ...]:
        return restore, (getattr(self, _STOCK), vars(self), pretrained.caches[self].options)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        known = pretrained.caches[self]
        with known.guard:
            twin = restore(
                getattr(self, _STOCK), copies.deepcopy(vars(self), self, memo), known.options
            )
            pretrained.caches[twin].inherit(known, self, twin)
        return twin

    def __copy__(self: Any) -> Any:
        """It shares the backend, and so must share the lock and hear of added tokens."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        pretrained.caches[twin] = pretrained.caches[self]
        return twin

    methods = {
        name: wrap(stock_of(getattr(TokenizersBackend, name)), pretrained.caches.get)
        for name, (wrap, _) in pretrained.METHODS.items()
    }
    for name in ("_encode_plus", "tokenize"):
        methods[name] = _watched(methods[name])
    copying = {"__reduce_ex__": __reduce_ex__, "__copy__": __copy__, "__deepcopy__": __deepcopy__}
    return type("Accelerated", (TokenizersBackend,), {**methods, **copying})


def _watched(method: Method) -> Method:
    return report.meter.watch(method, pretrained.chars_in) if report.meter else method
