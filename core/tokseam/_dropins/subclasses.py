"""`accelerate`'s drop-ins: copies whose classes put our methods just above the library's own."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tokseam._dropins import harmony, tiktoken, transformers
from tokseam._dropins.attachments import attach, table
from tokseam._dropins.transformers import AttachedTokenizer
from tokseam._engine.registry import EngineLease
from tokseam._hooks import harmony as harmony_hooks
from tokseam._hooks import transformers as hooks
from tokseam._hooks.stock import Method, parameters_of, replacing, stock_of, warn
from tokseam._monitor.meter import watched
from tokseam._options import Options

_STOCK = "_tokseam_stock"  # On a drop-in's class: the class that it stands in for.
_ORIGINAL = "_tokseam_original"  # On a tiktoken drop-in: the encoding that it is pickled as.
_Methods = Mapping[str, tuple[Callable[[Method], Method], str]]


def accelerate_encoding(encoding: Any, options: Options) -> Any:
    original = vars(encoding).get(_ORIGINAL, encoding)
    dropin = _new(_subclass(_stock_class(original), _encoding_base()), vars(original))
    vars(dropin)[_ORIGINAL] = original
    attach(dropin, tiktoken.AttachedEncoding(dropin, EngineLease(options)))
    return dropin


def accelerate_harmony(encoding: Any, options: Options) -> Any:
    dropin = _new(_subclass(_stock_class(encoding), _harmony_base()), vars(encoding))
    attach(dropin, harmony.AttachedHarmony(dropin, EngineLease(options)))
    return dropin


def accelerate_pretrained(tokenizer: Any, options: Options) -> Any:
    from tokseam._references import copies

    name = type(tokenizer).__name__
    try:
        if not hooks.has_backend(tokenizer):
            warn(f"{name} has no backend from the tokenizers library, so it is only copied.")
        elif not hooks.is_known_version():
            warn(f"tokseam does not know this version of transformers, so {name} is only copied.")
        else:
            dropin = _copy(tokenizer, EngineLease(options), {})
            _attached_to(dropin).bind(dropin)
            return dropin
        return copies.deepcopy(tokenizer, tokenizer)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        warn(f"{name} cannot be copied ({error}), so it is returned as it is.")
        return tokenizer


def restore(cls: type, state: dict[str, Any], options: Options) -> Any:
    """A transformers drop-in from a pickle. It binds an engine only once a text repeats."""
    return _pretrained_dropin(cls, state, EngineLease(options))


def class_identity(cls: type) -> dict[str, Any]:
    """What makes a subclass show as `cls` in reprs, traces and saved files."""
    return {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}


def _copy(tokenizer: Any, lease: EngineLease, memo: dict[int, Any]) -> Any:
    from tokseam._references import copies, signatures

    known = signatures.known_fingerprint(hooks.backend_of(tokenizer))
    memo.update(hooks.shared_with_copies(tokenizer))
    state = copies.deepcopy(vars(tokenizer), tokenizer, memo)
    dropin = _pretrained_dropin(_stock_class(tokenizer), state, lease)
    original, copy = hooks.backend_of(tokenizer), hooks.backend_of(dropin)
    if signatures.signature_of(copy) == signatures.signature_of(original):
        signatures.note_fingerprint(copy, known)
    return dropin


def _pretrained_dropin(cls: type, state: dict[str, Any], lease: EngineLease) -> Any:
    dropin = _new(_subclass(cls, _pretrained_base()), state)
    attach(dropin, AttachedTokenizer(dropin, lease, guarded=True))
    return dropin


def _attached_to(dropin: object) -> AttachedTokenizer:
    """Returns a transformers drop-in's attachment. One made by hand gets the defaults."""
    attached = table.get(dropin)
    if not isinstance(attached, AttachedTokenizer):
        attached = attach(dropin, AttachedTokenizer(dropin, EngineLease(Options()), guarded=True))
    return attached


def _new(cls: type, state: Mapping[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    vars(instance).update(state)
    return instance


def _stock_class(instance: object) -> type:
    cls: type = vars(type(instance)).get(_STOCK, type(instance))
    return cls


@cache
def _subclass(cls: type, base: type) -> type:
    """`cls` with `base` just above the library's class, so that a model's overrides run first."""
    bases = (base,) if cls in base.__bases__ else (cls, base)
    # Calling the class makes a plain tokenizer, as `train_new_from_iterator` expects.
    new = {"__new__": lambda _, *args, **kwargs: cls(*args, **kwargs), _STOCK: cls}
    if hasattr(cls, "from_pretrained"):
        new["from_pretrained"] = cls.from_pretrained
    return type(cls.__name__, bases, class_identity(cls) | new)


def _base(library: type, methods: _Methods, **others: Any) -> type:
    """A subclass of the library's class, with each method that has the parameters we expect."""
    replaced = {}
    for name, (wrap, parameters) in methods.items():
        stock: Any = getattr(library, name, None)
        if parameters_of(stock) == parameters:
            replaced[name] = watched(replacing(stock_of(stock), wrap(stock_of(stock))))
    return type("Accelerated", (library,), replaced | others)


def _shallow_copy(self: Any, memo: object = None) -> Any:
    """Copies a drop-in. The copy shares its insides, and so shares its attachment too."""
    twin, attachment = _new(type(self), vars(self)), table.get(self)
    if attachment is not None:
        attach(twin, attachment)
    return twin


@cache
def _encoding_base() -> type:
    from tiktoken import Encoding

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        attachment = table.get(self)
        options = Options() if attachment is None else attachment.lease.options
        return accelerate_encoding, (vars(self)[_ORIGINAL], options)

    copying = {"__reduce_ex__": reduce, "__copy__": _shallow_copy, "__deepcopy__": _shallow_copy}
    return _base(Encoding, tiktoken.METHODS, **copying)


@cache
def _harmony_base() -> type:
    library = sys.modules[harmony_hooks.MODULE].HarmonyEncoding
    return _base(library, harmony.METHODS, __copy__=_shallow_copy)


@cache
def _pretrained_base() -> type:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return restore, (_stock_class(self), vars(self), _attached_to(self).lease.options)

    def deep_copy(self: Any, memo: dict[int, Any]) -> Any:
        attached, gets_own_backend = _attached_to(self), id(hooks.backend_of(self)) not in memo
        with attached.guard():
            twin = _copy(self, attached.lease, memo)
        if attached.state is not None and gets_own_backend:
            _attached_to(twin).bind(twin)
        return twin

    def shallow_copy(self: Any) -> Any:
        """It shares the backend, and so must share the turns that calls take on it."""
        twin = _new(_subclass(_stock_class(self), _pretrained_base()), vars(self))
        attach(twin, _attached_to(self))
        return twin

    copying = {"__reduce_ex__": reduce, "__copy__": shallow_copy, "__deepcopy__": deep_copy}
    methods = transformers.methods_of(hooks.major_version())
    stock = stock_of(hooks.backend_class().apply_chat_template)
    chat = {"apply_chat_template": replacing(stock, transformers.apply_chat_template(stock))}
    return _base(hooks.backend_class(), methods, **copying, **chat)
