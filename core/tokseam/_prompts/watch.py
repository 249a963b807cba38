"""`watch_prompts` gives a program the report that `tokseam run --prompts` prints."""

import copy
import os
import threading
from collections import deque
from collections.abc import Callable
from types import TracebackType
from typing import Self

from tokseam._engine.registry import window_counters
from tokseam._install.installation import installation
from tokseam._prompts import tap
from tokseam._prompts.replies import events_in, read_reply
from tokseam._prompts.report import PromptReport, report_of
from tokseam._prompts.totals import Totals
from tokseam._prompts.tracker import Tracker


class PromptWatch:
    """Watches this process's calls to models, from every thread, inside a `with` block.

    Args:
        on_change: Is given the totals after each call.
    """

    def __init__(self, show_text: bool, on_change: Callable[[Totals], None] | None = None) -> None:
        self._show_text = show_text
        self._on_change = on_change
        self._start_empty()

    def __enter__(self) -> Self:
        self._window_calls = window_counters.window_calls
        self._is_over = False
        tap.listen(self._add)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        tap.stop_listening(self._add)
        with self._own_lock():
            self._is_over = True
            self._tracker.close()

    def report(self) -> PromptReport:
        """Returns the report on the calls whose replies have ended so far."""
        with self._own_lock():
            totals = copy.deepcopy(self._tracker.totals)
        return report_of(totals)

    def _start_empty(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._waiting: deque[tap.Exchange | None] = deque()
        self._is_adding = False
        self._tracker = Tracker(show_text=self._show_text, trimmer=self._trimmer)
        self._window_calls = 0
        self._is_over = False

    def _own_lock(self) -> threading.RLock:
        """Returns the lock. A forked child starts anew, without its parent's calls or lock."""
        if self._pid != os.getpid():
            self._tracker.close()
            self._start_empty()
        return self._lock

    def _add(self, exchange: tap.Exchange | None) -> None:
        with self._own_lock():
            self._waiting.append(exchange)
            # The garbage collector may end a dropped stream while this thread is adding a call.
            if self._is_adding:
                return
            self._is_adding = True
            try:
                self._add_waiting()
            finally:
                self._is_adding = False

    def _add_waiting(self) -> None:
        while self._waiting:
            try:
                self._add_one(self._waiting.popleft())
            except Exception:  # A failure of ours is only counted. Its text could quote a prompt.
                self._tracker.totals.failures += 1
            if self._on_change is not None:
                self._on_change(self._tracker.totals)
        if self._is_over:  # A stream has outlasted the watch.
            self._tracker.close()

    def _add_one(self, exchange: tap.Exchange | None) -> None:
        if exchange is None:
            self._tracker.totals.failures += 1
            return
        head, tail = exchange.ends_of_reply()
        reply = read_reply(events_in(head), events_in(tail, reverse=True))
        self._tracker.add(exchange.body, reply, exchange.model, exchange.started, exchange.ended)

    def _trimmer(self) -> str:
        if window_counters.window_calls > self._window_calls:
            return "window"
        return "" if installation.window_step is None else "app"


def watch_prompts(*, show_text: bool = False) -> PromptWatch:
    """Returns a context manager that watches the calls to models, and has a `report()`.

    It changes nothing that is sent or received. With `show_text`, each break has the text around
    its difference. Without it, the report holds no text of any conversation.
    """
    return PromptWatch(show_text)
