"""Keeps text that is seen only once away from the engine, which would only slow it down."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from tokseam._dropins.options import Options

if TYPE_CHECKING:
    from tokseam._tokenizer import StatefulTokenizer

MESSAGE = 4096  # Characters. A text up to this long is remembered whole, outside the engine.
MESSAGES = 8192  # How many of those, for each tokenizer.
STORED_FROM = 512  # Characters. The engine keeps no shorter text in a store.
_SAMPLE = 2048  # Characters. Documents of one kind often share a shorter beginning or end.
_PROBE = 1024
_ENDS = 1 << 15
_PROBES = 4
_PATIENCE = 100_000  # Repeated characters that suggest an engine will repay its building.


class Repeats:
    """Guesses whether a text shares much with an earlier one. A wrong guess costs only time."""

    def __init__(self) -> None:
        self._ends: set[int] = set()
        self._probes: deque[str] = deque(maxlen=_PROBES)

    def resembles(self, text: str) -> bool:
        """True for a text that grew, lost its front, or did both. The text counts as seen now."""
        ends = hash(text[:_SAMPLE]), hash(text[-_SAMPLE:])
        seen = not self._ends.isdisjoint(ends)
        if len(self._ends) > _ENDS:
            self._ends.clear()
        self._ends.update(ends)
        if len(text) > MESSAGE:
            seen = seen or any(probe in text for probe in tuple(self._probes))
            at = len(text) * 3 // 4
            self._probes.append(text[at : at + _PROBE])
        return seen


class LazyEngine:
    """Builds an engine once the app has repeated enough text: that takes up to seconds."""

    def __init__(self, options: Options) -> None:
        self.built: StatefulTokenizer | None = None
        # A store may know a text that this process has not seen, and the fast engine needs no
        # repeats to be faster.
        self._debt = 0 if options != Options() else _PATIENCE
        self._claim = threading.Lock()

    def earn(self, chars: int, build: "Callable[[], StatefulTokenizer]") -> bool:
        """Count repeated characters, and say whether there is an engine. Nobody waits for one."""
        if self.built is None:
            self._debt -= chars
            if self._debt <= 0 and self._claim.acquire(blocking=False):
                try:
                    self.built = build()
                except Exception as error:  # The app would have run without us, and so it shall.
                    logging.getLogger("tokseam").warning("A tokenizer stays as it was: %s", error)
        return self.built is not None

    def reset(self) -> None:
        """The tokenizer changed. One that keeps changing must not be rebuilt on every call."""
        if self.built is not None:
            self.built, self._debt, self._claim = None, _PATIENCE, threading.Lock()
