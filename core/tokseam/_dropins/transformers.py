"""The methods through which a transformers tokenizer encodes, answered from a shared engine."""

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
from tokseam._dropins.attachments import Attachment, built_or_none, chars_in, counted
from tokseam._engine import registry
from tokseam._engine.registry import EngineLease
from tokseam._hooks import transformers as hooks
from tokseam._hooks.stock import Method, origin_of

if TYPE_CHECKING:
    from tokseam._dropins.backends import BackendState
    from tokseam._dropins.batches import PreparedCall

# Options whose results need more than ids.
_NOT_OURS = (
    "is_split_into_words",
    "return_overflowing_tokens",
    "return_offsets_mapping",
    "sanitize_control_tokens",
)
_NOT_ONE_LIST = ("text_pair", "return_overflowing_tokens")


class AttachedTokenizer(Attachment):
    """Decides, for one tokenizer, which calls are worth an engine, and binds one when they are.

    Binding takes a fingerprint, which costs about a quarter of what loading the tokenizer did.
    With `guarded`, calls that use the settings on the backend take turns.
    """

    def __init__(self, tokenizer: object, lease: EngineLease, *, guarded: bool = False) -> None:
        super().__init__(tokenizer, lease)
        self.guard: Callable[[], AbstractContextManager[Any]] = (
            ProcessLock() if guarded else nullcontext
        )
        self.state: BackendState | None = None
        options = lease.options
        self._is_eager = bool(options.store or options.preload or options.engine == "fast")
        self._repeated_chars = 0
        self._bind_after: float | None = math.inf if lease.is_disabled else None
        self._binding_in: int | None = None  # A process id, which a forked child does not share.
        self._penalty = 0

    def bind(self, tokenizer: hooks.PretrainedTokenizer) -> "BackendState | None":
        """Bind an engine to the tokenizer's backend as it is now. No other thread waits for it."""
        if self._binding_in == os.getpid() or self.lease.is_disabled:
            return None
        self._binding_in = os.getpid()
        try:
            self.state = built_or_none(partial(self._read_state, tokenizer))
        finally:
            self._binding_in = None
        # A tokenizer that keeps changing must not be fingerprinted on every call.
        self._repeated_chars = 0
        self._bind_after = thresholds.REPEATED_CHARS_TO_REPAY_SETUP if self.state else math.inf
        return self.state

    def state_for(
        self, tokenizer: hooks.PretrainedTokenizer, texts: list[str]
    ) -> "BackendState | None":
        """The engine for the tokenizer as it is now, if these texts gain from one."""
        state, chars = self.state, sum(map(len, texts))
        if self._penalty:
            self._penalty -= 1
        is_too_short = chars < (state.shortest if state else thresholds.MIN_CHARS_FOR_TRANSFORMERS)
        if is_too_short or self._penalty > thresholds.MAX_OFFSETS_PENALTY:
            return None
        is_quicker = len(texts) == 1 and chars >= thresholds.MIN_CHARS_TO_BEAT_TRANSFORMERS
        needs_evidence = state is None or not (is_quicker or self._is_eager)
        repeated = (
            sum(map(len, filter(policy.resembles_earlier_text, texts))) if needs_evidence else 0
        )
        if state is None:
            state = self.bind(tokenizer) if self._is_repaid(tokenizer, repeated) else None
        # A batch of new rows, as from a data set, is what the library is fastest at.
        if state is None or not (is_quicker or self._is_eager or repeated * 4 >= chars):
            return None
        if not state.describes(tokenizer):
            self.state = None
        return state if self.state and state.can_answer else None

    def note_encoded_twice(self) -> None:
        self._penalty = (
            min(self._penalty, thresholds.MAX_OFFSETS_PENALTY) + thresholds.OFFSETS_PENALTY
        )

    def _is_repaid(self, tokenizer: hooks.PretrainedTokenizer, repeated: int) -> bool:
        self._repeated_chars += repeated
        if self._bind_after is None:
            if self._is_eager or not repeated:
                return self._is_eager
            from tokseam._dropins.backends import chars_before_binding

            self._bind_after = built_or_none(partial(chars_before_binding, tokenizer)) or 0
        return self._repeated_chars >= self._bind_after

    def _read_state(self, tokenizer: hooks.PretrainedTokenizer) -> "BackendState | None":
        from tokseam._dropins.backends import state_of

        with self.guard():
            return state_of(tokenizer, self.lease)


def encode(stock: Method) -> Method:
    """The method behind `__call__`, `encode` and `apply_chat_template`."""

    @wraps(stock)
    def encode(self: Any, text: Any, *args: Any, **options: Any) -> Any:
        attached = AttachedTokenizer.of(self)
        if attached is None:
            return stock(self, text, *args, **options)
        is_word = type(text) is str and len(text) < thresholds.MIN_CHARS_FOR_TRANSFORMERS
        call = None if is_word or args else _prepare(self, attached, text, options)
        if call is not None and not attached.lease.verifier.is_due():
            batch = call.batch_encoding()
            if batch is not None:
                return batch
        started = perf_counter()
        with attached.guard():
            right = stock(self, text, *args, **options)
        if call is None:
            chars = len(text) if is_word else chars_in(text)
            attached.lease.counters.count(chars, chars, started)
        else:
            _verify(attached, call, call.id_lists(), [each.ids for each in right.encodings])
        return right

    return encode


def encode_batch(stock: Method) -> Method:
    """`encode` for version 4, whose method takes only batches and refuses unknown options."""
    ours, known = encode(stock), set(hooks.OPTIONS.split())

    @wraps(stock)
    def encode_batch(self: Any, batch_text_or_text_pairs: Any, *args: Any, **options: Any) -> Any:
        is_usual = (
            type(batch_text_or_text_pairs) in (list, tuple)
            and options.keys() <= known
            and type(options.get("split_special_tokens")) is bool
        )
        return (ours if is_usual else stock)(self, batch_text_or_text_pairs, *args, **options)

    return encode_batch


def encode_as_batch(stock: Method) -> Method:
    """Version 4's method for one text. Its own would have the text's offsets worked out."""

    @wraps(stock)
    def encode(self: Any, text: Any, *args: Any, **options: Any) -> Any:
        is_plain = type(text) is str and not args and not any(map(options.get, _NOT_ONE_LIST))
        if not is_plain or options.get("return_tensors") is not None or sys.is_finalizing():
            return stock(self, text, *args, **options)
        options.pop("text_pair", None)
        return hooks.first_row(self, text, options)

    return encode


def tokenize(stock: Method) -> Method:
    """`tokenize`, whose `Encoding` would otherwise be worked out in full."""

    @wraps(stock)
    def tokenize(self: Any, text: Any, *args: Any, **options: Any) -> Any:
        is_plain = (
            type(text) is str
            and len(text) >= thresholds.MIN_CHARS_FOR_TRANSFORMERS
            and not args
            and not options
        )
        attached = AttachedTokenizer.of(self) if is_plain else None
        # Until there is an engine, `encode` alone must see the text, or it would seem to repeat.
        if attached is None or attached.state is None or not hooks.tokenizes_as_stock(self):
            return stock(self, text, *args, **options)
        call = _prepare(self, attached, text, {"add_special_tokens": False})
        tokens = call and call.tokens()
        if tokens is not None and not attached.lease.verifier.is_due():
            return tokens
        with attached.guard():
            if call is None or tokens is None:
                return counted(attached.lease.counters, text, hooks.stock_tokens, self, text)
            right = hooks.stock_tokens(self, text)
        _verify(attached, call, tokens, right)
        return right

    return tokenize


def apply_chat_template(stock: Method) -> Method:
    """Only transformers' own method may be handed just the new messages of a conversation."""
    if origin_of(stock) != ".".join(hooks.CHAT):
        return stock

    @wraps(stock)
    def apply_chat_template(self: Any, *args: Any, **options: Any) -> Any:
        attached = (
            AttachedTokenizer.of(self) if len(args) + ("conversation" in options) == 1 else None
        )
        if attached is None or attached.lease.is_disabled:
            return stock(self, *args, **options)
        messages, lease = args[0] if args else options.pop("conversation"), attached.lease
        from tokseam._render.renderer import ChatCall, Renderer

        renderer = lease.using(Renderer.of(registry.cache))
        call = ChatCall(self, partial(stock, self), messages, options)
        return renderer.apply(call, lease.verifier, lease.counters)

    return apply_chat_template


def read_state(stock: Method) -> Method:
    """`Tokenizer.__setstate__`, which is handed the very JSON that a copy's fingerprint is of."""

    @wraps(stock)
    def __setstate__(self: Any, state: Any) -> None:
        stock(self, state)
        if sys.is_finalizing():
            return
        from tokseam._references.signatures import note_state

        built_or_none(partial(note_state, self, state))

    return __setstate__


def methods_of(
    major_version: hooks.MajorVersion,
) -> dict[str, tuple[Callable[[Method], Method], str]]:
    """Each method's replacement, and the parameters that it is written for."""
    ours = {hooks.ENCODE: encode, "tokenize": tokenize}
    if major_version is hooks.V4:
        ours |= {hooks.ENCODE: encode_as_batch, hooks.ENCODE_BATCH: encode_batch}
    return {name: (ours[name], parameters) for name, parameters in major_version.parameters.items()}


def _prepare(
    tokenizer: Any, attached: AttachedTokenizer, text: Any, options: dict[str, Any]
) -> "PreparedCall | None":
    if type(text) is str:
        texts = [text]
    elif type(text) in (list, tuple) and all(type(row) is str for row in text):
        texts = list(text)
    else:
        return None
    if options.get("text_pair") is not None or any(map(options.get, _NOT_OURS)):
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
