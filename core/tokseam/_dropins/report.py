"""`tokseam run --report`: how much of the app's CPU time was tokenizing, and what was reused."""

import atexit
import mmap
import os
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from tokseam._dropins.patching import Method
from tokseam._dropins.work import work

_RECORD = struct.Struct("5d")  # Calls, characters, those encoded, seconds in calls, seconds in all.
# Reading the CPU clock costs more than encoding a word, so words are timed by the wall's.
_WORD = 64
_LONGEST_WORD = 0.001  # Seconds. Any more went to another thread or process.
_EVERY = 256  # Words between two writes of the record.
_UNSEEN = ("tokenizers", "sentencepiece", "openai_harmony", "tokseam._tokenizer")


class Meter:
    """Each process keeps its totals in a mapped file, as workers are often killed, not exited."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._start_empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_empty)

    def watch(self, method: Method, chars: Callable[[Any], int]) -> Method:
        @wraps(method)
        def watched(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            thread = threading.get_ident()
            if thread in self._inside:
                return method(owner, *args, **kwargs)
            size = chars(args[0] if args else kwargs.get("text", kwargs.get("messages")))
            self._inside.add(thread)
            started = time.perf_counter() if size <= _WORD else self._start_clock()
            try:
                return method(owner, *args, **kwargs)
            finally:
                if size <= _WORD:
                    self._seconds += min(time.perf_counter() - started, _LONGEST_WORD)
                else:
                    self._stop_clock()
                self._inside.discard(thread)
                self._calls += 1
                self._chars += size
                if size > _WORD or self._calls < _EVERY or not self._calls % _EVERY:
                    self._write()

        return watched

    def print_at_exit(self) -> None:
        pid = os.getpid()
        atexit.register(lambda: self._print() if os.getpid() == pid else None)

    def _start_empty(self) -> None:
        self._calls = self._running = self._chars = work.encoded = 0
        self._seconds = self._since = 0.0
        self._inside: set[int] = set()
        self._lock = threading.RLock()
        self._record: mmap.mmap | bytearray | None = None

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

    def _write(self) -> None:
        with self._lock:
            if self._record is None:
                self._record = self._open()
            totals = self._calls, self._chars, work.encoded, self._seconds, time.process_time()
            _RECORD.pack_into(self._record, 0, *totals)

    def _open(self) -> mmap.mmap | bytearray:
        try:
            with open(os.path.join(self._folder, os.urandom(8).hex()), "xb+") as file:
                file.truncate(_RECORD.size)
                return mmap.mmap(file.fileno(), _RECORD.size)
        except OSError:  # The app has ended, and this is a process that it left behind.
            return bytearray(_RECORD.size)

    def _print(self) -> None:
        records = []
        if self._calls:
            self._write()
        if isinstance(self._record, bytearray):
            records.append(_RECORD.unpack(self._record))
        with suppress(OSError):
            for entry in list(os.scandir(self._folder)):
                with suppress(OSError, struct.error), open(entry, "rb") as file:
                    records.append(_RECORD.unpack(file.read()))
                with suppress(OSError):
                    os.unlink(entry)
            os.rmdir(self._folder)
        calls, chars, encoded, seconds, known = map(sum, zip((0,) * 5, *records, strict=True))
        times = os.times()
        cpu = max(time.process_time() + times.children_user + times.children_system, known)
        with suppress(OSError, ValueError):  # The app may have closed them.
            if sys.stdout:
                sys.stdout.flush()
        with suppress(OSError, ValueError):
            for line in _lines(int(calls), int(chars), int(encoded), seconds, cpu):
                print(f"tokseam: {line}", file=sys.__stderr__, flush=True)


def _lines(calls: int, chars: int, encoded: int, seconds: float, cpu: float) -> list[str]:
    if not calls:
        lines = ["this app never tokenizes, so it gains nothing from tokseam."]
        if loaded := [name.partition(".")[0] for name in _UNSEEN if name in sys.modules]:
            lines.append(f"direct calls to {', '.join(loaded)} would not show in this report.")
        return lines
    reused = max(chars - encoded, 0)
    return [
        f"tokenizing took {min(seconds / cpu, 1):.1%} of the CPU time "
        f"({seconds:.2f} s of {cpu:.2f} s), in {calls:,} call{'s' * (calls != 1)}.",
        f"reused {reused / max(chars, 1):.1%} of the text ({reused:,} of {chars:,} characters).",
    ]


meter: Meter | None = None
