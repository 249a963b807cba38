"""What the commands have in common: their options, and the way they print."""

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
    """The text itself, or quoted as JSON if it would be invisible or could steer a terminal."""
    plain = text and text.isprintable() and text == text.strip() and text[0] != '"'
    try:
        text.encode(sys.stdout.encoding or "utf-8")
    except UnicodeEncodeError:
        plain = False
    return text if plain else json.dumps(text)


def complain(message: object) -> None:
    line = " ".join(str(message).splitlines())
    print(
        "tokseam:", "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), file=sys.stderr
    )


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_fields(fields: Mapping[str, object], *, as_json: bool) -> None:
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
    return f"{value:,}" if isinstance(value, int | float) else shown(str(value))
