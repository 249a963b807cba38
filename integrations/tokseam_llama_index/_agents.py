"""What an agent sends beside its memory's messages: its prompt, its tools, and its run so far.

A `FunctionAgent` keeps a run's calls in a scratchpad, sends all of that, and stores it at the end.
To bring those calls into the window, they are moved to another key of the run's context, from which
they are stored at that same moment.
"""

from typing import Any, Self

from llama_index.core.llms import ChatMessage, MessageRole

from tokseam.extension import warn
from tokseam_llama_index import _hooks as hooks

_SCRATCHPAD, _HELD = "scratchpad", "tokseam_scratchpad"


class AgentRun:
    """The run of an agent that is asking its memory."""

    def __init__(self, context: Any) -> None:
        self._context, self._store = context, context.store

    @classmethod
    async def asking(cls, memory: object) -> Self | None:
        context = hooks.step_context()
        is_its_own = context is not None and await context.store.get("memory", None) is memory
        return cls(context) if is_its_own else None

    async def calls(self) -> list[ChatMessage]:
        """The run's calls and results so far, which the agent then no longer sends itself."""
        held: list[ChatMessage] = await self._store.get(_HELD, [])
        scratchpad = await self._store.get(_SCRATCHPAD, [])
        if scratchpad and getattr(scratchpad[-1], "role", None) == MessageRole.TOOL:
            held = [*held, *scratchpad]
            await self._store.set(_HELD, held)
            await self._store.set(_SCRATCHPAD, [])
        return held

    async def release(self) -> list[ChatMessage]:
        held: list[ChatMessage] = await self._store.get(_HELD, [])
        if held:
            await self._store.set(_HELD, [])
        return held

    async def prompt_and_tools(self) -> tuple[str | None, list[Any]]:
        agent = hooks.workflow_of(self._context)
        if agent is None:
            warn(
                "tokseam cannot see the agent in this version of LlamaIndex. Give "
                "StableWindowMemory its system_prompt and tools, so that they are counted."
            )
        question = await self._store.get("user_msg_str", "") or ""
        if agents := getattr(agent, "agents", None):
            name = await self._store.get("next_agent", None)
            name = name or await self._store.get("current_agent_name", agent.root_agent)
            return agents[name].system_prompt, list(await agent.get_tools(name, question))
        if hasattr(agent, "take_step"):
            return agent.system_prompt, list(await agent.get_tools(question))
        return None, []
