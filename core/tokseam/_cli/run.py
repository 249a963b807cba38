"""`tokseam run`: becomes the real `python`, with a start-up module that calls `install`.

Imitating the interpreter with runpy would differ in tracebacks, `__main__` and exit, and would
not reach the worker processes that servers and test runners start.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from tokseam._dropins.options import Options
from tokseam._dropins.process import integrations

_VARIABLE = "TOKSEAM_RUN"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_VALUED = ("--store", "--engine")


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    ours, command = _divide(list(arguments))
    given = parser.parse_args(ours)
    if not command:
        parser.error("name a script, or -m and a module")
    if flag := _isolating(command):
        parser.error(f"python's {flag} would keep tokseam from loading; call tokseam.install()")
    options = Options.of(given.store, given.engine)
    options.check_store()
    settings = {
        "options": options,
        "modules": integrations(),
        "report": tempfile.mkdtemp(prefix="tokseam-report-") if given.report else None,
        "first": True,
    }
    path = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, _VARIABLE: json.dumps(settings)}
    argv = [sys.executable, *command]
    if os.name == "nt":  # Its exec would return to the shell at once.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(argv, env=environment)
    sys.stdout.flush()
    os.execve(sys.executable, argv, environment)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokseam run",
        usage="%(prog)s [--store DIR] [--engine fast] [--report] (app.py | -m module) [ARGS ...]",
        description="Run a Python app with its tokenizers accelerated. What follows these options "
        "is passed to python as it stands.",
        allow_abbrev=False,
    )
    parser.add_argument("--store", metavar="DIR", help="a folder or redis:// URL to resume from")
    parser.add_argument(
        "--engine",
        choices=["reference", "fast"],
        default="reference",
        help="what encodes new text (default: the app's own tokenizer)",
    )
    parser.add_argument(
        "--report", action="store_true", help="print the time spent and the text reused, at exit"
    )
    return parser


def _divide(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and python's command line."""
    at = 0
    while at < len(arguments) and (arguments[at].startswith("--") or arguments[at] == "-h"):
        if arguments[at] == "--":
            return arguments[:at], arguments[at + 1 :]
        at += 2 if arguments[at] in _VALUED else 1
    return arguments[:at], arguments[at:]


def _isolating(command: list[str]) -> str | None:
    """The option, if any, under which python ignores PYTHONPATH or its start-up module."""
    words = iter(command)
    for word in words:
        flags = re.match(r"-([^cmWX]*)([cmWX]?)(.*)", word)
        if flags is None or word in ("-", "--"):
            break
        if found := re.search("[EIS]", flags[1]):
            return f"-{found[0]}"
        if flags[2] in ("c", "m"):
            break
        if flags[2] and not flags[3]:
            next(words, None)
    return None
