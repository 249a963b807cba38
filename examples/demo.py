"""Runs agent.py as it is, and then under each of the README's three commands.

It checks that the first two commands leave every request as it was, and sums up what was saved.
Its arguments go to agent.py, as in `python examples/demo.py --questions 20 --budget 8000`.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from stand_in import TOOL_CALLS, hosted

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = {"python": [sys.executable], "tokseam": [sys.executable, "-m", "tokseam"]}


class Run(NamedTuple):
    cpu_seconds: float
    requests: list[bytes]  # These are digests of the bodies that the stand-in received.
    tokens: int
    bill: float


def run(title: str, command: str) -> Run:
    """Prints the command and its output. Each run gets a new stand-in, whose cache is empty."""
    words = [*command.split(), "examples/agent.py", *sys.argv[1:]]
    print(f"{title}\n\n$ {' '.join(words)}", flush=True)
    with hosted.serve(calls=TOOL_CALLS) as provider:
        requests = record_requests(provider)
        result = subprocess.run(
            PROGRAMS[words[0]] + words[1:],
            cwd=ROOT,
            env=os.environ | {"STAND_IN_URL": provider.url},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    print(result.stdout, flush=True)
    used = re.search(r"The agent used ([\d.]+) s", result.stdout)
    if result.returncode or not used:
        sys.exit(result.returncode)
    tokens = sum(call.tokens for call in provider.calls)
    return Run(float(used[1]), requests, tokens, sum(call.cost for call in provider.calls))


def record_requests(provider: hosted.Provider) -> list[bytes]:
    """Keeps a digest in place of each body, since the agent downloads the records for its bill."""
    digests, answer = [], provider.answer

    def recording(path: str, body: dict) -> tuple:
        digests.append(hashlib.sha256(json.dumps(body).encode()).digest())
        return answer(path, body)

    provider.options.keep_bodies = False
    provider.answer = recording
    return digests


def main() -> None:
    print("The provider is a local stand-in for OpenAI. Its bills are in uncached input tokens.\n")
    plain = run("The app as it is.", "python")
    watched = run("1. See what repeats, and what it costs.", "tokseam run --report --prompts")
    reusing = run("2. Stop tokenizing it again.", "tokseam run")
    stable = run("3. Stop paying the model to read it again.", "tokseam run --stable-window")
    if not plain.requests == watched.requests == reusing.requests:
        sys.exit("The app sent other requests under tokseam. Please report this.")
    print(f"Steps 1 and 2 sent the same {len(plain.requests)} requests as the app alone.")
    print(f"Step 2 took {reusing.cpu_seconds} s of CPU time instead of {plain.cpu_seconds} s.")
    print(
        f"Step 3 cut the stand-in's bill by {1 - stable.bill / plain.bill:.0%}, "
        f"and sent {1 - stable.tokens / plain.tokens:.0%} fewer tokens."
    )


if __name__ == "__main__":
    main()
