"""Trims an agent's requests in a way that keeps the provider's prompt cache valid."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.messages.utils import count_tokens_approximately

from tokseam.extension import InvalidType, Window, resolve
from tokseam_langchain import _hooks as hooks
from tokseam_langchain._counting.window import MessageCounter, fit
from tokseam_langchain._messages import ToolSchemas, tool_schemas

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
else:
    AgentMiddleware, ModelRequest = hooks.middleware_classes()

Response = TypeVar("Response")


class StableWindowMiddleware(AgentMiddleware):
    """Sends the model the system prompt and the newest messages, from a start that seldom moves.

    The agent's state keeps every message. A request that cannot fit raises `InputTooLarge`.

    Args:
        max_tokens: The budget for a request: system prompt, tool schemas and messages.
        step: The share of the budget by which the start moves at a time.
        token_counter: A model, a function of messages, `"approximate"`, or a tokenizer or its
            name for an estimate. None is the agent's model.
    """

    def __init__(self, max_tokens: int, step: float = 0.25, token_counter: Any = None) -> None:
        hooks.require_middleware(AgentMiddleware)
        super().__init__()
        self._window = Window(max_tokens, step, split_turns=True)
        self._counter = _counter_for(token_counter)

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Response]
    ) -> Response:
        return handler(self._trimmed(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Response]]
    ) -> Response:
        # A count may tokenize a long history or ask a provider, and so would block the loop.
        return await handler(await asyncio.to_thread(self._trimmed, request))

    def _trimmed(self, request: ModelRequest) -> ModelRequest:
        """Returns the request with only the messages of its window."""
        if not request.messages:
            return request
        # A request holds its system prompt apart from its messages. It is put before them to be
        # counted, and taken off again afterwards. A window always keeps it.
        system = hooks.system_messages_of(request)
        tools = [*tool_schemas(request.tools), *_output_schemas(request.response_format)]
        counter = request.model if self._counter is None else self._counter
        kept: list[Any] = fit(self._window, [*system, *request.messages], tools, counter)
        return request.override(messages=kept[len(system) :])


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


def _output_schemas(strategy: Any) -> ToolSchemas:
    """Returns the schemas of a structured answer, which are sent as tools or beside them."""
    if strategy is None:
        return []
    from langchain.agents.structured_output import ToolStrategy

    # Only a `ToolStrategy` lists its schemas. Any other is counted as if it were one.
    specs = getattr(strategy, "schema_specs", None)
    if not specs:
        specs = ToolStrategy(strategy.schema).schema_specs
    return tool_schemas(
        [
            {"name": spec.name, "description": spec.description, "parameters": spec.json_schema}
            for spec in specs
        ]
    )
