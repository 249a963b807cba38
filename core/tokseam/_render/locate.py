"""Renders a template so as to show which stretch of the text each iteration wrote."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

from jinja2 import Template, nodes
from jinja2.visitor import NodeTransformer

from tokseam._render.exits import add_exits
from tokseam._render.program import Program
from tokseam._render.runtime import PlainRun
from tokseam._render.syntax import hook, is_name

_BUFFERED = nodes.Macro, nodes.CallBlock, nodes.FilterBlock, nodes.AssignBlock


@dataclass(slots=True)
class Iteration:
    loop: int
    depth: int
    message: int | None  # The index of its item, or of what its item picks out, if a message.
    start: int
    end: int = 0


def iterations_of(program: Program, variables: Mapping[str, Any]) -> tuple[str, list[Iteration]]:
    """The text, and each iteration that wrote some of it, in the order in which they began.

    A loop whose output is captured, as in a macro, has no place in the text and is left out.
    """
    run = _LocatingRun(variables["messages"])
    text = program.execute(_locating(program), run, variables)
    offsets = [0, *accumulate(map(len, run.chunks))]
    for each in run.iterations:
        each.start, each.end = offsets[each.start], offsets[each.end]
    return text, [each for each in run.iterations if each.start < each.end]


class _LocatingRun(PlainRun):
    def __init__(self, messages: list[Any]) -> None:
        super().__init__()
        self.iterations: list[Iteration] = []
        self._indices = {id(message): at for at, message in enumerate(messages)}
        self._open: dict[int, Iteration] = {}  # By loop.

    def begin(self, loop: int, item: Any) -> None:
        self.end(loop)
        new = Iteration(loop, len(self._open), self._indices.get(id(item)), len(self.chunks))
        self._open[loop] = new
        self.iterations.append(new)

    def end(self, loop: int) -> None:
        if (last := self._open.pop(loop, None)) is not None:
            last.end = len(self.chunks)
            if last.end == last.start and last is self.iterations[-1]:
                self.iterations.pop()

    def pick(self, loop: int, value: Any) -> Any:
        if (current := self._open.get(loop)) and current.message is None:
            current.message = self._indices.get(id(value))
        return value


class _Locating(NodeTransformer):
    def __init__(self) -> None:
        self._loops = 0
        self._innermost = (0, "")  # A loop's number, and the name of its item.

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        return node if isinstance(node, _BUFFERED) else super().generic_visit(node)

    def visit_For(self, node: nodes.For) -> Any:
        if node.recursive:
            return node
        self._loops += 1
        number, name = self._loops, node.target.name if isinstance(node.target, nodes.Name) else ""
        outer, self._innermost = self._innermost, (number, name)
        body = nodes.Scope(node.body)
        self.generic_visit(body)
        self._innermost = outer
        item = nodes.Name(name, "load") if name else None
        node.body = [nodes.ExprStmt(hook("begin", number, item)), *body.body]
        return [node, nodes.ExprStmt(hook("end", number))]

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        number, name = self._innermost
        return hook("pick", number, node) if is_name(node.arg, name) else self.generic_visit(node)


def text_of(program: Program, variables: Mapping[str, Any]) -> str:
    """The text alone, of a template that may also write into the dicts that it is given."""
    return program.execute(_plain(program), PlainRun(), variables)


@lru_cache(maxsize=16)
def _plain(program: Program) -> Template:
    tree = program.sandbox.parse()
    add_exits(tree)
    return program.sandbox.compile(tree)


@lru_cache(maxsize=16)
def _locating(program: Program) -> Template:
    tree = program.sandbox.parse()
    add_exits(tree)
    _Locating().visit(tree)
    return program.sandbox.compile(tree)
