"""Does `apply_chat_template`, with only the new messages prepared and the new iterations run."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tokseam._base.thresholds import (
    MIN_MESSAGES_TO_RESUME,
    RENDERS_PER_RETRY,
    UNPAID_RENDERS_TO_STEP_ASIDE,
)
from tokseam._cache.budget import Cache
from tokseam._counters import Counters
from tokseam._hooks.transformers import PretrainedTokenizer
from tokseam._monitor.verify import Verifier
from tokseam._render.conversations import Conversations, Turn
from tokseam._render.intercept import (
    ApplyChatTemplate,
    Interceptor,
    NotRendered,
    interceptor_of,
    prepares_each_message_alone,
)
from tokseam._render.values import MessageKey, message_from, require_plain, size_if_plain

if TYPE_CHECKING:
    from tokseam._render.loops import LoopRecord

# The limit on tools, documents and other variables. It also ends the walk through circular data.
_MAX_VARIABLE_BYTES = 2**26


class ChatCall(NamedTuple):
    """One call to `apply_chat_template`."""

    tokenizer: PretrainedTokenizer
    stock: ApplyChatTemplate  # This must be transformers' own code, with no one's patch on it.
    messages: Any
    options: dict[str, Any]
    # Messages that tokseam keeps from one call to the next come with their keys.
    keys: list[MessageKey] | None = None

    def run_stock(self) -> Any:
        return self.stock(self.changeable_messages(), **self.options)

    def changeable_messages(self) -> Any:
        """Returns the messages, or copies if they are kept. A stock template may write to them."""
        if self.keys is None:
            return self.messages
        return list(map(message_from, self.keys))


class Renderer:
    """Remembers renders in a cache, and resumes them. It is safe under threads."""

    def __init__(self, cache: Cache) -> None:
        self.reuses = True
        self._conversations: Conversations[LoopRecord] = Conversations(cache)

    @classmethod
    def of(cls, cache: Cache) -> "Renderer":
        """Returns the cache's one renderer, which everything that uses that cache shares."""
        return cache.singleton(cls)

    def apply(self, call: ChatCall, verifier: Verifier, counters: Counters) -> Any:
        """Returns, or raises, what transformers does for the call."""
        if not self.reuses or not _is_worth_resuming(call):
            return call.run_stock()
        with suppress(NotRendered):
            interceptor = _interceptor_for(call)
            if interceptor.is_stock_quicker and call.keys is None:
                return call.run_stock()
            if verifier.is_due():
                return self._verified(call, interceptor, verifier)
            return self._intercepted(call, interceptor)
        # Nothing of the caller's has been changed or used up, so transformers can start afresh.
        result = call.run_stock()
        counters.fallbacks += 1  # Only now, as a template that raises by itself is no fallback.
        return result

    def clear(self) -> None:
        self._conversations.clear()

    def stop_reuse(self) -> None:
        """Leaves every later render to transformers, since `verify` has found a wrong text."""
        self.reuses = False
        self.clear()

    def _verified(self, call: ChatCall, interceptor: Interceptor, verifier: Verifier) -> Any:
        """Returns transformers' result, and checks our text against its text."""
        options = call.options | {"tokenize": False}
        options.pop("sanitize_control_tokens", None)  # transformers allows it only for ids.
        call_for_text = call._replace(options=options)
        try:
            ours = self._intercepted(call_for_text, interceptor)
        except NotRendered:
            raise
        except Exception:  # To raise where transformers does not is a mismatch too.
            ours = None
        result = call.run_stock()
        expected = result
        if options != call.options:
            expected = call_for_text.run_stock()
        # A template that writes the time may differ from itself, which is no fault of ours.
        if ours == expected or call_for_text.run_stock() == expected:
            subject = f"The text of a conversation of {len(call.messages):,} messages"
            verifier.check(ours, expected, self, subject)
        return result

    def _intercepted(self, call: ChatCall, interceptor: Interceptor) -> Any:
        """Has transformers make the call, with our render in the place of the template's own.

        Preparing a message takes transformers longer than a resumed render does. So where we can,
        we compare the messages as the caller gave them, and pass on only the new ones. Otherwise
        transformers gets them all, and we compare what it has made of them.
        """
        messages = call.messages
        render = partial(self._compare_and_render, interceptor)
        if _is_each_message_prepared_alone(call):
            with suppress(ValueError):  # They are not plain dicts, but may be once prepared.
                scope = interceptor.source, "as given"
                turn = self._conversations.find(scope, messages, call.keys)
                messages = turn.new_messages if turn else messages
                render = partial(self._render, interceptor, scope, turn)
        return interceptor.apply(call.stock, messages, call.options, render)

    def _compare_and_render(self, interceptor: Interceptor, variables: dict[str, Any]) -> str:
        """Renders variables that hold all the messages, as transformers has prepared them."""
        scope, turn = (interceptor.source, "as prepared"), None
        with suppress(ValueError):
            turn = self._conversations.find(scope, list(variables["messages"]))
        if turn is not None:
            variables = variables | {"messages": turn.new_messages}
        return self._render(interceptor, scope, turn, variables)

    def _render(
        self,
        interceptor: Interceptor,
        scope: Hashable,
        turn: "Turn[LoopRecord] | None",
        variables: dict[str, Any],
    ) -> str:
        """Runs the template. With a `turn`, the variables hold only its new messages."""
        if size_if_plain(variables | {"messages": None}, _MAX_VARIABLE_BYTES) is None:
            raise NotRendered
        if turn is not None and len(variables["messages"]) != len(turn.new_messages):
            raise NotRendered
        try:
            if turn is None:
                require_plain(variables["messages"])  # A render could use up an iterator.
                return interceptor.template.render(variables)
            prepared = [*turn.known_prepared, *variables["messages"]]
            variables = variables | {"messages": prepared}
            records, unpaid_renders = turn.last_records, turn.unpaid_renders + 1
            if _steps_aside(turn.unpaid_renders):
                text = interceptor.template.render(variables)
            else:
                text, hooks = interceptor.template.resume(variables, turn.identities, records)
                records = hooks.records
                if hooks.has_paid():
                    unpaid_renders = 0
        except Exception as error:  # Whatever it was, any error must be transformers' own.
            raise NotRendered from error
        conversation = turn.completed(prepared, records, unpaid_renders)
        self._conversations.keep(scope, turn.conversation_id, conversation)
        return text


def _steps_aside(unpaid_renders: int) -> bool:
    """Tells whether to render in full and record nothing, as resuming has not paid of late.

    In gpt-oss's template each call looks ahead for an answer. Until one comes, every iteration
    depends on where the conversation ends, and so runs again. These renders still try to resume:

    >>> [count for count in range(40) if not _steps_aside(count)]
    [0, 1, 2, 16, 17, 32, 33]
    """
    is_retry = unpaid_renders % RENDERS_PER_RETRY < 2
    return unpaid_renders >= UNPAID_RENDERS_TO_STEP_ASIDE and not is_retry


def _is_worth_resuming(call: ChatCall) -> bool:
    """Tells whether the call renders one conversation, which is long enough to gain.

    For `return_assistant_tokens_mask`, transformers runs the template in a way of its own.
    """
    messages = call.messages
    if type(messages) is not list or len(messages) < MIN_MESSAGES_TO_RESUME:
        return False
    is_batch = isinstance(messages[0], list | tuple) or hasattr(messages[0], "messages")
    return not is_batch and not call.options.get("return_assistant_tokens_mask")


def _interceptor_for(call: ChatCall) -> Interceptor:
    """Raises `NotRendered` if the template or the options rule out a render of ours."""
    options = call.options
    # transformers reads these before the template runs, and an iterator cannot be read twice.
    has_iterator = any(isinstance(options.get(name), Iterator) for name in ("tools", "documents"))
    if has_iterator or "range" in options:  # The rewriting takes `range` for Jinja's own.
        raise NotRendered
    with suppress(Exception):  # transformers will raise it again, in its own order.
        source = call.tokenizer.get_chat_template(
            options.get("chat_template"), options.get("tools")
        )
        interceptor = interceptor_of(source) if type(source) is str else None
        if interceptor is not None and not interceptor.template.sandbox.obstacle:
            return interceptor
    raise NotRendered


def _is_each_message_prepared_alone(call: ChatCall) -> bool:
    """Tells whether what the template sees of a message depends on that message alone."""
    options = call.options
    sanitizes = options.get("sanitize_control_tokens")
    if sanitizes is None:
        is_default = getattr(call.tokenizer, "sanitize_control_tokens", False)
        sanitizes = is_default and options.get("tokenize", True)
    if sanitizes or options.get("continue_final_message"):
        return False
    return prepares_each_message_alone()
