"""CPU time per turn of unchanged apps, under `python` and under `tokseam run`.

    python -m benchmarks.unchanged_apps [WORD ...]     # only the apps whose names hold a word

The two processes take their turns alternately, so that both meet the same machine.
"""

import json
import subprocess
import sys
from contextlib import ExitStack

from benchmarks.harness import median_ms, table

TURNS = 6  # The first is left out: it meets the history, and loads what the frameworks put off.
NEVER_SLOWER = 1 / 1.05
TARGETS = {
    "li_chat buffer 80000": 12,
    "li_agent default": 6,
    "li_agent memory": 2,
    "lc_agent trim": 4,
    "lc_agent edit": 6,
    "lc_chat_hf": 8,
    "lc_trim": 8,
    "hf_template": 8,
    "haystack_count": 2,
    "litellm_trim": 2,
    "li_split token": 1.3,
    "lc_split": 1.3,
    "li_split sentence": NEVER_SLOWER,
    "lc_agent plain": NEVER_SLOWER,
}


def compare(app: str) -> tuple[float, float]:
    """The median milliseconds of a turn, stock and accelerated."""
    seconds: tuple[list[float], list[float]] = [], []
    with ExitStack() as stack:
        runs = []
        for launcher in ([], ["-m", "tokseam", "run"]):
            command = [sys.executable, *launcher, "-m", "benchmarks.apps", *app.split()]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            runs.append(stack.enter_context(subprocess.Popen(command, text=True, **pipes)))
        if [run.stdout.readline() for run in runs] != ["ready\n"] * 2:
            raise SystemExit(f"{app} did not start.")
        for turn in range(TURNS * (3 if TARGETS[app] < 1 else 1)):
            digests = set()
            for run, times in zip(runs, seconds, strict=True):
                print(turn, file=run.stdin, flush=True)
                result = json.loads(run.stdout.readline())
                times.append(result["seconds"])
                digests.add(result["digest"])
            if len(digests) > 1:
                raise SystemExit(f"{app} behaved differently under tokseam run, in turn {turn}.")
    return median_ms(seconds[0][1:]), median_ms(seconds[1][1:])


def main(words: list[str]) -> None:
    def row(app: str) -> list[object]:
        stock, ours = compare(app)
        print(f"{app}: {stock:.0f} ms, then {ours:.0f} ms", file=sys.stderr)
        met = "yes" if stock / ours >= TARGETS[app] else "NO"
        return [app, stock, ours, stock / ours, float(TARGETS[app]), met]

    apps = [app for app in TARGETS if not words or any(word in app for word in words)]
    header = ["App", "Stock, ms", "tokseam run, ms", "Faster by", "Target", "Met"]
    table("CPU per turn, with the same digest as stock", header, map(row, apps))


if __name__ == "__main__":
    main(sys.argv[1:])
