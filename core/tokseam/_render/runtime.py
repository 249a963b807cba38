"""The hooks that a rewritten template calls. Each returns what the plain expression gives.

Most take a name, an attribute or "", the name's value, and the value of the two together.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from jinja2 import Environment
from jinja2.runtime import LoopContext
from jinja2.sandbox import MAX_RANGE, safe_range

from tokseam._render.compared import Compared
from tokseam._render.dependencies import Need, Place
from tokseam._render.keys import SEQUENCES, Keys
from tokseam._render.loops import ITEMS, Pass, Trace, are_dicts
from tokseam._render.rewrite import Loop


class PlainRun:
    """A render of a template that has exits, and no other hooks."""

    def __init__(self) -> None:
        self.chunks: list[str] = []
        self._verdicts: dict[int, tuple[Any, bool]] = {}  # It holds the list, so its id lasts.

    def may_stop(self, items: Any, only_dicts: bool) -> bool:
        if type(items) not in SEQUENCES:
            return False
        if only_dicts and id(items) not in self._verdicts:
            self._verdicts[id(items)] = items, are_dicts(items)
        return not only_dicts or self._verdicts[id(items)][1]


class Run(PlainRun):
    """A render that resumes each top-level loop from its `last` trace, and leaves new `traces`."""

    def __init__(
        self, environment: Environment, loops: list[Loop], keys: Keys, last: dict[int, Trace]
    ) -> None:
        super().__init__()
        self.traces: dict[int, Trace] = {}
        self.iterations = Counter[int]()  # How many each loop has run,
        self.unmet: dict[int, Need | None] = {}  # and why it has not run fewer.
        self._environment, self._loops, self._keys, self._last = environment, loops, keys, last
        self._number, self._inputs = 0, dict[str, Any]()
        self._pass: Pass | None = None

    # The top-level loop

    def enter(self, number: int, values: list[Any]) -> None:
        self._number = number
        self._inputs = dict(zip(self._loops[number].names, values, strict=True))

    def items(self, items: Any) -> Iterator[Any]:
        if type(items) in SEQUENCES:
            loop = self._loops[self._number]
            self._pass = Pass(loop, self._inputs, items, self._keys, self.chunks)
            items = self._pass.iterate(self._last.get(self._number))
        else:  # It may be lazy, so it is left to Jinja's own `loop`.
            items = self._context = LoopContext(items, self._environment.undefined)
            items = (item for item, _ in items)
        for item in items:
            self.iterations[self._number] += 1
            yield item

    def leave(self) -> None:
        if self._pass:
            self.unmet[self._number] = self._pass.unmet
            self.traces[self._number], self._pass = self._pass.trace(), None

    def position(self, name: str) -> Any:
        """`loop.index0`, `loop.last` and the like."""
        if not self._pass:
            return getattr(self._context, name)
        items, at = self._pass.items, self._pass.index
        if name in ("index0", "index", "first"):
            return at == 0 if name == "first" else at + (name == "index")
        if name == "previtem":
            return items[at - 1] if at else self._environment.undefined()
        if name == "nextitem":
            return self._item(ITEMS, items, at + 1)
        length = Compared(self._pass, ITEMS, len(items), is_length=True)
        if name == "last":
            return length <= at + 1
        return length.exactly() - {"length": 0, "revindex": at, "revindex0": at + 1}[name]

    # Reads of its inputs

    def whole(self, name: str, attribute: str, owner: Any, value: Any) -> Any:
        if self._pass and (place := self._pass.place_of(name, attribute, owner)):
            self._pass.need("whole", place)
        return value

    def compared(self, name: str, attribute: str, owner: Any, value: Any) -> Any:
        if self._pass and type(value) is int:
            place = self._pass.place_of(name, attribute, owner)
            return Compared(self._pass, place, value, is_length=False) if place else value
        return self.whole(name, attribute, owner, value)

    def compared_length(self, name: str, attribute: str, owner: Any, value: Any) -> Any:
        place = self._list_at(name, attribute, owner, value)
        if self._pass and place:
            return Compared(self._pass, place, len(value), is_length=True)
        return len(value)

    def length(self, name: str, attribute: str, owner: Any, value: Any) -> Any:
        length = self.compared_length(name, attribute, owner, value)
        return length.exactly() if isinstance(length, Compared) else length

    def item(self, name: str, attribute: str, owner: Any, value: Any, index: Any) -> Any:
        if type(index) is not int or index < 0:
            self.whole(name, attribute, owner, value)
        elif place := self._list_at(name, attribute, owner, value):
            return self._item(place, value, index)
        return self._environment.getitem(value, index)

    def scan(self, name: str, attribute: str, owner: Any, value: Any, *start: Any) -> Any:
        """`value[start:]`, or the value itself, for an inner loop that may stop early."""
        first = start[0] if start else 0
        if type(first) is not int or first < 0:
            self.whole(name, attribute, owner, value)
        elif place := self._list_at(name, attribute, owner, value):
            return (self._item(place, value, at) for at in self._indices(place, value, first))
        return value[first:] if start else value

    def scan_indices(self, first: Any, name: str, attribute: str, owner: Any, value: Any) -> Any:
        """`range(first, value|length)`."""
        indices = safe_range(first, len(value))
        place = self._list_at(name, attribute, owner, value)
        if not self._pass or not place:
            return indices
        self._pass.need("length at most", place, -(indices.start + MAX_RANGE))  # Or it raises.
        return self._indices(place, value, indices.start)

    def may_stop_in(self, name: str, attribute: str, owner: Any, value: Any, dicts: bool) -> bool:
        """A scan that does not stop has read all the rest, so only one that does has a need."""
        place, stops = self._list_at(name, attribute, owner, value), self.may_stop(value, dicts)
        if self._pass and place and stops and dicts:
            self._pass.need("dicts", place)
        return stops

    def _list_at(self, name: str, attribute: str, owner: Any, value: Any) -> Place | None:
        """The input's place, if it is a list. Any other input is needed whole."""
        if self._pass and type(value) is list:
            return self._pass.place_of(name, attribute, owner)
        self.whole(name, attribute, owner, value)
        return None

    def _item(self, place: Place, items: Any, index: int) -> Any:
        assert self._pass
        if index < len(items):
            self._pass.need("prefix", place, index + 1)
        else:
            self._pass.need("length at most", place, -index)
        return self._environment.getitem(items, index)

    def _indices(self, place: Place, items: list[Any], first: int) -> Iterator[int]:
        assert self._pass
        for index in range(first, len(items)):
            self._pass.need("length at least", place, index + 1)
            yield index
        self._pass.need("length at most", place, -max(first, len(items)))
