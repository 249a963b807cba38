"""`StableWindowMemory` is a chat memory whose window keeps the provider's prompt cache.

A provider caches a prompt by its beginning. Once a `ChatMemoryBuffer` is full it drops its oldest
messages on nearly every turn, so each prompt begins otherwise and misses that cache. This memory
drops many at once, and then keeps the same start for many turns. The core's `Window` chooses the
start. This module tells it of everything that will be sent.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Self, cast

from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.storage.chat_store import BaseChatStore
from llama_index.core.tools import BaseTool, FunctionTool
from pydantic import Field, PrivateAttr

from tokseam.extension import History, Window, opening_markup, overhead_tokens, read_tools
from tokseam_llama_index._agents import AgentRun
from tokseam_llama_index._messages import describer_for, note_of, with_note, without_bound_thinking

# This share of the limit is kept free, since no template frames messages just as we allow for.
_MARGIN = 0.02
_Note = dict[str, Any] | None  # What the reply to a window has to remember, if anything.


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
    keep_first: bool = False
    """Whether the user's first message is always kept."""
    clear_results: bool = False
    """Whether the oldest tool results are replaced by a note before any message is dropped."""
    # For the reply to the window that was last given outside an agent's run.
    _note: _Note = PrivateAttr(default=None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Loads a pickle, which may be from a release that had fewer fields."""
        super().__setstate__(state)
        for name in ("keep_first", "clear_results"):
            vars(self).setdefault(name, False)
        object.__setattr__(self, "__pydantic_private__", {"_note": None})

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
        keep_first: bool = False,
        clear_results: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Creates a memory as `ChatMemoryBuffer.from_defaults` does, with this class's fields too.

        `tools` may be LlamaIndex tools, plain functions or JSON schemas.
        """
        # A `Window` checks its arguments. With no limit given, the base class will choose one.
        budget = 1 if token_limit is None else token_limit
        Window(budget, step, keep_first=keep_first, clear_results=clear_results)
        if chat_history is not None:
            chat_history = list(chat_history)  # The chat store would append to the caller's list.
        created = super().from_defaults(
            chat_history, llm, chat_store, chat_store_key, token_limit, tokenizer_fn, **kwargs
        )
        memory = cast(Self, created)
        memory.step = step
        memory.system_prompt = system_prompt
        memory.tools = _schemas_of(tools)
        memory.keep_first = keep_first
        memory.clear_results = clear_results
        return memory

    def get(
        self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any
    ) -> list[ChatMessage]:
        """Returns the stored messages that are in the window.

        Args:
            input: The question that the caller is about to send, for which room is left.
            initial_token_count: How many tokens to leave free for whatever else it sends.
        """
        history = self.get_all()
        prompt, tools = self.system_prompt, self.tools
        window, self._note = self._fit(history, input, initial_token_count, prompt, tools)
        return window

    async def aget(
        self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any
    ) -> list[ChatMessage]:
        """Does what `get` does. For a running agent, the window also takes in its calls so far."""
        history = await self.aget_all()
        question = input
        prompt = self.system_prompt
        tools = self.tools
        run = await AgentRun.of_current_step(self)
        if run is not None:
            history = [*history, *await run.calls()]
            state = await run.state_text()
            if state:
                initial_token_count += len(self.tokenizer_fn(state))
            question = None  # An agent stores the question before it asks for the window.
            if prompt is None or not tools:
                agent_prompt, agent_tools = await run.prompt_and_tools()
                if not prompt:
                    prompt = agent_prompt
                if not tools:
                    tools = _schemas_of(agent_tools)
        window, note = await asyncio.to_thread(
            self._fit, history, question, initial_token_count, prompt, tools
        )
        if run is None:
            self._note = note
            return window
        await run.keep_note(note)
        if await run.is_stopping_early():
            # The agent will ask for an answer with no tools, which voids Claude's thinking too.
            return without_bound_thinking(window)
        return window

    def put(self, message: ChatMessage) -> None:
        super().put(self._noted(message))

    async def aput(self, message: ChatMessage) -> None:
        await super().aput(self._noted(message))

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        """Stores the messages, behind any calls that `aget` took from the agent's scratchpad."""
        run = await AgentRun.of_current_step(self)
        if run is not None:
            messages = await run.release(messages)
        await super().aput_messages(messages)

    def _noted(self, message: ChatMessage) -> ChatMessage:
        """Returns the message to store. The first reply after a window gets that window's note."""
        if message.role != "assistant":
            return message
        note, self._note = self._note, None
        return with_note([message], note)[0]

    def _fit(
        self,
        history: list[ChatMessage],
        question: str | None,
        reserved_tokens: int,
        prompt: str | None,
        tools: list[dict[str, Any]],
    ) -> tuple[list[ChatMessage], _Note]:
        """Returns the messages of `history` that fit beside all else that is sent, and the note."""
        if not history:
            return [], None
        # The caller sends these two itself, so they are counted and then left out of the result.
        before = []
        if prompt:
            before.append(ChatMessage(role="system", content=prompt))
        after = []
        if question and not _is_stored(question, history):
            after.append(ChatMessage(role="user", content=question))
        messages = [*before, *history, *after]

        describer = describer_for(self.tokenizer_fn)
        assert describer.count_text is not None
        fixed_tokens = reserved_tokens + overhead_tokens(tools, describer.count_text)
        if describer.with_markup:
            fixed_tokens += opening_markup(has_tools=bool(tools))
            fixed_tokens += round(_MARGIN * self.token_limit)
        window = Window(
            self.token_limit,
            self.step,
            split_turns=True,
            keep_first=self.keep_first,
            clear_results=self.clear_results,
        )
        # There is no template to count a whole window with, so the messages' counts are added up.
        # An agent asks once more after its final answer, which an error would take from the user.
        choice = window.choose(
            History(messages, describer, fixed=fixed_tokens, note_of=note_of),
            must_fit=messages[-1].role != "assistant",
        )
        kept = choice.messages[len(before) :]
        if after:
            kept = [message for message in kept if message is not after[0]]
        return kept, None if choice.is_whole else choice.note.as_json()


def _is_stored(question: str, history: list[ChatMessage]) -> bool:
    """Tells whether the history already holds the question that is being asked.

    Some chat engines store a question only once it is answered. If the same words have an answer
    behind them, the user is asking again.
    """
    user_texts = (message.content for message in reversed(history) if message.role == "user")
    return question == next(user_texts, None) and history[-1].role != "assistant"


def _schemas_of(tools: Sequence[Any]) -> list[dict[str, Any]]:
    """Converts tools, functions and schemas to OpenAI's format, in which they are counted."""
    return read_tools(map(_schema_of, tools))


def _schema_of(tool: BaseTool | Callable[..., object] | dict[str, Any]) -> dict[str, Any]:
    if isinstance(tool, dict):
        return tool
    if not isinstance(tool, BaseTool):
        tool = FunctionTool.from_defaults(tool)
    # LlamaIndex would refuse a description that is too long for OpenAI, but we only count it.
    return tool.metadata.to_openai_tool(skip_length_check=True)
