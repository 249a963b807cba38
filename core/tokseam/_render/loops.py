"""Runs one top-level loop from its first iteration whose inputs have changed."""

import marshal
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jinja2.runtime import Undefined
from jinja2.utils import Namespace

from tokseam._hooks.jinja import attributes_of
from tokseam._render.dependencies import Kind, Need, Needs, Place
from tokseam._render.keys import Items, Keys
from tokseam._render.rewrite import Loop
from tokseam._render.values import shared_length, size_if_plain, spelled

ITEMS: Place = ("<items>", "")  # What the loop runs over. No variable can have this name.
_STATE_BYTES = 2**18  # A template that piles the history up in a namespace is not followed.
_PER_RISE, _PER_KEY = 80, 500
_ABSENT = Undefined()


class State(NamedTuple):
    """The attributes that a loop may assign, as they were before one iteration."""

    values: dict[Place, Any]
    size: int


class Trace(NamedTuple):
    """What one pass through a loop leaves for the next. It is never changed."""

    outputs: list[str]  # Of each iteration that was followed by another, or by the end.
    output_bytes: int
    states: dict[int, State]  # Before some of them.
    needs: Needs
    keys: dict[Place, Any]  # Of the inputs that the needs are about.

    def size(self) -> int:
        size = self.output_bytes
        size += sum(state.size for state in self.states.values()) + _PER_RISE * self.needs.count()
        keys = self.keys.values()
        return size + sum(_PER_KEY + (k.size if type(k) is Items else k.__sizeof__()) for k in keys)


class Pass:
    """One pass through a loop.

    Args:
        inputs: The value of each of the loop's names as it begins. Only namespaces can change.
        chunks: The template's output so far, which grows as the loop's body runs.
    """

    def __init__(
        self, loop: Loop, inputs: dict[str, Any], items: Any, keys: Keys, chunks: list[str]
    ) -> None:
        self.items, self.index = items, 0
        self.unmet: Need | None = None  # What kept it from starting later.
        self._loop, self._keys, self._chunks = loop, keys, chunks
        self._inputs = inputs | {ITEMS[0]: items}
        self._spaces = {n: attributes_of(v) for n, v in inputs.items() if isinstance(v, Namespace)}
        self._at_first = {name: dict(space) for name, space in self._spaces.items()}
        self._written = [(name, attribute) for name in self._spaces for attribute in loop.written]
        self._outputs: list[str] = []
        self._bytes = 0
        self._states: dict[int, State] = {}
        self._needs = Needs()

    def iterate(self, last: Trace | None) -> Iterator[Any]:
        """Write what still holds of the last pass, and give the items that remain."""
        has_aliases = len(set(map(id, self._spaces.values()))) < len(self._spaces)
        start = self._resume(last) if last and not has_aliases else 0
        for place in (*self._written, *((name, "") for name in self._loop.unwatched)):
            self.need("whole", place)
        chunks, items = self._chunks, self.items
        for self.index in range(start, len(items)):
            self.need("prefix", ITEMS, self.index + 1)
            mark = len(chunks)
            yield items[self.index]
            self._outputs.append("".join(chunks[mark:]))
            self._bytes += _bytes_in(self._outputs[-1:])
            if _keeps_state(self.index + 1, len(items)) and not has_aliases:
                self._save(self.index + 1)

    def trace(self) -> Trace:
        places = {need.place for need in self._needs if need.kind in ("whole", "prefix")}
        if len(self._outputs) + 2 < len(self.items):  # The rest lies past a `break`.
            self._inputs[ITEMS[0]] = self.items[: len(self._outputs) + 2]
        return Trace(
            self._outputs, self._bytes, self._states, self._needs, {p: self._key(p) for p in places}
        )

    def need(self, kind: Kind, place: Place, amount: float = 1) -> None:
        self._needs.note(self.index, Need(kind, place), amount)

    def place_of(self, name: str, attribute: str, owner: Any) -> Place | None:
        """The input that `name` or `name.attribute` has just given, if there is one left to note.

        A name that holds another object than the input is an inner scope's. One that holds the
        same object may be too, and then a need is noted that was not there.
        """
        if owner is not self._inputs[name] and not isinstance(owner, Undefined):
            return None
        if attribute and (name not in self._spaces or isinstance(owner, Undefined)):
            self.need("whole", (name, ""))
            return None
        return None if attribute in self._loop.written else (name, attribute)

    def _resume(self, last: Trace) -> int:
        end, self.unmet = last.needs.first_unmet(
            lambda need: self._supply(need, last), len(last.outputs)
        )
        start = max((at for at in last.states if at <= end), default=0)
        if start:
            for (name, attribute), value in last.states[start].values.items():
                self._spaces[name][attribute] = value
            total = len(self.items)
            kept = (at for at in last.states if at <= start and _keeps_state(at, total))
            self._states = {at: last.states[at] for at in kept}
            self._outputs, self._needs = last.outputs[:start], last.needs.before(start)
            self._bytes = last.output_bytes - _bytes_in(last.outputs[start:])
            self._chunks += self._outputs
        self.index = start
        return start

    def _save(self, at: int) -> None:
        # In the namespaces' own order, which shows when a template prints one.
        values = {
            (name, attribute): value
            for name, attributes in self._spaces.items()
            for attribute, value in attributes.items()
            if attribute in self._loop.written
        }
        defined = [value for value in values.values() if type(value) is not Undefined]
        if (size := size_if_plain(defined, _STATE_BYTES)) is not None:
            copies = {place: _detached(value) for place, value in values.items()}
            self._states[at] = State(copies, size + _PER_KEY)

    def _supply(self, need: Need, last: Trace) -> float:
        kind, place = need
        if kind == "whole":
            return float(self._key(place) == last.keys[place])
        value = self._value(place)
        if kind in ("at least", "at most"):
            return -math.inf if type(value) is not int else value if kind == "at least" else -value
        if type(value) is not list and place != ITEMS:
            return -math.inf
        if kind == "prefix":
            old = last.keys[place].keys
            return shared_length(
                old, self._keys.of(value[: len(old)] if 2 * len(old) < len(value) else value).keys
            )
        if kind == "dicts":
            return float(are_dicts(value))
        return len(value) if kind == "length at least" else -len(value)

    def _value(self, place: Place) -> Any:
        name, attribute = place
        if not attribute:
            return self._inputs[name]
        return self._at_first[name].get(attribute, _ABSENT) if name in self._at_first else object()

    def _key(self, place: Place) -> Any:
        name, attribute = place
        if attribute and name in self._at_first and attribute not in self._at_first[name]:
            return "absent"
        if not attribute and name in self._at_first:
            return self._keys.of(("namespace", self._at_first[name]))._replace(kind=Namespace)
        value = self._value(place)
        # A range can be written out, which shows more than its items.
        return repr(value) if type(value) is range and place != ITEMS else self._keys.of(value)


def _detached(value: Any) -> Any:
    """Returns a value that shares nothing with the caller's tools, which may change later."""
    if type(value) is Undefined:  # It refers to the object that lacked an attribute.
        return _ABSENT
    if type(value) in (dict, list, tuple):
        return marshal.loads(spelled(value))
    return value


def are_dicts(items: Sequence[Any]) -> bool:
    return set(map(type, items)) <= {dict}


def _bytes_in(outputs: list[str]) -> int:
    return sum(output.__sizeof__() + 8 for output in outputs)


def _keeps_state(at: int, total: int) -> bool:
    """For each of the last eight iterations, and then for four in each doubling of the distance."""
    return not at % (1 << max((total - at).bit_length() - 3, 0))
