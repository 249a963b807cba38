"""Replaces the methods through which a transformers tokenizer encodes.

The *backend* is the `tokenizers.Tokenizer` inside. `__call__`, `encode` and `apply_chat_template`
all reach it through one private method, which `encode` below replaces. So transformers still checks
the arguments, and a model's own overrides still run. A call then goes through three steps, and each
may hand it back to the stock method:

1. `_prepare` takes only plain texts, with options that ids alone can answer.
2. `AttachedTokenizer.state_for` takes only texts that gain from an engine.
3. `batches.prepare` gets their ids, and `PreparedCall` builds the result.

Under transformers 4 that method takes only batches: see `encode_batch` and `encode_as_batch`.
"""

import math
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from time import perf_counter
from typing import TYPE_CHECKING, Any

from tokseam._base import thresholds
from tokseam._base.threads import ProcessLock
from tokseam._dropins import policy
from tokseam._dropins.attachments import (
    Attachment,
    MethodReplacement,
    built_or_none,
    chars_in,
    counted,
)
from tokseam._engine import registry
from tokseam._engine.registry import EngineLease
from tokseam._hooks import transformers as hooks
from tokseam._hooks.stock import Method, origin_of

if TYPE_CHECKING:
    from tokseam._dropins.backends import BackendState
    from tokseam._dropins.batches import PreparedCall
    from tokseam._hooks.tokenizers import TokenizersTokenizer

# With any of these, a text's ids are not enough to build the result from.
_OPTIONS_LEFT_TO_STOCK = (
    "is_split_into_words",
    "return_overflowing_tokens",
    "return_offsets_mapping",
    "sanitize_control_tokens",
)
# With either of these, a call for one text is not simply the first row of a batch of that text.
_OPTIONS_BEYOND_ONE_ROW = ("text_pair", "return_overflowing_tokens")


class AttachedTokenizer(Attachment):
    """Decides, for one tokenizer, which calls are worth an engine, and binds one when they are.

    Binding takes a fingerprint, which costs about a quarter of what loading the tokenizer did. So
    under `install` it waits until enough text has repeated. `accelerate` binds at once.

    Args:
        guarded: Whether calls that use the backend's settings take turns. transformers puts each
            call's truncation and padding on the backend, where another thread may replace them.
            Drop-ins are guarded. Under `install`, tokenizers stay as they are in this.
    """

    def __init__(self, tokenizer: object, lease: EngineLease, *, guarded: bool = False) -> None:
        super().__init__(tokenizer, lease)
        self.guard: Callable[[], AbstractContextManager[object]] = nullcontext
        if guarded:
            self.guard = ProcessLock()
        self.state: BackendState | None = None
        # With these options, even a text that this process has never seen may gain.
        options = lease.options
        self._is_eager = bool(options.store or options.preload or options.engine == "fast")
        self._repeated_chars = 0
        # How much text must repeat before we bind. None until that has been worked out.
        self._chars_before_binding: float | None = math.inf if lease.is_disabled else None
        # The process in which a thread is binding now. A flag would stay set in a forked child.
        self._binding_pid: int | None = None
        self._offsets_penalty = 0  # See `thresholds.OFFSETS_PENALTY`.

    def bind(self, tokenizer: hooks.PretrainedTokenizer) -> "BackendState | None":
        """Binds an engine to the tokenizer's backend as it is now.

        While one thread does so, another that calls this gets None at once, and does not wait.
        """
        if self._binding_pid == os.getpid() or self.lease.is_disabled:
            return None
        self._binding_pid = os.getpid()
        try:
            self.state = built_or_none(partial(self._read_state, tokenizer))
        finally:
            self._binding_pid = None

        # A tokenizer that keeps changing must not be fingerprinted on every call, and one that
        # cannot have an engine is not tried again.
        self._repeated_chars = 0
        if self.state is None:
            self._chars_before_binding = math.inf
        else:
            self._chars_before_binding = thresholds.REPEATED_CHARS_TO_REPAY_SETUP
        return self.state

    def state_for(
        self, tokenizer: hooks.PretrainedTokenizer, texts: list[str]
    ) -> "BackendState | None":
        """Returns the engine for the tokenizer as it is now, if these texts gain from one.

        It runs for each message, so it is one function, with the cheapest checks first.
        """
        if self._offsets_penalty:
            self._offsets_penalty -= 1
        state = self.state
        chars = sum(map(len, texts))
        min_chars = state.min_chars if state else thresholds.MIN_CHARS_FOR_TRANSFORMERS
        if chars < min_chars or self._offsets_penalty > thresholds.MAX_OFFSETS_PENALTY:
            return None

        is_one_long_text = len(texts) == 1 and chars >= thresholds.MIN_CHARS_TO_BEAT_TRANSFORMERS
        gains_even_if_new = is_one_long_text or self._is_eager
        repeated_chars = 0
        if state is None or not gains_even_if_new:
            repeated_chars = sum(map(len, filter(policy.resembles_earlier_text, texts)))
        if state is None and self._is_binding_repaid(tokenizer, repeated_chars):
            state = self.bind(tokenizer)
        if state is None:
            return None
        # A batch of new rows, as from a data set, is what the library is fastest at. So at least a
        # quarter of the text must repeat.
        if not gains_even_if_new and repeated_chars * 4 < chars:
            return None

        if not state.describes(tokenizer):  # The app has changed it, as by adding a token.
            self.state = None
        if self.state is None or not state.can_answer:
            return None
        return state

    def note_encoded_twice(self) -> None:
        """Notes that the app read a result's offsets or words, which ids alone could not give."""
        penalty = min(self._offsets_penalty, thresholds.MAX_OFFSETS_PENALTY)
        self._offsets_penalty = penalty + thresholds.OFFSETS_PENALTY

    def _is_binding_repaid(self, tokenizer: hooks.PretrainedTokenizer, repeated_chars: int) -> bool:
        """Adds up the repeated text, and tells whether it is now worth a fingerprint."""
        self._repeated_chars += repeated_chars
        if self._chars_before_binding is None:
            if self._is_eager:
                return True
            if not repeated_chars:  # An app whose text never repeats is spared even this import.
                return False
            from tokseam._dropins.backends import chars_before_binding

            needed = built_or_none(partial(chars_before_binding, tokenizer))
            self._chars_before_binding = needed or 0
        return self._repeated_chars >= self._chars_before_binding

    def _read_state(self, tokenizer: hooks.PretrainedTokenizer) -> "BackendState | None":
        from tokseam._dropins.backends import state_of

        with self.guard():
            return state_of(tokenizer, self.lease)


def encode(stock: Method) -> Method:
    """Returns the replacement for the method through which every call reaches the backend."""

    @wraps(stock)
    def encode(self: hooks.PretrainedTokenizer, text: Any, *args: Any, **options: Any) -> Any:
        attached = AttachedTokenizer.of(self)
        if attached is None:
            return stock(self, text, *args, **options)
        # A splitter calls this for each word, so a word is spared `_prepare` and `counted`.
        is_word = type(text) is str and len(text) < thresholds.MIN_CHARS_FOR_TRANSFORMERS
        call = None
        if not is_word and not args:
            call = _prepare(self, attached, text, options)
        if call is not None and not attached.lease.verifier.is_due():
            batch = call.batch_encoding()
            if batch is not None:
                return batch

        started = perf_counter()
        with attached.guard():
            expected = stock(self, text, *args, **options)
        if call is None:
            chars = len(text) if is_word else chars_in(text)
            attached.lease.counters.count(chars, chars, started)
        else:
            _verify(attached, call, call.id_lists(), [each.ids for each in expected.encodings])
        return expected

    return encode


def encode_batch(stock: Method) -> Method:
    """Returns `encode` for version 4, whose method takes only batches and refuses other options."""
    ours = encode(stock)
    known_options = set(hooks.OPTIONS.split())

    @wraps(stock)
    def encode_batch(
        self: hooks.PretrainedTokenizer, batch_text_or_text_pairs: Any, *args: Any, **options: Any
    ) -> Any:
        is_usual = (
            type(batch_text_or_text_pairs) in (list, tuple)
            and options.keys() <= known_options
            and type(options.get("split_special_tokens")) is bool
        )
        method = ours if is_usual else stock
        return method(self, batch_text_or_text_pairs, *args, **options)

    return encode_batch


def encode_as_batch(stock: Method) -> Method:
    """Returns the replacement for version 4's method for one text.

    The stock one also encodes a batch of one. But it then looks at that batch's `Encoding`s, which
    would have the text encoded a second time.
    """

    @wraps(stock)
    def encode(self: hooks.PretrainedTokenizer, text: Any, *args: Any, **options: Any) -> Any:
        is_one_list = (
            type(text) is str
            and not args
            and not any(map(options.get, _OPTIONS_BEYOND_ONE_ROW))
            and options.get("return_tensors") is None
        )
        if not is_one_list or sys.is_finalizing():  # At exit, nothing can be imported any more.
            return stock(self, text, *args, **options)
        options.pop("text_pair", None)
        return hooks.first_row(self, text, options)

    return encode


def tokenize(stock: Method) -> Method:
    """Returns the replacement for `tokenize`, which looks the tokens up by their ids.

    The stock one reads them from an `Encoding`, which would have the text encoded a second time.
    """

    @wraps(stock)
    def tokenize(self: hooks.PretrainedTokenizer, text: Any, *args: Any, **options: Any) -> Any:
        is_plain = (
            type(text) is str
            and len(text) >= thresholds.MIN_CHARS_FOR_TRANSFORMERS
            and not args
            and not options
        )
        attached = AttachedTokenizer.of(self) if is_plain else None
        # Until there is an engine, `encode` alone must see the text, or it would seem to repeat.
        if attached is None or attached.state is None:
            return stock(self, text, *args, **options)
        if not hooks.tokenizes_as_stock(self):
            return stock(self, text, *args, **options)

        call = _prepare(self, attached, text, {"add_special_tokens": False})
        tokens = None if call is None else call.tokens()
        if tokens is not None and not attached.lease.verifier.is_due():
            return tokens
        # `stock` would come back through our `encode`, so `stock_tokens` goes round that too.
        with attached.guard():
            if call is None or tokens is None:
                return counted(attached.lease.counters, text, hooks.stock_tokens, self, text)
            expected = hooks.stock_tokens(self, text)
        _verify(attached, call, tokens, expected)
        return expected

    return tokenize


def apply_chat_template(stock: Method) -> Method:
    """Returns the replacement that renders only what is new in a conversation.

    Anyone else's method is returned as it is: only transformers' own may be handed just the new
    messages.
    """
    if origin_of(stock) != ".".join(hooks.CHAT):
        return stock

    @wraps(stock)
    def apply_chat_template(self: hooks.PretrainedTokenizer, *args: Any, **options: Any) -> Any:
        # The conversation must be given once, and all else by keyword.
        is_usual = len(args) + ("conversation" in options) == 1
        attached = AttachedTokenizer.of(self) if is_usual else None
        if attached is None or attached.lease.is_disabled:
            return stock(self, *args, **options)
        from tokseam._render.renderer import ChatCall, Renderer

        messages = args[0] if args else options.pop("conversation")
        lease = attached.lease
        renderer = lease.using(Renderer.of(registry.cache))
        call = ChatCall(self, partial(stock, self), messages, options)
        return renderer.apply(call, lease.verifier, lease.counters)

    return apply_chat_template


def fingerprinting_setstate(stock: Method) -> Method:
    """Returns the replacement for the backend's `__setstate__`, which notes a copy's fingerprint.

    That method is handed the very JSON that a fingerprint is taken of, so it need not be written
    out again.
    """

    @wraps(stock)
    def __setstate__(self: "TokenizersTokenizer", state: bytes) -> None:
        stock(self, state)
        if sys.is_finalizing():  # Nothing can be imported any more.
            return
        from tokseam._references.signatures import note_fingerprint_from_json

        built_or_none(partial(note_fingerprint_from_json, self, state))

    return __setstate__


def methods_of(major_version: hooks.MajorVersion) -> dict[str, MethodReplacement]:
    """Returns the replacements for that version's tokenizer class, by the methods' names."""
    wraps_by_name = {hooks.ENCODE: encode, "tokenize": tokenize}
    if major_version is hooks.V4:
        wraps_by_name |= {hooks.ENCODE: encode_as_batch, hooks.ENCODE_BATCH: encode_batch}
    return {
        name: MethodReplacement(wraps_by_name[name], parameters)
        for name, parameters in major_version.parameters.items()
    }


def _prepare(
    tokenizer: hooks.PretrainedTokenizer,
    attached: AttachedTokenizer,
    text: Any,
    options: dict[str, Any],
) -> "PreparedCall | None":
    """Returns the call with its ids from the engine, or None if the stock method should answer."""
    if type(text) is str:
        texts = [text]
    elif type(text) in (list, tuple) and all(type(row) is str for row in text):
        texts = list(text)
    else:
        return None
    if options.get("text_pair") is not None or any(map(options.get, _OPTIONS_LEFT_TO_STOCK)):
        return None
    state = attached.state_for(tokenizer, texts)
    if state is None or not hooks.finishes_as_stock(tokenizer):
        return None
    from tokseam._dropins.batches import prepare

    return prepare(tokenizer, attached, state, texts, options, batched=type(text) is not str)


def _verify(
    attached: AttachedTokenizer, call: "PreparedCall", ours: object, expected: object
) -> None:
    """Checks against the live tokenizer, and so also finds a change that no signature shows."""
    subject = f"The ids of a text of {sum(map(len, call.texts)):,} characters"
    attached.lease.verifier.check(ours, expected, call.state.handle.engine, subject)
