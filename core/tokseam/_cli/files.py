"""Reads users' files as text, with errors that name the file and say what to do."""

import codecs
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from tokseam._errors import InvalidInput

# A file is read this much at a time: enough for few reads, and little beside a tokenizer's memory.
_CHUNK_BYTES = 2**20


@contextmanager
def reading(file: str) -> Iterator[BinaryIO]:
    """Opens a file, or standard input for `-`.

    An `OSError` or `InvalidInput` from anywhere in the `with` block is raised again as an
    `InvalidInput` that starts with the file's name.
    """
    label = "standard input" if file == "-" else file
    try:
        if file == "-":
            yield sys.stdin.buffer
        else:
            with open(file, "rb") as stream:
                yield stream
    except OSError as error:
        raise InvalidInput(f"{label}: {error.strerror}.") from error
    except InvalidInput as error:
        raise InvalidInput(f"{label}: {str(error).rstrip('.')}.") from error


def chunks(stream: BinaryIO, encoding: str | None) -> Iterator[str]:
    """Yields the text, without a byte-order mark and with its line ends as they are.

    With no `encoding`, the first bytes tell UTF-8, -16 and -32 apart. Even an empty stream yields
    one chunk.
    """
    data = stream.read(_CHUNK_BYTES)
    encoding = encoding or json.detect_encoding(data)
    decoder = _decoder_for(encoding)
    line = 1
    is_first = True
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
        if is_first:
            text = text.removeprefix("\ufeff")
            is_first = False
        yield text
        if not data:
            return
        line += text.count("\n")
        data = stream.read(_CHUNK_BYTES)


def read_text(file: str) -> str:
    """Returns a whole file, such as a template or a prompt, with each CRLF turned into LF."""
    with reading(file) as stream:
        return "".join(chunks(stream, None)).replace("\r\n", "\n")


def _decoder_for(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # Unlike a look-up, this refuses codecs such as hex.
    except LookupError:
        raise InvalidInput(f"--encoding {encoding} is not a text encoding") from None
    return codecs.getincrementaldecoder(encoding)()
