"""Rewrites top-level loops, and the macros that they may call, to report what they read."""

from typing import Any, NamedTuple

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from tokseam._render.syntax import (
    hook,
    is_hook,
    is_integer,
    is_name,
    is_slice,
    may_outlive_iteration,
    measured,
    range_arguments,
    stored_in,
    top_level,
)

# Jinja assigns these itself. Outside a loop or a macro they are variables like any other.
_IMPLICIT_NAMES = {"loop", "caller", "varargs", "kwargs"}


class Loop(NamedTuple):
    """What the syntax says of one top-level loop."""

    line: int
    names: list[str]  # All that it, or any macro, may read from outside.
    unwatched: set[str]  # Those among them whose reads are not reported.
    written: set[str]  # The attributes of namespaces that it, or any macro, may assign.


class Plan(NamedTuple):
    loops: list[Loop]
    macros: set[str]  # Top-level macros that their name identifies.
    obstacles: list[str]  # Why each of the other top-level loops always runs in full.


def add_hooks(template: nodes.Template) -> Plan:
    statements = list(top_level(template.body))
    macros = [node for node in statements if isinstance(node, nodes.Macro)]
    defined = [macro.name for macro in template.find_all(nodes.Macro)]
    plan = Plan([], {macro.name for macro in macros if defined.count(macro.name) == 1}, [])
    # A name that only inner scopes assign is nearly always theirs, and not worth a hook.
    assignments = (n for n in statements if isinstance(n, nodes.Assign | nodes.AssignBlock))
    outer = {name for node in assignments for name in stored_in(nodes.Tuple([node.target], "load"))}
    unwatched = stored_in(template) - outer - {"messages"} | _IMPLICIT_NAMES
    numbers = {}
    for loop in (node for node in statements if isinstance(node, nodes.For)):
        if obstacle := _obstacle_in(loop):
            plan.obstacles.append(f"the loop on line {loop.lineno} {obstacle}")
            continue
        region = nodes.Scope([*loop.body, *macros])
        assigned = list(region.find_all(nodes.NSRef))
        names = {each.name for each in region.find_all(nodes.Name)}
        names |= {each.name for each in assigned}
        written = {each.attr for each in assigned}
        numbers[id(loop)] = len(plan.loops)
        plan.loops.append(Loop(loop.lineno, sorted(names), names & unwatched, written))
    for macro in macros:
        _Reporting(unwatched, owns_loop=False).generic_visit(macro)
    _resume(template, numbers, plan, _Reporting(unwatched, owns_loop=True))
    return plan


def _obstacle_in(loop: nodes.For) -> str:
    if loop.test or loop.else_ or loop.recursive:
        return "has a filter or an else, or is recursive"
    if may_outlive_iteration(loop):
        return "defines a macro, or uses `loop` for more than its position"
    return ""


def _resume(parent: Any, numbers: dict[int, int], plan: Plan, reporting: "_Reporting") -> None:
    """Put each planned loop between `enter` and `leave`, and have the run supply its items."""
    for field in ("body", "elif_", "else_"):
        body: list[nodes.Node] = []
        for node in getattr(parent, field, ()):
            if isinstance(node, nodes.If):
                _resume(node, numbers, plan, reporting)
            if (number := numbers.get(id(node))) is None:
                body.append(node)
                continue
            names = [nodes.Name(name, "load") for name in plan.loops[number].names]
            node.body, node.iter = reporting.each(node.body), hook("items", node.iter)
            # In a scope of its own: to Jinja, a read before an assignment changes what a name is.
            enter = nodes.Scope([nodes.ExprStmt(hook("enter", number, nodes.List(names)))])
            body += [enter, node, nodes.ExprStmt(hook("leave"))]
        if body:
            setattr(parent, field, body)


class _Reporting(NodeTransformer):
    """Each read of a watched name goes through a hook: a narrow one if its form allows."""

    def __init__(self, unwatched: set[str], *, owns_loop: bool) -> None:
        self._unwatched = unwatched
        self._owns_loop = owns_loop  # Whether `loop` is the top-level loop's.

    def each(self, body: list[nodes.Node]) -> list[nodes.Node]:
        return [self.visit(node) for node in body]

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if place := self._place(node):
            return hook("whole", *place)
        if place := self._place(measured(node)):
            return hook("length", *place)
        return super().generic_visit(node)

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        if self._owns_loop and is_name(node.node, "loop"):
            return hook("position", node.attr)
        return self.generic_visit(node)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        place = self._place(node.node)
        if not place or is_slice(node):
            return self.generic_visit(node)
        return hook("item", *place, self.visit(node.arg))

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        if any(operand.op in ("in", "notin") for operand in node.ops):
            return self.generic_visit(node)
        others = [nodes.Operand(each.op, self._compared(each.expr)) for each in node.ops]
        return nodes.Compare(self._compared(node.expr), others)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        if is_hook(node, "may_stop") and (place := self._place(node.args[0])):
            return hook("may_stop_in", *place, node.args[1])
        return self.generic_visit(node)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        node.iter = self._scanned(node.iter)
        node.test, node.else_ = node.test and self.visit(node.test), self.each(node.else_)
        node.body = _Reporting(self._unwatched, owns_loop=False).each(node.body)
        return node

    def _compared(self, node: nodes.Node) -> nodes.Node:
        """One side of a comparison, which alone sees the `Compared` that the hooks return."""
        if isinstance(node, nodes.Add | nodes.Sub) and is_integer(node.right):
            return type(node)(self._compared(node.left), node.right)
        if place := self._place(node):
            return hook("compared", *place)
        if place := self._place(measured(node)):
            return hook("compared_length", *place)
        visited: nodes.Node = self.visit(node)
        return visited

    def _scanned(self, node: nodes.Node) -> nodes.Node:
        """An inner loop's items: `xs`, `xs[i:]` and `range(i, xs|length)` are read lazily."""
        if place := self._place(node):
            return hook("scan", *place)
        match node:
            case nodes.Getitem(arg=nodes.Slice(start=nodes.Expr() as start, stop=None, step=None)):
                if place := self._place(node.node):
                    return hook("scan", *place, self.visit(start))
        arguments = range_arguments(node)
        if len(arguments) in (1, 2) and (place := self._place(measured(arguments[-1]))):
            first = self.visit(arguments[0]) if len(arguments) == 2 else 0
            return hook("scan_indices", first, *place)
        visited: nodes.Node = self.visit(node)
        return visited

    def _place(self, node: nodes.Node | None) -> tuple[Any, ...]:
        """For `name` or `name.attribute`, a hook's arguments: those two, and their values."""
        owner, attribute = (node.node, node.attr) if isinstance(node, nodes.Getattr) else (node, "")
        if not isinstance(owner, nodes.Name) or owner.ctx != "load":
            return ()
        return () if owner.name in self._unwatched else (owner.name, attribute, owner, node)
