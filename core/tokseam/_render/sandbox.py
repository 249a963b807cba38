"""Runs templates in a copy of transformers' Jinja sandbox that allows only known constructs.

Skipping an iteration is exact only if a template cannot change a list or a dict, and gives the
same text for the same values. Jinja's sandbox promises neither. So this module lists the
statements, functions, filters, tests and methods that are known to be safe. A template that uses
anything else is rendered by transformers.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Protocol
from unicodedata import is_normalized

from jinja2 import Template, nodes
from jinja2.runtime import LoopContext

from tokseam._render.syntax import assigned_names

_STATEMENTS = (
    *(nodes.Output, nodes.If, nodes.For, nodes.Break, nodes.Continue, nodes.Macro, nodes.With),
    *(nodes.Assign, nodes.AssignBlock, nodes.CallBlock, nodes.FilterBlock),
)
# The last three have a state or read the clock. An iteration that uses one always runs again.
_FUNCTIONS = "range dict namespace raise_exception cycler joiner strftime_now"
_FILTERS = """
    abs attr batch capitalize center count d default dictsort e escape filesizeformat first float
    forceescape format groupby indent int items join last length list lower map max min pprint
    reject rejectattr replace reverse round safe select selectattr slice sort string striptags sum
    title tojson trim truncate unique upper urlencode urlize wordcount wordwrap xmlattr
"""
_TESTS = """
    != < <= == > >= boolean callable defined divisibleby eq equalto escaped even false filter float
    ge greaterthan gt in integer iterable le lessthan lower lt mapping ne none number odd sameas
    sequence string test true undefined upper
"""
_READ_ONLY_METHODS = ("get", "items", "keys", "values", "copy", "index", "count")
_DICT_ATTRIBUTES = frozenset(dir(dict))
_MAX_CACHED_VERDICTS = 4096  # A template can make up attribute names without end.


class UnsupportedConstruct(Exception):
    """A running template has reached something that is not known to be safe.

    The message completes the sentence "The template is not analysed, as ...".
    """


class Hooks(Protocol):
    """The object whose methods a rewritten template calls during one render."""

    output: list[str]  # The output so far.


class Sandbox:
    """Parses, compiles and runs variants of one chat template.

    Args:
        source: The template's text.
        stock: The template as transformers compiled it, whose environment is copied.
    """

    def __init__(self, source: str, stock: Template) -> None:
        self._source = source
        self._current = threading.local()
        self.environment = stock.environment.overlay()
        self.environment.extend(current=self._current)  # Rewritten templates find their hooks here.
        _restrict_filters_and_tests(self.environment)
        _restrict_attributes(self.environment)
        # Why the template must be left to transformers, if it must. A run can find a reason too.
        self.obstacle = self._unsupported_syntax()

    def parse(self) -> nodes.Template:
        """Returns a new syntax tree, which the caller may rewrite."""
        tree: nodes.Template = self.environment.parse(self._source)
        return tree

    def parse_read_only(self) -> nodes.Template:
        """Returns a syntax tree that raises where the template would write into a dict.

        Jinja refuses `{% set d.key = "text" %}` unless `d` is a namespace, but lets the block form
        `{% set d.key %}text{% endset %}` through. So each such block is captured in a variable
        first, and then assigned in the form that Jinja checks.
        """
        variable = "captured"
        while variable in self._source:
            variable += "_"
        tree = self.parse()
        for parent in [tree, *tree.find_all(nodes.Stmt)]:
            for _, statements in parent.iter_fields(only=("body", "else_")):
                statements[:] = [
                    checked for statement in statements for checked in _checked(statement, variable)
                ]
        return tree

    def compile(self, tree: nodes.Template) -> Template:
        tree.set_lineno(1).set_environment(self.environment)
        template: Template = self.environment.from_string(tree)
        return template

    def run(self, template: Template, hooks: Hooks, variables: Mapping[str, Any]) -> str:
        """Renders a template from `compile`. Its hooks can see the output as it grows."""
        # A signal handler may start a render in the middle of another.
        outer = getattr(self._current, "hooks", None)
        self._current.hooks = hooks
        try:
            append = hooks.output.append
            for text in template.generate(variables):
                append(text)
            return "".join(hooks.output)
        except UnsupportedConstruct as error:
            self.obstacle = str(error)
            raise
        finally:
            self._current.hooks = outer

    def _unsupported_syntax(self) -> str:
        """Says what the template's syntax holds that is not known to be safe, if anything."""
        tree = self.parse()
        for statement in tree.find_all(nodes.Stmt):
            if not isinstance(statement, _STATEMENTS):
                return f"line {statement.lineno} has a statement that is not analysed"
            if _assigns_name_and_attribute(statement):
                return f"line {statement.lineno} assigns to a name and an attribute at once"
        if {"loop", "range"} & assigned_names(tree):
            return "it assigns to `loop` or `range`"
        unknown_names = {"self", *self.environment.globals} - set(_FUNCTIONS.split())
        for name in tree.find_all(nodes.Name):
            if name.name in unknown_names:
                return f"it uses `{name.name}`"
        # Python takes two such names for one variable, where Jinja and we take them for two.
        if not all(is_normalized("NFKC", name) for name in _variable_names(tree)):
            return "a variable's name has an unusual form of a letter"
        return ""


def _variable_names(tree: nodes.Template) -> set[str]:
    read = {node.name for node in tree.find_all(nodes.Name)}
    return read | assigned_names(tree) | {node.name for node in tree.find_all(nodes.NSRef)}


def _checked(statement: nodes.Node, variable: str) -> list[nodes.Node]:
    """Splits a block assignment to an attribute in two. Any other statement stays as it is."""
    if not isinstance(statement, nodes.AssignBlock) or not _has_attribute(statement.target):
        return [statement]
    target, statement.target = statement.target, nodes.Name(variable, "store")
    return [statement, nodes.Assign(target, nodes.Name(variable, "load"))]


def _has_attribute(target: nodes.Node) -> bool:
    return isinstance(target, nodes.NSRef) or target.find(nodes.NSRef) is not None


def _assigns_name_and_attribute(statement: nodes.Node) -> bool:
    """In `{% set x, x.key = d, 1 %}` Jinja checks the old `x`, and then writes into the dict."""
    if not isinstance(statement, nodes.Assign | nodes.AssignBlock):
        return False
    return _has_attribute(statement.target) and statement.target.find(nodes.Name) is not None


def _restrict_filters_and_tests(environment: Any) -> None:
    """Makes unknown filters and tests raise when they run. `map` can reach them by any string."""
    filters = _restricted(environment.filters, _FILTERS.split(), "filter")
    tests = _restricted(environment.tests, _TESTS.split(), "test")
    stock_indent = filters["indent"]

    def indent(text: Any, *args: Any, **options: Any) -> Any:
        if isinstance(text, list):  # Jinja's filter would extend the list in place, with `+=`.
            raise UnsupportedConstruct("it indents a list")
        return stock_indent(text, *args, **options)

    def sameas(value: Any, other: Any) -> bool:
        """Only None, True and False keep their identity in our copies of the messages."""
        if not any(each is None or type(each) is bool for each in (value, other)):
            raise UnsupportedConstruct("it compares objects by identity")
        return value is other

    environment.filters = filters | {"indent": indent, "random": _refusal("it draws at random")}
    environment.tests = tests | {"sameas": sameas}


def _restricted(functions: Mapping[str, Any], known: list[str], kind: str) -> dict[str, Any]:
    unknown = functions.keys() - known
    return {**functions, **{name: _refusal(f"it uses the {kind} `{name}`") for name in unknown}}


def _refusal(reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise UnsupportedConstruct(reason)

    return refuse


def _restrict_attributes(environment: Any) -> None:
    """Checks each attribute that the sandbox lets a template read, once for each type and name.

    Attribute lookups are much of the time of a full render, which is two to three times as slow
    without the cached verdicts and the shortcut for dicts.
    """
    stock_getattr, stock_is_safe = environment.getattr, environment.is_safe_attribute
    verdicts: dict[tuple[type, str], bool] = {}

    def getattr(value: Any, name: str) -> Any:
        # The sandbox would come to the same item for `message.role`, after an AttributeError.
        if type(value) is dict and name in value and name not in _DICT_ATTRIBUTES:
            return value[name]
        return stock_getattr(value, name)

    def is_safe_attribute(value: Any, name: str, attribute: Any) -> bool:
        is_safe = verdicts.get((type(value), name))
        if is_safe is None:
            is_safe = bool(stock_is_safe(value, name, attribute))
            if is_safe and _may_change_data(value, name):
                raise UnsupportedConstruct("it uses a method that may change a list or a dict")
            if len(verdicts) < _MAX_CACHED_VERDICTS:
                verdicts[type(value), name] = is_safe
        return is_safe

    environment.getattr, environment.is_safe_attribute = getattr, is_safe_attribute


def _may_change_data(value: Any, attribute: str) -> bool:
    """Tells whether this attribute could give a template a way to change a list or a dict."""
    if attribute == "fromkeys":  # It makes a new dict.
        return False
    if type(value) in (dict, list):
        return attribute not in _READ_ONLY_METHODS
    # transformers 4 gives templates the class `dict`, and so `dict.update(message, ...)`. So no
    # attribute of a class or function is allowed. `loop` is callable too, but changes no data.
    return callable(value) and not isinstance(value, LoopContext)
