"""Compiles a chat template in a copy of transformers' own sandbox."""

import threading
from collections.abc import Mapping
from typing import Any

from jinja2 import Template, nodes

from tokseam._render.exits import add_exits
from tokseam._render.keys import Keys
from tokseam._render.lookups import add_shortcuts
from tokseam._render.loops import Trace
from tokseam._render.rewriting import Plan, add_hooks
from tokseam._render.run import PlainRun, Run
from tokseam._render.syntax import stored_in
from tokseam._threads import cached_property

_KNOWN = (
    *(nodes.Output, nodes.If, nodes.For, nodes.Break, nodes.Continue, nodes.Macro, nodes.With),
    *(nodes.Assign, nodes.AssignBlock, nodes.CallBlock, nodes.FilterBlock),
)


class Program:
    """One template, in the forms that tokseam runs. Each is compiled when it is first needed.

    Args:
        stock: The template as transformers compiled it.
    """

    def __init__(self, source: str, stock: Template) -> None:
        self._source = source
        self._current = threading.local()
        environment: Any = stock.environment.overlay()
        self._environment = environment
        environment.current = self._current
        # Neither is a function of the values: one draws, and the other tells copies apart.
        environment.filters = {**environment.filters, "random": self._random}
        environment.tests = {**environment.tests, "sameas": self._sameas}
        add_shortcuts(environment)
        self.obstacle = _obstacle_in(self.parse())  # Why it is left to transformers.

    def parse(self) -> nodes.Template:
        tree: nodes.Template = self._environment.parse(self._source)
        return tree

    def compile(self, tree: nodes.Template) -> Template:
        tree.set_lineno(1).set_environment(self._environment)
        template: Template = self._environment.from_string(tree)
        return template

    def execute(self, template: Template, run: PlainRun, variables: Mapping[str, Any]) -> str:
        # A signal handler may render in the middle of a render.
        outer, self._current.run = getattr(self._current, "run", None), run
        try:
            append = run.chunks.append
            for chunk in template.generate(variables):
                append(chunk)
            return "".join(run.chunks)
        finally:
            self._current.run = outer

    def render(self, variables: Mapping[str, Any]) -> str:
        """In full, and noting nothing."""
        return self.execute(self._with_exits, PlainRun(), variables)

    def resume(
        self, variables: Mapping[str, Any], known: list[object], last: dict[int, Trace]
    ) -> tuple[str, Run]:
        """Takes a key for each message, or none, and the traces of any earlier render."""
        template, plan = self._with_hooks
        keys = Keys(
            variables["messages"] if known else [], known, plan.macros, self._environment.globals
        )
        run = Run(self._environment, plan.loops, keys, last)
        return self.execute(template, run, variables), run

    @property
    def plan(self) -> Plan:
        return self._with_hooks[1]

    @cached_property
    def _with_exits(self) -> Template:
        tree = self.parse()
        add_exits(tree)
        return self.compile(tree)

    @cached_property
    def _with_hooks(self) -> tuple[Template, Plan]:
        tree = self.parse()
        add_exits(tree)
        plan = add_hooks(tree)
        return self.compile(tree), plan

    def _random(self, *_: Any) -> Any:
        self.obstacle = "it draws at random"
        raise NotImplementedError(self.obstacle)

    def _sameas(self, value: Any, other: Any) -> bool:
        if not any(each is None or type(each) is bool for each in (value, other)):
            self.obstacle = "it compares objects by identity"
            raise NotImplementedError(self.obstacle)
        return value is other


def _obstacle_in(tree: nodes.Template) -> str:
    for statement in tree.find_all(nodes.Stmt):
        if not isinstance(statement, _KNOWN):
            return f"line {statement.lineno} has a statement that is not analysed"
    if {"loop", "range"} & stored_in(tree):
        return "it assigns to `loop` or `range`"
    if any(name.name in ("self", "lipsum") for name in tree.find_all(nodes.Name)):
        return "it uses `self` or `lipsum`"
    return ""
