"""The one method through which a transformers tokenizer encodes, answered from the engine."""

import json
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache, wraps
from typing import TYPE_CHECKING, Any

from tokseam._dropins.options import Options
from tokseam._dropins.patching import Method
from tokseam._dropins.repeats import MESSAGE, MESSAGES, STORED_FROM, LazyEngine, Repeats
from tokseam._dropins.stamps import stamp
from tokseam._dropins.work import work

if TYPE_CHECKING:
    from tokseam._dropins.batches import Call, Layout
    from tokseam._ids import TokenIds
    from tokseam._tokenizer import StatefulTokenizer

MODULE = "transformers.tokenization_utils_tokenizers"
PARAMETERS = (
    "text text_pair add_special_tokens padding_strategy truncation_strategy max_length stride "
    "is_split_into_words pad_to_multiple_of padding_side return_tensors return_token_type_ids "
    "return_attention_mask return_overflowing_tokens return_special_tokens_mask "
    "return_offsets_mapping return_length verbose split_special_tokens"
)
_NOT_OURS = (
    "is_split_into_words",
    "return_overflowing_tokens",
    "return_offsets_mapping",
    "sanitize_control_tokens",
    "_tokseam_declined",  # From `tokenize`. transformers ignores options that it does not know.
)
_SHORTEST = 64  # Characters. Below it, transformers' own Python is most of a call's cost.
_QUICKER_FROM = 1500  # Characters. From here, skipping offsets repays our overhead at first sight.
_PLAIN = Options()
# A result whose offsets or words are read gets encoded twice. That may befall one call in twenty.
_REST, _GRACE = 20, 40

# Not on the tokenizers themselves, whose attributes get pickled, hashed and compared.
caches: "weakref.WeakKeyDictionary[Any, PretrainedCache]" = weakref.WeakKeyDictionary()


class Snapshot:
    """An engine over one state of a backend, and what else holds only for that state."""

    def __init__(self, tokenizer: "StatefulTokenizer", backend: Any) -> None:
        from tokseam._dropins.batches import layout_of

        self.tokenizer, self.stamp = tokenizer, stamp(backend)
        self.layout: Layout | None = layout_of(tokenizer._reference) if self.stamp else None
        # Each call takes a stamp, which must cost far less than encoding its text would.
        stages = sum(len(stage or b"") for stage in self.stamp[0]) if self.stamp else 0
        self.shortest = _SHORTEST + 6 * len(backend.get_added_tokens_decoder()) + stages // 32
        self.spares: list[Any] = []  # Idle copies of the backend, for working out offsets.
        self._message = lru_cache(MESSAGES)(self._encode_one)

    def ids(self, texts: list[str], split: bool) -> "list[TokenIds]":
        if len(texts) == 1 and len(texts[0]) <= MESSAGE:
            return [self._message(texts[0], split)]
        return work.encode(self.tokenizer, texts, split)

    def tokens(self, ids: "TokenIds") -> list[str] | None:
        """None if one of the tokens is spelled as in the text, and not as in the vocabulary."""
        numbers = ids.tolist()
        if self._irregular is None or not self._irregular.isdisjoint(numbers):
            return None
        return list(map(self.tokenizer._reference.source.id_to_token, numbers))

    @cached_property
    def _irregular(self) -> set[int] | None:
        spec = json.loads(self.tokenizer._reference.serialized() or "")
        model, added = spec["model"], spec["added_tokens"]
        known = self.tokenizer._reference.source.get_vocab(True)
        if len(set(known.values())) < len(known):
            return None
        flagged = {t["id"] for t in added if t["lstrip"] or t["rstrip"] or t["normalized"]}
        return flagged | {model.get("unk_id")}

    def _encode_one(self, text: str, split: bool) -> "TokenIds":
        from tokseam._ids import from_chunks

        tokenizer = self.tokenizer
        if tokenizer._engine.fast or (tokenizer._store and len(text) > STORED_FROM):
            return work.encode(tokenizer, [text], split)[0]
        work.encoded += len(text)
        return from_chunks(tokenizer._reference.encode([text], split))


class PretrainedCache:
    """What is remembered for one tokenizer. It does not keep the tokenizer alive."""

    def __init__(self, options: Options) -> None:
        self.options, self.engine = options, LazyEngine(options)
        self._resting = 0
        self._repeats = Repeats()
        self._snapshot: Snapshot | None = None
        self._backend: Any = None
        # Held while the backend's own settings are in use.
        self.guard: AbstractContextManager[Any] = _UNGUARDED

    def build(self, tokenizer: Any) -> "StatefulTokenizer":
        from tokseam._tokenizer import StatefulTokenizer

        backend = tokenizer._tokenizer
        with self.guard:
            built = StatefulTokenizer(backend, **self.options._asdict())
            self._backend, self._snapshot = backend, Snapshot(built, backend)
        return built

    def inherit(self, other: "PretrainedCache", source: Any, copy: Any) -> None:
        """Share the engine of the tokenizer that this one was just copied from."""
        snapshot = other._snapshot
        if snapshot and other._backend is source._tokenizer:
            self._backend, self._snapshot = copy._tokenizer, snapshot
            self.engine.built = snapshot.tokenizer

    def encoded_twice(self) -> None:
        self._resting = min(self._resting + _REST, _GRACE + _REST)

    def forget(self) -> None:
        self._snapshot = self._backend = None
        self.engine.reset()

    def snapshot_for(self, tokenizer: Any, texts: list[str]) -> Snapshot | None:
        """The engine for the tokenizer as it stands now, if these texts are worth its while."""
        chars = len(texts[0]) if len(texts) == 1 else sum(map(len, texts))
        if chars < _SHORTEST:
            return None
        self._resting = max(self._resting - 1, 0)
        snapshot = self._snapshot
        if snapshot is None or len(texts) > 1:
            repeated = sum(len(text) for text in texts if self._repeats.resembles(text))
            if not self.engine.earn(repeated, lambda: self.build(tokenizer)):
                return None
            # A batch of new rows, as from a data set, is what the library is fastest at.
            if len(texts) > 1 and repeated * 4 < chars and self.options == _PLAIN:
                return None
            snapshot = self._snapshot
        elif chars < _QUICKER_FROM and self.options == _PLAIN:
            snapshot = snapshot if self._repeats.resembles(texts[0]) else None
        if snapshot is None or chars < snapshot.shortest or self._resting > _GRACE:
            return None
        if tokenizer._tokenizer is not self._backend or stamp(self._backend) != snapshot.stamp:
            self.forget()
            return None
        return snapshot if snapshot.layout and snapshot.tokenizer._engine.reuses else None


_UNGUARDED = nullcontext()
Lookup = Callable[[Any], PretrainedCache | None]


def encode_plus(stock: Method, lookup: Lookup) -> Method:
    """`TokenizersBackend._encode_plus`, behind `__call__`, `encode` and `apply_chat_template`."""

    @wraps(stock)
    def _encode_plus(self: Any, text: Any, *args: Any, **options: Any) -> Any:
        cache = lookup(self)
        if type(text) is str and len(text) < _SHORTEST:
            work.encoded += len(text)
        else:
            call = None if args or cache is None else _prepare(self, cache, text, options)
            if call is not None and (batch := call.batch_encoding()) is not None:
                return batch
            work.encoded += chars_in(text) if call is None else 0
        if cache is None or cache.guard is _UNGUARDED:
            return stock(self, text, *args, **options)
        with cache.guard:
            return stock(self, text, *args, **options)

    return _encode_plus


def tokenize(stock: Method, lookup: Lookup) -> Method:
    """`TokenizersBackend.tokenize`, whose `Encoding` would otherwise be worked out in full."""

    @wraps(stock)
    def tokenize(self: Any, text: Any, *args: Any, **options: Any) -> Any:
        tokens = type(text) is str and len(text) >= _SHORTEST and not args and not options
        cache = lookup(self) if tokens else None
        # Until there is an engine, `_encode_plus` alone must see the text, or it would repeat.
        if cache is not None and cache.engine.built and _is_stock(self, "_encode_plus"):
            call = _prepare(self, cache, text, {"add_special_tokens": False})
            if call is not None and (found := call.tokens()) is not None:
                return found
            return stock(self, text, _tokseam_declined=True)
        return stock(self, text, *args, **options)

    return tokenize


def add_tokens(stock: Method, lookup: Lookup) -> Method:
    """`TokenizersBackend._add_tokens`, which can change a token's flags without any stamp's."""

    @wraps(stock)
    def _add_tokens(self: Any, *args: Any, **options: Any) -> Any:
        cache = caches.get(self) if is_keyable(self) else None
        if cache is None:
            return stock(self, *args, **options)
        with cache.guard:
            try:
                return stock(self, *args, **options)
            finally:
                cache.forget()

    return _add_tokens


METHODS = {
    "_encode_plus": (encode_plus, PARAMETERS),
    "tokenize": (tokenize, "text pair add_special_tokens"),
    "_add_tokens": (add_tokens, "new_tokens special_tokens"),
}


def is_keyable(tokenizer: Any) -> bool:
    """Tokenizers that compare equal, or cannot be hashed, could not each have a cache."""
    cls: Any = type(tokenizer)
    return bool(cls.__hash__ is object.__hash__)


def chars_in(text: object) -> int:
    if isinstance(text, list | tuple):
        return sum(map(chars_in, text))
    return len(text) if isinstance(text, str) else 0


def _prepare(
    tokenizer: Any, cache: PretrainedCache, text: Any, options: dict[str, Any]
) -> "Call | None":
    if type(text) is str:
        texts = [text]
    elif type(text) in (list, tuple) and all(type(row) is str for row in text):
        texts = list(text)
    else:
        return None
    snapshot = None
    if options.get("text_pair") is None and not any(map(options.get, _NOT_OURS)):
        snapshot = cache.snapshot_for(tokenizer, texts)
    if snapshot is None or not _is_stock(tokenizer, "_convert_encoding"):
        return None
    if not _is_stock(tokenizer, "set_truncation_and_padding"):
        return None
    from tokseam._dropins.batches import prepare

    return prepare(tokenizer, cache, snapshot, texts, type(text) is not str, options)


def _is_stock(tokenizer: Any, method: str) -> bool:
    """Our own methods take their module from the ones that they stand in for."""
    return getattr(getattr(tokenizer, method), "__module__", None) == MODULE
