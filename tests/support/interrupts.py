"""Interrupts a call at each line of tokseam's that it runs, one line a trial."""

import linecache
import sys
from itertools import count
from pathlib import Path

import tokseam

SOURCE = str(Path(tokseam.__file__).parent)


def interrupted_at(number, call, interrupt):
    """Run `call`, with `interrupt` before its line of that number. False if it has fewer lines."""
    lines, happened = count(), []

    def trace_call(frame, event, argument):
        if not frame.f_code.co_filename.startswith(SOURCE):
            return None
        inside = set()

        def trace_line(frame, event, argument):
            if event == "line" and not releases_a_lock(frame, inside) and next(lines) == number:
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


def releases_a_lock(frame, inside):
    """A tracer sees a `with` line again as its block ends. No signal is delivered at that point."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    if not (line.startswith("with ") and line.lower().endswith(("lock:", "_writing:"))):
        return False
    inside ^= {frame.f_lineno}
    return frame.f_lineno not in inside


def each_line(trial):
    """Call `trial(number)` for one line after another, until it says that there is no such line."""
    number = 0
    while trial(number):
        number += 1
    assert number > 20, "The call ran hardly any of tokseam's code."
