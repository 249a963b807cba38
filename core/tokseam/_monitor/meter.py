"""Times the calls that tokenize, for `tokseam run`'s reports, in every process of an app.

Each process keeps its totals in a small file of its own, in a folder that they share. The process
that reports reads them all.
"""

import mmap
import os
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import NamedTuple

from tokseam._counters import Stats
from tokseam._hooks.stock import Method, replacing
from tokseam._monitor.stock_rate import StockRate

# Reading the CPU clock costs more than encoding a word, so words are timed by the wall's.
_MAX_WORD_CHARS = 64
# No word takes longer than this. Any more of the wall's time went to another thread or process.
_MAX_WORD_SECONDS = 0.001
# Writing the totals costs more than a word too. So after a process's first few calls, words lead to
# a write only once in so many calls.
_CALLS_PER_WRITE = 256


class ProcessTotals(NamedTuple):
    """One process's totals, all stored as floats. From `calls` on, the fields are `Stats`'s."""

    pid: float
    watched_calls: float  # Calls of the methods that are timed, whether stock or ours.
    watched_seconds: float  # CPU time in those calls,
    process_seconds: float  # and in all.
    sampled_chars: float  # Text on which the stock tokenizer was timed,
    sampled_seconds: float  # and the CPU time that it took.
    calls: float
    seconds: float
    chars_reused: float
    chars_encoded: float
    bytes_held: float
    store_hits: float
    store_errors: float
    fallbacks: float
    mismatches: float
    patches_applied: float
    patches_skipped: float
    window_calls: float
    window_moves: float
    window_fallbacks: float
    messages_left_out: float
    results_cleared: float
    thinking_left_out: float


STATS_FIELDS = ProcessTotals._fields[ProcessTotals._fields.index("calls") :]
_LAYOUT = struct.Struct(f"{len(ProcessTotals._fields)}d")


class Meter:
    """Times calls in this process, and reads the totals of all of the app's processes.

    Workers are often killed, and get no chance to report at exit. So the totals are kept up to date
    in a mapped file.

    Args:
        folder: Where the app's processes keep their files.
        stats: Returns this process's `Stats`.
    """

    def __init__(self, folder: str, stats: Callable[[], Stats]) -> None:
        self.folder = folder
        self._stats = stats
        self._file: mmap.mmap | bytearray | None
        self._start_empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_empty)

    def watch(self, method: Method) -> Method:
        """Returns a method that does the same, and adds its time to the totals."""

        # This may run for every word, so for a word it calls no helper of ours.
        @wraps(method)
        def watched(owner: object, /, *args: object, **kwargs: object) -> object:
            thread = threading.get_ident()
            if thread in self._timed_threads:  # One watched method has called another.
                return method(owner, *args, **kwargs)
            text = args[0] if args else kwargs.get("text")
            is_word = type(text) is str and len(text) <= _MAX_WORD_CHARS
            self._timed_threads.add(thread)
            if is_word:
                started = time.perf_counter()
            else:
                self._start_clock()
            try:
                return method(owner, *args, **kwargs)
            finally:
                if is_word:
                    self._seconds += min(time.perf_counter() - started, _MAX_WORD_SECONDS)
                else:
                    self._stop_clock()
                self._timed_threads.discard(thread)
                self._calls += 1
                is_write_due = self._calls < _CALLS_PER_WRITE or self._calls % _CALLS_PER_WRITE == 0
                if is_write_due or not is_word:
                    self.write()

        return replacing(method, watched)

    def write(self) -> None:
        """Brings this process's file up to date."""
        totals = self._own_totals()
        with self._lock:
            if self._file is None:
                self._file = self._open()
            _LAYOUT.pack_into(self._file, 0, *totals)

    def all_totals(self) -> list[ProcessTotals]:
        """Returns this process's totals as they are now, and the last that each other one wrote."""
        all_totals = [self._own_totals()]
        with suppress(OSError):
            for name in set(os.listdir(self.folder)) - {self._file_name}:
                with suppress(OSError, struct.error):
                    all_totals.append(self._read(name))
        # A file that was only just created holds zeros.
        return [each for each in all_totals if each.pid]

    def _read(self, name: str) -> ProcessTotals:
        with open(os.path.join(self.folder, name), "rb") as file:
            totals = ProcessTotals(*_LAYOUT.unpack(file.read()))
        if totals.pid == os.getpid():
            # It is from before an exec, which freed the memory and left the CPU clock running.
            return totals._replace(process_seconds=0, bytes_held=0)
        return totals

    def _start_empty(self) -> None:
        """Starts from zero with a new file. A forked child must not count its parent's work."""
        self.stock_rate = StockRate()
        self._calls = 0
        self._seconds = 0.0
        self._running = 0  # How many calls are being timed by the CPU clock.
        self._since = 0.0  # The CPU time up to which those have been counted.
        self._timed_threads: set[int] = set()  # Those that are inside a watched call.
        self._lock = threading.RLock()
        self._file_name = os.urandom(8).hex()  # A pid would not do, as it may be used again.
        self._file = None

    def _start_clock(self) -> None:
        """Starts to count the CPU time of the whole process, as tokenizers have threads too.

        The clock runs while any call is under way, so that calls that overlap are counted once.
        """
        with self._lock:
            if not self._running:
                self._since = time.process_time()
            self._running += 1

    def _stop_clock(self) -> None:
        with self._lock:
            now = time.process_time()
            self._seconds += now - self._since
            self._since, self._running = now, self._running - 1

    def _own_totals(self) -> ProcessTotals:
        stats = self._stats()
        numbers = []
        for name in STATS_FIELDS:
            value = getattr(stats, name)
            if isinstance(value, tuple):  # Of the lists of patches, only the length is kept.
                value = len(value)
            numbers.append(value)
        times = self._seconds, time.process_time()
        samples = self.stock_rate.chars, self.stock_rate.seconds
        return ProcessTotals(os.getpid(), self._calls, *times, *samples, *numbers)

    def _open(self) -> mmap.mmap | bytearray:
        """Creates and maps this process's file, or else returns a buffer that nobody reads."""
        try:
            with open(os.path.join(self.folder, self._file_name), "xb+") as file:
                file.truncate(_LAYOUT.size)
                return mmap.mmap(file.fileno(), _LAYOUT.size)
        except OSError:  # The app has ended, and this is a process that it left behind.
            return bytearray(_LAYOUT.size)


current: Meter | None = None  # Set before the app starts, if a report was asked for.


def watched(method: Method) -> Method:
    """Returns the method with a timer around it if there is to be a report, or else as it is."""
    if current is None:
        return method
    return current.watch(method)


def flush() -> None:
    """Passes on to the report, if there is to be one, what was counted outside a timed call."""
    if current is not None:
        current.write()
