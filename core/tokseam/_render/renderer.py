"""`apply_chat_template`, with only the new messages prepared and only the new iterations run."""

from contextlib import suppress
from functools import partial
from typing import Any

from tokseam._cache.budget import Cache
from tokseam._counters import Counters
from tokseam._render.allocator import expect_growth
from tokseam._render.conversations import Conversations, Turn
from tokseam._render.intercepting import (
    Apply,
    Interceptor,
    NotIntercepted,
    interceptor_of,
    prepares_messages_apart,
)
from tokseam._render.values import size_if_plain
from tokseam._verifying import is_due, report_mismatch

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
        interceptor = self._interceptor_for(tokenizer, messages, options)
        if interceptor is None:
            return stock(messages, **options)
        if not is_due(verify):
            return self._intercepted(interceptor, tokenizer, stock, messages, options)
        as_text = {k: v for k, v in options.items() if k != "sanitize_control_tokens"}
        as_text["tokenize"] = False
        result = stock(messages, **options)
        right = result if options == as_text else stock(messages, **as_text)
        try:
            ours = self._intercepted(interceptor, tokenizer, stock, messages, as_text)
        except Exception:  # To raise where transformers does not is a mismatch too.
            ours = None
        # A template that writes the time may differ from itself.
        if ours != right == stock(messages, **as_text) and not interceptor.program.obstacle:
            self._reuses = False
            report_mismatch(counters, f"The text of a conversation of {len(messages):,} messages")
        return result

    def clear(self) -> None:
        self._conversations.clear()

    def _interceptor_for(
        self, tokenizer: Any, messages: Any, options: dict[str, Any]
    ) -> Interceptor | None:
        if type(messages) is not list or len(messages) < SHORTEST or not self._reuses:
            return None
        is_batch = isinstance(messages[0], list | tuple) or hasattr(messages[0], "messages")
        if is_batch or options.get("return_assistant_tokens_mask") or "range" in options:
            return None
        with suppress(Exception):  # transformers will raise it again, in its own order.
            source = tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
            interceptor = interceptor_of(source) if type(source) is str else None
            return None if not interceptor or interceptor.program.obstacle else interceptor
        return None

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
        with suppress(NotIntercepted):
            return interceptor.apply(stock, sent, options, render)
        return stock(messages, **options)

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
        if turn:
            if len(variables["messages"]) != len(turn.new):
                raise NotIntercepted
            variables = {**others, "messages": [*turn.known.prepared, *variables["messages"]]}
        if size_if_plain(others, _VARIABLE_BYTES) is not None:
            with suppress(Exception):  # Whatever it was, the error must be transformers' own.
                if turn is None:
                    return interceptor.program.render(variables)
                prepared, known = variables["messages"], turn.known
                text, run = interceptor.program.resume(variables, known.keys, known.traces)
                known = known._replace(prepared=prepared, traces=run.traces)
                self._conversations.keep(scope, turn.name, known)
                expect_growth(text.__sizeof__())
                return text
        return str(interceptor.stock(**variables))


def _leaves_messages_alone(tokenizer: Any, options: dict[str, Any]) -> bool:
    """Whether what the template sees of a message depends on that message alone."""
    sanitizes = options.get("sanitize_control_tokens")
    if sanitizes is None:
        is_default = getattr(tokenizer, "sanitize_control_tokens", False)
        sanitizes = is_default and options.get("tokenize", True)
    return not (sanitizes or options.get("continue_final_message")) and prepares_messages_apart()
