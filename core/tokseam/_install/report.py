"""What `tokseam run --report` and `--report-every` print, summed over the app's processes."""

import _thread
import atexit
import os
import shutil
import sys
import time
from contextlib import suppress

from tokseam._monitor.meter import STATS_FIELDS, Meter, ProcessTotals

_UNSEEN = ("tokenizers", "sentencepiece", "tokseam._tokenizer")
_TROUBLE = ("mismatches", "store_errors", "patches_skipped")


def start(meter: Meter, *, at_exit: bool, every: float | None) -> None:
    """Report from this process, which is the app's first."""
    pid = os.getpid()
    atexit.register(lambda: _finish(meter, prints=at_exit) if os.getpid() == pid else None)
    if every:
        # Unknown to `threading`, so an app that counts or joins its threads never meets it.
        _thread.start_new_thread(_keep_printing, (meter, every))


def _keep_printing(meter: Meter, seconds: float) -> None:
    while True:
        time.sleep(seconds)
        if os.path.isdir(meter.folder):
            say([_fields(_summed(meter.readings()), STATS_FIELDS)])


def finish_early(meter: Meter, program: str, *, prints: bool) -> None:
    """End the report just before an exec, after which none of our code will run."""
    total = _collected(meter)
    if prints:
        lines = _summary(total) if total.watched_calls or total.calls else []
        say([*lines, f"this report ends here, as the process becomes {program}."])


def _finish(meter: Meter, *, prints: bool) -> None:
    total = _collected(meter)
    if prints:
        with suppress(Exception):  # The app may have closed it, or put anything in its place.
            sys.stdout.flush()
        say(_summary(total))


def _collected(meter: Meter) -> ProcessTotals:
    """The totals of all processes. Their folder is removed."""
    total = _summed(meter.readings())
    shutil.rmtree(meter.folder, ignore_errors=True)
    return total


def _summed(readings: list[ProcessTotals]) -> ProcessTotals:
    return ProcessTotals(*map(sum, zip(*readings, strict=True)))._replace(
        bytes_held=sum(each.bytes_held for each in readings if _is_running(int(each.pid))),
        patches_applied=max(each.patches_applied for each in readings),
        patches_skipped=max(each.patches_skipped for each in readings),
    )


def _is_running(pid: int) -> bool:
    try:
        if os.name == "posix":  # Elsewhere, signal 0 is no harmless question.
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _summary(total: ProcessTotals) -> list[str]:
    calls = int(total.watched_calls or total.calls)
    if not calls:
        lines = ["this app never tokenizes, so it gains nothing from tokseam."]
        if loaded := [name.partition(".")[0] for name in _UNSEEN if name in sys.modules]:
            lines.append(f"direct calls to {', '.join(loaded)} would not show in this report.")
    else:
        times, seconds = os.times(), total.watched_seconds or total.seconds
        cpu = time.process_time() + times.children_user + times.children_system
        cpu = max(cpu, total.process_seconds)
        reused, chars = int(total.chars_reused), int(total.chars_reused + total.chars_encoded)
        lines = [
            f"tokenizing took {min(seconds / cpu, 1):.1%} of the CPU time "
            f"({seconds:.2f} s of {cpu:.2f} s), in {calls:,} call{'s' * (calls != 1)}.",
            f"reused {reused / max(chars, 1):.1%} of the text "
            f"({reused:,} of {chars:,} characters).",
        ]
        if not chars:
            lines.append(
                "no text reached a tokenizer that tokseam serves, as when a provider counts."
            )
    if any(getattr(total, name) for name in _TROUBLE):
        lines.append(_fields(total, _TROUBLE))
    return lines


def _fields(total: ProcessTotals, names: tuple[str, ...]) -> str:
    digits = {name: 3 if name == "seconds" else 0 for name in names}
    return " ".join(f"{name}={getattr(total, name):.{digits[name]}f}" for name in names)


def say(lines: list[str]) -> None:
    """Write lines to standard error, each under our name."""
    # Not through a buffer, whose lock a fork could copy while this thread holds it.
    with suppress(OSError):
        os.write(2, "".join(f"tokseam: {line}\n" for line in lines).encode(errors="replace"))
