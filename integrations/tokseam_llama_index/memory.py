"""`StableWindowMemory`: a chat memory whose window keeps the provider's prompt cache."""

import asyncio
from collections.abc import Callable, Sequence, Sized
from functools import cache
from typing import Any, Self

from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.storage.chat_store import BaseChatStore
from llama_index.core.tools import BaseTool, FunctionTool
from pydantic import Field

from tokseam.extension import Window, overhead_tokens, read_tools
from tokseam_llama_index._agents import AgentRun
from tokseam_llama_index._hooks import is_default_tokenizer
from tokseam_llama_index.tokenizer import TokseamTokenizer


class StableWindowMemory(ChatMemoryBuffer):
    """Stores every message, and gives the newest from a start that seldom moves.

    Tool calls and reasoning count. So do the system prompt and the tools of an agent that runs
    with it. A window that cannot fit raises `InputTooLarge`.
    """

    step: float = 0.25
    """The share of `token_limit` by which the start moves at a time."""
    system_prompt: str | None = None
    """What is sent before the messages, where that is not a running agent's own."""
    tools: list[dict[str, Any]] = Field(default_factory=list)
    """The schemas of the tools that are sent, where those are not a running agent's own."""

    @classmethod
    def class_name(cls) -> str:
        return "StableWindowMemory"

    @classmethod
    def from_defaults(
        cls,
        chat_history: list[ChatMessage] | None = None,
        llm: LLM | None = None,
        chat_store: BaseChatStore | None = None,
        chat_store_key: str = "chat_history",
        token_limit: int | None = None,
        tokenizer_fn: Callable[[str], Any] | None = None,
        *,
        step: float = 0.25,
        system_prompt: str | None = None,
        tools: Sequence[Any] = (),
        **kwargs: Any,
    ) -> Self:
        """As `ChatMemoryBuffer`'s. `tools` may be tools, functions or schemas."""
        Window(1 if token_limit is None else token_limit, step)  # Only to check them.
        history = None if chat_history is None else list(chat_history)  # The store would keep it.
        memory: Any = super().from_defaults(
            history, llm, chat_store, chat_store_key, token_limit, tokenizer_fn, **kwargs
        )
        memory.step, memory.system_prompt, memory.tools = step, system_prompt, _schemas(tools)
        return memory  # type: ignore[no-any-return]

    def get(
        self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any
    ) -> list[ChatMessage]:
        history = self.get_all()
        return self._fit(history, input, initial_token_count, self.system_prompt, self.tools)

    async def aget(
        self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any
    ) -> list[ChatMessage]:
        history, prompt, tools = await self.aget_all(), self.system_prompt, self.tools
        if run := await AgentRun.asking(self):
            history, input = [*history, *await run.calls()], None
            if prompt is None or not tools:
                own_prompt, own_tools = await run.prompt_and_tools()
                prompt, tools = prompt or own_prompt, tools or _schemas(own_tools)
        return await asyncio.to_thread(
            self._fit, history, input, initial_token_count, prompt, tools
        )

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        run = await AgentRun.asking(self)
        await super().aput_messages([*(await run.release() if run else ()), *messages])

    def _fit(
        self,
        history: list[ChatMessage],
        question: str | None,
        reserved: int,
        prompt: str | None,
        tools: list[dict[str, Any]],
    ) -> list[ChatMessage]:
        tokenize: Callable[[str], Sized] = self.tokenizer_fn
        if is_default_tokenizer(tokenize):
            tokenize = _remembering()

        def count(text: str) -> int:
            return len(tokenize(text))

        before = [ChatMessage(role="system", content=prompt)] if prompt else []
        # Some chat engines store the question only once it is answered. It is sent all the same.
        asked = next((m.content for m in reversed(history) if m.role == "user"), None)
        is_pending = question and (question != asked or history[-1].role == "assistant")
        after = [ChatMessage(role="user", content=question)] if is_pending else []
        if not history:
            return []
        kept = Window(self.token_limit, self.step, split_turns=True).fit(
            [*before, *history, *after],
            None,
            count,
            fixed=reserved + overhead_tokens(tools, count),
        )
        return kept[len(before) : len(kept) - len(after)]


@cache
def _remembering() -> TokseamTokenizer:
    return TokseamTokenizer()


def _schemas(tools: Sequence[Any]) -> list[dict[str, Any]]:
    def schema(tool: Any) -> Any:
        if isinstance(tool, dict):
            return tool
        tool = tool if isinstance(tool, BaseTool) else FunctionTool.from_defaults(tool)
        return tool.metadata.to_openai_tool(skip_length_check=True)

    return read_tools(map(schema, tools))
