"""Follows an app under `tokseam run` into the programs that it starts, or says that it cannot.

A launcher such as `opentelemetry-instrument` puts a `sitecustomize` of its own first on
`PYTHONPATH`, and then starts the real app. So just before `os.exec*` or `subprocess.Popen` starts a
program, our start-up folder is put first again. It runs the launcher's module after its own work.
"""

import os
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, Protocol

from tokseam._cli import python_commands
from tokseam._hooks.stock import Method
from tokseam._install.import_hook import Patcher, PatchPoint
from tokseam._install.report import say

Environment = MutableMapping[str, str]
_Arguments = tuple[tuple[Any, ...], dict[str, Any]]  # A call's `args` and `kwargs`.
# These run another command, which may be a Python.
_SHELLS = ("env", "sh", "bash", "dash", "zsh")
_ENV_INDEX = 9  # The index of `env` among those of `Popen`'s parameters that follow `args`.


class BeforeExec(Protocol):
    """Is told that this process is about to become `program`, and may change its environment."""

    def __call__(self, program: str, environment: Environment, *, will_load: bool) -> None: ...


def follow(before_exec: BeforeExec) -> None:
    """Watches each way of starting a program. All of `os.exec*` end in `execv` or `execve`."""

    def adjust_execv(path: Any, argv: Any, /) -> _Arguments:
        _prepare_exec(path, argv, os.environ, before_exec)
        return (path, argv), {}

    def adjust_execve(path: Any, argv: Any, env: Any) -> _Arguments:
        environment = _decoded(env)
        _prepare_exec(path, argv, environment, before_exec)
        return (path, argv, environment), {}

    _replace_in_os("execv", adjust_execv)
    _replace_in_os("execve", adjust_execve)
    # The app may never import `subprocess`, so that is patched only once it does.
    wrap = partial(_adjusting, adjust=_adjust_popen)
    Patcher([PatchPoint("subprocess", "Popen.__init__", None, wrap, is_watched=False)]).start()


def keep_startup_first(environment: Environment) -> None:
    """Puts our start-up folder first on the path of a program that inherits `tokseam run`."""
    if python_commands.RUN_VARIABLE in environment:
        python_path = environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = python_commands.with_startup_first(python_path)


def _replace_in_os(name: str, adjust: Callable[..., _Arguments]) -> None:
    stock = getattr(os, name)
    ours = _adjusting(stock, adjust)
    ours.__module__ = "os"  # That is where pickle will look for it.
    setattr(os, name, ours)
    if stock in os.supports_fd:
        os.supports_fd.add(ours)


def _adjusting(stock: Method, adjust: Callable[..., _Arguments]) -> Method:
    """Returns a function that calls `stock` with the arguments that `adjust` makes of its own."""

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
    """Readies the environment for an exec, unless that exec is bound to fail."""
    program = os.fsdecode(path)
    # `execvp` tries each folder on PATH in turn, and most of those calls will fail.
    if not os.path.isfile(program) or not os.access(program, os.X_OK):
        return
    command = [program, *map(os.fsdecode, argv[1:])]
    keep_startup_first(environment)
    script = python_commands.script_of(program)
    will_load = _check_command(command, script, environment, is_launcher=True)
    before_exec(program, environment, will_load=will_load)


def _adjust_popen(popen: object, args: Any, *others: Any, **options: Any) -> _Arguments:
    """Takes the arguments of `Popen.__init__`, and changes `env` only if it has to."""
    is_env_positional = len(others) > _ENV_INDEX
    given = others[_ENV_INDEX] if is_env_positional else options.get("env")
    inherited = _decoded(os.environ if given is None else given)
    environment = dict(inherited)
    keep_startup_first(environment)
    if environment != inherited:
        if is_env_positional:
            others = (*others[:_ENV_INDEX], environment, *others[_ENV_INDEX + 1 :])
        else:
            options["env"] = environment

    command = _popen_command(args)
    if command is not None:
        if options.get("shell"):
            command.insert(0, "sh")
        is_shell = os.path.basename(command[0]) in _SHELLS
        _check_command(command, "", environment, is_launcher=is_shell)
    return (popen, args, *others), options


def _popen_command(args: object) -> list[str] | None:
    """Returns the command's words. None for an iterator, which reading would use up."""
    if isinstance(args, list | tuple):
        return list(map(os.fsdecode, args))
    if isinstance(args, str | bytes | os.PathLike):
        return [os.fsdecode(args)]
    return None


def _check_command(
    command: list[str], script: str, environment: Environment, *, is_launcher: bool
) -> bool:
    """Tells whether the command is a Python that will load tokseam, and warns of one that won't.

    With `is_launcher`, a command that is no Python is searched for signs that it starts one
    without tokseam.
    """
    program = command[0]
    arguments = python_commands.python_arguments(program, command[1:], script)
    if arguments is None:
        if is_launcher:
            warning = python_commands.launcher_warning(command, script)
            if warning:
                _say_once(warning)
        return False

    flag = python_commands.isolating_flag(arguments)
    if flag:
        _say_once(f"not used in {program}, as it is started with python's {flag}.")
        return False
    if python_commands.RUN_VARIABLE not in environment:
        _say_once(
            f"not used in {program}, as it is started without {python_commands.RUN_VARIABLE}."
        )
        return False
    return True


def _decoded(environment: Mapping[Any, Any]) -> dict[str, str]:
    """Returns a copy that holds only strings, where the caller's may hold bytes or paths."""
    return {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}


@cache
def _say_once(line: str) -> None:
    say([line])
