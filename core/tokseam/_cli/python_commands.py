"""Tells from a command and its environment whether a Python that it starts will load tokseam.

Python runs the first `sitecustomize` on its path. So tokseam is loaded if its start-up folder leads
`PYTHONPATH`, `TOKSEAM_RUN` is set, and no flag makes Python ignore either.
"""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

RUN_VARIABLE = "TOKSEAM_RUN"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_PYTHON = r"python[\d.]*t?(\.exe)?"  # As in python3.13t, the free-threaded build.
# Launchers' scripts are shorter than this, and it bounds what is read of a compiled program.
_MAX_SCRIPT_BYTES = 2**16
# This matches `env -i`, and any use of PYTHONPATH but reading it or adding to its end.
_CHANGES_PATH = r"""(?<![\w${])PYTHONPATH\b(?!="?\$\{?PYTHONPATH)|\benv +(-i?|--ignore-env\S*) """
# Python's short options can share a word, as in `-uIc`. Only these four take a value, which is the
# rest of the word or else the next word.
_SHORT_OPTIONS = r"-(?P<switches>[^cmWX]*)(?P<valued>[cmWX]?)(?P<value>.*)"
_SHELL_WORD = r"""[^\s"';&|()]+"""


def with_startup_first(python_path: str | None) -> str:
    """Returns a value of `PYTHONPATH` with our start-up folder moved or added to its front."""
    entries = python_path.split(os.pathsep) if python_path else []
    return os.pathsep.join([_STARTUP, *(entry for entry in entries if entry != _STARTUP)])


def script_of(program: str) -> str:
    """Returns the program's text after `#!` if it is such a script, and otherwise nothing."""
    head = _head_of(program)
    if not head.startswith("#!"):
        return ""
    return head.removeprefix("#!")


def python_arguments(program: str, arguments: Sequence[str], script: str) -> Sequence[str] | None:
    """Returns what Python is given, by the command or a script's first line. None if no Python.

    >>> python_arguments("python3", ["-u", "app.py"], "")
    ['-u', 'app.py']
    >>> python_arguments("serve", ["--port", "80"], "/usr/bin/python3 -E")
    ['-E']
    """
    if _is_python(program):
        return arguments
    words = script.partition("\n")[0].split()
    for index, word in enumerate(words):
        if _is_python(word):
            return words[index + 1 :]
    return None


def isolating_flag(arguments: Sequence[str]) -> str | None:
    """Returns the option, if any, under which Python ignores PYTHONPATH or its start-up module.

    Python's own options end at the script, or at `-c` or `-m`. Later ones are the app's.

    >>> isolating_flag(["-W", "error", "-uI", "app.py"])
    '-I'
    >>> isolating_flag(["-m", "app", "-I"]) is None
    True
    """
    words = iter(arguments)
    for word in words:
        options = re.match(_SHORT_OPTIONS, word)
        if options is None or word.startswith("--") or word == "-":
            return None
        for switch in options["switches"]:
            if switch in "EIS":
                return f"-{switch}"
        if options["valued"] in ("c", "m"):
            return None
        if options["valued"] and not options["value"]:
            next(words, None)  # That word is the option's value.
    return None


def launcher_warning(command: Sequence[str], script: str) -> str | None:
    """Returns a warning if a command that is no Python, or its script, seems to keep tokseam out.

    Nothing of ours runs inside a shell, so its text is all that there is to go by.
    """
    named_scripts = [_head_of(name) for name in command[1:] if name.endswith(".sh")]
    text = " ".join([*command, script, *named_scripts])
    words = re.findall(_SHELL_WORD, text)
    for index, word in enumerate(words):
        if not _is_python(word):
            continue
        flag = isolating_flag(words[index + 1 :])
        if flag:
            return (
                f"{command[0]} seems to run python with {flag}, which keeps tokseam from loading. "
                "If so, drop that flag or call tokseam.install()."
            )
    if re.search(_CHANGES_PATH, text):
        return (
            f"{command[0]} changes PYTHONPATH, which may keep tokseam from loading. "
            "If so, put `tokseam run` just before that python, or call tokseam.install()."
        )
    return None


def _head_of(path: str) -> str:
    """Returns the start of a plain file, or nothing. Reading a pipe would use up its content."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_MAX_SCRIPT_BYTES).decode(errors="replace")
    return ""


def _is_python(program: str) -> bool:
    return program == sys.executable or bool(re.fullmatch(_PYTHON, os.path.basename(program)))
