"""Defines what `map_chat` and `training_samples` return. The `maps` package makes it."""

from dataclasses import dataclass

from tokseam._ids import TokenIds

_IGNORED = -100  # The label that PyTorch and transformers leave out of the loss.


@dataclass(frozen=True)
class ChatMap:
    """A conversation's ids, and where each comes from.

    A token that spans two messages belongs to the one that has its last character.
    """

    ids: TokenIds
    message_indices: list[int]  # For each id: its message's, or -1 for the template's own text.
    assistant_mask: list[int]  # For each id: 1 if the model would have written it.
    counts: list[int]  # For each message: how many ids it has.

    @property
    def labels(self) -> list[int]:
        """For each id: itself if the model would have written it, and otherwise -100.

        They are not shifted, since a transformers model does that itself.
        """
        pairs = zip(self.ids, self.assistant_mask, strict=True)
        return [id_ if is_written else _IGNORED for id_, is_written in pairs]
