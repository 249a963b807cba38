"""Small pieces of Jinja's syntax tree."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

from jinja2 import nodes

_RUN = "current.run."
_COUNTS = ("index", "index0", "revindex", "revindex0", "length")
_POSITIONS = (*_COUNTS, "first", "last", "previtem", "nextitem")


def hook(name: str, *arguments: Any) -> nodes.Call:
    """A call to a method of the current run. It goes by the environment, which has no name in a
    template, and not by a filter, which `map` could call with any string.
    """
    given = [a if isinstance(a, nodes.Node) else nodes.Const(a) for a in arguments]
    return nodes.Call(nodes.EnvironmentAttribute(_RUN + name), given, [], None, None)


def is_hook(node: nodes.Call, name: str) -> bool:
    return isinstance(node.node, nodes.EnvironmentAttribute) and node.node.name == _RUN + name


def is_name(node: nodes.Node | None, name: str) -> bool:
    return isinstance(node, nodes.Name) and node.name == name


def is_integer(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and type(node.value) is int


def is_slice(node: nodes.Node) -> TypeGuard[nodes.Getitem]:
    return isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)


def range_arguments(node: nodes.Node) -> list[nodes.Expr]:
    """The arguments, if this is a simple call to `range`."""
    if isinstance(node, nodes.Call) and is_name(node.node, "range") and _is_simple(node):
        return node.args
    return []


def measured(node: nodes.Node) -> nodes.Expr | None:
    """The `x` of `x|length`."""
    if isinstance(node, nodes.Filter) and node.name in ("length", "count"):
        return node.node if not node.args and _is_simple(node) else None
    return None


def stored_in(node: nodes.Node) -> set[str]:
    """The names that are given a value anywhere inside."""
    names = {name.name for name in node.find_all(nodes.Name) if name.ctx != "load"}
    return names | {macro.name for macro in node.find_all(nodes.Macro)}


def top_level(body: Iterable[nodes.Node]) -> Iterator[nodes.Node]:
    """The statements in the template's own scope, whose output goes straight to the result."""
    for node in body:
        if isinstance(node, nodes.If):
            yield from top_level([*node.body, *node.elif_, *node.else_])
        else:
            yield node


def may_outlive_iteration(loop: nodes.For) -> bool:
    """Tells whether something that can see the loop's position may be kept past an iteration.

    That is `loop` itself or a method of it, a macro, or the body of a `call` block.
    """
    inner_scopes = loop.find_all((nodes.Macro, nodes.CallBlock))
    return any(map(_hands_loop_on, loop.body)) or not all(map(_is_generation, inner_scopes))


def _hands_loop_on(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Getattr) and is_name(node.node, "loop"):
        return node.attr not in _POSITIONS
    inner = node.iter_child_nodes(exclude=("body",) if isinstance(node, nodes.For) else None)
    return is_name(node, "loop") or any(map(_hands_loop_on, inner))


def _is_generation(node: nodes.Node) -> bool:
    """transformers' `{% generation %}` is a `call` block whose body runs once, there and then."""
    if not isinstance(node, nodes.CallBlock):
        return False
    callee = node.call.node
    return isinstance(callee, nodes.ExtensionAttribute) and callee.name == "_generation_support"


def _is_simple(call: nodes.Call | nodes.Filter) -> bool:
    return not (call.kwargs or call.dyn_args or call.dyn_kwargs)
