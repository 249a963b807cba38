"""Keeps values for other libraries' objects, without touching those objects."""

import weakref
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")


class Attached(Generic[T]):
    """Holds a value for each object, for as long as the object lives.

    An attribute would get pickled, copied and compared with the object, and a `WeakKeyDictionary`
    would confuse objects that are equal. The value must not refer to its object, or neither is
    ever freed.
    """

    def __init__(self) -> None:
        # By the object's `id`. A hot path may read it directly.
        self.entries: dict[int, tuple[weakref.ref[object], T]] = {}

    def get(self, owner: object) -> T | None:
        entry = self.entries.get(id(owner))
        return None if entry is None else entry[1]

    def set(self, owner: object, value: T) -> T:
        """Attaches a value to an object, and returns the value."""
        # The entry must go with its owner, whose `id` a new object may get. The callback is not
        # Python code, so no KeyboardInterrupt can keep it from running. It is given the dead
        # reference, which `pop` takes as its default.
        remove_entry = partial(self.entries.pop, id(owner))
        self.entries[id(owner)] = weakref.ref(owner, remove_entry), value
        return value

    def values(self) -> list[T]:
        entries = list(self.entries.values())  # An owner may die, and its entry go, at any moment.
        return [value for _, value in entries]
