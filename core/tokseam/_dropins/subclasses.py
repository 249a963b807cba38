"""Makes `accelerate`'s drop-ins: copies of a tokenizer, in a subclass of its own class.

Our methods go just above the library's own. For a `BertTokenizer`, a method is looked for in:

    BertTokenizer       from `_subclass`, with no methods of note, and the name of the next
    BertTokenizer       the model's class, whose overrides so run first, as they always did
    Accelerated         from `_accelerated_class`, with our replacements
    TokenizersBackend   the library's class, with the stock methods

These classes are made at run time, so pickle cannot name them. A drop-in is pickled as a call of
`accelerate_encoding` or `restore` instead, and those two must keep their names and parameters.
"""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from tokseam._dropins import harmony, tiktoken, transformers
from tokseam._dropins.attachments import MethodReplacement, attach, table
from tokseam._dropins.transformers import AttachedTokenizer
from tokseam._engine.registry import EngineLease
from tokseam._hooks import harmony as harmony_hooks
from tokseam._hooks import transformers as hooks
from tokseam._hooks.stock import Method, parameters_of, replacing, stock_of, warn
from tokseam._monitor.meter import watched
from tokseam._options import Options

# A drop-in's class has this attribute, which holds the class that it stands in for.
_STOCK = "_tokseam_stock"
# A tiktoken drop-in has this one, which holds the encoding that it is pickled as.
_ORIGINAL = "_tokseam_original"


def accelerate_encoding(encoding: object, options: Options) -> Any:
    """Returns a drop-in for a tiktoken encoding. It shares the encoding's core and vocabulary."""
    original = vars(encoding).get(_ORIGINAL, encoding)  # The encoding may be a drop-in itself.
    cls = _subclass(_stock_class(original), _accelerated_encoding_class())
    dropin = _instance_of(cls, vars(original))
    vars(dropin)[_ORIGINAL] = original
    attach(dropin, tiktoken.AttachedEncoding(dropin, EngineLease(options)))
    return dropin


def accelerate_harmony(encoding: object, options: Options) -> Any:
    """Returns a drop-in for a Harmony encoding. It shares the encoding's core."""
    cls = _subclass(_stock_class(encoding), _accelerated_harmony_class())
    dropin = _instance_of(cls, vars(encoding))
    attach(dropin, harmony.AttachedHarmony(dropin, EngineLease(options)))
    return dropin


def accelerate_pretrained(tokenizer: object, options: Options) -> Any:
    """Returns a drop-in for a transformers tokenizer, or warns and returns the next best thing.

    The drop-in is a deep copy, since each call changes the settings on a tokenizer's backend.
    """
    from tokseam._references import copies

    name = type(tokenizer).__name__
    try:
        if not hooks.has_backend(tokenizer):
            warn(f"{name} has no backend from the tokenizers library, so it is only copied.")
        elif not hooks.is_known_version():
            warn(f"tokseam does not know this version of transformers, so {name} is only copied.")
        else:
            dropin = _deep_copy_as_dropin(tokenizer, EngineLease(options), {})
            _attached_to(dropin).bind(dropin)
            return dropin
        return copies.deepcopy(tokenizer, tokenizer)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        warn(f"{name} cannot be copied ({error}), so it is returned as it is.")
        return tokenizer


def restore(cls: type, state: dict[str, Any], options: Options) -> Any:
    """Returns a transformers drop-in from a pickle. It binds an engine only once a text repeats."""
    return _pretrained_dropin(cls, state, EngineLease(options))


def class_identity(cls: type) -> dict[str, Any]:
    """Returns the attributes that make a subclass show as `cls` in reprs, traces and files."""
    return {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}


def _deep_copy_as_dropin(tokenizer: object, lease: EngineLease, memo: dict[int, Any]) -> Any:
    """Copies a transformers tokenizer. A known fingerprint is passed on, to spare taking it again.

    `memo` is that of `copy.deepcopy`.
    """
    from tokseam._references import copies, signatures

    backend = hooks.backend_of(tokenizer)
    fingerprint = signatures.known_fingerprint(backend)
    memo.update(hooks.shared_with_copies(tokenizer))
    state = copies.deepcopy(vars(tokenizer), tokenizer, memo)
    dropin = _pretrained_dropin(_stock_class(tokenizer), state, lease)
    copied_backend = hooks.backend_of(dropin)
    if signatures.signature_of(copied_backend) == signatures.signature_of(backend):
        signatures.note_fingerprint(copied_backend, fingerprint)
    return dropin


def _pretrained_dropin(cls: type, state: dict[str, Any], lease: EngineLease) -> Any:
    dropin = _instance_of(_subclass(cls, _accelerated_pretrained_class()), state)
    attach(dropin, AttachedTokenizer(dropin, lease, guarded=True))
    return dropin


def _attached_to(dropin: object) -> AttachedTokenizer:
    """Returns a transformers drop-in's attachment.

    An app can make an instance of a drop-in's class by hand, as by setting `__class__`. If that has
    no attachment by the time it is copied or pickled, it gets one with the default options.
    """
    attached = table.get(dropin)
    if isinstance(attached, AttachedTokenizer):
        return attached
    return attach(dropin, AttachedTokenizer(dropin, EngineLease(Options()), guarded=True))


def _instance_of(cls: type, state: Mapping[str, Any]) -> Any:
    """Returns an instance with these attributes, without running any of the class's code."""
    instance: Any = object.__new__(cls)
    vars(instance).update(state)
    return instance


def _stock_class(instance: object) -> type:
    """Returns the class that a drop-in stands in for, or any other object's own class.

    The attribute is not inherited, so that an app's subclass of a drop-in's class is kept.
    """
    cls: type = vars(type(instance)).get(_STOCK, type(instance))
    return cls


@cache
def _subclass(cls: type, accelerated: type) -> type:
    """Returns a subclass of `cls` with `accelerated` just above the library's class."""
    is_the_librarys_class = cls in accelerated.__bases__
    bases = (accelerated,) if is_the_librarys_class else (cls, accelerated)

    # Calling the class makes a plain tokenizer, as `train_new_from_iterator` expects.
    def make_plain(_: type, /, *args: Any, **kwargs: Any) -> Any:
        return cls(*args, **kwargs)

    attributes = {**class_identity(cls), "__new__": make_plain, _STOCK: cls}
    if hasattr(cls, "from_pretrained"):
        attributes["from_pretrained"] = cls.from_pretrained
    return type(cls.__name__, bases, attributes)


def _accelerated_class(
    library_class: type, methods: Mapping[str, MethodReplacement], **others: Method
) -> type:
    """Returns a subclass with each replacement whose method has the parameters that we expect."""
    replaced = {}
    for name, replacement in methods.items():
        method: Any = getattr(library_class, name, None)
        if parameters_of(method) == replacement.parameters:
            stock = stock_of(method)  # Under `install`, the method is a replacement already.
            replaced[name] = watched(replacing(stock, replacement.wrap(stock)))
    return type("Accelerated", (library_class,), replaced | others)


@cache
def _accelerated_encoding_class() -> type:
    from tiktoken import Encoding

    return _accelerated_class(
        Encoding,
        tiktoken.METHODS,
        __reduce_ex__=_reduce_encoding,
        __copy__=_copy_encoding,
        __deepcopy__=_copy_encoding,
    )


@cache
def _accelerated_harmony_class() -> type:
    library_class = sys.modules[harmony_hooks.MODULE].HarmonyEncoding
    return _accelerated_class(library_class, harmony.METHODS, __copy__=_copy_encoding)


@cache
def _accelerated_pretrained_class() -> type:
    library_class = hooks.backend_class()
    stock_chat = stock_of(library_class.apply_chat_template)
    return _accelerated_class(
        library_class,
        transformers.methods_of(hooks.major_version()),
        apply_chat_template=replacing(stock_chat, transformers.apply_chat_template(stock_chat)),
        __reduce_ex__=_reduce_pretrained,
        __copy__=_copy_pretrained,
        __deepcopy__=_deep_copy_pretrained,
    )


# The rest are the drop-ins' methods for `pickle` and `copy`. The defaults would lose the
# attachment, which is not among an object's attributes.


def _reduce_encoding(dropin: object, protocol: int) -> tuple[Any, ...]:
    attachment = table.get(dropin)
    options = Options() if attachment is None else attachment.lease.options
    return accelerate_encoding, (vars(dropin)[_ORIGINAL], options)


def _copy_encoding(dropin: object, memo: object = None) -> Any:
    """Copies a tiktoken or Harmony drop-in. The copy shares its core, and so its attachment."""
    twin = _instance_of(type(dropin), vars(dropin))
    attachment = table.get(dropin)
    if attachment is not None:
        attach(twin, attachment)
    return twin


def _reduce_pretrained(dropin: object, protocol: int) -> tuple[Any, ...]:
    return restore, (_stock_class(dropin), vars(dropin), _attached_to(dropin).lease.options)


def _copy_pretrained(dropin: object) -> Any:
    """Returns a copy that shares the backend, and so must share the turns that calls take on it."""
    cls = _subclass(_stock_class(dropin), _accelerated_pretrained_class())
    twin = _instance_of(cls, vars(dropin))
    attach(twin, _attached_to(dropin))
    return twin


def _deep_copy_pretrained(dropin: object, memo: dict[int, Any]) -> Any:
    """Returns a copy under the same lease, which has an engine at once if the drop-in has one."""
    attached = _attached_to(dropin)
    # A caller that gives the copy a backend of its choice, as `hooks.copy_with_backend` does, puts
    # that in the memo. No engine is bound for such a copy.
    gets_own_backend = id(hooks.backend_of(dropin)) not in memo
    with attached.guard():
        twin = _deep_copy_as_dropin(dropin, attached.lease, memo)
    if attached.state is not None and gets_own_backend:
        _attached_to(twin).bind(twin)
    return twin
