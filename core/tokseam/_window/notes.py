"""Records on a reply the window that it answered, for later calls to read.

Most windows follow from the messages alone. Two things do not: whether Claude's thinking was
produced after the very window that is about to be sent, and what the provider counted. A *note* on
each reply has both. It travels with the history, so workers and restarts need no state of their
own. A note that is lost or damaged costs some thinking and a request for a count, and no more.
"""

from typing import Any, NamedTuple, Self

NOTE_KEY = "tokseam_window"  # Where a framework's message keeps its note.


class Shape(NamedTuple):
    """Says how a window differs from the conversation. It holds indices of messages."""

    start: int
    kept: tuple[int, ...] = ()  # The user's messages before the start that stay.
    cleared: int = 0  # The results before this one are cleared.
    cut: int | None = None  # The newest results are cut to so many characters.


class Measurement(NamedTuple):
    """The provider's count of some messages, beside our estimate of the same ones."""

    tokens: int
    estimate: int


class Note(NamedTuple):
    """What one call sent."""

    index: int  # type: ignore[assignment]  # The reply's place in the history.
    max_tokens: int
    shape: Shape
    # Later windows start no earlier than this. It is the shape's start, unless that was a last
    # resort for one large result.
    floor: int
    measured: Measurement | None = None  # The provider's latest count.
    calls_since_count: int = 0  # Since the provider was last asked for one.

    def as_json(self) -> dict[str, Any]:
        """Returns the note as data that every checkpointer and chat store can keep."""
        fields: dict[str, Any] = self._asdict()
        fields |= fields.pop("shape")._asdict()
        fields["kept"] = list(self.shape.kept)
        fields["measured"] = list(self.measured or ())
        return fields

    @classmethod
    def from_json(cls, fields: Any) -> Self | None:
        """Returns the note that `as_json` wrote, or None for anything else."""
        if not fields:
            return None
        try:
            cut = fields.get("cut")
            shape = Shape(
                int(fields["start"]),
                tuple(map(int, fields["kept"])),
                int(fields["cleared"]),
                None if cut is None else int(cut),
            )
            measured = None
            if fields["measured"]:
                measured = Measurement(*map(int, fields["measured"]))
            return cls(
                int(fields["index"]),
                int(fields["max_tokens"]),
                shape,
                int(fields["floor"]),
                measured,
                int(fields["calls_since_count"]),
            )
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            return None
