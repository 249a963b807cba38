"""`tokseam run`: becomes the real `python` or command, with a start-up module that calls `install`.

Imitating the interpreter with runpy would differ in tracebacks, `__main__` and exit, and would
not reach the worker processes that servers and test runners start.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from typing import get_args

from tokseam._cli import files, plan, python_commands
from tokseam._errors import InvalidInput
from tokseam._install.plugins import integrations
from tokseam._options import EngineName, Options, cache_limit

_VALUED = ("--store", "--engine", "--verify", "--memory-limit", "--preload", "--report-every")


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    ours, command = _divide(list(arguments))
    given = parser.parse_args(ours)
    if not command:
        parser.error("name a script, a command, or -m and a module")
    program = _program(command[0])
    argv = [program, *command[1:]] if program else [sys.executable, *command]
    script = python_commands.script_of(argv[0])
    for_python = python_commands.python_arguments(argv[0], argv[1:], script)
    if flag := python_commands.isolating_flag(for_python or ()):
        parser.error(f"python's {flag} would keep tokseam from loading; call tokseam.install()")
    if given.report_every is not None and not 0 < given.report_every < 1e9:
        parser.error("--report-every takes a positive number of seconds")
    path = python_commands.with_startup_first(os.environ.get("PYTHONPATH"))
    environment = {
        **os.environ,
        "PYTHONPATH": path,
        python_commands.VARIABLE: json.dumps(_plan(given)),
    }
    doubt = python_commands.launcher_warning(command, script) if for_python is None else None
    if doubt:
        print(f"tokseam: {doubt}", file=sys.stderr, flush=True)
    if os.name == "nt":  # Its exec would return to the shell at once.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(argv, env=environment)
    sys.stdout.flush()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a command inherits that.
    try:
        os.execve(argv[0], argv, environment)
    except OSError as error:
        raise InvalidInput(f"{argv[0]} cannot be run: {error.strerror}.") from error


def _program(word: str) -> str | None:
    """The command that the word names, unless python would take it as a flag or a script."""
    if word.startswith("-") or any(map(os.path.isfile, (word, os.path.join(word, "__main__.py")))):
        return None
    return shutil.which(word) or shutil.which(word, path=sysconfig.get_path("scripts"))


def _plan(given: argparse.Namespace) -> plan.RunPlan:
    """Whatever would fail in the middle of the app fails here."""
    options = Options.of(given.store, given.engine, given.verify, given.memory_limit)
    if options.store and os.path.isdir(options.store):
        cache_limit()  # Nothing else keeps a folder from opening, which would slow every start.
    elif options.store:
        from tokseam._stores import open_store

        open_store(options.store).close()
    preload_files = list(map(os.path.abspath, given.preload))
    for name in preload_files:
        if os.path.exists(name) and not os.path.isfile(name):
            raise InvalidInput(f"{name}: --preload takes a plain file, which each process reads.")
        files.read_text(name)
    has_meter = given.report or given.report_every
    return plan.RunPlan(
        options,
        preload_files,
        integrations(),
        given.report,
        given.report_every,
        temporary_folder=tempfile.gettempdir() if has_meter else None,
        reporter_pid=None,
        meter_folder=None,
        first_pid=os.getpid(),
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokseam run",
        usage="%(prog)s [OPTIONS] (app.py | -m module | command) [ARGS ...]",
        description="Run a Python app with its tokenizers accelerated. What follows these options "
        "is passed to python as it stands, or run as typed if it is a command on PATH.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--store",
        metavar="DIR",
        default=os.environ.get("TOKSEAM_STORE") or None,
        help="a folder or redis:// URL to resume from (default: $TOKSEAM_STORE)",
    )
    add(
        "--engine",
        choices=get_args(EngineName),
        default="reference",
        help="what encodes new text (default: the app's own tokenizer)",
    )
    add("--verify", metavar="SHARE", type=float, default=0.0, help="check this share of the calls")
    add("--memory-limit", metavar="BYTES", type=int, help="for all that each process caches")
    add(
        "--preload",
        metavar="FILE",
        action="append",
        default=[],
        help="a text, such as a system prompt, never to evict; repeatable",
    )
    add("--report", action="store_true", help="print the time spent and the text reused, at exit")
    add("--report-every", metavar="SECONDS", type=float, help="print the totals so often")
    return parser


def _divide(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and python's command line."""
    at = 0
    while at < len(arguments) and (arguments[at].startswith("--") or arguments[at] == "-h"):
        if arguments[at] == "--":
            return arguments[:at], arguments[at + 1 :]
        at += 2 if arguments[at] in _VALUED else 1
    return arguments[:at], arguments[at:]
