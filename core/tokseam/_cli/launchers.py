"""Follows an app under `tokseam run` into the programs that it starts, or says that it cannot.

A launcher such as `opentelemetry-instrument` puts a `sitecustomize` of its own first on
`PYTHONPATH`, and then starts the real app. So just before `os.exec*` or `subprocess.Popen` starts a
program, our start-up folder is put first again. It runs the launcher's module after its own work.
"""

import os
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any

from tokseam._cli import python_commands
from tokseam._hooks.stock import Method
from tokseam._install.import_hook import Patcher, PatchPoint
from tokseam._install.report import say

Environment = MutableMapping[str, str]
# Is given the program, its environment, which it may change, and whether it will load tokseam.
BeforeExec = Callable[[str, Environment, bool], None]
_Call = tuple[tuple[Any, ...], dict[str, Any]]
_SHELLS = ("env", "sh", "bash", "dash", "zsh")
_BEFORE_ENV = 9  # How many of `Popen`'s parameters lie between `args` and `env`.


def follow(before_exec: BeforeExec) -> None:
    """Watch each way of starting a program. All of `os.exec*` end in `execv` or `execve`."""

    def execv(path: Any, argv: Any, /) -> _Call:
        _prepare_exec(path, argv, os.environ, before_exec)
        return (path, argv), {}

    def execve(path: Any, argv: Any, env: Any) -> _Call:
        environment = _decoded(env)
        _prepare_exec(path, argv, environment, before_exec)
        return (path, argv, environment), {}

    for adjust in (execv, execve):
        stock = getattr(os, adjust.__name__)
        ours = _adjusting(stock, adjust)
        ours.__module__ = "os"  # Where pickle will look for it.
        setattr(os, adjust.__name__, ours)
        if stock in os.supports_fd:
            os.supports_fd.add(ours)
    wrap = partial(_adjusting, adjust=_popen)
    Patcher([PatchPoint("subprocess", "Popen.__init__", None, wrap, is_watched=False)]).start()


def keep_startup_first(environment: Environment) -> None:
    """Put our start-up folder first on the path of a program that inherits `tokseam run`."""
    if python_commands.VARIABLE in environment:
        environment["PYTHONPATH"] = python_commands.with_startup_first(
            environment.get("PYTHONPATH")
        )


def _adjusting(stock: Method, adjust: Callable[..., _Call]) -> Method:
    """`stock`, called with the arguments that `adjust` makes of the caller's."""

    @wraps(stock)
    def adjusted(*args: Any, **kwargs: Any) -> Any:
        # Arguments that we cannot read go on as they are, for `stock` to take or refuse.
        with suppress(TypeError, AttributeError, IndexError):
            args, kwargs = adjust(*args, **kwargs)
        try:
            return stock(*args, **kwargs)
        except BaseException as error:
            if error.__traceback__:  # Without this frame, the traceback is the one python prints.
                error.__traceback__ = error.__traceback__.tb_next
            raise

    return adjusted


def _prepare_exec(path: Any, argv: Any, environment: Environment, before_exec: BeforeExec) -> None:
    program = os.fsdecode(path)
    # `execvp` tries each folder on PATH in turn, and most of those calls will fail.
    if os.path.isfile(program) and os.access(program, os.X_OK):
        command = [program, *map(os.fsdecode, argv[1:])]
        keep_startup_first(environment)
        will_load = _check(
            command, python_commands.script_of(program), environment, is_launcher=True
        )
        before_exec(program, environment, will_load)


def _popen(popen: object, args: Any, *others: Any, **options: Any) -> _Call:
    is_positional = len(others) > _BEFORE_ENV
    given = others[_BEFORE_ENV] if is_positional else options.get("env")
    inherited = _decoded(os.environ if given is None else given)
    environment = dict(inherited)
    keep_startup_first(environment)
    if environment != inherited:
        if is_positional:
            others = (*others[:_BEFORE_ENV], environment, *others[_BEFORE_ENV + 1 :])
        else:
            options["env"] = environment
    if isinstance(args, str | bytes | os.PathLike | list | tuple):  # An iterator is not used up.
        command = list(map(os.fsdecode, args if isinstance(args, list | tuple) else [args]))
        if options.get("shell"):
            command.insert(0, "sh")
        _check(command, "", environment, is_launcher=os.path.basename(command[0]) in _SHELLS)
    return (popen, args, *others), options


def _check(command: list[str], script: str, environment: Environment, *, is_launcher: bool) -> bool:
    """Whether the command is a Python that will load tokseam. If one will not, that is said."""
    program = command[0]
    arguments = python_commands.python_arguments(program, command[1:], script)
    if arguments is None:
        doubt = python_commands.launcher_warning(command, script) if is_launcher else None
        if doubt:
            _say_once(doubt)
        return False
    flag = python_commands.isolating_flag(arguments)
    if flag:
        _say_once(f"not used in {program}, as it is started with python's {flag}.")
    elif python_commands.VARIABLE not in environment:
        _say_once(f"not used in {program}, as it is started without {python_commands.VARIABLE}.")
    return not flag and python_commands.VARIABLE in environment


def _decoded(environment: Mapping[Any, Any]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}


@cache
def _say_once(line: str) -> None:
    say([line])
