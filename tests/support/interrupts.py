"""Interrupts a call at each line of tokseam's that it runs, one line a trial."""

import gc
import linecache
import re
import sys
from itertools import count
from pathlib import Path

import tokseam
from tokseam._base.threads import ProcessLock
from tokseam._cache.budget import LOCK

SOURCE = str(Path(tokseam.__file__).parent)
WITH_A_LOCK = re.compile(r"with [\w.]*(lock|guard|_writing)\b", re.IGNORECASE)


def interrupted_at(number, call, interrupt):
    """Run `call`, with `interrupt` before its line of that number. False if it has fewer lines."""
    lines, happened = count(), []

    def trace_call(frame, event, argument):
        if not frame.f_code.co_filename.startswith(SOURCE):
            return None
        inside = set()

        def trace_line(frame, event, argument):
            if event == "line" and takes_signals(frame, inside) and next(lines) == number:
                happened.append(True)
                interrupt()
            return trace_line

        return trace_line

    sys.settrace(trace_call)
    try:
        call()
    finally:
        sys.settrace(None)
    return bool(happened)


def takes_signals(frame, inside):
    """A tracer stops at two points where Python delivers no signal, and where an exception would
    leave a lock held: at `try:`, and at a lock's `with` line again as its block ends."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    if line.startswith("try:"):
        return False
    if not WITH_A_LOCK.match(line):
        return True
    inside ^= {frame.f_lineno}
    return frame.f_lineno in inside


def each_line(trial):
    """Call `trial(number)` for one line after another, until it says that there is no such line."""
    number = 0
    while trial(number):
        number += 1
    assert number > 20, "The call ran hardly any of tokseam's code."
    assert not locks_held(), "Another thread would wait on these for good."


def locks_held():
    """Those of tokseam's locks that this thread holds."""
    owners = [each for each in gc.get_objects() if str(type(each).__module__).startswith("tokseam")]
    values = [LOCK, *(value for each in owners for value in getattr(each, "__dict__", {}).values())]
    locks = [value() if isinstance(value, ProcessLock) else value for value in values]
    return [lock for lock in locks if isinstance(lock, type(LOCK)) and lock._is_owned()]
