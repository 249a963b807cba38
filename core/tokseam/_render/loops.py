"""Runs one top-level loop from its first iteration whose dependencies no longer hold."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jinja2.runtime import Undefined
from jinja2.utils import Namespace

from tokseam._hooks.jinja import attributes_of
from tokseam._render.dependencies import (
    ITEMS,
    Dependencies,
    Dependency,
    Measure,
    SequenceKey,
    ValueKeys,
    VariablePath,
)
from tokseam._render.values import deep_copy, shared_length, size_if_plain

# No larger state is saved. A template that piles the history up in a namespace would otherwise
# have it copied again and again.
_MAX_STATE_BYTES = 2**18
_BYTES_PER_REQUIREMENT = 80
_BYTES_PER_OBJECT = 500
_UNDEFINED = Undefined()
_BROKEN = -math.inf  # No iteration requires so little, so every one that has the dependency reruns.


class LoopInfo(NamedTuple):
    """What the template's syntax says about one top-level loop."""

    line: int
    names: list[str]  # Every variable that the loop, or any macro, may read from outside.
    unreported_names: set[str]  # Those among them whose reads have no hook.
    assigned_attributes: set[str]  # The namespace attributes that it, or any macro, may assign.


class SavedState(NamedTuple):
    """The namespace attributes that a loop may assign, as they were before one iteration."""

    values: dict[VariablePath, object]
    size: int  # In bytes.
    reads: int  # How many the earlier iterations reported, which measures the work that they took.


class LoopRecord(NamedTuple):
    """What one render of a loop leaves for the next. It is never changed."""

    outputs: list[str]  # The text of each iteration, but for one that ended in a `break`.
    output_bytes: int
    states: dict[int, SavedState]  # By iteration. Only some iterations have one.
    dependencies: Dependencies
    keys: dict[VariablePath, Any]  # The key of each variable that must be unchanged.

    def size(self) -> int:
        """Estimates the bytes that the record holds."""
        size = self.output_bytes + sum(state.size for state in self.states.values())
        size += _BYTES_PER_REQUIREMENT * self.dependencies.entry_count()
        for key in self.keys.values():
            size += _BYTES_PER_OBJECT + key.__sizeof__()
            if type(key) is SequenceKey:
                size += key.size
        return size


class LoopExecution:
    """One top-level loop in one render. It supplies the loop's items, and records what happens.

    Args:
        variables: The value of each of `info.names` as the loop begins. Plain data among
            them cannot change while it runs.
        items: What the loop runs over.
        output: The template's output so far, which grows as the loop's body runs.
    """

    def __init__(
        self,
        info: LoopInfo,
        variables: dict[str, Any],
        items: Sequence[Any],
        keys: ValueKeys,
        output: list[str],
    ) -> None:
        self.items = items
        self.index = 0  # The iteration that is running.
        self.broken: Dependency | None = None  # What kept the loop from starting later.
        self.reads = 0  # Those of all the iterations so far, the skipped ones included.
        self.skipped_reads = 0
        self._info = info
        self._keys = keys
        self._output = output
        self._variables = variables | {ITEMS[0]: items}
        # Each namespace's own dict of attributes, which changes, and a copy from before the loop.
        self._namespaces = {
            name: attributes_of(value)
            for name, value in variables.items()
            if isinstance(value, Namespace)
        }
        self._initial_namespaces = {name: dict(each) for name, each in self._namespaces.items()}
        # These become the loop's record.
        self._outputs: list[str] = []
        self._output_bytes = 0
        self._states: dict[int, SavedState] = {}
        self._dependencies = Dependencies()

    def iterate(self, last: LoopRecord | None) -> Iterator[Any]:
        """Writes what is still valid of the last render's output, and yields the other items."""
        # If one namespace has two names, a write through one changes what the other reads.
        has_aliases = len(set(map(id, self._namespaces.values()))) < len(self._namespaces)
        start = 0
        if last is not None and not has_aliases:
            start = self._resume(last)
        self.index = start

        # Reads of these are not reported, so every iteration depends on how they began.
        for name in self._namespaces:
            for attribute in self._info.assigned_attributes:
                self.require(Measure.UNCHANGED, (name, attribute), 1)
        for name in self._info.unreported_names:
            self.require(Measure.UNCHANGED, (name, ""), 1)

        output, items = self._output, self.items
        for index in range(start, len(items)):
            self.index = index
            self.require(Measure.UNCHANGED_ITEMS, ITEMS, index + 1)
            output_start = len(output)
            yield items[index]  # The loop's body runs here.
            self._outputs.append("".join(output[output_start:]))
            self._output_bytes += _bytes_in(self._outputs[-1:])
            if _is_state_kept(index + 1, len(items)) and not has_aliases:
                self._save_state(index + 1)

    def require(self, measure: Measure, path: VariablePath, amount: float) -> None:
        """Records a dependency of the iteration that is running."""
        self.reads += 1
        self._dependencies.require(self.index, Dependency(measure, path), amount)

    def is_outer(self, name: str, variable: object) -> bool:
        """Tells whether a name, which now holds `variable`, may mean the variable outside the loop.

        This takes the place of working out Jinja's scopes. Nothing inside a loop can assign to an
        outer variable, so a name that holds another object than at the start must be a local one.
        A local that happens to hold the same object only costs a dependency too many.
        """
        # Jinja makes a new `Undefined` for each read of a missing variable.
        return variable is self._variables[name] or isinstance(variable, Undefined)

    def is_namespace(self, name: str) -> bool:
        return name in self._namespaces

    def is_state(self, attribute: str) -> bool:
        """Tells whether the loop may assign this attribute, which is then saved with its state."""
        return attribute in self._info.assigned_attributes

    def record(self) -> LoopRecord:
        """Returns what the next render needs to resume this loop."""
        # After a `break`, only two more items were read: the one that broke, and its `nextitem`.
        items_read = len(self._outputs) + 2
        if items_read < len(self.items):
            self._variables[ITEMS[0]] = self.items[:items_read]
        keys = {
            dependency.path: self._key_of(dependency.path)
            for dependency in self._dependencies
            if dependency.measure in (Measure.UNCHANGED, Measure.UNCHANGED_ITEMS)
        }
        return LoopRecord(self._outputs, self._output_bytes, self._states, self._dependencies, keys)

    def _resume(self, last: LoopRecord) -> int:
        """Takes over the iterations that can be skipped, and returns the first that must run."""
        first_broken, self.broken = last.dependencies.first_broken(
            lambda dependency: self._current_amount(dependency, last), len(last.outputs)
        )
        start = max((index for index in last.states if index <= first_broken), default=0)
        if start == 0:
            return 0

        for (name, attribute), value in last.states[start].values.items():
            self._namespaces[name][attribute] = value
        self._states = {
            index: state
            for index, state in last.states.items()
            if index <= start and _is_state_kept(index, len(self.items))
        }
        self.reads = self.skipped_reads = last.states[start].reads
        self._dependencies = last.dependencies.before(start)
        self._outputs = last.outputs[:start]
        self._output_bytes = last.output_bytes - _bytes_in(last.outputs[start:])
        self._output += self._outputs
        return start

    def _save_state(self, index: int) -> None:
        """Saves the state before an iteration, if it is plain data and not too large."""
        # This keeps the namespaces' own order, which shows when a template prints one.
        values = {
            (name, attribute): value
            for name, attributes in self._namespaces.items()
            for attribute, value in attributes.items()
            if attribute in self._info.assigned_attributes
        }
        defined = [value for value in values.values() if type(value) is not Undefined]
        size = size_if_plain(defined, _MAX_STATE_BYTES)
        if size is not None:
            copies = {path: _detached(value) for path, value in values.items()}
            self._states[index] = SavedState(copies, size + _BYTES_PER_OBJECT, self.reads)

    def _current_amount(self, dependency: Dependency, last: LoopRecord) -> float:
        """Takes the dependency's measure of its variable, as that is in this render."""
        measure, path = dependency
        if measure is Measure.UNCHANGED:
            return float(self._key_of(path) == last.keys[path])

        value = self._initial_value(path)
        if measure in (Measure.VALUE, Measure.NEGATED_VALUE):
            if type(value) is not int:
                return _BROKEN
            return value if measure is Measure.VALUE else -value

        if type(value) is not list and path != ITEMS:
            return _BROKEN
        if measure is Measure.UNCHANGED_ITEMS:
            old_keys = last.keys[path].item_keys
            if 2 * len(old_keys) < len(value):  # Spare making keys for all the rest.
                value = value[: len(old_keys)]
            return shared_length(old_keys, self._keys.of_sequence(value).item_keys)
        if measure is Measure.ALL_DICTS:
            return float(are_dicts(value))
        return len(value) if measure is Measure.LENGTH else -len(value)

    def _initial_value(self, path: VariablePath) -> Any:
        """Returns what the path held as the loop began."""
        name, attribute = path
        if not attribute:
            return self._variables[name]
        if name not in self._initial_namespaces:
            return object()  # It was a namespace in the last render. This equals nothing.
        return self._initial_namespaces[name].get(attribute, _UNDEFINED)

    def _key_of(self, path: VariablePath) -> object:
        """Returns a key for what the path held as the loop began."""
        name, attribute = path
        namespace = self._initial_namespaces.get(name)
        if namespace is not None and not attribute:
            return self._keys.of_sequence((namespace,))._replace(kind=Namespace)
        if namespace is not None and attribute not in namespace:
            return "absent"
        value = self._initial_value(path)
        if type(value) is range and path != ITEMS:
            return repr(value)  # A template can print a range, which shows more than its items.
        return self._keys.of(value)


def are_dicts(items: Sequence[object]) -> bool:
    return set(map(type, items)) <= {dict}


def _detached(value: object) -> object:
    """Returns a value that shares nothing with the caller's tools, which may change later."""
    if type(value) is Undefined:  # It refers to the object that lacked an attribute.
        return _UNDEFINED
    if type(value) in (dict, list, tuple):
        return deep_copy(value)
    return value


def _bytes_in(outputs: list[str]) -> int:
    return sum(output.__sizeof__() + 8 for output in outputs)


def _is_state_kept(index: int, length: int) -> bool:
    """Tells whether to keep the state before this iteration, in a loop of `length` iterations.

    Most changes are near the end. So states are kept for each of the last eight iterations, and
    then ever more thinly: four for each doubling of the distance from the end.

    >>> [index for index in range(1, 65) if _is_state_kept(index, 64)]
    [8, 16, 24, 32, 36, 40, 44, 48, 50, 52, 54, 56, 57, 58, 59, 60, 61, 62, 63, 64]
    """
    distance = length - index
    spacing = 1 << max(distance.bit_length() - 3, 0)
    return index % spacing == 0
