"""Adds a `break` to loops whose remaining iterations can neither write, assign nor raise.

Jinja has no `break` by default. So a template that looks for the next tool result, say, scans on to
the end of the conversation with a flag set. Inside the loop over the messages, that takes quadratic
time. It also makes every iteration depend on every later message, so that none could be skipped.
"""

from jinja2 import nodes

from tokseam._render.runtime import ExitHooks
from tokseam._render.syntax import (
    assigned_names,
    call_hook,
    has_closure_in_block,
    is_integer,
    is_name,
    is_slice,
    operand_of_length,
    range_arguments,
    uses_loop_object,
)


def add_exits(template: nodes.Template) -> None:
    """Adds a `break` to each loop that has one of the two shapes below."""
    if has_closure_in_block(template):
        return
    for loop in list(template.find_all(nodes.For)):
        if uses_loop_object(loop):  # It could be seen afterwards where the loop stopped.
            continue
        # Unpacking an item or filtering it may raise, and a `break` decides whether `else` runs.
        if isinstance(loop.target, nodes.Name) and not (loop.test or loop.else_ or loop.recursive):
            local_names = assigned_names(loop) | {"loop"}
            _exit_behind_flag(loop, local_names)
            _exit_once_found(loop, loop.target.name, local_names)


def _exit_behind_flag(loop: nodes.For, local_names: set[str]) -> None:
    """Ends a loop whose whole body is behind a flag, once that flag is set.

        {% for m in messages %}
            {% set i = loop.index - 1 %}
            {% if not ns.found and ... %} ... {% endif %}
        {% endfor %}

    Once `ns.found` is true, no later iteration gets past the `if`, so none can reset it.
    """
    if not loop.body:
        return
    *before, branch = loop.body
    if not isinstance(branch, nodes.If):
        return
    if not all(_is_local_arithmetic(statement, local_names) for statement in before):
        return
    is_done = _flag_that_skips(branch, local_names)
    if is_done is None:
        return
    if _is_outer_name(loop.iter, local_names):  # Only when it runs can we see whether it is lazy.
        is_done = nodes.And(is_done, call_hook(ExitHooks.may_stop, loop.iter, False))
    elif not is_slice(loop.iter) and not range_arguments(loop.iter):
        return
    loop.body.append(_break_if(is_done))


def _flag_that_skips(branch: nodes.If, local_names: set[str]) -> nodes.Expr | None:
    """Returns `ns.flag` or `not ns.flag`, if the `if` does nothing whenever that is true."""
    test = branch.test
    if not branch.body:  # As in `{% if ns.stopped %}{% elif ... %}`.
        skips_if_true = True
    elif branch.elif_ or branch.else_:
        return None
    else:
        skips_if_true = False
        while isinstance(test, nodes.And):  # If the first operand is false, nothing else runs.
            test = test.left
    if isinstance(test, nodes.Not):
        test, skips_if_true = test.node, not skips_if_true
    if not isinstance(test, nodes.Getattr) or not _is_outer_name(test.node, local_names):
        return None
    flag = nodes.Getattr(test.node, test.attr, "load")
    return flag if skips_if_true else nodes.Not(flag)


def _exit_once_found(loop: nodes.For, item: str, local_names: set[str]) -> None:
    """Ends a loop that only sets a flag to a constant, once it has done so.

        {% for m in messages %}
            {% if m.role == "tool" %}{% set ns.found = true %}{% endif %}
        {% endfor %}

    Setting it again would change nothing. The test must not be able to raise for a later item,
    which we know only if they are all dicts.
    """
    match loop.body:
        case [
            nodes.If(
                body=[nodes.Assign(target=nodes.NSRef() as flag, node=nodes.Const())]
            ) as branch
        ]:
            items = loop.iter.node if is_slice(loop.iter) else loop.iter
            if branch.elif_ or branch.else_ or flag.name in local_names:
                return
            if _is_outer_name(items, local_names) and _is_safe_on_a_dict(branch.test, item):
                branch.body.append(_break_if(call_hook(ExitHooks.may_stop, items, True)))


def _break_if(condition: nodes.Expr) -> nodes.If:
    return nodes.If(condition, [nodes.Break()], [], [])


def _is_outer_name(node: nodes.Node | None, local_names: set[str]) -> bool:
    """Tells whether the node is a variable that means the same object in every iteration."""
    return isinstance(node, nodes.Name) and node.name not in local_names


def _is_local_arithmetic(statement: nodes.Node, local_names: set[str]) -> bool:
    """Tells whether the statement only gives a local variable a sum of indices and lengths.

    Such a statement has no effect past its iteration, and raises in the first one or in none.
    """

    def is_number(node: nodes.Node) -> bool:
        if isinstance(node, nodes.Add | nodes.Sub):
            return is_number(node.left) and is_number(node.right)
        if isinstance(node, nodes.Getattr):
            return is_name(node.node, "loop") and node.attr in ("index", "index0")
        return is_integer(node) or _is_outer_name(operand_of_length(node), local_names)

    if not isinstance(statement, nodes.Assign):
        return False
    return isinstance(statement.target, nodes.Name) and is_number(statement.node)


def _is_safe_on_a_dict(test: nodes.Node, item: str) -> bool:
    """Tells whether the test can neither raise nor have an effect, whatever dict the item is."""
    match test:
        case nodes.And() | nodes.Or():
            return _is_safe_on_a_dict(test.left, item) and _is_safe_on_a_dict(test.right, item)
        case nodes.Not():
            return _is_safe_on_a_dict(test.node, item)
        case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne", expr=other)]) if _is_literal(other):
            return _is_safe_on_a_dict(test.expr, item)
        case nodes.Compare(ops=[nodes.Operand(op="in" | "notin") as operand]):
            return _is_literal(test.expr) and is_name(operand.expr, item)
        case nodes.Getattr():
            return is_name(test.node, item)
        case nodes.Getitem():
            return is_name(test.node, item) and _is_literal(test.arg)
    return False


def _is_literal(node: nodes.Node) -> bool:
    """Floats are left out, since Jinja compiles `1e999` to a name that does not exist."""
    return isinstance(node, nodes.Const) and not isinstance(node.value, float)
