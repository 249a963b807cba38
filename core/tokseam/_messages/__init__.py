"""This package reads messages in any provider's or framework's format into one form.

Two rules hold throughout. No text is lost: what we do not understand is kept as JSON, or else the
message is refused. And what an earlier release read is not refused now, since a program that ran
must not start to raise.

Start with `form`, which describes the result, and `reader`, which takes a message through the rest.

| Module | Job |
|---|---|
| `formats` | Recognises a message's format, and renames its fields to OpenAI's. |
| `blocks` | Sorts the blocks of its content into text, media, reasoning, calls and results. |
| `media`, `reasoning`, `calls` | Each reads one kind of block. |
| `leftovers` | Finds the text in fields that nothing has read. |
| `opaque` | Tells text from base64, signatures and ciphertext. |

Three modules stand beside the reader:

| Module | Job |
|---|---|
| `tools` | Reads the tools that a request offers. |
| `requests` | Finds the messages in a request's body or a data set's record. |
| `estimate` | Estimates the tokens of messages where there is no chat template. |
"""

from tokseam._messages.form import InvalidMessage, Json, as_json, media_of, texts_of
from tokseam._messages.reader import ParsedChat, other_fields, read
from tokseam._messages.tools import read_tools

__all__ = [
    "InvalidMessage",
    "Json",
    "ParsedChat",
    "as_json",
    "media_of",
    "other_fields",
    "read",
    "read_tools",
    "texts_of",
]
