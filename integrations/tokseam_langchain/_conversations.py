"""Which conversation a model call belongs to.

A call made by a tool, a sub-agent or a summarizer inherits the `thread_id` of the conversation,
but its prompt is not the conversation.
"""

import re
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.runnables import ensure_config

K = TypeVar("K")
V = TypeVar("V")
_MOST = 10_000
# The nodes of LangGraph's and LangChain's agents that run tools, hooks and middleware.
_SIDE_NODE = re.compile(
    r"tools|(pre|post)_model_hook|.*\.(before|after)_(model|agent)|summariz(e|er|ation)(_\w+)?"
)


class BoundedDict(OrderedDict[K, V]):
    """A cancelled run may never end, so only the latest entries are kept."""

    def put(self, key: K, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > _MOST:
            self.popitem(last=False)


class ConversationNames:
    """Learns from the runs that start and end around the model calls."""

    def __init__(self) -> None:
        self._in_tools: BoundedDict[UUID | None, str | None] = (
            BoundedDict()
        )  # With the name that the tool got.
        self._graphs: BoundedDict[str, list[str]] = (
            BoundedDict()
        )  # The subgraph that holds a conversation.

    def start_tool(self, run: UUID, event: Mapping[str, Any]) -> None:
        self._in_tools.put(run, _name_in(event.get("metadata") or {}))

    def start_chain(self, run: UUID, event: Mapping[str, Any]) -> None:
        if (parent := event.get("parent_run_id")) in self._in_tools:
            self._in_tools.put(run, self._in_tools.get(parent))

    def end(self, run: UUID) -> None:
        self._in_tools.pop(run, None)

    def name_of(self, event: Mapping[str, Any]) -> str | None:
        """The conversation that a model call carries on. None if it is only made on the side."""
        metadata, parent = event.get("metadata") or {}, event.get("parent_run_id")
        name, inherited = _name_in(metadata), _name_in(ensure_config().get("metadata", {}))
        if name is None:
            return None
        if parent in self._in_tools:
            return None if name == (self._in_tools.get(parent) or inherited) else name
        if inherited not in (None, name):  # It was given a name of its own.
            return name
        # A handler that belongs to the model hears of no tool, so the metadata must tell.
        path = str(metadata.get("langgraph_checkpoint_ns", "")).split("|")
        nodes = [step.partition(":")[0] for step in path]
        if "lc_source" in metadata or any(map(_SIDE_NODE.fullmatch, nodes)):
            return None
        graph, holder = nodes[:-1], self._graphs.get(name)
        if holder is not None and graph != holder and len(graph) >= len(holder):
            return None
        self._graphs.put(name, graph)
        return name


def _name_in(metadata: Mapping[str, Any]) -> str | None:
    places = metadata, ensure_config().get("configurable", {})
    ids = (place.get(key) for key in ("thread_id", "session_id") for place in places)
    return next((str(id_) for id_ in ids if id_ is not None), None)
