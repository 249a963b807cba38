"""Measures how fast the app's own tokenizer is on the app's own text, for `--report`'s estimate.

The time that tokseam spends on new text would not do as that rate. It takes shortcuts that the
library does not, and after a restart from a store there may be no new text at all.
"""

import time
from collections.abc import Callable

# On a shorter text, reading the clock would be much of what is measured.
_MIN_SAMPLE_CHARS = 200
_MAX_SAMPLE_CHARS = 16_000


class StockRate:
    """Times the stock tokenizer on an excerpt, each time the text so far has grown by half.

    That makes at most 40 samples in a billion characters.

    Attributes:
        chars: The length of all the excerpts.
        seconds: The CPU time that they took.
    """

    def __init__(self) -> None:
        self.chars = 0
        self.seconds = 0.0
        self._seen_chars = 0
        self._due_at_chars = 0

    def offer(self, text: str, encode: Callable[[str], object]) -> None:
        """Takes note of a text that the app has had encoded, and samples it if that is due."""
        if len(text) < _MIN_SAMPLE_CHARS:
            return
        self._seen_chars += len(text)
        if self._seen_chars < self._due_at_chars:
            return
        self._due_at_chars = self._seen_chars * 3 // 2

        # The place varies, so that a system prompt at the start does not stand for all the text.
        spare_chars = max(len(text) - _MAX_SAMPLE_CHARS, 0)
        start = self._due_at_chars % (spare_chars + 1)
        excerpt = text[start : start + _MAX_SAMPLE_CHARS]
        try:
            # What tokseam spares is text that comes again, and a second pass is the quicker one.
            encode(excerpt)
            started = time.thread_time()
            encode(excerpt)
        except Exception:  # A tokenizer may refuse an excerpt, which must not reach the app.
            return
        self.seconds += time.thread_time() - started
        self.chars += len(excerpt)
