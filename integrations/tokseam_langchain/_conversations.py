"""Tells which conversation a model call belongs to.

A conversation is named by its `thread_id` or `session_id`. But a call that a tool, a sub-agent or
a summarizer makes inherits that name, though its prompt is not the conversation. Such a *side
call* must not overwrite the conversation's session.
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.runnables import ensure_config

from tokseam_langchain import _hooks as hooks

K = TypeVar("K")
V = TypeVar("V")
_MAX_ENTRIES = 10_000  # Far more runs than one process has going at a time.


class BoundedDict(OrderedDict[K, V]):
    """A dict that keeps only its latest entries, since a cancelled run may never report its end."""

    def put(self, key: K, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > _MAX_ENTRIES:
            self.popitem(last=False)


class ConversationNames:
    """Names each model call's conversation, from the runs that start and end around it.

    An `event` is the keyword arguments of a LangChain callback.
    """

    def __init__(self) -> None:
        # Each run that is a tool or is inside one, with the name that the tool inherited.
        self._in_tools: BoundedDict[UUID | None, str | None] = BoundedDict()
        # For each conversation, the path of nodes to the subgraph that holds it.
        self._graphs: BoundedDict[str, list[str]] = BoundedDict()

    def start_tool(self, run: UUID, event: Mapping[str, Any]) -> None:
        self._in_tools.put(run, _name_in(event.get("metadata") or {}))

    def start_chain(self, run: UUID, event: Mapping[str, Any]) -> None:
        parent = event.get("parent_run_id")
        if parent in self._in_tools:
            self._in_tools.put(run, self._in_tools.get(parent))

    def end(self, run: UUID) -> None:
        self._in_tools.pop(run, None)

    def name_of(self, event: Mapping[str, Any]) -> str | None:
        """Returns the name of the conversation that a model call carries on, if it does."""
        metadata = event.get("metadata") or {}
        name = _name_in(metadata)
        if name is None:
            return None

        # A call that was given a name of its own is a conversation, wherever it is made.
        inherited = _name_in(ensure_config().get("metadata", {}))
        parent = event.get("parent_run_id")
        if parent in self._in_tools:
            tools_name = self._in_tools.get(parent) or inherited
            return None if name == tools_name else name
        if inherited not in (None, name):
            return name

        # A handler that belongs to the model hears of no tool, so the metadata must tell.
        if hooks.is_side_call(metadata):
            return None
        graph = hooks.graph_nodes(metadata)[:-1]
        if not self._may_hold(name, graph):
            return None
        self._graphs.put(name, graph)
        return name

    def _may_hold(self, name: str, graph: list[str]) -> bool:
        """Tells whether this subgraph may hold the conversation, of all the agents that share it.

        The outermost one holds it, and among equals the first that we hear from.
        """
        holder = self._graphs.get(name)
        if holder is None or graph == holder:
            return True
        return len(graph) < len(holder)


def _name_in(metadata: Mapping[str, Any]) -> str | None:
    """Returns the `thread_id`, or else the `session_id`, of the metadata or the current config."""
    configurable = ensure_config().get("configurable", {})
    for key in ("thread_id", "session_id"):
        for source in (metadata, configurable):
            name = source.get(key)
            if name is not None:
                return str(name)
    return None
