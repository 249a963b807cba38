"""tiktoken's encoding methods, answered from what was encoded before wherever that is exact."""

import os
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, wraps
from types import MethodType
from typing import TYPE_CHECKING, Any

from tokseam._dropins.options import Options
from tokseam._dropins.patching import Method, stock_of
from tokseam._dropins.repeats import MESSAGE, MESSAGES, STORED_FROM, LazyEngine, Repeats
from tokseam._dropins.work import work

if TYPE_CHECKING:
    from tokseam._ids import TokenIds
    from tokseam._tokenizer import StatefulTokenizer

CACHE = "_tokseam_cache"  # Copies of an encoding share its attributes, and pickles leave them out.
WORD = 64  # Characters. Splitters ask for so many words that they would push the messages out.
_WORDS = 1 << 16
_NOTHING: set[str] = set()


class RanksCache:
    """What is remembered for one encoding. Its methods give None where tiktoken should answer."""

    def __init__(self, encoding: Any, options: Options) -> None:
        self.options, self.engine = options, LazyEngine(options)
        self._encoding, self._core = encoding, encoding._core_bpe
        self._opening = os.path.commonprefix(list(encoding._special_tokens))  # noqa: RUF071
        self._plain = not encoding._special_tokens
        self._repeats = Repeats()
        self.word = lru_cache(_WORDS)(self._word)
        self.message = lru_cache(MESSAGES)(self._message)

    def build(self) -> "StatefulTokenizer":
        from tokseam._dropins.shared import tokenizer_for

        return tokenizer_for(self._encoding, **self.options._asdict())

    def ids(self, text: object, allowed: Any, disallowed: Any) -> "array[int] | TokenIds | None":
        """Takes `encode`'s arguments. Calls that may raise, or allow only some tokens, get None."""
        if type(text) is not str or not self.is_ordinary(allowed, disallowed):
            return None
        if len(text) <= MESSAGE:
            return self.word(text) if len(text) <= WORD else self.message(text)
        if self._plain or self._opening not in text:
            return self._long(text, split=False)
        special = self._encoding.special_tokens_set
        if allowed == "all" or allowed == special:
            return self._long(text, split=False) if disallowed == "all" or not disallowed else None
        if not allowed and not disallowed:
            return self._long(text, split=True)
        # With a thousand special tokens, as in Harmony, looking for each costs more than encoding.
        if len(special) <= 16 and not any(token in text for token in special):
            return self._long(text, split=False)
        return None

    def is_ordinary(self, allowed: Any, disallowed: Any) -> bool:
        """Whether the arguments make no difference to a text that holds no special token."""
        special = self._encoding.special_tokens_set
        if type(allowed) in (set, frozenset):
            if allowed and not allowed <= special:
                return False
        elif type(allowed) is not str or allowed != "all":
            return False
        if type(disallowed) is str:
            return disallowed == "all"
        kinds = (tuple, set, frozenset, list)
        return type(disallowed) in kinds and (not disallowed or special.issuperset(disallowed))

    def _word(self, text: str) -> "array[int] | None":
        if self._opening in text and not self._plain:
            return None
        try:
            ids = array("I", self._core.encode(text, _NOTHING))
        except ValueError:  # A lone surrogate, which tiktoken mends in its own way.
            return None
        work.encoded += len(text)
        return ids

    def _message(self, text: str) -> "array[int] | None":
        if self._opening in text and not self._plain:
            return None
        ids = array("I")
        if self.options.store and len(text) > STORED_FROM and (stored := self._long(text, False)):
            ids.frombytes(b"".join(stored._chunks))
            return ids
        try:
            ids.frombytes(bytes(self._core.encode_to_tiktoken_buffer(text, _NOTHING)))
        except ValueError:
            return None
        work.encoded += len(text)
        return ids

    def _long(self, text: str, split: bool) -> "TokenIds | None":
        if not (self.options.store or self._repeats.resembles(text)):
            return None
        if not self.engine.earn(len(text), self.build) or self.engine.built is None:
            return None
        try:
            return work.encode(self.engine.built, [text], split)[0]
        except ValueError:  # Past the engine's limit, or a text that tiktoken refuses itself.
            return None


Lookup = Callable[[Any], RanksCache | None]


def own_cache(encoding: Any) -> RanksCache | None:
    cache: RanksCache | None = vars(encoding).get(CACHE)
    return cache


def encode(stock: Method, lookup: Lookup) -> Method:
    """`Encoding.encode`. Splitters call it for each word, so the common case is spelled out."""

    @wraps(stock)
    def encode(
        self: Any, text: Any, *, allowed_special: Any = _NOTHING, disallowed_special: Any = "all"
    ) -> Any:
        cache = self.__dict__.get(CACHE) or lookup(self)
        if cache is not None:
            ids: array[int] | TokenIds | None
            if (
                type(text) is str
                and len(text) <= WORD
                and disallowed_special == "all"
                and (allowed_special is _NOTHING or allowed_special == "all")
            ):
                ids = cache.word(text)
            else:
                ids = cache.ids(text, allowed_special, disallowed_special)
            if ids is not None:
                return ids.tolist()
        _count(text)
        return stock(
            self, text, allowed_special=allowed_special, disallowed_special=disallowed_special
        )

    return encode


def encode_ordinary(stock: Method, lookup: Lookup) -> Method:
    @wraps(stock)
    def encode_ordinary(self: Any, text: Any) -> Any:
        cache = lookup(self)
        ids = None if cache is None else cache.ids(text, _NOTHING, ())
        if ids is not None:
            return ids.tolist()
        _count(text)
        return stock(self, text)

    return encode_ordinary


def encode_to_numpy(stock: Method, lookup: Lookup) -> Method:
    @wraps(stock)
    def encode_to_numpy(
        self: Any, text: Any, *, allowed_special: Any = _NOTHING, disallowed_special: Any = "all"
    ) -> Any:
        cache = lookup(self)
        # Unlike the other two, this method raises on a lone surrogate, which the engine mends.
        if cache is not None and type(text) is str and len(text) > WORD and _is_utf8(text):
            ids = cache.ids(text, allowed_special, disallowed_special)
            if ids is not None:
                import numpy as np

                data = ids.tobytes() if isinstance(ids, array) else b"".join(ids._chunks)
                return np.frombuffer(data, np.uint32)
        _count(text)
        return stock(
            self, text, allowed_special=allowed_special, disallowed_special=disallowed_special
        )

    return encode_to_numpy


METHODS = {
    "encode": (encode, "text allowed_special disallowed_special"),
    "encode_ordinary": (encode_ordinary, "text"),
    "encode_to_numpy": (encode_to_numpy, "text allowed_special disallowed_special"),
}


def for_counting(tokenize: Any, lookup: Lookup) -> Callable[[str], Sequence[int]] | None:
    """`tokenize` without building lists, if it is an encoding's `encode` or a partial of that."""
    keywords: dict[str, Any] = {}
    method: Any = tokenize
    if type(tokenize) is partial and not tokenize.args:
        method, keywords = tokenize.func, dict(tokenize.keywords)
    allowed = keywords.pop("allowed_special", _NOTHING)
    disallowed = keywords.pop("disallowed_special", "all")
    stock = stock_encode(method)
    if stock is None or keywords:
        return None
    cache = lookup(method.__self__)
    if cache is None:
        return None

    def ids(text: str) -> Any:
        found = cache.ids(text, allowed, disallowed)
        if found is not None:
            return found
        _count(text)
        return stock(method.__self__, text, allowed_special=allowed, disallowed_special=disallowed)

    return ids


def stock_encode(method: Any) -> Method | None:
    """tiktoken's own function, if this is an encoding's `encode` with no patch on it but ours."""
    function: Any = stock_of(method.__func__) if isinstance(method, MethodType) else None
    module = getattr(function, "__globals__", {}).get("__name__")
    return function if module == "tiktoken.core" and function.__name__ == "encode" else None


def _count(text: object) -> None:
    if isinstance(text, str):
        work.encoded += len(text)


def _is_utf8(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
