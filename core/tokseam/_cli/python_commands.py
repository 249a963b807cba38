"""Tells from a command and its environment whether a Python that it starts will load tokseam.

Python runs the first `sitecustomize` on its path. So tokseam is loaded if its start-up folder leads
`PYTHONPATH`, `TOKSEAM_RUN` is set, and no flag makes Python ignore either.
"""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

VARIABLE = "TOKSEAM_RUN"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_PYTHON = r"python[\d.]*t?(\.exe)?"
_SCRIPT_BYTES = 2**16
# Any use of the variable but reading it or adding to its end, and `env -i`.
_CHANGES_PATH = r"""(?<![\w${])PYTHONPATH\b(?!="?\$\{?PYTHONPATH)|\benv +(-i?|--ignore-env\S*) """


def with_startup_first(python_path: str | None) -> str:
    """A value of `PYTHONPATH`, with our start-up folder moved or added to its front."""
    entries = python_path.split(os.pathsep) if python_path else []
    return os.pathsep.join([_STARTUP, *(entry for entry in entries if entry != _STARTUP)])


def script_of(program: str) -> str:
    """The program's text after `#!`, if it is such a script, and otherwise nothing."""
    head = _head_of(program)
    return head[2:] if head.startswith("#!") else ""


def python_arguments(program: str, arguments: Sequence[str], script: str) -> Sequence[str] | None:
    """What Python will be given, by the command or by a script's first line. None if no Python."""
    if _is_python(program):
        return arguments
    words = script.partition("\n")[0].split()
    return next((words[at + 1 :] for at, word in enumerate(words) if _is_python(word)), None)


def isolating_flag(arguments: Sequence[str]) -> str | None:
    """The option, if any, under which python ignores PYTHONPATH or its start-up module."""
    words = iter(arguments)
    for word in words:
        flags = re.match(r"-([^cmWX]*)([cmWX]?)(.*)", word)
        if flags is None or word.startswith("--") or word == "-":
            break
        if found := re.search("[EIS]", flags[1]):
            return f"-{found[0]}"
        if flags[2] in ("c", "m"):
            break
        if flags[2] and not flags[3]:
            next(words, None)
    return None


def launcher_warning(command: Sequence[str], script: str) -> str | None:
    """A warning if a command that is not Python's, or its script, seems to keep tokseam out.

    Nothing of ours runs inside a shell, so its text is all that there is to go by.
    """
    scripts = [_head_of(name) for name in command[1:] if name.endswith(".sh")]
    text = " ".join([*command, script, *scripts])
    words = re.findall(r"""[^\s"';&|()]+""", text)
    advice = "If so, put `tokseam run` just before that python, or call tokseam.install()."
    for at, word in enumerate(words):
        flag = isolating_flag(words[at + 1 :]) if _is_python(word) else None
        if flag:
            return (
                f"{command[0]} seems to run python with {flag}, which keeps tokseam from loading. "
                "If so, drop that flag or call tokseam.install()."
            )
    if re.search(_CHANGES_PATH, text):
        return f"{command[0]} changes PYTHONPATH, which may keep tokseam from loading. {advice}"
    return None


def _head_of(path: str) -> str:
    """The beginning of a plain file, or nothing. Reading a pipe would take its content away."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_SCRIPT_BYTES).decode(errors="replace")
    return ""


def _is_python(program: str) -> bool:
    return program == sys.executable or bool(re.fullmatch(_PYTHON, os.path.basename(program)))
