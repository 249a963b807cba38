"""Compiles a chat template into the forms that tokseam runs."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Template

from tokseam._base.threads import cached_property
from tokseam._render.exits import add_exits
from tokseam._render.keys import Keys
from tokseam._render.loops import Trace
from tokseam._render.rewrite import Plan, add_hooks
from tokseam._render.runtime import PlainRun, Run
from tokseam._render.sandbox import Sandbox, UnsupportedConstruct


class Program:
    """One template, in the forms that tokseam runs. Each is compiled when it is first needed.

    Args:
        stock: The template as transformers compiled it.
    """

    def __init__(self, source: str, stock: Template) -> None:
        self.sandbox = Sandbox(source, stock)
        self.obstacle = self.sandbox.unsupported_syntax()  # Why it is left to transformers.

    def execute(self, template: Template, run: PlainRun, variables: Mapping[str, Any]) -> str:
        try:
            return self.sandbox.run(template, run, variables)
        except UnsupportedConstruct as error:
            self.obstacle = str(error)
            raise

    def render(self, variables: Mapping[str, Any]) -> str:
        """In full, and noting nothing."""
        return self.execute(self._with_exits, PlainRun(), variables)

    def resume(
        self, variables: Mapping[str, Any], known: list[object], last: dict[int, Trace]
    ) -> tuple[str, Run]:
        """Takes a key for each message, or none, and the traces of any earlier render."""
        template, plan = self._with_hooks
        environment = self.sandbox.environment
        keys = Keys(variables["messages"] if known else [], known, plan.macros, environment.globals)
        run = Run(environment, plan.loops, keys, last)
        return self.execute(template, run, variables), run

    @property
    def plan(self) -> Plan:
        return self._with_hooks[1]

    @cached_property
    def _with_exits(self) -> Template:
        tree = self.sandbox.parse_read_only()
        add_exits(tree)
        return self.sandbox.compile(tree)

    @cached_property
    def _with_hooks(self) -> tuple[Template, Plan]:
        tree = self.sandbox.parse_read_only()
        add_exits(tree)
        plan = add_hooks(tree)
        return self.sandbox.compile(tree), plan
