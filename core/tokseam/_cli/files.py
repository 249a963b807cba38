"""Users' files as text."""

import codecs
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO

from tokseam._errors import InvalidInput

_CHUNK = 2**20


@contextmanager
def reading(file: str) -> Iterator[BinaryIO]:
    """Open a file, or standard input for `-`. What goes wrong with it is told under its name."""
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            yield stream
    except (OSError, InvalidInput) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise InvalidInput(f"{'standard input' if file == '-' else file}: {cause}.") from error


def chunks(stream: BinaryIO, encoding: str | None) -> Iterator[str]:
    """The text, without a byte-order mark and with its line ends as they are."""
    data = stream.read(_CHUNK)
    encoding = encoding or json.detect_encoding(data)
    try:
        "".encode(encoding)  # Unlike a look-up, this refuses codecs such as hex.
    except LookupError:
        raise InvalidInput(f"--encoding {encoding} is not a text encoding") from None
    decoder, line, first = codecs.getincrementaldecoder(encoding)(), 1, True
    while True:
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise InvalidInput(
                f"line {line} is not {encoding.removesuffix('-sig')} text. If the file is text, "
                "name its encoding, as in --encoding cp1252"
            ) from None
        yield text.removeprefix("\ufeff") if first else text
        if not data:
            return
        data, line, first = stream.read(_CHUNK), line + text.count("\n"), False


def read_text(file: str) -> str:
    """A whole file, such as a template or a prompt, with line ends as Python would read them."""
    with reading(file) as stream:
        return "".join(chunks(stream, None)).replace("\r\n", "\n")
