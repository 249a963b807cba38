"""Renders a template in a way that shows which part of the text each iteration wrote.

`map_chat` uses that to tell which message a token belongs to. Nothing is skipped here, so unlike
a resumed render, this one may run a template that writes into the dicts that it is given.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

from jinja2 import Template, nodes
from jinja2.visitor import NodeTransformer

from tokseam._render.exits import add_exits
from tokseam._render.runtime import ExitHooks
from tokseam._render.sandbox import Sandbox
from tokseam._render.syntax import call_hook, is_name

# The output of these is captured and may be changed or moved, so it has no known place in the text.
_CAPTURING_BLOCKS = nodes.Macro, nodes.CallBlock, nodes.FilterBlock, nodes.AssignBlock
_CACHED_TEMPLATES = 16


@dataclass(slots=True)
class Iteration:
    """One iteration of a loop, and the part of the text that it wrote."""

    loop: int  # The loop's number.
    depth: int  # How many loops are running around it.
    message: int | None  # The index of its message: its item, or what its item is the index of.
    start: int
    end: int = 0


def render_with_iterations(
    sandbox: Sandbox, variables: Mapping[str, Any]
) -> tuple[str, list[Iteration]]:
    """Returns the text, and each iteration that wrote some of it, in the order of their starts."""
    hooks = _LocatingHooks(variables["messages"])
    text = sandbox.run(_locating_template(sandbox), hooks, variables)
    # The hooks count strings of output. Turn those counts into positions in the text.
    offsets = [0, *accumulate(map(len, hooks.output))]
    for each in hooks.iterations:
        each.start, each.end = offsets[each.start], offsets[each.end]
    return text, [each for each in hooks.iterations if each.start < each.end]


def render_text(sandbox: Sandbox, variables: Mapping[str, Any]) -> str:
    """Returns the text alone."""
    return sandbox.run(_plain_template(sandbox), ExitHooks(), variables)


class _LocatingHooks(ExitHooks):
    """Notes how much output there is as each iteration begins and ends."""

    def __init__(self, messages: list[Any]) -> None:
        super().__init__()
        self.iterations: list[Iteration] = []
        self._message_indices = {id(message): index for index, message in enumerate(messages)}
        self._running: dict[int, Iteration] = {}  # By the loop's number.

    def begin_iteration(self, loop: int, item: object) -> None:
        self.end_iteration(loop)
        message = self._message_indices.get(id(item))
        iteration = Iteration(loop, len(self._running), message, len(self.output))
        self._running[loop] = iteration
        self.iterations.append(iteration)

    def end_iteration(self, loop: int) -> None:
        iteration = self._running.pop(loop, None)
        if iteration is None:
            return
        iteration.end = len(self.output)
        if iteration.end == iteration.start and iteration is self.iterations[-1]:
            self.iterations.pop()  # A scan can have very many iterations that write nothing.

    def subscripted_by_item(self, loop: int, value: object) -> object:
        """Sees `messages[i]` in a loop over `i`, which tells whose iteration this is."""
        iteration = self._running.get(loop)
        if iteration is not None and iteration.message is None:
            iteration.message = self._message_indices.get(id(value))
        return value


class _LoopMarker(NodeTransformer):
    """Adds the calls to `_LocatingHooks` to every loop whose output goes straight to the text."""

    def __init__(self) -> None:
        self._loop_count = 0
        self._innermost = (0, "")  # That loop's number, and the name of its item.

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, _CAPTURING_BLOCKS):
            return node
        return super().generic_visit(node)

    def visit_For(self, node: nodes.For) -> nodes.Node | list[nodes.Node]:
        if node.recursive:
            return node
        self._loop_count += 1
        number = self._loop_count
        item_name = node.target.name if isinstance(node.target, nodes.Name) else ""

        outer, self._innermost = self._innermost, (number, item_name)
        body = nodes.Scope(node.body)
        self.generic_visit(body)
        self._innermost = outer

        # A `continue` would skip a call at the end of the body. So each iteration is ended by the
        # beginning of the next, and the last by a call after the loop.
        item = nodes.Name(item_name, "load") if item_name else None
        begin = nodes.ExprStmt(call_hook(_LocatingHooks.begin_iteration, number, item))
        node.body = [begin, *body.body]
        return [node, nodes.ExprStmt(call_hook(_LocatingHooks.end_iteration, number))]

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        number, item_name = self._innermost
        if is_name(node.arg, item_name):
            return call_hook(_LocatingHooks.subscripted_by_item, number, node)
        return self.generic_visit(node)


@lru_cache(_CACHED_TEMPLATES)
def _plain_template(sandbox: Sandbox) -> Template:
    tree = sandbox.parse()
    add_exits(tree)
    return sandbox.compile(tree)


@lru_cache(_CACHED_TEMPLATES)
def _locating_template(sandbox: Sandbox) -> Template:
    tree = sandbox.parse()
    add_exits(tree)
    _LoopMarker().visit(tree)
    return sandbox.compile(tree)
