"""The table of commands: the core's own, and those that integrations add by entry point."""

from importlib.metadata import entry_points

import typer


def build() -> typer.Typer:
    app = typer.Typer(
        help="Exact, stateful tokenization: encode only what is new.",
        no_args_is_help=True,
        add_completion=False,
        # A traceback with local variables would print conversation text.
        pretty_exceptions_enable=False,
    )
    app.command("run")(_run)
    for entry in entry_points(group="tokseam.commands"):
        app.command(entry.name)(entry.load())
    return app


def _run() -> None:
    """Run a Python app with its tokenizers accelerated."""
