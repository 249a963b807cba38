"""Defines what `map_chat` returns. The `maps` package makes it."""

from dataclasses import dataclass

from tokseam._ids import TokenIds


@dataclass(frozen=True)
class ChatMap:
    """A conversation's ids, and where each comes from.

    A token that spans two messages belongs to the one that has its last character.
    """

    ids: TokenIds
    message_indices: list[int]  # For each id: its message's, or -1 for the template's own text.
    assistant_mask: list[int]  # For each id: 1 if the model would have written it.
    counts: list[int]  # For each message: how many ids it has.
