"""Rewrites a template so that its top-level loops can be resumed, and compiles it.

This template shows reasoning only after the last question, which an earlier loop has found:

    {% for m in messages %}
        {% if loop.index0 > ns.last_question %}{{ m.reasoning }}{% endif %}
        {{ m.content }}
        {% if messages[loop.index] is undefined %}{{ eos_token }}{% endif %}
    {% endfor %}

It is rewritten to call the hooks of `runtime`. They are shown here as methods of `hooks`:

    {% do hooks.enter_loop(0, [eos_token, loop, m, messages, ns]) %}
    {% for m in hooks.loop_items(messages) %}
        {% if hooks.loop_attribute("index0")
              > hooks.compare(("ns", "last_question"), ns, ns.last_question)
        %}{{ m.reasoning }}{% endif %}
        {{ m.content }}
        {% if hooks.item(("messages", ""), messages, messages, hooks.loop_attribute("index"))
              is undefined
        %}{{ hooks.read(("eos_token", ""), eos_token, eos_token) }}{% endif %}
    {% endfor %}
    {% do hooks.leave_loop() %}

`enter_loop` gets every name that the body mentions, even `loop` and `m`. Reads of those two have no
hook, so in case one is ever of an outer variable, that must simply stay unchanged.

Say that there are 20 messages, and the last question is message 16. The hooks then record:

| Iterations | Depend on |
|---|---|
| 0 to 15 | `ns.last_question` staying above the iteration's own index |
| 16 | `ns.last_question` staying 16 |
| 17 to 19 | `ns.last_question` staying below the iteration's own index |
| 0 to 18 | The messages staying the same, up to the one after the iteration's own |
| 19 | There still being no message 20, and `eos_token` staying the same |

Now a new question is added, as message 20. The first iteration with a broken dependency is 16. So
`loop_items` writes the saved text of iterations 0 to 15, and yields the messages from 16 on.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jinja2 import Template, nodes
from jinja2.visitor import NodeTransformer

from tokseam._base.threads import cached_property
from tokseam._render.dependencies import ValueKeys, VariablePath
from tokseam._render.exits import add_exits
from tokseam._render.loops import LoopInfo, LoopRecord
from tokseam._render.runtime import ExitHooks, ResumingHooks
from tokseam._render.sandbox import Sandbox
from tokseam._render.syntax import (
    assigned_names,
    call_hook,
    has_closure_in_block,
    has_light_loops,
    is_call_to,
    is_integer,
    is_name,
    is_slice,
    operand_of_length,
    range_arguments,
    top_level_statements,
    uses_loop_object,
)

# Jinja assigns these itself. Outside a loop or a macro they are variables like any other.
_IMPLICIT_NAMES = {"loop", "caller", "varargs", "kwargs"}


class Analysis(NamedTuple):
    """What the rewriting has learnt about a template."""

    loops: list[LoopInfo]  # The top-level loops that can be resumed.
    macros: set[str]  # The top-level macros that their name identifies, as no other has it.
    obstacles: list[str]  # Why each of the other top-level loops always runs in full.


class RewrittenTemplate:
    """One chat template, in the two forms that tokseam runs. Each is compiled on first use.

    Args:
        stock: The template as transformers compiled it.
    """

    def __init__(self, source: str, stock: Template) -> None:
        self.sandbox = Sandbox(source, stock)

    def render(self, variables: Mapping[str, Any]) -> str:
        """Renders in full, with early exits, and records nothing."""
        return self.sandbox.run(self._with_exits, ExitHooks(), variables)

    def resume(
        self, variables: Mapping[str, Any], identities: list[object], last: dict[int, LoopRecord]
    ) -> tuple[str, ResumingHooks]:
        """Renders from the records of any earlier render. The hooks hold the new records.

        `identities` has an object for each message, as `Conversation` describes, or is empty.
        """
        template, analysis = self._with_hooks
        environment = self.sandbox.environment
        messages = variables["messages"] if identities else []
        keys = ValueKeys(messages, identities, analysis.macros, environment.globals)
        hooks = ResumingHooks(environment, analysis.loops, keys, last)
        return self.sandbox.run(template, hooks, variables), hooks

    @property
    def analysis(self) -> Analysis:
        return self._with_hooks[1]

    @cached_property
    def is_light(self) -> bool:
        """Whether an iteration takes less time than comparing its message with a copy does."""
        return has_light_loops(self.sandbox.parse())

    @cached_property
    def _with_exits(self) -> Template:
        tree = self.sandbox.parse_read_only()
        add_exits(tree)
        return self.sandbox.compile(tree)

    @cached_property
    def _with_hooks(self) -> tuple[Template, Analysis]:
        tree = self.sandbox.parse_read_only()
        add_exits(tree)
        analysis = add_hooks(tree)
        return self.sandbox.compile(tree), analysis


def add_hooks(template: nodes.Template) -> Analysis:
    """Rewrites the top-level loops, and the macros that they may call, to report what they read."""
    if has_closure_in_block(template):
        return Analysis([], set(), ["a loop or a block defines a macro, or has a `call` block"])
    statements = list(top_level_statements(template.body))
    macros = [node for node in statements if isinstance(node, nodes.Macro)]
    unreported_names = _unreported_names(template, statements)
    macro_names = [macro.name for macro in template.find_all(nodes.Macro)]
    unique_macros = {macro.name for macro in macros if macro_names.count(macro.name) == 1}
    analysis = Analysis([], unique_macros, [])

    # Every loop is described before anything is rewritten, as they all share the macros.
    numbers: dict[int, int] = {}  # By the `id` of the loop's node.
    for loop in statements:
        if not isinstance(loop, nodes.For):
            continue
        obstacle = _obstacle_to_resuming(loop)
        if obstacle:
            analysis.obstacles.append(f"the loop on line {loop.lineno} {obstacle}")
        else:
            numbers[id(loop)] = len(analysis.loops)
            analysis.loops.append(_describe(loop, macros, unreported_names))

    for macro in macros:
        _ReadReporter(unreported_names, in_resumed_loop=False).generic_visit(macro)
    reporter = _ReadReporter(unreported_names, in_resumed_loop=True)
    _rewrite_loops(template, numbers, analysis.loops, reporter)
    return analysis


def _unreported_names(template: nodes.Template, statements: list[nodes.Node]) -> set[str]:
    """Returns the names that only inner scopes assign, such as a loop's item.

    A read of one is nearly always of the inner variable, and so is not worth a hook. In case it
    is not, the whole loop depends on any outer variable of that name.
    """
    outer_names = {"messages"}
    for node in statements:
        if isinstance(node, nodes.Assign | nodes.AssignBlock):
            outer_names |= assigned_names(nodes.Tuple([node.target], "store"))
    return (assigned_names(template) - outer_names) | _IMPLICIT_NAMES


def _obstacle_to_resuming(loop: nodes.For) -> str:
    if loop.test or loop.else_ or loop.recursive:
        return "has a filter or an else, or is recursive"
    if uses_loop_object(loop):
        return "uses `loop` for more than its position"
    return ""


def _describe(loop: nodes.For, macros: list[nodes.Macro], unreported_names: set[str]) -> LoopInfo:
    """Lists what the loop may read and assign, assuming that it may call any of the macros."""
    code = nodes.Scope([*loop.body, *macros])
    attribute_targets = list(code.find_all(nodes.NSRef))
    names = {each.name for each in code.find_all(nodes.Name)}
    names |= {each.name for each in attribute_targets}
    attributes = {each.attr for each in attribute_targets}
    return LoopInfo(loop.lineno, sorted(names), names & unreported_names, attributes)


def _rewrite_loops(
    parent: nodes.Node, numbers: dict[int, int], loops: list[LoopInfo], reporter: "_ReadReporter"
) -> None:
    """Rewrites each numbered loop among the parent's statements, in the branches of an `if` too."""
    for _, statements in parent.iter_fields(only=("body", "elif_", "else_")):
        rewritten: list[nodes.Node] = []
        for node in statements:
            if isinstance(node, nodes.If):
                _rewrite_loops(node, numbers, loops, reporter)
            if id(node) in numbers:
                number = numbers[id(node)]
                rewritten += _resumable(node, number, loops[number], reporter)
            else:
                rewritten.append(node)
        statements[:] = rewritten


def _resumable(
    loop: nodes.For, number: int, info: LoopInfo, reporter: "_ReadReporter"
) -> list[nodes.Node]:
    """Returns the three statements that replace one top-level loop."""
    loop.body = reporter.visit_all(loop.body)
    loop.iter = call_hook(ResumingHooks.loop_items, loop.iter)
    variables = nodes.List([nodes.Name(name, "load") for name in info.names])
    enter = nodes.ExprStmt(call_hook(ResumingHooks.enter_loop, number, variables))
    leave = nodes.ExprStmt(call_hook(ResumingHooks.leave_loop))
    # `enter` gets a scope of its own. In the template's scope, reading a name before the template
    # assigns it would change how Jinja resolves that name.
    return [nodes.Scope([enter]), loop, leave]


class _Read(NamedTuple):
    """A read of `name` or `name.attribute`, as the first three arguments of a hook."""

    path: VariablePath
    variable: nodes.Name
    value: nodes.Node


class _ReadReporter(NodeTransformer):
    """Sends each read of an outer variable through a hook, the narrowest that its form allows.

    Args:
        in_resumed_loop: Whether `loop` means the top-level loop in the code that it visits.
    """

    def __init__(self, unreported_names: set[str], *, in_resumed_loop: bool) -> None:
        self._unreported_names = unreported_names
        self._in_resumed_loop = in_resumed_loop

    def visit_all(self, statements: list[nodes.Node]) -> list[nodes.Node]:
        return [self.visit(node) for node in statements]

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        read = self._as_read(node)
        if read is not None:
            return call_hook(ResumingHooks.read, *read)
        read = self._as_read(operand_of_length(node))
        if read is not None:
            return call_hook(ResumingHooks.length, *read)
        return super().generic_visit(node)

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        if self._in_resumed_loop and is_name(node.node, "loop"):
            return call_hook(ResumingHooks.loop_attribute, node.attr)
        return self.generic_visit(node)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        read = self._as_read(node.node)
        if read is None or is_slice(node):
            return self.generic_visit(node)
        return call_hook(ResumingHooks.item, *read, self.visit(node.arg))

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        if any(operand.op in ("in", "notin") for operand in node.ops):
            return self.generic_visit(node)
        operands = [nodes.Operand(each.op, self._visit_compared(each.expr)) for each in node.ops]
        return nodes.Compare(self._visit_compared(node.expr), operands)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        if is_call_to(node, ExitHooks.may_stop):
            items, needs_dicts = node.args
            read = self._as_read(items)
            if read is not None:
                return call_hook(ResumingHooks.may_stop_scan, *read, needs_dicts)
        return self.generic_visit(node)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        # Through a `loop` that is kept in a namespace, these items could be read late. That is
        # safe: no state that holds a `loop` is saved, so this iteration would run again too.
        node.iter = self._visit_inner_items(node.iter)
        if node.test is not None:
            node.test = self.visit(node.test)
        node.else_ = self.visit_all(node.else_)
        # Only in its body does `loop` mean the inner loop.
        inner_reporter = _ReadReporter(self._unreported_names, in_resumed_loop=False)
        node.body = inner_reporter.visit_all(node.body)
        return node

    def _visit_compared(self, node: nodes.Node) -> nodes.Node:
        """Rewrites one side of a comparison, the only place where a `TrackedInt` may appear."""
        if isinstance(node, nodes.Add | nodes.Sub) and is_integer(node.right):
            return type(node)(self._visit_compared(node.left), node.right)
        read = self._as_read(node)
        if read is not None:
            return call_hook(ResumingHooks.compare, *read)
        read = self._as_read(operand_of_length(node))
        if read is not None:
            return call_hook(ResumingHooks.compare_length, *read)
        visited: nodes.Node = self.visit(node)
        return visited

    def _visit_inner_items(self, node: nodes.Node) -> nodes.Node:
        """Rewrites an inner loop's items. `xs`, `xs[i:]` and `range(i, xs|length)` become lazy."""
        read = self._as_read(node)
        if read is not None:
            return call_hook(ResumingHooks.scan, *read)
        match node:
            case nodes.Getitem(arg=nodes.Slice(start=nodes.Expr() as start, stop=None, step=None)):
                read = self._as_read(node.node)
                if read is not None:
                    return call_hook(ResumingHooks.scan, *read, self.visit(start))
        arguments = range_arguments(node)
        if len(arguments) == 1:
            arguments = [nodes.Const(0), *arguments]
        if len(arguments) == 2:
            first, stop = arguments
            read = self._as_read(operand_of_length(stop))
            if read is not None:
                return call_hook(ResumingHooks.scan_indices, *read, self.visit(first))
        visited: nodes.Node = self.visit(node)
        return visited

    def _as_read(self, node: nodes.Node | None) -> _Read | None:
        """Returns the node as a read that must be reported, or None if it is anything else."""
        if node is None:
            return None
        variable, attribute = node, ""
        if isinstance(node, nodes.Getattr):
            variable, attribute = node.node, node.attr
        if not isinstance(variable, nodes.Name) or variable.ctx != "load":
            return None
        if variable.name in self._unreported_names:
            return None
        return _Read((variable.name, attribute), variable, node)
