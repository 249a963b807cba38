"""Extends transformers' response parser, by way of its private members."""

from typing import Any

from transformers.utils.chat_parsing import ResponseParser

from tokseam import ModelError
from tokseam_langchain._models.reply_templates import CALLS, UNREADABLE

_PARSER_MEMBERS = (
    *("_close_current", "_reset_to_implicit", "_current", "_opened"),
    *("_captures", "_body", "_pos", "_buffer"),
)


class LenientParser(ResponseParser):  # type: ignore[misc]
    """Parses as transformers does, but goes on past a tool call that it cannot read.

    The event that closes a call gets more keys, from which a broken call can be reported: `name`,
    `text`, `is_unclosed` if the reply ended inside it, and `error` if it could not be read.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        missing = [
            name
            for name in _PARSER_MEMBERS
            if not hasattr(ResponseParser, name) and name not in vars(self)
        ]
        if missing:
            raise ModelError(
                f"tokseam cannot read replies under this version of transformers, whose "
                f"ResponseParser has no {missing[0]}. Upgrade tokseam."
            )

    def _close_current(self, events: list[dict[str, Any]]) -> None:
        """Closes the open region, and reports a call that is unreadable instead of raising."""
        if self._current != CALLS or not self._opened:
            super()._close_current(events)
            return
        # Closing the call clears these, so they are read first.
        as_written = {
            "name": self._captures.get("name"),
            "text": self._body.strip(),
            "is_unclosed": self._pos == len(self._buffer) and self._buffer.endswith(self._body),
        }
        try:
            super()._close_current(events)
        except UNREADABLE as error:
            events.append({"type": "region_close", "field": CALLS, "error": error})
            self._reset_to_implicit()
        events[-1].update(as_written)
