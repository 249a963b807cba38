"""Finds what the last render of a conversation has left, though the caller gives no session id."""

from collections.abc import Hashable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from tokseam._cache.budget import Cache
from tokseam._cache.memo import Memo
from tokseam._render.values import (
    MessageKey,
    message_from,
    message_keys,
    shared_length,
    size_if_plain,
)

_INDEX_STRIDE = 4  # Index keys lie at multiples of its powers: 4, 16, 64 and so on.
# A conversation that parts from a known one earlier than so many messages before its end is taken
# for a fork. It gets an entry of its own, and does not replace the known one.
_MAX_REWOUND_MESSAGES = 8
_BYTES_PER_MESSAGE = 200
_BYTES_PER_INDEX_KEY = 50


class SizedRecord(Protocol):
    """Work on a conversation that a later turn can take over, such as the record of a loop."""

    def size(self) -> int:
        """Estimates the bytes that it holds."""


R = TypeVar("R", bound=SizedRecord)


class Conversation(NamedTuple, Generic[R]):
    """What one render leaves for the next. Once it is cached, nothing in it changes."""

    # The four lists have an item for each message.
    message_keys: list[MessageKey]  # These are of the messages as they were given.
    sizes: list[int]
    prepared: list[Any]  # These are our own copies, in the form that the template sees.
    # Each of these objects stands for one prepared message. It is passed on for as long as the
    # message stays the same, so that a loop can compare messages by identity.
    identities: list[object]
    records: dict[int, R]  # The renderer has one for each top-level loop, by its number.
    unpaid_renders: int  # How many renders there have been since resuming last paid.


class Turn(NamedTuple, Generic[R]):
    """A known conversation, and the messages at its end that are new or have changed."""

    conversation_id: object
    # These three cover all the messages, as in `Conversation`.
    message_keys: list[MessageKey]
    sizes: list[int]
    identities: list[object]
    known_prepared: list[Any]  # The messages before the new ones.
    last_records: dict[int, R]
    unpaid_renders: int
    new_messages: list[Any]  # These are copies. There is always at least one.

    def completed(
        self, prepared: list[Any], records: dict[int, R], unpaid_renders: int = 0
    ) -> Conversation[R]:
        """Returns the conversation to keep, once all its messages are prepared and rendered."""
        return Conversation(
            self.message_keys, self.sizes, prepared, self.identities, records, unpaid_renders
        )


_NO_CONVERSATION: Conversation[Any] = Conversation([], [], [], [], {}, 0)


class Conversations(Generic[R]):
    """Keeps conversations in the cache, and an index that leads from messages to their entry.

    An index key is a hash of a position and the two messages before it. It only suggests where to
    look: every message is then compared. A `scope` keeps apart what must never be mixed, such as
    the conversations under two templates.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._owner = object()  # This marks our entries in the cache.
        self._index: Memo[int, object] = Memo(cache, lambda *_: _BYTES_PER_INDEX_KEY, self._owner)

    def find(
        self, scope: Hashable, messages: list[Any], keys: list[MessageKey] | None = None
    ) -> Turn[R] | None:
        """Returns the messages as a turn of a known conversation, or None at first sight.

        At first sight only the index is filled, so a conversation that is rendered once costs
        next to nothing. It raises `ValueError` if the messages are not plain dicts.

        A caller that has the messages' `keys` passes them, since making those is most of the work.
        """
        ends = _index_positions(len(messages))
        if keys is None:
            pairs = [messages[end - 2 : end] for end in ends]
            index_keys = [
                hash((scope, end, *message_keys(pair)))
                for end, pair in zip(ends, pairs, strict=True)
            ]
        else:
            index_keys = [hash((scope, end, *keys[end - 2 : end])) for end in ends]
        found = next(filter(None, map(self._index.get, index_keys)), None)
        turn = None if found is None else self._compare(scope, found, messages, keys)
        conversation_id = turn.conversation_id if turn else object()
        for key in index_keys:
            if self._index.young.get(key) is not conversation_id:
                self._index.put(key, conversation_id)
        return turn

    def keep(self, scope: Hashable, conversation_id: object, conversation: Conversation[R]) -> None:
        size = sum(conversation.sizes) + sum(each.size() for each in conversation.records.values())
        self._cache.put((self._owner, (scope, conversation_id)), conversation, size)

    def clear(self) -> None:
        self._cache.discard_all(self._owner)

    def _compare(
        self,
        scope: Hashable,
        conversation_id: object,
        messages: list[Any],
        keys: list[MessageKey] | None,
    ) -> Turn[R]:
        """Compares the messages with those of the entry, and copies the ones that are new."""
        old = self._cache.get((self._owner, (scope, conversation_id))) or _NO_CONVERSATION
        if keys is None:
            keys = message_keys(messages)
        # The last message always counts as new, as transformers refuses an empty conversation.
        same = shared_length(old.message_keys, keys[:-1])
        # With the old keys kept, a key and the old copy of its message hold one text, not two.
        keys = old.message_keys[:same] + keys[same:]

        new_messages = list(map(message_from, keys[same:]))
        sizes = old.sizes[:same] + list(map(_size_of, new_messages, keys[same:]))
        identities = old.identities[:same] + [object() for _ in new_messages]

        last = len(old.message_keys) - 1
        has_grown_or_rewound = same > last - _MAX_REWOUND_MESSAGES
        # If so, the conversation was edited in the middle, and is still the same one.
        old_last_message_is_in_place = old.message_keys[last:] == keys[last : last + 1]
        if not has_grown_or_rewound and not old_last_message_is_in_place:
            conversation_id = object()
        known_prepared = old.prepared[:same]
        # Resuming pays for the very same messages again, whatever it did while they grew.
        is_repeat = same == last == len(keys) - 1 and old_last_message_is_in_place
        return Turn(
            conversation_id,
            keys,
            sizes,
            identities,
            known_prepared,
            old.records,
            0 if is_repeat else old.unpaid_renders,
            new_messages,
        )


def _size_of(message: object, key: MessageKey) -> int:
    size = size_if_plain(message)
    if size is None or type(message) is not dict:
        raise ValueError("A message is not a plain dict.")
    return size + 2 * len(key[0]) + _BYTES_PER_MESSAGE


def _index_positions(length: int) -> list[int]:
    """Returns the last two multiples of each stride, from the end back to the middle.

    A conversation that has grown by a few messages shares the near ones with its last render, and
    one that has grown by many shares the far ones.

    >>> _index_positions(150)
    [148, 144, 128]
    """
    positions = set()
    stride = _INDEX_STRIDE
    while stride <= length:
        last = length - length % stride
        positions |= {last, last - stride}
        stride *= _INDEX_STRIDE
    return sorted((position for position in positions if 2 * position > length), reverse=True)
