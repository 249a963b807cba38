"""Replaces tiktoken's encoding methods by ones that answer from a shared engine.

The engine has two ways to encode: with every special token taken as one, or with all of them split
as plain text. tiktoken's `allowed_special` and `disallowed_special` can ask for much else, or for
an error. `AttachedEncoding._encoder_for` picks the calls that come to one of the two ways.
"""

import sys
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from time import perf_counter
from types import MethodType
from typing import TYPE_CHECKING, Any

from tokseam._base import thresholds
from tokseam._dropins import policy
from tokseam._dropins.attachments import (
    Attachment,
    MethodReplacement,
    built_or_none,
    counted,
    table,
)
from tokseam._engine.registry import EngineLease
from tokseam._hooks import tiktoken as hooks
from tokseam._hooks.stock import Method, origin_of, stock_of, warn
from tokseam._ids import Ids, to_bytes
from tokseam._monitor.meter import watched

if TYPE_CHECKING:
    from tiktoken import Encoding

    from tokseam._engine.encoder import Encoder
    from tokseam._engine.handle import EngineHandle

_NO_TOKENS: set[str] = set()  # tiktoken's default for `allowed_special`.


class AttachedEncoding(Attachment):
    """Keeps one encoding's engine. If it has none, calls go to tiktoken and are only counted."""

    def __init__(self, encoding: "Encoding", lease: EngineLease) -> None:
        super().__init__(encoding, lease)
        self.core = getattr(encoding, hooks.CORE, None)
        # Every special token starts with this, as in "<|", so a text without it holds none. Until
        # there is an engine it is "", which is in every text, and so closes `encode`'s word path.
        self.special_prefix = ""
        self.encoder: Encoder | None = None  # For the word path.
        self._handle: EngineHandle | None = None
        self._special_tokens: frozenset[str] = frozenset()
        if not lease.is_disabled:
            built_or_none(partial(self._bind, encoding))

    def is_current(self, owner: object) -> bool:
        return self.core is getattr(owner, hooks.CORE, None)

    def ids(self, encoding: "Encoding", text: Any, allowed: Any, disallowed: Any) -> "Ids | None":
        """Returns the ids for `encode`'s arguments. None where tiktoken must answer, or raise."""
        encoder = self._encoder_for(encoding, text, allowed, disallowed)
        if encoder is None:
            return None
        try:
            return policy.ids_over_tiktoken(encoder, text)
        except ValueError:
            return None

    def as_list(self, ids: Ids) -> list[int]:
        """Returns the ids as a list, and counts the time: for a long text, that is most of it."""
        started = perf_counter()
        numbers = ids.tolist()
        self.lease.counters.seconds += perf_counter() - started
        return numbers

    def _bind(self, encoding: "Encoding") -> None:
        """Binds an engine, if the encoding's ids are sure to be those of its core."""
        from tokseam._references import tiktoken

        if hooks.internals_of(encoding) is None:
            warn("tokseam does not know this version of tiktoken, so nothing is reused.")
            return
        # A subclass's own methods run before ours, so only the plain class's are our concern.
        bare = hooks.bare_copy(encoding)
        vocabulary = tiktoken.vocabulary_of(encoding)
        if vocabulary is None or hooks.override_reason(bare):
            return
        self._handle = self.lease.bind(tiktoken.TiktokenReference(bare, vocabulary))
        self.encoder = self._handle.encoder()
        self._special_tokens = vocabulary.special
        # With no special tokens, any character that texts seldom hold will do.
        self.special_prefix = (
            "\0" if vocabulary.special_prefix is None else vocabulary.special_prefix
        )

    def _encoder_for(
        self, encoding: "Encoding", text: object, allowed: Any, disallowed: Any
    ) -> "Encoder | None":
        """Returns the encoder that does what tiktoken would with these arguments, if one does."""
        handle = self._handle
        if handle is None or type(text) is not str:
            return None
        if not self._name_only_special_tokens(allowed, disallowed):
            return None
        if self.special_prefix not in text:
            return handle.encoder()

        # From here on the text may hold a special token, so the arguments matter.
        special = self._special_tokens
        if encoding.special_tokens_set != special:  # The app has changed what "all" stands for.
            return None
        if allowed == "all" or allowed == special:
            disallows_none = disallowed == "all" or not disallowed  # "all" means all the others.
            return handle.encoder() if disallows_none else None
        if not allowed and not disallowed:
            return handle.encoder(split=True)

        # The tokens are treated differently or refused, which is harmless only if none is there.
        if len(special) > thresholds.MAX_SPECIAL_TOKENS_TO_SEARCH:
            return None
        if any(token in text for token in special):
            return None
        return handle.encoder()

    def _name_only_special_tokens(self, allowed: Any, disallowed: Any) -> bool:
        """Tells whether the arguments make no difference to a text that holds no special token.

        Others might: tiktoken refuses a text that holds any disallowed string, special or not.
        """
        if type(allowed) in (set, frozenset):
            if not allowed <= self._special_tokens:
                return False
        elif type(allowed) is not str or allowed != "all":
            return False
        if type(disallowed) is str:
            return disallowed == "all"
        is_collection = type(disallowed) in (tuple, set, frozenset, list)
        return is_collection and self._special_tokens.issuperset(disallowed)


def encode(stock: Method) -> Method:
    """Returns the replacement for `Encoding.encode`."""
    entry_of = table.entries.get
    max_message_chars = thresholds.MAX_MESSAGE_CHARS
    core_name = hooks.CORE

    @wraps(stock)
    def encode(
        self: "Encoding",
        text: Any,
        *,
        allowed_special: Any = _NO_TOKENS,
        disallowed_special: Any = "all",
    ) -> Any:
        # This is the word path. A splitter calls `encode` for each word, and tiktoken takes only
        # about a microsecond for one, so even a few calls of our own would undo the gain. It does
        # inline what the lines after it do for a short text with the usual arguments.
        entry: Any = entry_of(id(self))  # `entry[1]` is the `AttachedEncoding`.
        if (
            entry is not None
            and type(text) is str
            and len(text) <= max_message_chars
            and disallowed_special == "all"
            and (allowed_special == "all" or (type(allowed_special) is set and not allowed_special))
            and entry[1].special_prefix not in text  # There is an engine, and no special token.
            and entry[1].core is getattr(self, core_name)  # The attachment is current.
        ):
            return entry[1].encoder.encode_memoized(text).tolist()

        attached = AttachedEncoding.of(self)
        if attached is not None:
            ids = attached.ids(self, text, allowed_special, disallowed_special)
            if ids is not None:
                return attached.as_list(ids)
        options = {"allowed_special": allowed_special, "disallowed_special": disallowed_special}
        return _call_stock(stock, attached, self, text, options)

    return encode


def encode_ordinary(stock: Method) -> Method:
    """Returns the replacement for `encode_ordinary`, which allows no token and disallows none."""

    @wraps(stock)
    def encode_ordinary(self: "Encoding", text: Any) -> Any:
        attached = AttachedEncoding.of(self)
        if attached is not None:
            ids = attached.ids(self, text, _NO_TOKENS, ())
            if ids is not None:
                return attached.as_list(ids)
        return _call_stock(stock, attached, self, text, {})

    return encode_ordinary


def encode_to_numpy(stock: Method) -> Method:
    """Returns the replacement for `encode_to_numpy`. Like tiktoken's, its arrays are read-only."""

    @wraps(stock)
    def encode_to_numpy(
        self: "Encoding",
        text: Any,
        *,
        allowed_special: Any = _NO_TOKENS,
        disallowed_special: Any = "all",
    ) -> Any:
        attached = AttachedEncoding.of(self)
        has_text = type(text) is str and text != ""
        # Unlike the other two, this method raises on a lone surrogate, which the engine mends.
        if attached is not None and has_text and _is_utf8(text):
            ids = attached.ids(self, text, allowed_special, disallowed_special)
            if ids is not None:
                import numpy as np

                buffer = ids.tobytes() if isinstance(ids, array) else to_bytes(ids)
                return np.frombuffer(buffer, np.uint32)
        options = {"allowed_special": allowed_special, "disallowed_special": disallowed_special}
        return _call_stock(stock, attached, self, text, options)

    return encode_to_numpy


def fingerprinting_init(stock: Method) -> Method:
    """Returns the replacement for `Encoding.__init__`, which takes note of the vocabulary.

    An app may change an encoding's dicts later, which leaves its core as it was. So this is the one
    moment at which they are sure to describe the core.
    """

    @wraps(stock)
    def __init__(self: "Encoding", *args: Any, **options: Any) -> None:
        stock(self, *args, **options)
        if sys.is_finalizing():  # Nothing can be imported any more.
            return
        from tokseam._references.tiktoken import note_built

        built_or_none(partial(note_built, self))

    return __init__


_ENCODE_PARAMETERS = "text allowed_special disallowed_special"
METHODS = {
    "encode": MethodReplacement(encode, _ENCODE_PARAMETERS),
    "encode_ordinary": MethodReplacement(encode_ordinary, "text"),
    "encode_to_numpy": MethodReplacement(encode_to_numpy, _ENCODE_PARAMETERS),
}


def for_counting(tokenize: Any) -> Callable[[str], Sequence[int]] | None:
    """Returns a function that gives the same ids as `tokenize`, but builds no list of them.

    That is for a caller that only takes their `len`. The result is None unless `tokenize` is the
    `encode` of an encoding that tokseam serves, or a `partial` that sets that method's options.
    """
    method = tokenize
    options = {"allowed_special": _NO_TOKENS, "disallowed_special": "all"}
    if type(tokenize) is partial:
        if tokenize.args or not tokenize.keywords.keys() <= options.keys():
            return None
        method = tokenize.func
        options |= tokenize.keywords
    if not is_stock_encode(method):
        return None
    attached = AttachedEncoding.of(method.__self__)
    if attached is None:
        return None

    def encode(encoding: "Encoding", text: str) -> Any:
        ids = attached.ids(encoding, text, *options.values())
        if ids is None:
            return _call_stock(stock_of(method.__func__), attached, encoding, text, options)
        return ids

    # It has the form of a method, as that is what `watched` can time.
    return partial(watched(encode), method.__self__)


def is_stock_encode(method: object) -> bool:
    """Tells whether this is an encoding's `encode`, with no patch on it but ours."""
    return isinstance(method, MethodType) and origin_of(method) == f"{hooks.MODULE}.Encoding.encode"


def _call_stock(
    stock: Method,
    attached: AttachedEncoding | None,
    encoding: "Encoding",
    text: object,
    options: Mapping[str, object],
) -> Any:
    """Leaves a call to tiktoken, and counts it if the encoding is one that tokseam serves."""
    if attached is None:
        return stock(encoding, text, **options)
    return counted(attached.lease.counters, text, stock, encoding, text, **options)


def _is_utf8(text: str) -> bool:
    """Tells whether the text can be written as UTF-8, which a lone surrogate cannot."""
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
