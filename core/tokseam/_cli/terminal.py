"""Holds what the commands have in common: their options, and the way they print.

Names and texts come from files and stores, so none is printed with its control characters intact.
"""

import json
import sys
from collections.abc import Mapping
from typing import Annotated

import typer

from tokseam._options import EngineName

MODEL_HELP = "A name on the Hugging Face Hub or tiktoken's, a folder, or a tokenizer.json."

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EngineOption = Annotated[EngineName, typer.Option(help="What encodes new text.")]
EncodingOption = Annotated[
    str | None,
    typer.Option(help="The text's encoding, such as cp1252, if it is not UTF-8, -16 or -32."),
]
StoreOption = Annotated[
    str, typer.Option("--store", envvar="TOKSEAM_STORE", help="A folder or a redis:// URL.")
]


def shown(text: str) -> str:
    """Returns the text, quoted as JSON if it would be invisible or could steer a terminal.

    >>> print(shown("chat 1"), shown("chat "), shown(""))
    chat 1 "chat " ""
    """
    is_visible = text != "" and text.isprintable() and text == text.strip()
    looks_quoted = text.startswith('"')
    if is_visible and not looks_quoted and _can_print(text):
        return text
    return json.dumps(text)


def complain(message: object) -> None:
    """Prints one line on standard error, with an escape for each unprintable character."""
    line = " ".join(str(message).splitlines())
    print("tokseam:", "".join(map(_escaped, line)), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_fields(fields: Mapping[str, object], *, as_json: bool) -> None:
    """Prints the fields as a JSON object, or as a table of names and values."""
    if as_json:
        print_json(fields)
        return
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{name.replace('_', ' '):{width}}  {_cell(value)}")


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}"
    return shown(str(value))


def _can_print(text: str) -> bool:
    try:
        text.encode(sys.stdout.encoding or "utf-8")
    except UnicodeEncodeError:
        return False
    return True


def _escaped(character: str) -> str:
    if character.isprintable():
        return character
    return ascii(character)[1:-1]  # This drops the quotes.
