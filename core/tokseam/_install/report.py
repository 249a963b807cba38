"""Prints the reports of `tokseam run --report` and `--report-every`.

Each of the app's processes keeps its totals in a file, through its `Meter`. The app's first process
adds those up and prints them, so that an app with workers gets one report.
"""

import _thread
import atexit
import os
import shutil
import sys
import time
from contextlib import suppress

from tokseam._install.installation import installation
from tokseam._monitor.meter import STATS_FIELDS, Meter, ProcessTotals

# An app can tokenize through these modules without passing any patch of ours.
_UNWATCHED_MODULES = ("tokenizers", "sentencepiece", "tokseam._tokenizer")
# The summary names these fields only if one of them is not zero.
_TROUBLE_FIELDS = ("mismatches", "store_errors", "patches_skipped")


def start(meter: Meter, *, at_exit: bool, every: float | None) -> None:
    """Reports from this process: a summary if `at_exit`, and the totals `every` so many seconds."""
    atexit.register(_finish, meter, os.getpid(), prints=at_exit)
    if every:
        # `threading` does not know this thread, so an app that counts or joins its own is safe.
        _thread.start_new_thread(_keep_printing, (meter, every))


def finish_early(meter: Meter, program: str, *, prints: bool) -> None:
    """Ends the report just before an exec, after which none of our code will run."""
    total = _collect(meter)
    if not prints:
        return
    # A launcher that has neither tokenized nor trimmed says nothing about the app that it becomes.
    has_worked = total.watched_calls or total.calls or _has_trimmed(total)
    lines = _summary(total) if has_worked else []
    say([*lines, f"this report ends here, as the process becomes {program}."])


def say(lines: list[str]) -> None:
    """Writes lines to standard error, each under our name."""
    text = "".join(f"tokseam: {line}\n" for line in lines)
    # This goes round the buffer of `sys.stderr`, whose lock a fork could copy while we hold it.
    with suppress(OSError):
        os.write(2, text.encode(errors="replace"))


def _keep_printing(meter: Meter, seconds: float) -> None:
    while True:
        time.sleep(seconds)
        if os.path.isdir(meter.folder):  # It is gone once the report has ended.
            say([_fields(_summed(meter.all_totals()), STATS_FIELDS)])


def _finish(meter: Meter, reporter_pid: int, *, prints: bool) -> None:
    if os.getpid() != reporter_pid:  # A forked child inherits the exit handlers.
        return
    total = _collect(meter)
    if prints:
        # The app's own output should come first.
        with suppress(Exception):  # The app may have closed it, or put anything in its place.
            sys.stdout.flush()
        say(_summary(total))


def _collect(meter: Meter) -> ProcessTotals:
    """Returns the totals of all processes, and removes their folder."""
    total = _summed(meter.all_totals())
    shutil.rmtree(meter.folder, ignore_errors=True)
    return total


def _summed(all_totals: list[ProcessTotals]) -> ProcessTotals:
    """Adds up the processes' totals, field by field.

    A process that has ended holds no memory, and the patches are the same ones in every process.
    """
    sums = ProcessTotals(*map(sum, zip(*all_totals, strict=True)))
    return sums._replace(
        bytes_held=sum(each.bytes_held for each in all_totals if _is_running(int(each.pid))),
        patches_applied=max(each.patches_applied for each in all_totals),
        patches_skipped=max(each.patches_skipped for each in all_totals),
    )


def _is_running(pid: int) -> bool:
    if os.name != "posix":  # Elsewhere, signal 0 is no harmless question.
        return True
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # It runs as another user.
        pass
    return True


def _summary(total: ProcessTotals) -> list[str]:
    """Returns the lines of the report at exit."""
    # Where no patched method was timed, the engines' own counters stand in.
    calls = int(total.watched_calls or total.calls)
    lines = _usage_lines(total, calls) if calls else _no_usage_lines(total)
    lines += _window_lines(total)
    if any(getattr(total, name) for name in _TROUBLE_FIELDS):
        lines.append(_fields(total, _TROUBLE_FIELDS))
    return lines


def _no_usage_lines(total: ProcessTotals) -> list[str]:
    if _has_trimmed(total):
        lines = ["this app never tokenizes, so it has no tokens to reuse."]
    else:
        lines = ["this app never tokenizes, so it gains nothing from tokseam."]
    loaded = [name.partition(".")[0] for name in _UNWATCHED_MODULES if name in sys.modules]
    if _has_trimmed(total) and "tokseam" in loaded:
        loaded.remove("tokseam")  # The window loads that module itself.
    if loaded:
        lines.append(f"direct calls to {', '.join(loaded)} would not show in this report.")
    return lines


def _usage_lines(total: ProcessTotals, calls: int) -> list[str]:
    """Returns the lines on how much time tokenizing took, and how much text was reused."""
    seconds = total.watched_seconds or total.seconds
    cpu_seconds = _cpu_seconds(total)
    cpu_share = min(seconds / cpu_seconds, 1)
    reused = int(total.chars_reused)
    chars = int(total.chars_reused + total.chars_encoded)
    lines = [
        f"tokenizing took {cpu_share:.1%} of the CPU time "
        f"({seconds:.2f} s of {cpu_seconds:.2f} s), in {_amount(calls, 'call')}.",
        f"reused {reused / max(chars, 1):.1%} of the text ({reused:,} of {chars:,} characters).",
    ]
    if not chars:
        lines.append("no text reached a tokenizer that tokseam serves, as when a provider counts.")
    return lines


def _has_trimmed(total: ProcessTotals) -> bool:
    return bool(total.window_calls or total.window_fallbacks)


def _window_lines(total: ProcessTotals) -> list[str]:
    """Returns the lines on what the stable window did, or none if the app does not use it."""
    lines = []
    if installation.window_step is not None and not _has_trimmed(total):
        lines.append(
            "the stable window did nothing, as the app called neither "
            'trim_messages(strategy="last") nor ChatMemoryBuffer.get.'
        )
    if total.window_calls:
        moves = _amount(total.window_moves, "time")
        lines.append(f"the window moved {moves} in {_amount(total.window_calls, 'call')}.")
        lines.append(f"on average a call left out {_left_out(total)}.")
    if total.window_fallbacks:
        calls = _amount(total.window_fallbacks, "call")
        lines.append(f"the window could not serve {calls}, which were trimmed as without tokseam.")
    return lines


def _left_out(total: ProcessTotals) -> str:
    """Returns a phrase such as "12.5 messages and 3.0 tool results"."""
    calls = total.window_calls
    parts = [f"{total.messages_left_out / calls:,.1f} messages"]
    if total.results_cleared:
        parts.append(f"{total.results_cleared / calls:,.1f} tool results")
    if total.thinking_left_out:
        parts.append(f"the thinking of {total.thinking_left_out / calls:,.1f} replies")
    return " and ".join(parts)


def _amount(number: float, noun: str) -> str:
    """Returns a phrase such as "1 call" or "1,200 calls"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,.0f} {noun}s"


def _cpu_seconds(total: ProcessTotals) -> float:
    """Returns the whole app's CPU time, as the larger of two figures that can each fall short.

    The system counts only the children that have been waited for, and a meter only up to its
    process's last call.
    """
    times = os.times()
    by_system = time.process_time() + times.children_user + times.children_system
    return max(by_system, total.process_seconds)


def _fields(total: ProcessTotals, names: tuple[str, ...]) -> str:
    """Returns a line such as "calls=12 seconds=0.034"."""
    pairs = []
    for name in names:
        digits = 3 if name == "seconds" else 0
        pairs.append(f"{name}={getattr(total, name):.{digits}f}")
    return " ".join(pairs)
