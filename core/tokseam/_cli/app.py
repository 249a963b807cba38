"""Lists the commands: the core's own, and those that integrations add by entry point.

Typer shows each command's docstring to users as its help, and makes flags of its parameters' names.
"""

import os
from importlib.metadata import entry_points
from typing import Annotated

import typer

from tokseam import __version__
from tokseam._cli import check, count, prompts, sessions, store


def build() -> typer.Typer:
    """Returns the whole command. `--help` lists its parts in the order that they have here."""
    app = _group("Exact, stateful tokenization: encode only what is new.")
    app.callback()(_before_any_command)
    app.command("check")(check.check)
    app.command("count")(count.count)
    app.command("prompts")(prompts.prompts)
    app.command("run")(_run)
    for entry in entry_points(group="tokseam.commands"):
        app.command(entry.name)(entry.load())
    app.command("stats")(store.stats)

    saved = _group("List, show, export, import and delete the sessions in a store.")
    saved.command("list")(sessions.list_)
    saved.command("show")(sessions.show)
    saved.command("export")(sessions.export)
    saved.command("import")(sessions.import_)
    saved.command("delete")(sessions.delete)
    app.add_typer(saved, name="sessions")

    cache = _group("Look after the segment cache of a store.")
    cache.command("clear")(store.clear)
    app.add_typer(cache, name="cache")
    return app


def _group(purpose: str) -> typer.Typer:
    return typer.Typer(
        help=purpose,
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        # A traceback with local variables would print conversation text.
        pretty_exceptions_enable=False,
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        print("tokseam", __version__)
        raise typer.Exit


def _before_any_command(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print it and exit."
        ),
    ] = False,
) -> None:
    # transformers would advise every user of a tokenizer to install PyTorch.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")


# This is here only for `--help`: `main` hands `run` to argparse before Typer sees it.
def _run() -> None:
    """Run a Python app with its tokenizers accelerated."""
