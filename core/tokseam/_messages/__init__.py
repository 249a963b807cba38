"""The one reader of messages: every format becomes one form, and no text is lost on the way."""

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
