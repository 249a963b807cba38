"""Times the calls that tokenize, for `tokseam run`'s reports, in every process of an app."""

import mmap
import os
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple

from tokseam._counters import Stats
from tokseam._hooks.stock import Method, replacing

# Reading the CPU clock costs more than encoding a word, so words are timed by the wall's.
_WORD = 64  # Characters.
_LONGEST_WORD = 0.001  # Seconds. Any more went to another thread or process.
_EVERY = 256  # Words between two writes of the reading.


class ProcessTotals(NamedTuple):
    """One process's totals. From `calls` on, the fields are those of `Stats`."""

    pid: float
    watched_calls: float
    watched_seconds: float  # CPU time in those calls,
    process_seconds: float  # and in all.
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


STATS_FIELDS = ProcessTotals._fields[ProcessTotals._fields.index("calls") :]
_LAYOUT = struct.Struct(f"{len(ProcessTotals._fields)}d")


class Meter:
    """Keeps this process's reading in a mapped file, as workers are often killed, not exited."""

    def __init__(self, folder: str, stats: Callable[[], Stats]) -> None:
        self.folder, self._stats = folder, stats
        self._start_empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_empty)

    def watch(self, method: Method) -> Method:
        @wraps(method)
        def watched(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            thread = threading.get_ident()
            if thread in self._inside:
                return method(owner, *args, **kwargs)
            text = args[0] if args else kwargs.get("text")
            is_word = type(text) is str and len(text) <= _WORD
            self._inside.add(thread)
            started = time.perf_counter() if is_word else self._start_clock()
            try:
                return method(owner, *args, **kwargs)
            finally:
                if is_word:
                    self._seconds += min(time.perf_counter() - started, _LONGEST_WORD)
                else:
                    self._stop_clock()
                self._inside.discard(thread)
                self._calls += 1
                if not is_word or self._calls < _EVERY or not self._calls % _EVERY:
                    self._write()

        return replacing(method, watched)

    def readings(self) -> list[ProcessTotals]:
        """This process's reading as it is now, and the last one of each of the others."""
        readings = [self._reading()]
        with suppress(OSError):
            for name in set(os.listdir(self.folder)) - {self._file_name}:
                with suppress(OSError, struct.error):
                    readings.append(self._read(name))
        return [each for each in readings if each.pid]

    def _read(self, name: str) -> ProcessTotals:
        with open(os.path.join(self.folder, name), "rb") as file:
            reading = ProcessTotals(*_LAYOUT.unpack(file.read()))
        if reading.pid == os.getpid():
            # It is from before an exec, which freed the memory and left the CPU clock running.
            return reading._replace(process_seconds=0, bytes_held=0)
        return reading

    def _start_empty(self) -> None:
        self._calls = self._running = 0
        self._seconds = self._since = 0.0
        self._inside: set[int] = set()
        self._lock = threading.RLock()
        self._file_name = os.urandom(8).hex()
        self._file: mmap.mmap | bytearray | None = None

    def _start_clock(self) -> float:
        # The process's clock, since tokenizers work in threads of their own. It runs while any
        # call is under way, so that calls that overlap are not counted twice.
        with self._lock:
            if not self._running:
                self._since = time.process_time()
            self._running += 1
            return self._since

    def _stop_clock(self) -> None:
        with self._lock:
            now = time.process_time()
            self._seconds += now - self._since
            self._since, self._running = now, self._running - 1

    def _reading(self) -> ProcessTotals:
        stats = self._stats()
        values = (getattr(stats, name) for name in STATS_FIELDS)
        numbers = (len(value) if isinstance(value, tuple) else value for value in values)
        return ProcessTotals(os.getpid(), self._calls, self._seconds, time.process_time(), *numbers)

    def _write(self) -> None:
        reading = self._reading()
        with self._lock:
            if self._file is None:
                self._file = self._open()
            _LAYOUT.pack_into(self._file, 0, *reading)

    def _open(self) -> mmap.mmap | bytearray:
        try:
            with open(os.path.join(self.folder, self._file_name), "xb+") as file:
                file.truncate(_LAYOUT.size)
                return mmap.mmap(file.fileno(), _LAYOUT.size)
        except OSError:  # The app has ended, and this is a process that it left behind.
            return bytearray(_LAYOUT.size)


current: Meter | None = None  # Set before the app starts, if a report was asked for.


def watched(method: Method) -> Method:
    """The method, timed if there is to be a report."""
    return current.watch(method) if current else method
