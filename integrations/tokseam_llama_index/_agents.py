"""Finds what a running agent sends beside its memory's messages: its prompt, tools and calls.

A `FunctionAgent` keeps a run's tool calls and their results in a scratchpad. It sends all of that
after the memory's messages, and stores it in the memory only when the run ends. So a long run would
overflow whatever window the memory chose.

To bring those calls into the window, they are moved from the scratchpad to another key of the
run's context, where they are *held*. They go to the memory when the agent stores its scratchpad,
so the memory ends up with the same messages as any other would.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, cast

from llama_index.core.llms import ChatMessage, MessageRole

from tokseam.extension import warn
from tokseam_llama_index import _hooks as hooks
from tokseam_llama_index._messages import with_note

if TYPE_CHECKING:
    from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
    from llama_index.core.tools import BaseTool
    from llama_index.core.workflow import Context

# These are keys in the run's context. The first is LlamaIndex's, unless an agent names another.
_SCRATCHPAD_KEY = "scratchpad"
_HELD_KEY = "tokseam_scratchpad"
_NOTE_KEY = "tokseam_note"  # The note for the reply to the last window.


class AgentRun:
    """The run of an agent, as seen from inside a call that it makes to its memory."""

    def __init__(self, context: "Context") -> None:
        self._context = context
        self._state = context.store

    @classmethod
    async def of_current_step(cls, memory: object) -> Self | None:
        """Returns the run that is under way, or None unless `memory` is that run's own.

        A tool may use a memory of its own in the middle of a run, which must not get the calls.
        """
        context = hooks.step_context()
        if context is None or await context.store.get("memory", None) is not memory:
            return None
        return cls(context)

    async def calls(self) -> list[ChatMessage]:
        """Returns the run's calls and results so far, which the agent then no longer sends."""
        held: list[ChatMessage] = await self._state.get(_HELD_KEY, [])
        key = await self._scratchpad_key()
        scratchpad = await self._state.get(key, [])
        # Take the scratchpad only when it ends in a result, to keep a call with its result.
        if scratchpad and getattr(scratchpad[-1], "role", None) == MessageRole.TOOL:
            held = [*held, *await self._noted(scratchpad)]
            await self._state.set(_HELD_KEY, held)
            await self._state.set(key, [])
        return held

    async def is_stopping_early(self) -> bool:
        """Tells whether the run is asking for its window with a call that it will never make."""
        return bool(await self._state.get(await self._scratchpad_key(), []))

    async def state_text(self) -> str:
        """Returns about what the agent will add to the question to show its state, if anything."""
        state = await self._state.get("state", None)
        if not state or await self._state.get("formatted_input_with_state", False):
            return ""
        return f"{getattr(hooks.workflow_of(self._context), 'state_prompt', '')}{state}"

    async def release(self, scratchpad: list[ChatMessage]) -> list[ChatMessage]:
        """Returns the held messages and the rest of the scratchpad. The caller must store them."""
        held: list[ChatMessage] = await self._state.get(_HELD_KEY, [])
        if held:
            await self._state.set(_HELD_KEY, [])
        return [*held, *await self._noted(scratchpad)]

    async def keep_note(self, note: dict[str, Any] | None) -> None:
        """Keeps a window's note until its reply comes, even if the run is saved and resumed."""
        await self._state.set(_NOTE_KEY, note)

    async def _noted(self, scratchpad: list[ChatMessage]) -> list[ChatMessage]:
        note = await self._state.get(_NOTE_KEY, None)
        await self.keep_note(None)
        return with_note(scratchpad, note)

    async def _scratchpad_key(self) -> str:
        """Returns the key under which the agent that last called the model keeps its calls."""
        agent: object = hooks.workflow_of(self._context)
        if getattr(agent, "agents", None):
            team = cast("AgentWorkflow", agent)
            agent = team.agents.get(await self._state.get("current_agent_name", team.root_agent))
        return getattr(agent, "scratchpad_key", _SCRATCHPAD_KEY)

    async def prompt_and_tools(self) -> tuple[str | None, Sequence["BaseTool"]]:
        """Returns the system prompt and the tools of the agent that will call the model next."""
        workflow = hooks.workflow_of(self._context)
        if workflow is None:
            warn(
                "tokseam cannot see the agent in this version of LlamaIndex. Give "
                "StableWindowMemory its system_prompt and tools, so that they are counted."
            )
        # An agent may retrieve its tools by the user's question.
        question = await self._state.get("user_msg_str", "") or ""
        if getattr(workflow, "agents", None):
            team = cast("AgentWorkflow", workflow)
            name = await self._state.get("next_agent", None)  # A handoff sets this.
            if not name:
                name = await self._state.get("current_agent_name", team.root_agent)
            return team.agents[name].system_prompt, list(await team.get_tools(name, question))
        if hasattr(workflow, "take_step"):
            agent = cast("BaseWorkflowAgent", workflow)
            return agent.system_prompt, list(await agent.get_tools(question))
        return None, []
