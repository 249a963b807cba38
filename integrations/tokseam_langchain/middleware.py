"""Trims an agent's requests in a way that keeps the provider's prompt cache valid."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.messages.utils import count_tokens_approximately

from tokseam import InputTooLarge
from tokseam.extension import Choice, InvalidType, Window, resolve
from tokseam_langchain import _hooks as hooks
from tokseam_langchain._window.counting import MessageCounter, RequestCounter
from tokseam_langchain._window.replies import warn_if_uncached, with_note

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
else:
    AgentMiddleware, ModelRequest = hooks.middleware_classes()

Response = TypeVar("Response")


class _WindowOverflow(InputTooLarge, hooks.error_class("ContextOverflowError")):  # type: ignore[misc]
    """No window fits. It is LangChain's error too, so that the app's handlers catch it."""


class _TrimmedCall(NamedTuple):
    """A request with only its window's messages, and how that window was chosen."""

    request: ModelRequest
    choice: Choice[BaseMessage]
    counter: RequestCounter


class StableWindowMiddleware(AgentMiddleware):
    """Sends the model the system prompt and the newest messages, from a start that seldom moves.

    The agent's state keeps every message. A request that cannot fit raises `InputTooLarge`.

    Args:
        max_tokens: The budget for a request: system prompt, tool schemas and messages.
        step: The share of the budget by which the start moves at a time.
        token_counter: A model, a function of messages, `"approximate"`, or a tokenizer or its
            name for an estimate. None is the agent's model.
        keep_first: Always keep the user's first message.
        clear_results: Replace the oldest tool results by a note before any message is dropped,
            and cut the middle out of a newest result that cannot fit.
    """

    _has_warned = False  # Of Claude's unused cache.

    def __init__(
        self,
        max_tokens: int,
        step: float = 0.25,
        token_counter: Any = None,
        *,
        keep_first: bool = False,
        clear_results: bool = False,
    ) -> None:
        hooks.require_middleware(AgentMiddleware)
        super().__init__()
        self._window = Window(
            max_tokens, step, split_turns=True, keep_first=keep_first, clear_results=clear_results
        )
        self._counter = _counter_for(token_counter)

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Response]
    ) -> Response:
        if not request.messages:
            return handler(request)
        call = self._trimmed(request)
        return self._noted(handler(call.request), call)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Response]]
    ) -> Response:
        if not request.messages:
            return await handler(request)
        # A count may tokenize a long history or ask a provider, and so would block the loop.
        call = await asyncio.to_thread(self._trimmed, request)
        return self._noted(await handler(call.request), call)

    def _trimmed(self, request: ModelRequest) -> _TrimmedCall:
        # A request holds its system prompt apart from its messages. It is put before them to be
        # counted, and taken off again afterwards. A window always keeps it.
        system = hooks.system_messages_of(request)
        given = request.model if self._counter is None else self._counter
        counter = RequestCounter(given, request.model)
        messages: list[BaseMessage] = [*system, *request.messages]
        # Other middleware may have added a dict or a tuple, which a model would take too.
        if not all(issubclass(kind, BaseMessage) for kind in set(map(type, messages))):
            messages = convert_to_messages(messages)
        try:
            choice = counter.fit(
                self._window, messages, request.tools or (), request.response_format
            )
        except InputTooLarge as error:
            raise _WindowOverflow(*error.args) from None
        kept: list[Any] = choice.messages[len(system) :]
        return _TrimmedCall(request.override(messages=kept), choice, counter)

    def _noted(self, response: Response, call: _TrimmedCall) -> Response:
        """Puts the window's note on the model's reply, which is the first message of a response."""
        messages = getattr(response, "result", None)
        if not isinstance(messages, list) or not messages or not isinstance(messages[0], AIMessage):
            return response
        reply, choice, counter = messages[0], call.choice, call.counter
        if not self._has_warned:
            self._has_warned = warn_if_uncached(reply, is_trimmed=not choice.is_whole)
        messages[0] = with_note(reply, choice, counter.describer, by_usage=counter.asks_provider)
        return response


def _counter_for(given: Any) -> MessageCounter | None:
    """Returns what counts for this `token_counter`, or None if that is the agent's model."""
    counter: MessageCounter | None = given
    if given is None or hasattr(given, "get_num_tokens_from_messages"):
        return counter
    if isinstance(given, str) and given == "approximate":
        return count_tokens_approximately
    if callable(given) and not hasattr(given, "encode"):  # transformers' tokenizers are callable.
        return counter
    try:
        return resolve(given)
    except InvalidType:
        raise InvalidType(
            "token_counter must be a model, a function of messages or a tokenizer, not "
            f"{type(given).__name__}."
        ) from None
