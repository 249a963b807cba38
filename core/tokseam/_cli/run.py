"""`tokseam run` becomes the real `python` or command, with a start-up module that calls `install`.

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
from tokseam._options import EngineName, Options, cache_limit, check_window_step

# Those of `_parser`'s options whose value is the next word, which must not be taken for the app.
_OPTIONS_WITH_VALUE = (
    "--store",
    "--engine",
    "--verify",
    "--memory-limit",
    "--preload",
    "--window-step",
    "--report-every",
    "--prompts-file",
)
# This is about 30 years. `time.sleep` would overflow on ten times as much, or on "inf".
_MAX_REPORT_SECONDS = 1e9


def main(arguments: Sequence[str]) -> int:
    """Starts the app. This returns only on Windows, with the app's exit status."""
    parser = _parser()
    ours, command = _divide(list(arguments))
    given = parser.parse_args(ours)
    if not command:
        parser.error("name a script, a command, or -m and a module")

    argv = _argv_of(command)
    if argv is None:
        parser.error(f"{command[0]!r} is neither a command on PATH nor a script")
    script = python_commands.script_of(argv[0])
    python_arguments = python_commands.python_arguments(argv[0], argv[1:], script)
    flag = python_commands.isolating_flag(python_arguments or ())
    if flag:
        parser.error(f"python's {flag} would keep tokseam from loading; call tokseam.install()")
    if given.report_every is not None and not 0 < given.report_every < _MAX_REPORT_SECONDS:
        parser.error("--report-every takes a positive number of seconds")
    if given.prompts_file is not None:
        given.prompts = True
    if given.show_text and not given.prompts:
        parser.error("--show-text needs --prompts or --prompts-file")

    environment = {
        **os.environ,
        "PYTHONPATH": python_commands.with_startup_first(os.environ.get("PYTHONPATH")),
        python_commands.RUN_VARIABLE: json.dumps(_checked_plan(given)),
    }
    if python_arguments is None:
        warning = python_commands.launcher_warning(command, script)
        if warning:
            print(f"tokseam: {warning}", file=sys.stderr, flush=True)
    return _become(argv, environment)


def _become(argv: list[str], environment: dict[str, str]) -> int:
    """Replaces this process by the app, which so gets its signals and sets its exit status."""
    if os.name == "nt":
        # Windows' exec would return to the shell at once. So we wait, and leave Ctrl-C to the app.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(argv, env=environment)
    sys.stdout.flush()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a command inherits that.
    try:
        os.execve(argv[0], argv, environment)
    except OSError as error:
        raise InvalidInput(f"{argv[0]} cannot be run: {error.strerror}.") from error


def _argv_of(command: list[str]) -> list[str] | None:
    """Returns what to run: the program that the first word names, or else this Python.

    It returns None for a word that names nothing. A missing `app.py` is left to Python to report.
    """
    word = command[0]
    is_script = os.path.isfile(word) or os.path.isfile(os.path.join(word, "__main__.py"))
    if not word.startswith("-") and not is_script:
        # Our own environment's scripts count too, even if it is not activated.
        program = shutil.which(word) or shutil.which(word, path=sysconfig.get_path("scripts"))
        if program:
            return [program, *command[1:]]
        if not os.path.exists(word) and not word.endswith(".py"):
            return None
    return [sys.executable, *command]


def _checked_plan(given: argparse.Namespace) -> plan.RunPlan:
    """Returns the plan for the app. Whatever would fail in the middle of the app fails here."""
    options = Options.of(given.store, given.engine, given.verify, given.memory_limit)
    if options.store:
        _check_store(options.store)
    preload_files = list(map(os.path.abspath, given.preload))  # The app may change directory.
    for name in preload_files:
        if os.path.exists(name) and not os.path.isfile(name):
            raise InvalidInput(f"{name}: --preload takes a plain file, which each process reads.")
        files.read_text(name)
    window_setting = given.stable_window
    if given.window_step is not None:
        window_setting = given.window_step
    prompts_file = None
    if given.prompts_file is not None:
        from tokseam._cli import prompt_output

        prompts_file = prompt_output.checked_path(given.prompts_file)
    has_report = given.report or given.report_every or given.prompts
    return plan.RunPlan(
        options,
        preload_files,
        integrations(),
        check_window_step(window_setting, "--window-step"),
        given.report,
        given.report_every,
        given.prompts,
        prompts_file,
        given.show_text,
        temporary_folder=tempfile.gettempdir() if has_report else None,
        reporter_pid=None,
        meter_folder=None,
        first_pid=os.getpid(),
    )


def _check_store(location: str) -> None:
    if os.path.isdir(location):
        # Opening it would slow every start, and only a bad limit can keep a folder from opening.
        cache_limit()
        return
    from tokseam._stores import open_store

    open_store(location).close()


def _parser() -> argparse.ArgumentParser:
    """Returns the parser of our own options. It never sees the app's: `_divide` keeps those."""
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
    add(
        "--stable-window",
        action="store_true",
        help="make trim_messages and ChatMemoryBuffer drop history a step at a time, so that the "
        "provider's prompt cache lasts; this changes what is sent",
    )
    add(
        "--window-step",
        metavar="SHARE",
        type=float,
        help="the share of the budget to drop at a time (default: 0.25); implies --stable-window",
    )
    add("--report", action="store_true", help="print the time saved and the text reused, at exit")
    add("--report-every", metavar="SECONDS", type=float, help="print the totals so often")
    add(
        "--prompts",
        action="store_true",
        help="print where the app's requests miss the provider's prompt cache, at exit",
    )
    add("--prompts-file", metavar="FILE", help="write that report as JSON too; implies --prompts")
    add(
        "--show-text",
        action="store_true",
        help="let that report quote the prompts around each difference",
    )
    return parser


def _divide(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Returns our own options, and the app's command line that follows them.

    >>> _divide(["--verify", "0.1", "--report", "-m", "app", "--verify"])
    (['--verify', '0.1', '--report'], ['-m', 'app', '--verify'])
    """
    index = 0
    while index < len(arguments):
        word = arguments[index]
        if word == "--":
            return arguments[:index], arguments[index + 1 :]
        if not word.startswith("--") and word != "-h":
            break
        index += 2 if word in _OPTIONS_WITH_VALUE else 1
    return arguments[:index], arguments[index:]
