"""Tells text from data that no model reads as text: media in base64, signatures and ciphertext.

Data is left out only where a key or a media type says what it is, and its characters agree. A long
run of base64 under any other key may be what a program printed, which the model does read.
"""

import ast
import base64
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from tokseam._messages.form import as_json, encodable, plain_key

# All keys here are in `plain_key`'s form. These hold a file's data.
DATA_KEYS = frozenset(
    {"data", "base64", "bytes", "blob", "filedata", "b64json", "imagebytes", "imagedata"}
)
# Under these, base64 may be a medium.
_MEDIA_KEYS = (
    DATA_KEYS
    | {"image", "images", "audio", "video", "imageurl", "audiourl", "videourl"}
    | {"imageembeds", "audioembeds", "videoembeds"}
)
# An object with one of these as its `type` declares that it holds a medium.
_BINARY_TYPES = (
    *("base64", "image", "audio", "video"),
    *("input_audio", "output_audio", "prompt_embeds"),
)
# A field is *sealed* if only the provider can read it. Its key may end in one of these.
_SEALED_ENDINGS = ("signature", "signatures", "fingerprint", "redactedcontent")
# What stands under these keys was written by a tool or a model, so its own keys can mean anything.
_FREE_FORM = ("json", "input", "args", "arguments", "response", "structuredcontent")
# This matches the media types of files that are text.
_TEXTUAL = re.compile(
    r"^text/|[/+.-](json|jsonl|ndjson|xml|yaml|toml|csv|sql|graphql|tex|latex"
    r"|javascript|typescript|python|sh|shellscript|php|perl|ruby)\b"
)
MEDIA_TYPE_PREFIXES = ("image/", "audio/", "video/")
# The quantifiers below are possessive, so that matching megabytes of data never backtracks.
_DATA_URL = re.compile(r"data:([\w.+/-]*+)((?:;[\w=.-]++)*+),")
_EMBEDDED_DATA = re.compile(r"(data:[\w.+/-]*+(?:;[\w.-]++=[\w.-]++)*+;base64,)[\w+/=-]++")
# Base64 may be wrapped, usually at 64 or 76 characters. Shorter lines are more likely a list.
_BASE64 = re.compile(r"(?:[\w+/-]{60,}+\r?\n)*+[\w+/=-]*+\s*+", re.ASCII)
_PRINTED_BYTES = re.compile(r"""b(['"])(?:\\x[0-9a-f]{2}|\\[nrt'\\]|(?!\1|\\)[ -~])*+\1""")
_LONGEST_ID = 256  # Beside a medium's type, a longer run of base64 is its data under any key.
_LONGEST_MEDIA_TYPE = 255  # It is searched for each key beside it, so it has to be short.
_LONGEST_WORD = 32  # A shorter run of base64's characters may be a word or a name.


def is_sealed(key: object, value: object, holder: Mapping[str, Any]) -> bool:
    """Tells whether a provider's field holds a signature or ciphertext."""
    name = plain_key(key)
    if name == "data":
        kind = str(holder.get("type"))
        if "redacted" in kind or "encrypted" in kind:
            return True
        is_reasoning = "reasoning" in kind or "thinking" in kind
        return is_reasoning and is_encoded(value)
    if name.startswith("encrypted"):
        return not is_prose(value)
    return name.endswith(_SEALED_ENDINGS) and is_encoded(value)


def is_prose(value: object) -> bool:
    """Tells whether this is a string with a space, which no base64, id or URL has."""
    return isinstance(value, str) and " " in value


def media_type_of(fields: Mapping[str, Any]) -> str:
    """Returns the media type that these fields declare under any key for it, or an empty string."""
    for key, value in fields.items():
        if isinstance(value, str) and plain_key(key).endswith(("mimetype", "mediatype")):
            return value[:_LONGEST_MEDIA_TYPE].lower()
    return ""


def restored(value: object) -> object:
    r"""Returns the bytes that `json.dumps(default=str)` or LangChain's `dumpd` has printed.

    Any other value is returned itself.

    >>> restored(r"b'\x89PNG'"), restored("b'lieve me")
    (b'\x89PNG', "b'lieve me")
    """
    printed = value
    if isinstance(value, Mapping) and value.get("type") == "not_implemented":
        printed = value.get("repr")
    if isinstance(printed, str) and _PRINTED_BYTES.fullmatch(printed):
        return ast.literal_eval(printed)
    return value


def text_in(data: object, media_type: str) -> str | None:
    """Returns the text of a file given as bytes, base64 or a data URL, or None if it is binary.

    >>> text_in("SGVsbG8=", "text/plain"), text_in("SGVsbG8=", "image/png")
    ('Hello', None)
    """
    if isinstance(data, str):
        url = _DATA_URL.match(data)
        if url:
            declared_type, parameters = url.groups()
            if declared_type:
                media_type = declared_type
            data = data[url.end() :]
            if not parameters.endswith(";base64") and _may_be_text(media_type):
                return unquote(data)
    if not _may_be_text(media_type):
        return None
    if isinstance(data, bytes | bytearray):
        data = _decoded(bytes(data))  # LlamaIndex keeps base64 in bytes, so go on.
    if not isinstance(data, str):
        return None
    raw = _from_base64(data)
    if raw is not None:
        text = _decoded(raw)
        if text is not None:
            return text
        if not media_type:
            return None
    # It is no base64 of a text. Unless it is too long for a word, it is the text itself.
    return None if is_encoded(data) else data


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
            if "base64," not in value:  # This is much quicker than the search.
                return value
            return _EMBEDDED_DATA.sub(self._data_url, value)
        if isinstance(value, bytes | bytearray):
            return self._file(value, "")
        if isinstance(value, list | tuple):
            return [self.readable(item, is_free_form=is_free_form) for item in value]
        if callable(getattr(value, "model_dump", None)):
            value = value.model_dump()
        if not isinstance(value, Mapping):
            return value

        # The rest is no method of its own, which would halve the depth that can be read.
        kept = {}
        media_type = media_type_of(value)
        is_declared = bool(media_type) or value.get("type") in _BINARY_TYPES or "uri" in value
        is_medium = _declares_a_medium(value, media_type)
        for key, item in value.items():
            name = plain_key(key)
            if not is_free_form and is_sealed(key, item, value):
                continue
            # A key such as "image" is evidence enough. "data" is not, nor is a tool's own key.
            is_named = name != "data" and not is_free_form
            has_media_key = name in _MEDIA_KEYS and (is_declared or is_named)
            may_be_file = has_media_key and value.get("type") != "text"
            data = restored(item) if may_be_file else item
            if may_be_file and _is_file(data, media_type):
                text = self._file(data, media_type)
                if text is not None:
                    kept[key] = text
            elif is_medium and _is_longer_than_an_id(item):
                self.media += 1
            else:
                kept[key] = self.readable(item, is_free_form=is_free_form or name in _FREE_FORM)
        return kept

    def _file(self, data: object, media_type: str) -> str | None:
        """Returns a file's text, or else counts the file as a medium and returns None."""
        text = text_in(data, media_type)
        if text is None:
            self.media += 1
        return text

    def _data_url(self, url: re.Match[str]) -> str:
        """Returns a data URL with its base64 decoded, or left out if that is binary."""
        return url[1] + (self._file(url[0], "") or "")


def _may_be_text(media_type: str) -> bool:
    if media_type.startswith(MEDIA_TYPE_PREFIXES):
        return False
    return not media_type or _TEXTUAL.search(media_type) is not None


def _is_file(value: object, media_type: str) -> bool:
    """Tells whether this is a file's data. Beside a media type, even short base64 is."""
    if is_encoded(value):
        return True
    if not media_type or not isinstance(value, str):
        return False
    return _from_base64(value) is not None


def _declares_a_medium(fields: Mapping[str, Any], media_type: str) -> bool:
    if media_type.startswith(MEDIA_TYPE_PREFIXES) or media_type == "application/pdf":
        return True
    return fields.get("file_type") in ("image", "pdf")  # As Anthropic's text editor says it.


def _is_longer_than_an_id(value: object) -> bool:
    return isinstance(value, str) and len(value) > _LONGEST_ID and is_encoded(value)


def is_encoded(value: object) -> bool:
    """Tells whether this is bytes, base64 that is too long for a word, or a list of those."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(is_encoded, value))
    if isinstance(value, str):
        return len(value) > _LONGEST_WORD and _BASE64.fullmatch(value) is not None
    return isinstance(value, bytes | bytearray)


def _from_base64(data: str) -> bytes | None:
    """Returns the decoded bytes, or None if this is no base64."""
    if not _BASE64.fullmatch(data):
        return None
    # Long data may have lost its padding. A short word is base64 only if its length is right.
    padding = "==" if len(data) > _LONGEST_WORD else ""
    standard = data.replace("-", "+").replace("_", "/")  # Either alphabet may have been used.
    try:
        return base64.b64decode(standard + padding)
    except ValueError:
        return None


def _decoded(raw: bytes) -> str | None:
    """Returns the text in UTF-8, UTF-16 or UTF-32, or None for the bytes of a binary file."""
    encoding = "utf-8-sig"
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):  # These are byte order marks.
        encoding = json.detect_encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeError:
        return None
    is_binary = "\0" in text or text.startswith("%PDF")
    return None if is_binary else text
