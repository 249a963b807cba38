"""Normalizes only the end of a conversation that was normalized before.

The messages before a seam are adapted alike whatever follows, as `is_seam` explains. So each turn
keeps its adapted messages up to a seam near the end, and the next goes on from there. Every given
message is still compared with our copy of it, and so an edit in place is noticed.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from tokseam._cache.budget import Cache
from tokseam._chat.capabilities import Capabilities
from tokseam._chat.normalizing import EMPTY_CHAT, AdaptedChat, is_seam
from tokseam._messages.form import InvalidMessage
from tokseam._render.conversations import Conversations
from tokseam._render.values import MessageKey, message_keys, size_if_plain

# The seam is sought between these distances from the end. Apps often replace the last messages.
_MIN_MESSAGES_AFTER_SEAM = 3
_MAX_MESSAGES_AFTER_SEAM = 16
_BYTES_PER_MESSAGE = 600  # This is for its two keys, its sources, its markers and its calls' names.


class KeyedChat(NamedTuple):
    """Adapted messages that are our own, with the keys by which the renderer compares them."""

    chat: AdaptedChat
    keys: list[MessageKey]
    marked_keys: list[MessageKey]
    byte_count: int

    def size(self) -> int:
        return self.byte_count

    def extended(self, given: list[Any], template: Capabilities, *, has_tools: bool) -> "KeyedChat":
        """Does as `AdaptedChat.extended`. It raises `ValueError` if the result is not plain."""
        chat = self.chat.extended(given, template, has_tools=has_tools)
        new = chat.messages[len(self.keys) :]
        new_marked = chat.marked.messages[len(self.marked_keys) :]
        size = size_if_plain([new, new_marked])
        if size is None:  # Arguments in JSON may have held a NaN.
            raise ValueError("An adapted message is not plain.")
        keys, marked_keys = message_keys(new), message_keys(new_marked)
        size += _BYTES_PER_MESSAGE * len(new) + sum(len(rest) for rest, _ in keys + marked_keys)
        return KeyedChat(
            chat, self.keys + keys, self.marked_keys + marked_keys, self.byte_count + size
        )


_NOTHING_KEPT = KeyedChat(EMPTY_CHAT, [], [], 0)


class NormalizedTurns:
    """Keeps the adapted messages of each conversation in a cache. It is safe under threads."""

    def __init__(self, cache: Cache) -> None:
        # A conversation has one record, under the index of the first message after its seam.
        self._conversations: Conversations[KeyedChat] = Conversations(cache)

    def clear(self) -> None:
        self._conversations.clear()

    def adapted(
        self, messages: list[Any], template: Capabilities, scope: object, *, has_tools: bool
    ) -> KeyedChat | None:
        """Returns the adapted messages of a known conversation. They must not be changed.

        It returns None at first sight, and for messages that are not plain dicts or are invalid.

        Args:
            scope: A hashable that is equal only where the capabilities are the same.
        """
        scope = scope, has_tools
        with suppress(ValueError, InvalidMessage):
            turn = self._conversations.find(scope, messages)
            if turn is None:
                return None
            copies = turn.known_prepared + turn.new_messages
            kept = _NOTHING_KEPT
            for seam, record in turn.last_records.items():
                if seam < len(turn.known_prepared):  # The message after the seam is unchanged too.
                    kept = record
            start = kept.chat.given_count
            seam = _last_seam(copies, start)
            if seam > start:
                kept = kept.extended(copies[start:seam], template, has_tools=has_tools)
            whole = kept.extended(copies[seam:], template, has_tools=has_tools)
            conversation = turn.completed(copies, {seam: kept})
            self._conversations.keep(scope, turn.conversation_id, conversation)
            return whole
        return None


def _last_seam(messages: list[Any], start: int) -> int:
    """Returns the index of the message after a seam near the end, or `start` if none is later."""
    earliest = max(start, len(messages) - _MAX_MESSAGES_AFTER_SEAM)
    for index in range(len(messages) - _MIN_MESSAGES_AFTER_SEAM, earliest, -1):
        if is_seam(messages[index - 1], messages[index]):
            return index
    return start
