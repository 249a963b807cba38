"""Ends a scan once its remaining iterations can write nothing, assign nothing and raise nothing.

Jinja has no `break` by default, so templates scan to the end behind a flag. Inside the loop over
the messages that takes quadratic time, and reads messages that make no difference.
"""

from jinja2 import nodes

from tokseam._render.syntax import (
    hook,
    is_integer,
    is_name,
    is_slice,
    may_outlive_iteration,
    measured,
    range_arguments,
    stored_in,
)


def add_exits(template: nodes.Template) -> None:
    for loop in list(template.find_all(nodes.For)):
        if may_outlive_iteration(loop):  # It could be seen afterwards where the loop stopped.
            continue
        # Unpacking an item or filtering it may raise, and a `break` decides whether `else` runs.
        if isinstance(loop.target, nodes.Name) and not (loop.test or loop.else_ or loop.recursive):
            stored = stored_in(loop) | {"loop"}
            _exit_behind_flag(loop, stored)
            _exit_once_found(loop, loop.target.name, stored)


def _exit_behind_flag(loop: nodes.For, stored: set[str]) -> None:
    """`{% if not ns.found and ... %}`: once the flag is set, every iteration passes it by."""
    before, branch = loop.body[:-1], loop.body[-1] if loop.body else None
    if not isinstance(branch, nodes.If) or not all(_is_idle(each, stored) for each in before):
        return
    test, is_done_if = branch.test, not branch.body  # As in `{% if ns.stopped %}{% elif ... %}`.
    if branch.body and (branch.elif_ or branch.else_):
        return
    while branch.body and isinstance(test, nodes.And):
        test = test.left
    if isinstance(test, nodes.Not):
        test, is_done_if = test.node, not is_done_if
    if not isinstance(test, nodes.Getattr) or not _is_fixed(test.node, stored):
        return
    flag = nodes.Getattr(test.node, test.attr, "load")
    is_done: nodes.Expr = flag if is_done_if else nodes.Not(flag)
    if _is_fixed(loop.iter, stored):  # It may be lazy, and then the rest must be consumed.
        is_done = nodes.And(is_done, hook("may_stop", loop.iter, False))
    elif not is_slice(loop.iter) and not range_arguments(loop.iter):
        return
    loop.body.append(nodes.If(is_done, [nodes.Break()], [], []))


def _exit_once_found(loop: nodes.For, item: str, stored: set[str]) -> None:
    """`{% if item.role == "a" %}{% set ns.found = true %}`: doing so again changes nothing."""
    match loop.body:
        case [
            nodes.If(body=[nodes.Assign(target=nodes.NSRef() as flag, node=nodes.Const())]) as if_
        ]:
            items = loop.iter.node if is_slice(loop.iter) else loop.iter
            is_simple = not (if_.elif_ or if_.else_) and flag.name not in stored
            if is_simple and _is_fixed(items, stored) and _is_safe_on_a_dict(if_.test, item):
                if_.body.append(nodes.If(hook("may_stop", items, True), [nodes.Break()], [], []))


def _is_fixed(node: nodes.Node | None, stored: set[str]) -> bool:
    return isinstance(node, nodes.Name) and node.name not in stored


def _is_idle(statement: nodes.Node, stored: set[str]) -> bool:
    """Whether it gives a local name a number, and so raises in the first iteration or in none."""

    def is_number(node: nodes.Node) -> bool:
        if isinstance(node, nodes.Add | nodes.Sub):
            return is_number(node.left) and is_number(node.right)
        if isinstance(node, nodes.Getattr):
            return is_name(node.node, "loop") and node.attr in ("index", "index0")
        return is_integer(node) or _is_fixed(measured(node), stored)

    if not isinstance(statement, nodes.Assign):
        return False
    return isinstance(statement.target, nodes.Name) and is_number(statement.node)


def _is_safe_on_a_dict(test: nodes.Node, item: str) -> bool:
    """Whether the test cannot raise, and does nothing else, for any plain dict as the item."""
    match test:
        case nodes.And() | nodes.Or():
            return _is_safe_on_a_dict(test.left, item) and _is_safe_on_a_dict(test.right, item)
        case nodes.Not():
            return _is_safe_on_a_dict(test.node, item)
        case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne", expr=nodes.Const())]):
            return _is_safe_on_a_dict(test.expr, item)
        case nodes.Compare(expr=nodes.Const(), ops=[nodes.Operand(op="in" | "notin") as operand]):
            return is_name(operand.expr, item)
        case nodes.Getattr() | nodes.Getitem(arg=nodes.Const()):
            return is_name(test.node, item)
    return False
