"""Tells text from data that no model reads as text: media in base64, signatures and ciphertext.

Data is left out only where a key or a media type says what it is, and its characters agree. A long
run of base64 under any other key may be what a program printed, which the model does read.
"""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from tokseam._messages.form import as_json, encodable, plain_key

DATA_KEYS = frozenset(
    {"data", "base64", "bytes", "blob", "filedata", "b64json", "imagebytes", "imagedata"}
)
_MEDIA_KEYS = (
    DATA_KEYS
    | {"image", "images", "audio", "video", "imageurl", "audiourl", "videourl"}
    | {"imageembeds", "audioembeds", "videoembeds"}
)
_BINARY_TYPES = (
    *("base64", "image", "audio", "video"),
    *("input_audio", "output_audio", "prompt_embeds"),
)
_SEALED_ENDINGS = ("signature", "signatures", "fingerprint", "redactedcontent")
# What stands under these keys was written by a tool or a model, so its own keys can mean anything.
_FREE_FORM = ("json", "input", "args", "arguments", "response", "structuredcontent")
_TEXTUAL = re.compile(r"^text/|[/+.-](json|jsonl|ndjson|xml|yaml|toml|csv|sql|javascript|python)\b")
_DATA_URL = re.compile(r"data:([\w.+/-]*+)((?:;[\w=.-]++)*+),")
_EMBEDDED_DATA = re.compile(r"(data:[\w.+/-]*+(?:;[\w.-]++=[\w.-]++)*+;base64,)[\w+/=-]++")
_BASE64 = re.compile(r"(?:[\w+/-]{60,}+\r?\n)*+[\w+/=-]*+\s*+", re.ASCII)
_LONGEST_MEDIA_TYPE = 255  # It is searched for each key beside it, so it has to be short.
_LONGEST_WORD = 32  # A shorter run of base64's characters may be a word or a name.


def is_sealed(key: object, value: object, holder: Mapping[str, Any]) -> bool:
    """Says whether a provider's field holds a signature or ciphertext."""
    name = plain_key(key)
    if name == "data":
        kind = str(holder.get("type"))
        is_reasoning = "reasoning" in kind or "thinking" in kind
        return "redacted" in kind or "encrypted" in kind or (is_reasoning and is_encoded(value))
    if name.startswith("encrypted"):
        return not (isinstance(value, str) and " " in value)
    return name.endswith(_SEALED_ENDINGS) and is_encoded(value)


def media_type_of(fields: Mapping[str, Any]) -> str:
    """Returns the media type that these fields declare under any spelling, or an empty string."""
    for key, value in fields.items():
        if isinstance(value, str) and plain_key(key).endswith(("mimetype", "mediatype")):
            return value[:_LONGEST_MEDIA_TYPE].lower()
    return ""


def text_in(data: object, media_type: str) -> str | None:
    """Returns the text of a file given as bytes, base64 or a data URL, or None if it is binary.

    >>> text_in("SGVsbG8=", "text/plain"), text_in("SGVsbG8=", "image/png")
    ('Hello', None)
    """
    if isinstance(data, str) and (url := _DATA_URL.match(data)):
        media_type, data = url[1] or media_type, data[url.end() :]
        if not url[2].endswith(";base64"):
            return unquote(data) if _may_be_text(media_type) else None
    if not _may_be_text(media_type):
        return None
    if isinstance(data, bytes | bytearray):
        data = _decoded(bytes(data))  # LlamaIndex keeps base64 in bytes, so go on.
    if not isinstance(data, str):
        return None
    raw = _from_base64(data)
    text = None if raw is None else _decoded(raw)
    if text is not None:
        return text
    is_binary = is_encoded(data) or (raw is not None and not media_type)
    return None if is_binary else data


def readable_json(value: object) -> str:
    """Returns the JSON of a provider's block, without the opaque data in it."""
    return encodable(as_json(OpaqueFilter().readable(value)))


class OpaqueFilter:
    """Copies JSON without its opaque data, and counts the media that it took out."""

    def __init__(self) -> None:
        self.media = 0

    def readable(self, value: Any, *, is_free_form: bool = False) -> Any:
        """Returns the copy. Free-form JSON, such as a tool's, loses only media that it declares."""
        if isinstance(value, str):
            return _EMBEDDED_DATA.sub(self._data_url, value) if "base64," in value else value
        if isinstance(value, bytes | bytearray):
            return self._file(value, "")
        if isinstance(value, list | tuple):
            return [self.readable(item, is_free_form=is_free_form) for item in value]
        if callable(getattr(value, "model_dump", None)):
            value = value.model_dump()
        if not isinstance(value, Mapping):
            return value
        kept = {}
        media_type = media_type_of(value)
        is_declared = bool(media_type) or value.get("type") in _BINARY_TYPES or "uri" in value
        for key, item in value.items():
            name = plain_key(key)
            if not is_free_form and is_sealed(key, item, value):
                continue
            is_named = name != "data" and not is_free_form
            is_media = name in _MEDIA_KEYS and (is_declared or is_named)
            if is_media and value.get("type") != "text" and _is_file(item, media_type):
                text = self._file(item, media_type)
                if text is not None:
                    kept[key] = text
            else:
                kept[key] = self.readable(item, is_free_form=is_free_form or name in _FREE_FORM)
        return kept

    def _file(self, data: object, media_type: str) -> str | None:
        text = text_in(data, media_type)
        self.media += text is None
        return text

    def _data_url(self, url: re.Match[str]) -> str:
        return url[1] + (self._file(url[0], "") or "")


def _may_be_text(media_type: str) -> bool:
    if media_type.startswith(("image/", "audio/", "video/")):
        return False
    return not media_type or _TEXTUAL.search(media_type) is not None


def _is_file(value: object, media_type: str) -> bool:
    if is_encoded(value):
        return True
    return bool(media_type) and isinstance(value, str) and _from_base64(value) is not None


def is_encoded(value: object) -> bool:
    """Says whether this is bytes, base64 that is too long for a word, or a list of those."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(is_encoded, value))
    if isinstance(value, str):
        return len(value) > _LONGEST_WORD and _BASE64.fullmatch(value) is not None
    return isinstance(value, bytes | bytearray)


def _from_base64(data: str) -> bytes | None:
    if not _BASE64.fullmatch(data):
        return None
    padding = "==" if len(data) > _LONGEST_WORD else ""
    try:
        return base64.urlsafe_b64decode(data + padding)  # It takes the standard alphabet too.
    except ValueError:
        return None


def _decoded(raw: bytes) -> str | None:
    """Returns the text in UTF-8, UTF-16 or UTF-32, or None for the bytes of a binary file."""
    has_mark = raw.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        text = raw.decode(json.detect_encoding(raw) if has_mark else "utf-8-sig")
    except UnicodeError:
        return None
    return None if "\0" in text or text.startswith("%PDF") else text
