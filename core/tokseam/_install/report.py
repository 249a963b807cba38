"""Prints the reports of `tokseam run --report`, `--report-every` and `--prompts`.

Each of the app's processes keeps its totals in a file, through its `Meter`. The app's first process
adds those up and prints them, so that an app with workers gets one report.
"""

import _thread
import atexit
import os
import shutil
import sys
import threading
import time
from contextlib import suppress
from typing import Protocol

from tokseam._install.installation import installation
from tokseam._monitor.meter import STATS_FIELDS, Meter, ProcessTotals

# An app can tokenize through these modules without passing any patch of ours.
_UNWATCHED_MODULES = ("tokenizers", "sentencepiece", "tokseam._tokenizer")
# The summary names these fields only if one of them is not zero.
_TROUBLE_FIELDS = ("mismatches", "store_errors", "patches_skipped")
# A smaller saving is within the error of the estimate, and is not claimed.
_MIN_SAVED_SECONDS = 0.1


class PublishPrompts(Protocol):
    """Prints the prompt report, which is made in a layer above this one."""

    def __call__(self, *, even_if_empty: bool) -> None: ...


class Reporter:
    """Prints the reports of the whole app, from the process that makes it.

    Args:
        folder: Where the app's processes keep their files. It is removed when the report ends.
        meter: None if the tokenizers are not timed.
        has_summary: Whether to print the meter's summary at the end.
        publish_prompts: None if there is no prompt report.
    """

    def __init__(
        self,
        folder: str,
        meter: Meter | None,
        *,
        has_summary: bool,
        publish_prompts: PublishPrompts | None,
    ) -> None:
        self._folder = folder
        self._meter = meter
        self._has_summary = has_summary
        self._publish_prompts = publish_prompts
        self._pid = os.getpid()
        # A periodic report must not read a half-removed folder, and then replace the final one.
        self._lock = threading.RLock()

    def start(self, every: float | None) -> None:
        """Reports at exit, and `every` so many seconds until then."""
        atexit.register(self._finish)
        if every:
            # `threading` does not know this thread, so an app that counts or joins its own is safe.
            _thread.start_new_thread(self._keep_printing, (every,))

    def finish_early(self, program: str) -> None:
        """Ends the report just before an exec, after which none of our code will run."""
        self._end(even_if_empty=False)
        if self._has_summary or self._publish_prompts:
            say([f"this report ends here, as the process becomes {program}."])

    def _finish(self) -> None:
        if os.getpid() != self._pid:  # A forked child inherits the exit handlers.
            return
        if self._has_summary or self._publish_prompts:
            # The app's own output should come first.
            with suppress(Exception):  # The app may have closed it, or put anything in its place.
                sys.stdout.flush()
        self._end(even_if_empty=True)

    def _end(self, *, even_if_empty: bool) -> None:
        """Prints the final reports, and removes the folder.

        A launcher that has done no work says nothing about the app that it becomes. So at an exec,
        `even_if_empty` is false.
        """
        with self._lock:
            if self._meter and self._has_summary:
                total = _summed(self._meter.all_totals())
                has_worked = total.watched_calls or total.calls or _has_trimmed(total)
                if has_worked or even_if_empty:
                    say(_summary(total, suggests_prompts=self._publish_prompts is None))
            if self._publish_prompts:
                self._publish_prompts(even_if_empty=even_if_empty)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _keep_printing(self, seconds: float) -> None:
        while True:
            time.sleep(seconds)
            with self._lock:
                if not os.path.isdir(self._folder):  # It is gone once the report has ended.
                    continue
                if self._meter:
                    say([_fields(_summed(self._meter.all_totals()), STATS_FIELDS)])
                if self._publish_prompts:
                    self._publish_prompts(even_if_empty=True)


def say(lines: list[str]) -> None:
    """Writes lines to standard error, each under our name."""
    write_to_stderr("".join(f"tokseam: {line}\n" for line in lines))


def write_to_stderr(text: str) -> None:
    """Writes round the buffer of `sys.stderr`, whose lock a fork could copy while we hold it."""
    unwritten = text.encode(errors="replace")
    with suppress(OSError):
        while unwritten:
            unwritten = unwritten[os.write(2, unwritten) :]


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


def _summary(total: ProcessTotals, *, suggests_prompts: bool) -> list[str]:
    """Returns the lines of the report at exit."""
    # Where no patched method was timed, the engines' own counters stand in.
    calls = int(total.watched_calls or total.calls)
    if calls:
        lines = _usage_lines(total, calls)
    else:
        lines = _no_usage_lines(total, suggests_prompts=suggests_prompts)
    lines += _window_lines(total)
    if any(getattr(total, name) for name in _TROUBLE_FIELDS):
        lines.append(_fields(total, _TROUBLE_FIELDS))
    return lines


def _no_usage_lines(total: ProcessTotals, *, suggests_prompts: bool) -> list[str]:
    if hasattr(sys, "last_value"):  # Python sets this as it prints an uncaught exception.
        return ["the app ended with an error before it tokenized anything."]
    lines = ["this app never tokenizes, so it has no tokens to reuse."]
    if suggests_prompts:
        lines.append("run it with --prompts to see whether it misses its provider's prompt cache.")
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
    time_line = (
        f"tokenizing took {cpu_share:.1%} of the CPU time "
        f"({seconds:.2f} s of {cpu_seconds:.2f} s), in {_amount(calls, 'call')}."
    )
    reuse_line = (
        f"reused {reused / max(chars, 1):.1%} of the text ({reused:,} of {chars:,} characters)."
    )
    saved = _saved_seconds(total)
    if saved >= _MIN_SAVED_SECONDS:
        saving_line = (
            f"saved an estimated {saved:.1f} s of CPU time: "
            f"the app took {cpu_seconds:.1f} s instead of about {cpu_seconds + saved:.1f} s."
        )
        return [saving_line, reuse_line, f"the remaining {time_line}"]

    lines = [time_line, reuse_line]
    if not chars:
        lines.append("no text reached a tokenizer that tokseam serves, as when a provider counts.")
    return lines


def _saved_seconds(total: ProcessTotals) -> float:
    """Estimates the CPU time saved: what all the text costs at the stock rate, less what we took.

    Our time is the engines' own, as the timed calls may also load a vocabulary, which the app
    would have done anyway. The engines read the wall's clock, so the timed calls set a limit.
    """
    if not total.sampled_chars or not total.chars_reused:
        return 0.0
    seconds_per_char = total.sampled_seconds / total.sampled_chars
    stock_seconds = (total.chars_reused + total.chars_encoded) * seconds_per_char
    our_seconds = min(total.seconds, total.watched_seconds or total.seconds)
    return stock_seconds - our_seconds - total.sampled_seconds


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
