"""The `tokseam` command."""

import sys
from collections.abc import Sequence

from tokseam._errors import TokseamError


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        if arguments[:1] == ["run"]:
            # Typer never sees these: the app's own options must reach it as they were typed.
            from tokseam._cli import run

            sys.exit(run.main(arguments[1:]))
        from tokseam._cli.app import build

        build()(arguments, prog_name="tokseam")
    except TokseamError as error:
        from tokseam._cli.terminal import complain

        complain(error)
        sys.exit(1)
