"""Answers small questions about Jinja's syntax tree, and builds the calls to hooks."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeGuard

from jinja2 import nodes

# `Sandbox.run` puts the hooks of the running render at this attribute of the environment.
_HOOKS = "current.hooks."
# The attributes of `loop` that follow from the items and the position among them alone.
_POSITION_ATTRIBUTES = (
    *("index", "index0", "revindex", "revindex0", "length"),
    *("first", "last", "previtem", "nextitem"),
)


def call_hook(hook: Callable[..., object], *arguments: object) -> nodes.Call:
    """Returns a call to a method of the running render's hooks. Plain arguments become constants.

    The call goes through the environment, for which a template has no name. A filter would not
    do, as `map` can call any filter by a string.
    """
    given = [each if isinstance(each, nodes.Node) else nodes.Const(each) for each in arguments]
    return nodes.Call(nodes.EnvironmentAttribute(_HOOKS + hook.__name__), given, [], None, None)


def is_call_to(node: nodes.Call, hook: Callable[..., object]) -> bool:
    callee = node.node
    return isinstance(callee, nodes.EnvironmentAttribute) and callee.name == _HOOKS + hook.__name__


def is_name(node: nodes.Node | None, name: str) -> bool:
    return isinstance(node, nodes.Name) and node.name == name


def is_integer(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and type(node.value) is int


def is_slice(node: nodes.Node) -> TypeGuard[nodes.Getitem]:
    return isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)


def has_light_loops(template: nodes.Template) -> bool:
    """Tells whether the template loops over the messages without reading an attribute or calling.

    Those two are what takes time in Jinja's sandbox, which checks each of them.

    >>> from jinja2 import Environment
    >>> has_light_loops(Environment().parse("{% for m in messages %}{{ m['a'] }}{% endfor %}"))
    True
    >>> has_light_loops(Environment().parse("{% for m in messages %}{{ m.a }}{% endfor %}"))
    False
    """
    loops = [loop for loop in template.find_all(nodes.For) if "messages" in repr(loop.iter)]
    is_heavy = any(loop.find(nodes.Getattr) or loop.find(nodes.Call) for loop in loops)
    return bool(loops) and not is_heavy


def range_arguments(node: nodes.Node) -> list[nodes.Expr]:
    """Returns the arguments if the node is a simple call to `range`, and otherwise none."""
    if isinstance(node, nodes.Call) and is_name(node.node, "range") and _is_positional(node):
        return node.args
    return []


def operand_of_length(node: nodes.Node) -> nodes.Expr | None:
    """Returns the `x` of `x|length`, or None for any other node."""
    if not isinstance(node, nodes.Filter) or node.name not in ("length", "count"):
        return None
    if node.args or not _is_positional(node):
        return None
    return node.node


def assigned_names(node: nodes.Node) -> set[str]:
    """Returns the names that are given a value anywhere inside the node, those of macros too."""
    names = {name.name for name in node.find_all(nodes.Name) if name.ctx != "load"}
    return names | {macro.name for macro in node.find_all(nodes.Macro)}


def top_level_statements(body: Iterable[nodes.Node]) -> Iterator[nodes.Node]:
    """Yields the statements in the template's own scope, whose output is not captured."""
    for node in body:
        if isinstance(node, nodes.If):
            yield from top_level_statements([*node.body, *node.elif_, *node.else_])
        else:
            yield node


def has_closure_in_block(template: nodes.Template) -> bool:
    """Tells whether a loop, or another top-level block, defines a macro or has a `call` block.

    Either can be stored and called after its block has ended. It then sees whatever a later loop
    has left in the local variables that Jinja shares between all top-level blocks. So no loop of
    such a template may be changed.
    """
    for statement in top_level_statements(template.body):
        if not isinstance(statement, nodes.Macro):
            closures = statement.find_all((nodes.Macro, nodes.CallBlock))
            if not all(map(_is_generation, closures)):
                return True
    return False


def uses_loop_object(loop: nodes.For) -> bool:
    """Tells whether the loop's body does more with `loop` than read its position there and then.

    It might then keep `loop`, or a macro that reads it, and look at it after the loop has ended.
    """
    closures = loop.find_all((nodes.Macro, nodes.CallBlock))
    return any(map(_passes_loop_on, loop.body)) or not all(map(_is_generation, closures))


def _passes_loop_on(node: nodes.Node) -> bool:
    """Tells whether the node uses `loop` for more than to read its position."""
    if isinstance(node, nodes.Getattr) and is_name(node.node, "loop"):
        return node.attr not in _POSITION_ATTRIBUTES
    # In the body of an inner loop, `loop` means that one.
    children = node.iter_child_nodes(exclude=("body",) if isinstance(node, nodes.For) else None)
    return is_name(node, "loop") or any(map(_passes_loop_on, children))


def _is_generation(node: nodes.Node) -> bool:
    """transformers' `{% generation %}` is a `call` block whose body runs once, there and then."""
    if not isinstance(node, nodes.CallBlock):
        return False
    callee = node.call.node
    return isinstance(callee, nodes.ExtensionAttribute) and callee.name == "_generation_support"


def _is_positional(call: nodes.Call | nodes.Filter) -> bool:
    return not (call.kwargs or call.dyn_args or call.dyn_kwargs)
