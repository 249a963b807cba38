"""Keys that are equal for two values of a template only if it cannot tell them apart."""

from collections.abc import Mapping
from operator import is_
from typing import Any, NamedTuple

from jinja2.runtime import Macro, Undefined

from tokseam._base.threads import cached_property
from tokseam._render.values import size_if_plain, spelled

SEQUENCES = (list, tuple, range)
_FEW = 32
_PURE = ("range", "dict", "namespace", "raise_exception")


class Items(NamedTuple):
    """The key of a sequence, which also shows how far another one is the same."""

    kind: type
    keys: list[Any]
    size: int = 0


class Keys:
    """Makes the keys for one render. What is not plain data gets one that equals no other.

    Args:
        messages: They need no second look, as they come with their `known` keys.
        macros: Those that their name identifies. What they read is noted as they run.
    """

    def __init__(
        self, messages: list[Any], known: list[object], macros: set[str], names: Mapping[str, Any]
    ) -> None:
        self._messages, self._known, self._macros = messages, known, macros
        self._pure = {id(names.get(name)): name for name in _PURE if name in names}
        self._made: dict[int, tuple[Any, Items]] = {}  # It holds the value, so that its id lasts.

    def of(self, value: Any) -> Any:
        if type(value) not in SEQUENCES:
            return self._of_item(value)
        if id(value) not in self._made:
            self._made[id(value)] = value, self._of_sequence(value)
        return self._made[id(value)][1]

    def _of_sequence(self, value: Any) -> Items:
        if type(value) is range:
            return Items(range, list(value), 40 * len(value))
        for start in (0, 1, 2):  # Usually it is the messages, perhaps without the first.
            run = self._messages[start : start + len(value)]
            if len(run) == len(value) and all(map(is_, run, value)):
                return Items(type(value), self._known[start : start + len(run)], 8 * len(run))
        known = self._by_id if len(value) > _FEW else {}
        keys = [known.get(id(item)) or self._of_item(item) for item in value]
        return Items(type(value), keys, sum(8 + key.__sizeof__() for key in keys))

    @cached_property
    def _by_id(self) -> dict[int, object]:
        return dict(zip(map(id, self._messages), self._known, strict=True))

    def _of_item(self, value: Any) -> Any:
        if size_if_plain(value) is not None:
            return spelled(value)
        if type(value) is Undefined:
            return "undefined"
        if type(value) is Macro and value.name in self._macros:
            return f"macro {value.name}"
        return self._pure.get(id(value)) or object()
