"""Describes a call of `ChatMemoryBuffer.get` to the core, for `--stable-window`."""

from collections.abc import Callable

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer

from tokseam.extension import StockTrim
from tokseam_llama_index import _hooks as hooks
from tokseam_llama_index._messages import describer_for
from tokseam_llama_index._proxy import MemoryProxy


class BufferGet(StockTrim[ChatMessage]):
    """A call of a buffer's `get`. The chat store is read once, since it may be remote.

    Args:
        get: Calls the stock method on a buffer, with the caller's arguments.
    """

    def __init__(
        self, memory: ChatMemoryBuffer, get: Callable[[object], list[ChatMessage]]
    ) -> None:
        self.history = list(memory.get_all())
        # `initial_token_count` is not taken off, as it may differ in every call.
        self.budget = memory.token_limit
        self.describer = describer_for()
        self._memory = memory
        self._get = get

    def run(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        return self._get(MemoryProxy(self._memory, get_all=lambda: messages))

    def count(self, messages: list[ChatMessage]) -> int:
        return hooks.count_in_buffer(self._memory, messages)

    def may_start_on(self, message: ChatMessage) -> bool:
        return message.role == "user"

    def length_before(self, reply: int) -> int:
        """An agent stores a run's calls only when it ends, so all of them saw the same history."""
        question = reply
        while question and self.history[question].role != "user":
            question -= 1
        # A caller that has not stored its question by now did not do so for that reply either.
        if self.history[-1].role == "assistant":
            return question
        return question + 1
