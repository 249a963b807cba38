"""Values kept for other libraries' objects, without touching those objects."""

import weakref
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Attached(Generic[T]):
    """A value for each object, for as long as the object lives. The value must not refer to it.

    An attribute would get pickled, copied and compared with the object, and a `WeakKeyDictionary`
    would confuse objects that are equal.
    """

    def __init__(self) -> None:
        # By the object's `id`. A hot path may read it directly.
        self.entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, owner: object) -> T | None:
        entry = self.entries.get(id(owner))
        return None if entry is None else entry[1]

    def set(self, owner: object, value: T) -> T:
        # The callback is not Python code, so no KeyboardInterrupt can keep it from running.
        self.entries[id(owner)] = weakref.ref(owner, partial(self.entries.pop, id(owner))), value
        return value

    def values(self) -> list[T]:
        return [value for _, value in list(self.entries.values())]

    def clear(self) -> None:
        self.entries.clear()
