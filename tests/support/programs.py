"""Runs a program in a process of its own, from the checkout."""

import os
import subprocess
import sys

from tests.support.cache import ROOT

UNDER_TOKSEAM = ("-m", "tokseam", "run")


def python(code, *arguments, launcher=(), cwd=ROOT, timeout=200, **environment):
    """What the program prints. It must succeed."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    done = subprocess.run(
        [sys.executable, *launcher, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=timeout,
        env={**os.environ, "PYTHONPATH": path, **environment},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
