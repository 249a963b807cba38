"""Finds, with no session id, what an earlier render of much the same messages has left."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from tokseam._cache.budget import Cache
from tokseam._cache.memo import Memo
from tokseam._render.values import (
    Spelling,
    copy_of,
    outline_of,
    shared_length,
    size_if_plain,
    spellings_of,
)

if TYPE_CHECKING:
    from tokseam._render.loops import Trace

_STRIDE = 4  # Waypoints lie at multiples of its powers.
_REWOUND = (
    8  # A conversation that differs from a known one before its last so many messages is new.
)
_BLOCK = 32
_PER_MESSAGE = 200


class Conversation(NamedTuple):
    """Nothing here is changed once it is kept. All lists but `outlines` go by message."""

    outlines: list[object]  # For each block of messages, which spares a look at each.
    spellings: list[Spelling]  # Of the messages as they were given.
    sizes: list[int]
    prepared: list[Any]  # Our own copies, as the template sees them.
    keys: list[object]  # Each stands for one prepared message.
    traces: "dict[int, Trace]"


class Turn(NamedTuple):
    """A conversation whose last messages are still to be prepared."""

    name: object
    known: Conversation
    new: list[Any]  # Copies of those messages. There is at least one.


_NOTHING = Conversation([], [], [], [], [], {})


class Conversations:
    """A waypoint is a position and the two messages before it. It leads to a conversation's name.

    Waypoints only suggest where to look: every message is then compared.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache, self._owner = cache, object()
        self._names: Memo[int, object] = Memo(cache, lambda *_: 50, self._owner)

    def find(self, scope: Hashable, messages: list[Any]) -> Turn | None:
        """None at first sight. Raises `ValueError` if the messages are not plain dicts."""
        waypoints = [
            hash((scope, at, *spellings_of(messages[at - 2 : at]))) for at in _waypoints(messages)
        ]
        name = next(filter(None, map(self._names.get, waypoints)), None)
        turn = self._compared(scope, name, messages) if name else None
        name = turn.name if turn else object()
        for waypoint in waypoints:
            if self._names.young.get(waypoint) is not name:
                self._names.put(waypoint, name)
        return turn

    def keep(self, scope: Hashable, name: object, conversation: Conversation) -> None:
        size = sum(conversation.sizes) + sum(each.size() for each in conversation.traces.values())
        self._cache.put((self._owner, (scope, name)), conversation, size)

    def clear(self) -> None:
        self._cache.discard_all(self._owner)

    def _compared(self, scope: Hashable, name: object, messages: list[Any]) -> Turn:
        old: Conversation = self._cache.get((self._owner, (scope, name))) or _NOTHING
        outlines, at = [], 0
        for outline in old.outlines:
            if at + _BLOCK >= len(messages) or outline != outline_of(messages[at : at + _BLOCK]):
                break
            outlines.append(outline)
            at += _BLOCK
        rest = spellings_of(messages[at:])
        same = at + shared_length(old.spellings[at:], rest[:-1])
        spellings, sizes = old.spellings[:same] + rest[same - at :], old.sizes[:same]
        new = list(map(copy_of, spellings[same:]))
        for message, spelling in zip(new, spellings[same:], strict=True):
            size = size_if_plain(message)
            if size is None or type(message) is not dict:
                raise ValueError("A message is not a plain dict.")
            sizes.append(size + 2 * len(spelling[0]) + _PER_MESSAGE)
        for end in range(at + _BLOCK, len(messages), _BLOCK):
            outlines.append(outline_of(list(map(copy_of, spellings[end - _BLOCK : end]))))
        last = len(old.spellings) - 1
        is_edited = old.spellings[last:] == spellings[last : last + 1]
        is_its_own = same > last - _REWOUND or is_edited
        keys = [*old.keys[:same], *(object() for _ in new)]
        known = Conversation(outlines, spellings, sizes, old.prepared[:same], keys, old.traces)
        return Turn(name if is_its_own else object(), known, new)


def _waypoints(messages: list[Any]) -> list[int]:
    """From the end back to the middle: the last two multiples of each stride."""
    found, stride, size = set(), _STRIDE, len(messages)
    while stride <= size:
        last = size - size % stride
        found |= {last, last - stride}
        stride *= _STRIDE
    return sorted((at for at in found if 2 * at > size), reverse=True)
