"""The one reader of messages: every format becomes one form, and no text is lost on the way."""

from tokseam._messages.form import Json, Unreadable, as_json, media_of, texts_of
from tokseam._messages.reader import Reading, other_fields, read
from tokseam._messages.tools import read_tools

__all__ = [
    "Json",
    "Reading",
    "Unreadable",
    "as_json",
    "media_of",
    "other_fields",
    "read",
    "read_tools",
    "texts_of",
]
