"""`apply_chat_template`, with only the new messages prepared and only the new iterations run."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from tokseam._cache.budget import Cache
from tokseam._counters import Counters
from tokseam._monitor.verify import is_due, report_mismatch
from tokseam._render.allocator import expect_growth
from tokseam._render.conversations import Conversations, Turn
from tokseam._render.intercept import (
    Apply,
    Interceptor,
    NotIntercepted,
    interceptor_of,
    prepares_messages_apart,
)
from tokseam._render.values import size_if_plain, spellings_of

SHORTEST = 12  # Messages. Fewer would not repay compiling the template again.
_VARIABLE_BYTES = 2**26  # Tools, documents and the like. The limit also ends a walk in a circle.


class Renderer:
    """Remembers renders in one cache. It is safe under threads."""

    def __init__(self, cache: Cache) -> None:
        self._conversations = Conversations(cache)
        self._reuses = True

    def apply(
        self,
        tokenizer: Any,
        stock: Apply,
        messages: Any,
        options: dict[str, Any],
        verify: float,
        counters: Counters,
    ) -> Any:
        """What `stock(messages, **options)` gives or raises. It must be transformers' own code."""
        if not self._reuses or not _is_worth_resuming(messages, options):
            return stock(messages, **options)
        with suppress(NotIntercepted):
            interceptor = _interceptor_for(tokenizer, options)
            if is_due(verify):
                return self._verified(interceptor, tokenizer, stock, messages, options, counters)
            return self._intercepted(interceptor, tokenizer, stock, messages, options)
        # Nothing of the caller's has been changed or used up, so transformers can start afresh.
        result = stock(messages, **options)
        counters.fallbacks += 1  # Only now, as a template that raises by itself is no fallback.
        return result

    def clear(self) -> None:
        self._conversations.clear()

    def _verified(
        self,
        interceptor: Interceptor,
        tokenizer: Any,
        stock: Apply,
        messages: list[Any],
        options: dict[str, Any],
        counters: Counters,
    ) -> Any:
        """Returns transformers' result, and stops all reuse if our text differs from its text."""
        as_text = {k: v for k, v in options.items() if k != "sanitize_control_tokens"}
        as_text["tokenize"] = False
        try:
            ours = self._intercepted(interceptor, tokenizer, stock, messages, as_text)
        except NotIntercepted:
            raise
        except Exception:  # To raise where transformers does not is a mismatch too.
            ours = None
        result = stock(messages, **options)
        right = result if options == as_text else stock(messages, **as_text)
        # A template that writes the time may differ from itself.
        if ours != right == stock(messages, **as_text):
            self._reuses = False
            report_mismatch(counters, f"The text of a conversation of {len(messages):,} messages")
        return result

    def _intercepted(
        self,
        interceptor: Interceptor,
        tokenizer: Any,
        stock: Apply,
        messages: list[Any],
        options: dict[str, Any],
    ) -> Any:
        """Messages are compared as given where they can be, and else once they are prepared."""
        sent, render = messages, partial(self._compare_and_render, interceptor)
        if _leaves_messages_alone(tokenizer, options):
            with suppress(ValueError):
                scope = interceptor.source, "given"
                turn = self._conversations.find(scope, messages)
                sent = turn.new if turn else messages
                render = partial(self._render, interceptor, scope, turn)
        return interceptor.apply(stock, sent, options, render)

    def _compare_and_render(self, interceptor: Interceptor, variables: dict[str, Any]) -> str:
        scope, turn = (interceptor.source, "prepared"), None
        with suppress(ValueError):
            turn = self._conversations.find(scope, list(variables["messages"]))
        new = {"messages": turn.new} if turn else {}
        return self._render(interceptor, scope, turn, variables | new)

    def _render(
        self, interceptor: Interceptor, scope: Any, turn: Turn | None, variables: dict[str, Any]
    ) -> str:
        """With a `turn`, the variables hold only its new messages."""
        others = {**variables, "messages": None}
        if size_if_plain(others, _VARIABLE_BYTES) is None:
            raise NotIntercepted
        if turn and len(variables["messages"]) != len(turn.new):
            raise NotIntercepted
        try:
            if turn is None:
                # This raises for an iterator or another object that a render could use up.
                spellings_of(variables["messages"])
                return interceptor.program.render(variables)
            known = turn.known
            prepared = [*known.prepared, *variables["messages"]]
            variables = {**others, "messages": prepared}
            text, run = interceptor.program.resume(variables, known.keys, known.traces)
        except Exception as error:  # Whatever it was, any error must be transformers' own.
            raise NotIntercepted from error
        known = known._replace(prepared=prepared, traces=run.traces)
        self._conversations.keep(scope, turn.name, known)
        expect_growth(text.__sizeof__())
        return text


def _is_worth_resuming(messages: Any, options: dict[str, Any]) -> bool:
    """Tells whether the call renders one conversation, long enough to gain, with no mask."""
    if type(messages) is not list or len(messages) < SHORTEST:
        return False
    is_batch = isinstance(messages[0], list | tuple) or hasattr(messages[0], "messages")
    return not is_batch and not options.get("return_assistant_tokens_mask")


def _interceptor_for(tokenizer: Any, options: dict[str, Any]) -> Interceptor:
    """Raises `NotIntercepted` if the template or the options rule out a render of ours."""
    # transformers reads these before the template runs, and an iterator cannot be read twice.
    has_iterator = any(isinstance(options.get(name), Iterator) for name in ("tools", "documents"))
    if has_iterator or "range" in options:
        raise NotIntercepted
    with suppress(Exception):  # transformers will raise it again, in its own order.
        source = tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
        interceptor = interceptor_of(source) if type(source) is str else None
        if interceptor and not interceptor.program.obstacle:
            return interceptor
    raise NotIntercepted


def _leaves_messages_alone(tokenizer: Any, options: dict[str, Any]) -> bool:
    """Whether what the template sees of a message depends on that message alone."""
    sanitizes = options.get("sanitize_control_tokens")
    if sanitizes is None:
        is_default = getattr(tokenizer, "sanitize_control_tokens", False)
        sanitizes = is_default and options.get("tokenize", True)
    return not (sanitizes or options.get("continue_final_message")) and prepares_messages_apart()
