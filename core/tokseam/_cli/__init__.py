"""The `tokseam` command has two halves, which share almost nothing.

The ordinary commands are built with Typer. Start at `app`, which lists them.

| Module | Job |
|---|---|
| `check` | `tokseam check` tries a tokenizer against its reference. |
| `count` | `tokseam count`. `chat_logs` reads its chat logs, and `chat_counts` counts them. |
| `prompts` | `tokseam prompts` reports on the requests in a log. |
| `sessions`, `store` | The commands that look after a store. |
| `files`, `terminal` | Reading users' files; common options, and printing. |

`tokseam run` starts someone else's app, so it imports as little as it can, and not Typer. Its
modules are listed in the order in which they act.

| Module | Job |
|---|---|
| `run` | Checks the options, puts them in the environment, and becomes the app's process. |
| `startup/sitecustomize` | Python runs this at the start of each of the app's processes. |
| `plan` | Reads the options from the environment, and installs tokseam. |
| `launchers` | Sees to it that the programs which the app starts do the same. |
| `python_commands` | Tells `run` and `launchers` whether a command will load tokseam. |
"""

import sys
from collections.abc import Sequence

from tokseam._errors import TokseamError


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the command line. One of our own errors is printed as one line, with no traceback."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if arguments[:1] == ["run"]:
            # Typer never sees these: the app's own options must reach it as they were typed.
            from tokseam._cli import run

            sys.exit(run.main(arguments[1:]))
        from tokseam._cli.app import build

        app = build()
        app(arguments, prog_name="tokseam")
    except TokseamError as error:
        from tokseam._cli.terminal import complain

        complain(error)
        sys.exit(1)
