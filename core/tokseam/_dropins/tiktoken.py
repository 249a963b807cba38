"""tiktoken's encoding methods, answered from a shared engine wherever that is exact."""

import sys
from array import array
from collections.abc import Callable, Sequence
from functools import partial, wraps
from time import perf_counter
from types import MethodType
from typing import TYPE_CHECKING, Any

from tokseam._base import thresholds
from tokseam._dropins import policy
from tokseam._dropins.attachments import Attachment, built_or_none, counted, table
from tokseam._engine.registry import EngineLease
from tokseam._hooks import tiktoken as hooks
from tokseam._hooks.stock import Method, origin_of, stock_of, warn
from tokseam._ids import Ids, to_bytes
from tokseam._monitor.meter import watched

if TYPE_CHECKING:
    from tiktoken import Encoding

    from tokseam._engine.encoder import Encoder
    from tokseam._engine.handle import EngineHandle

_NOTHING: set[str] = set()


class AttachedEncoding(Attachment):
    """One encoding on its engine. With no engine, it only counts."""

    def __init__(self, encoding: "Encoding", lease: EngineLease) -> None:
        super().__init__(encoding, lease)
        self.core, self.counters = getattr(encoding, hooks.CORE, None), lease.counters
        self.opening = ""  # A text without this holds no special token.
        self.encoder: Any = None  # For texts that hold none, or in which all are allowed.
        self._handle: EngineHandle | None = None
        self._special: frozenset[str] = frozenset()
        if not lease.is_disabled:
            built_or_none(partial(self._bind, encoding, lease))

    def is_current(self, owner: "Encoding") -> bool:
        return self.core is getattr(owner, hooks.CORE, None)

    def ids(self, encoding: "Encoding", text: Any, allowed: Any, disallowed: Any) -> "Ids | None":
        """Takes `encode`'s arguments. None where tiktoken should answer, or raise, itself."""
        encoder = self._encoder_for(encoding, text, allowed, disallowed)
        try:
            return policy.ids_over_tiktoken(encoder, text) if encoder else None
        except ValueError:
            return None

    def as_list(self, ids: Ids) -> list[int]:
        """For a long text, this takes most of a call's time."""
        started = perf_counter()
        numbers = ids.tolist()
        self.counters.seconds += perf_counter() - started
        return numbers

    def _bind(self, encoding: "Encoding", lease: EngineLease) -> None:
        from tokseam._references import tiktoken

        if hooks.internals_of(encoding) is None:
            warn("tokseam does not know this version of tiktoken, so nothing is reused.")
            return
        # A subclass's own methods run before ours, so only the plain class's are our concern.
        bare, vocabulary = hooks.bare_copy(encoding), tiktoken.vocabulary_of(encoding)
        if vocabulary is not None and not hooks.override_reason(bare):
            self._handle = lease.bind(tiktoken.TiktokenReference(bare, vocabulary))
            self.encoder, self._special = self._handle.encoder(), vocabulary.special
            self.opening = "\0" if vocabulary.opening is None else vocabulary.opening

    def _encoder_for(
        self, encoding: "Encoding", text: Any, allowed: Any, disallowed: Any
    ) -> "Encoder | None":
        handle, special = self._handle, self._special
        if handle is None or type(text) is not str or not self._are_usual(allowed, disallowed):
            return None
        if self.opening not in text:
            return handle.encoder()
        if encoding.special_tokens_set != special:
            return None
        if allowed == "all" or allowed == special:
            return handle.encoder() if disallowed == "all" or not disallowed else None
        if not allowed and not disallowed:
            return handle.encoder(split=True)
        holds_none = len(special) <= thresholds.MAX_SPECIAL_TOKENS_TO_SEARCH and not any(
            token in text for token in special
        )
        return handle.encoder() if holds_none else None

    def _are_usual(self, allowed: Any, disallowed: Any) -> bool:
        """Whether the arguments make no difference to a text that holds no special token."""
        if type(allowed) in (set, frozenset):
            if not allowed <= self._special:
                return False
        elif type(allowed) is not str or allowed != "all":
            return False
        if type(disallowed) is str:
            return disallowed == "all"
        is_collection = type(disallowed) in (tuple, set, frozenset, list)
        return is_collection and self._special.issuperset(disallowed)


def encode(stock: Method) -> Method:
    """`Encoding.encode`. Splitters call it for each word, so the common case is spelled out."""
    entry_of, message, core = table.entries.get, thresholds.MAX_MESSAGE_CHARS, hooks.CORE

    @wraps(stock)
    def encode(
        self: Any, text: Any, *, allowed_special: Any = _NOTHING, disallowed_special: Any = "all"
    ) -> Any:
        entry: Any = entry_of(id(self))
        if (
            entry is not None
            and type(text) is str
            and len(text) <= message
            and disallowed_special == "all"
            and (allowed_special == "all" or (type(allowed_special) is set and not allowed_special))
            and entry[1].opening not in text
            and entry[1].core is getattr(self, core)
        ):
            return entry[1].encoder.encode_memoized(text).tolist()
        attached = AttachedEncoding.of(self)
        ids = attached.ids(self, text, allowed_special, disallowed_special) if attached else None
        if attached is not None and ids is not None:
            return attached.as_list(ids)
        options = {"allowed_special": allowed_special, "disallowed_special": disallowed_special}
        return _left_to(stock, attached, self, text, options)

    return encode


def encode_ordinary(stock: Method) -> Method:
    @wraps(stock)
    def encode_ordinary(self: Any, text: Any) -> Any:
        attached = AttachedEncoding.of(self)
        ids = attached.ids(self, text, _NOTHING, ()) if attached else None
        if attached is not None and ids is not None:
            return attached.as_list(ids)
        return _left_to(stock, attached, self, text, {})

    return encode_ordinary


def encode_to_numpy(stock: Method) -> Method:
    @wraps(stock)
    def encode_to_numpy(
        self: Any, text: Any, *, allowed_special: Any = _NOTHING, disallowed_special: Any = "all"
    ) -> Any:
        attached = AttachedEncoding.of(self)
        # Unlike the other two, this method raises on a lone surrogate, which the engine mends.
        if attached is not None and type(text) is str and text and _is_utf8(text):
            ids = attached.ids(self, text, allowed_special, disallowed_special)
            if ids is not None:
                import numpy as np

                data = ids.tobytes() if isinstance(ids, array) else to_bytes(ids)
                return np.frombuffer(data, np.uint32)
        options = {"allowed_special": allowed_special, "disallowed_special": disallowed_special}
        return _left_to(stock, attached, self, text, options)

    return encode_to_numpy


def initialize(stock: Method) -> Method:
    """`Encoding.__init__`: the one moment at which an encoding's dicts are sure to be its own."""

    @wraps(stock)
    def __init__(self: Any, *args: Any, **options: Any) -> None:
        stock(self, *args, **options)
        if sys.is_finalizing():
            return
        from tokseam._references.tiktoken import note_built

        built_or_none(partial(note_built, self))

    return __init__


# Each method's replacement, and the parameters that it is written for.
METHODS = {
    "encode": (encode, "text allowed_special disallowed_special"),
    "encode_ordinary": (encode_ordinary, "text"),
    "encode_to_numpy": (encode_to_numpy, "text allowed_special disallowed_special"),
}


def for_counting(tokenize: Any) -> Callable[[str], Sequence[int]] | None:
    """`tokenize` without building lists, if it is an encoding's `encode` or a partial of that."""
    method, options = tokenize, {"allowed_special": _NOTHING, "disallowed_special": "all"}
    if (
        type(tokenize) is partial
        and not tokenize.args
        and tokenize.keywords.keys() <= options.keys()
    ):
        method, options = tokenize.func, options | tokenize.keywords
    if not is_stock_encode(method):
        return None
    attached = AttachedEncoding.of(method.__self__)
    if attached is None:
        return None

    def ids(encoding: "Encoding", text: str) -> Any:
        found = attached.ids(encoding, text, *options.values())
        if found is None:
            return _left_to(stock_of(method.__func__), attached, encoding, text, options)
        return found

    return partial(watched(ids), method.__self__)


def is_stock_encode(method: object) -> bool:
    """Whether this is an encoding's `encode`, with no patch on it but ours."""
    return isinstance(method, MethodType) and origin_of(method) == f"{hooks.MODULE}.Encoding.encode"


def _left_to(
    stock: Method, attached: AttachedEncoding | None, encoding: Any, text: Any, options: Any
) -> Any:
    if attached is None:
        return stock(encoding, text, **options)
    return counted(attached.counters, text, stock, encoding, text, **options)


def _is_utf8(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
