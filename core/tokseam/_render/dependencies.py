"""What a loop's iterations depend on, and the first iteration for which that no longer holds.

Every dependency is put as "this number must be at least so much". For `loop.index0 < ns.last` in
iteration 3, the number is `ns.last` and it must be at least 4. For `messages[7]`, the number is how
many leading messages are unchanged, and it must be at least 8.

A loop is resumed only after iterations that can all be skipped, so what matters for an iteration is
the most that it or any earlier one has required. That amount only grows, and so the first iteration
that requires more than there is now can be found by bisection.

>>> dependencies = Dependencies()
>>> last = Dependency(Measure.VALUE, ("ns", "last"))
>>> for iteration in range(5):  # Each has found that `loop.index0 < ns.last`.
...     dependencies.require(iteration, last, iteration + 1)
>>> dependencies.first_broken(lambda dependency: 3, 5) == (3, last)  # Now `ns.last` is 3.
True
"""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum, auto
from functools import partialmethod
from typing import Any, NamedTuple

from jinja2.runtime import Macro, Undefined

from tokseam._base.digest import serialized
from tokseam._base.threads import cached_property
from tokseam._render.values import size_if_plain

# A variable's name, and an attribute of it if it is a namespace, or else "".
VariablePath = tuple[str, str]
# This stands for what the loop runs over. No variable can have its name.
ITEMS: VariablePath = ("<items>", "")
# The types whose items can be read at any time and in any order. Anything else may be lazy.
SEQUENCES = (list, tuple, range)

_PURE_FUNCTIONS = ("range", "dict", "namespace", "raise_exception")
_MIN_ITEMS_FOR_LOOKUP = 33  # A shorter list does not repay building a table of the messages.
# A template can build a list of two copies of itself, and so data of exponential size.
_MAX_KEY_BYTES = 2**24
_LEAST_NUMBER = -1e300


class Measure(IntEnum):
    """The number that a dependency takes from a variable. An upper bound is a negated measure."""

    UNCHANGED = auto()  # 1 if the value is the same as in the last render, and otherwise 0.
    UNCHANGED_ITEMS = auto()  # How many leading items are the same as in the last render.
    ALL_DICTS = auto()  # 1 if every item is a dict, and otherwise 0.
    VALUE = auto()
    NEGATED_VALUE = auto()
    LENGTH = auto()
    NEGATED_LENGTH = auto()


class Dependency(NamedTuple):
    measure: Measure
    path: VariablePath


class _Requirements(NamedTuple):
    """The iterations at which a dependency's required amount grew, and the amount after each."""

    iterations: list[int]
    amounts: list[float]


class Dependencies:
    """The amounts that the iterations of one loop have required of each dependency."""

    def __init__(self, requirements: dict[Dependency, _Requirements] | None = None) -> None:
        self._requirements = requirements or {}

    def __iter__(self) -> Iterator[Dependency]:
        return iter(self._requirements)

    def entry_count(self) -> int:
        return sum(len(each.iterations) for each in self._requirements.values())

    def require(self, iteration: int, dependency: Dependency, amount: float) -> None:
        """Records that an iteration is valid only while the dependency is at least `amount`."""
        requirements = self._requirements.get(dependency)
        if requirements is None:
            self._requirements[dependency] = _Requirements([iteration], [amount])
        elif amount > requirements.amounts[-1]:
            requirements.iterations.append(iteration)
            requirements.amounts.append(amount)

    def first_broken(
        self, current_amount: Callable[[Dependency], float], end: int
    ) -> tuple[int, Dependency | None]:
        """Returns the first iteration that requires more than there is now, and of what.

        If there is none before `end`, it returns `end` and None.
        """
        broken = None
        for dependency, (iterations, amounts) in self._requirements.items():
            if iterations[0] >= end:
                continue
            first_too_large = bisect_right(amounts, current_amount(dependency))
            if first_too_large < len(amounts) and iterations[first_too_large] < end:
                end, broken = iterations[first_too_large], dependency
        return end, broken

    def before(self, end: int) -> "Dependencies":
        """Returns a copy with only what the iterations before `end` required."""
        earlier: dict[Dependency, _Requirements] = {}
        for dependency, (iterations, amounts) in self._requirements.items():
            count = bisect_left(iterations, end)
            if count:
                earlier[dependency] = _Requirements(iterations[:count], amounts[:count])
        return Dependencies(earlier)


# Records that the current iteration requires an amount of a measure of a variable.
Require = Callable[[Measure, VariablePath, float], None]


class TrackedInt:
    """Stands for an integer variable, or a list's length, on its way into a comparison.

    `loop.index0 < ns.last` does not depend on the exact value of `ns.last`, which changes with
    every turn, but only on which side of the index it lies. So this records a bound in place of the
    value. `rewrite` sees to it that nothing but a comparison ever gets hold of one.
    """

    def __init__(
        self, require: Require, path: VariablePath, value: int, *, is_length: bool
    ) -> None:
        self._require = require
        self._path = path
        self._value = value
        self._offset = 0  # What the template has added, as in `messages|length - 1`.
        self._measure, self._negated_measure = Measure.VALUE, Measure.NEGATED_VALUE
        if is_length:
            self._measure, self._negated_measure = Measure.LENGTH, Measure.NEGATED_LENGTH
        self._require_at_least(_LEAST_NUMBER)  # Whatever the comparison, it must stay a number.

    def exactly(self) -> int:
        """Returns the plain integer, which from now on must stay just what it is."""
        self._require_at_least(self._value)
        self._require_at_most(self._value)
        return self._value + self._offset

    def __add__(self, number: int) -> "TrackedInt":
        self._offset += number  # In place, since each instance serves one expression.
        return self

    def __sub__(self, number: int) -> "TrackedInt":
        return self + -number

    def _compare(self, test: Callable[[Any, Any], bool], other: object) -> bool:
        """Returns the comparison's result, and records for which values it is the same."""
        if isinstance(other, TrackedInt):
            other = other.exactly()
        if type(other) is not int or self._value + self._offset == other:
            return test(self.exactly(), other)
        limit = other - self._offset
        if self._value > limit:
            self._require_at_least(limit + 1)
        else:
            self._require_at_most(limit - 1)
        return test(self._value, limit)

    def _require_at_least(self, bound: float) -> None:
        self._require(self._measure, self._path, bound)

    def _require_at_most(self, bound: float) -> None:
        self._require(self._negated_measure, self._path, -bound)

    __lt__ = partialmethod(_compare, operator.lt)
    __le__ = partialmethod(_compare, operator.le)
    __gt__ = partialmethod(_compare, operator.gt)
    __ge__ = partialmethod(_compare, operator.ge)
    __eq__ = partialmethod(_compare, operator.eq)
    __ne__ = partialmethod(_compare, operator.ne)
    __hash__ = None  # type: ignore[assignment]


class SequenceKey(NamedTuple):
    """The key of a sequence. It has a key for each item, and so shows how far another agrees."""

    kind: type
    item_keys: list[object]
    size: int  # In bytes.


class ValueKeys:
    """Makes keys that are equal for two values only if a template cannot tell the values apart.

    They are how one render's variables are compared with the next one's. Anything but plain data,
    such as a lazy filter or the clock, gets a key that equals no other, so it never counts as
    unchanged.

    Args:
        messages: The messages, if they have `identities`. Those then serve as their keys, and they
            need not be looked at again.
        macros: The macros that their name identifies. What they read is reported as they run.
        functions: The template's global functions, by name.
    """

    def __init__(
        self,
        messages: list[Any],
        identities: list[object],
        macros: set[str],
        functions: Mapping[str, object],
    ) -> None:
        self._messages = messages
        self._identities = identities
        self._macros = macros
        self._pure_functions = {
            id(functions[name]): name for name in _PURE_FUNCTIONS if name in functions
        }
        # By `id`. Each entry holds the sequence too, so that no other object can get its id.
        self._sequence_keys: dict[int, tuple[object, SequenceKey]] = {}

    def of(self, value: Any) -> object:
        if type(value) in SEQUENCES:
            return self.of_sequence(value)
        return self._of_item(value)

    def of_sequence(self, sequence: Any) -> SequenceKey:
        if id(sequence) not in self._sequence_keys:
            self._sequence_keys[id(sequence)] = sequence, self._new_sequence_key(sequence)
        return self._sequence_keys[id(sequence)][1]

    def _new_sequence_key(self, sequence: Any) -> SequenceKey:
        kind, length = type(sequence), len(sequence)
        if kind is range:
            return SequenceKey(range, list(sequence), 40 * length)
        for start in (0, 1, 2):  # Usually it is the messages, perhaps without the system prompt.
            messages = self._messages[start : start + length]
            if len(messages) == length and all(map(operator.is_, messages, sequence)):
                return SequenceKey(kind, self._identities[start : start + length], 8 * length)
        identities = self._identities_by_id if length >= _MIN_ITEMS_FOR_LOOKUP else {}
        keys = [identities.get(id(item)) or self._of_item(item) for item in sequence]
        return SequenceKey(kind, keys, sum(8 + key.__sizeof__() for key in keys))

    @cached_property
    def _identities_by_id(self) -> dict[int, object]:
        return dict(zip(map(id, self._messages), self._identities, strict=True))

    def _of_item(self, value: Any) -> object:
        if size_if_plain(value, _MAX_KEY_BYTES) is not None:
            return serialized(value)
        if type(value) is Undefined:
            return "undefined"
        if type(value) is Macro and value.name in self._macros:
            return f"macro {value.name}"
        return self._pure_functions.get(id(value)) or object()
