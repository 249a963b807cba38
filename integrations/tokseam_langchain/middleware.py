"""`StableWindowMiddleware`: trims an agent's requests, and keeps the provider's prompt cache."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from langchain_core.messages import SystemMessage
from langchain_core.messages.utils import count_tokens_approximately

from tokseam import MissingExtra
from tokseam.extension import InvalidType, Window, resolve
from tokseam_langchain._counting.window import fit
from tokseam_langchain._messages import tool_schemas

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
except ImportError:
    if not TYPE_CHECKING:
        AgentMiddleware, ModelRequest = object, Any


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
        if not hasattr(AgentMiddleware, "wrap_model_call"):
            raise MissingExtra("langchain 1.0 or later is needed for StableWindowMiddleware.")
        super().__init__()
        self._window = Window(max_tokens, step, split_turns=True)
        self._counter = _counter(token_counter)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        return handler(self._trimmed(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Any]]
    ) -> Any:
        return await handler(await asyncio.to_thread(self._trimmed, request))

    def _trimmed(self, request: ModelRequest) -> ModelRequest:
        if not request.messages:
            return request
        system = getattr(request, "system_message", None)  # LangChain 1.0 has only the text.
        system = system or (request.system_prompt and SystemMessage(request.system_prompt))
        before = [system] if system else []
        tools = [*tool_schemas(request.tools), *_output_schemas(request.response_format)]
        counter = request.model if self._counter is None else self._counter
        kept: list[Any] = fit(self._window, [*before, *request.messages], tools, counter)
        return request.override(messages=kept[len(before) :])


def _counter(given: Any) -> Any:
    if given is None or hasattr(given, "get_num_tokens_from_messages"):
        return given
    if isinstance(given, str) and given == "approximate":
        return count_tokens_approximately
    if callable(given) and not hasattr(given, "encode"):
        return given
    try:
        return resolve(given)
    except InvalidType:
        raise InvalidType(
            "token_counter must be a model, a function of messages or a tokenizer, not "
            f"{type(given).__name__}."
        ) from None


def _output_schemas(strategy: Any) -> list[dict[str, Any]]:
    """A structured answer's schema is sent too, as a tool or beside them."""
    if strategy is None:
        return []
    from langchain.agents.structured_output import ToolStrategy

    return tool_schemas(
        [
            {"name": spec.name, "description": spec.description, "parameters": spec.json_schema}
            for spec in getattr(strategy, "schema_specs", None)
            or ToolStrategy(strategy.schema).schema_specs
        ]
    )
