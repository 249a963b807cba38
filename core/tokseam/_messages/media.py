"""Reads an image, a recording or a file: the text in and beside it, and whether data remains."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from tokseam._messages.form import Json, as_list, plain_key
from tokseam._messages.leftovers import unread
from tokseam._messages.opaque import (
    DATA_KEYS,
    MEDIA_TYPE_PREFIXES,
    is_encoded,
    is_prose,
    media_type_of,
    readable_json,
    restored,
    text_in,
)

# The placeholder for each type of block.
MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_file"), "image"),
    **dict.fromkeys(("computer_screenshot", "image_generation_call"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "file"),
}
# The keys of text that stands beside a medium, and of its name.
CAPTIONS = ("title", "context", "caption", "transcript", "text", "revised_prompt")
_NAMES = ("filename", "name", "display_name", "displayName")
# The keys of objects in which a block may wrap its data, as in `{"image_url": {"url": ...}}`.
_WRAPPERS = ("source", "extras", *MEDIA)
# Fields that say where the data is, in `plain_key`'s form.
_ADDRESSES = frozenset(
    {"url", "uri", "path", "fileid", "fileurl", "fileuri", "s3location", "source"}
    | set(map(plain_key, MEDIA))
)
# Fields that say how to treat the data, in the same form.
_SETTINGS = frozenset(
    {"mimetype", "mediatype", "imagemimetype", "videomimetype", "documentmimetype", "sourcetype"}
    | {"detail", "format", "size", "quality", "background", "outputformat", "action", "model"}
    | {"transformations", "svgusage", "mediaresolution", "videometadata", "processing"}
)
_TEXT_FORMATS = ("txt", "md", "csv", "tsv", "html", "json", "jsonl", "xml", "yaml", "yml")


class MediaItem(NamedTuple):
    """What a block of a medium or a file adds to its message."""

    content: list[Any]  # Its texts, and the blocks that a document holds.
    placeholder: str | None  # None for a file that is all text.


def read_media(kind: str, block: Json) -> MediaItem:
    """Reads a block of a type in `MEDIA`. No data is kept, so that no template can print it.

    >>> read_media("image", {"source": {"url": "https://example.com/a.png"}, "title": "A cat"})
    MediaItem(content=['A cat'], placeholder='image')
    >>> read_media("document", {"source": {"type": "text", "data": "Dear Ada"}})
    MediaItem(content=['Dear Ada'], placeholder=None)
    """
    placeholder = MEDIA[kind]
    layers = list(_layers(block))
    media_type = _media_type(layers)
    if media_type.startswith(MEDIA_TYPE_PREFIXES):
        placeholder = media_type.partition("/")[0]
    is_file = placeholder == "file"  # Only a file can turn out to be text.
    if not is_file:
        media_type = f"{placeholder}/*"  # So its data is never decoded as text.

    is_empty = any(layer.get("type") == "content" and not layer.get("content") for layer in layers)
    has_text_body = is_empty or isinstance(block.get("text"), str)
    content: list[Any] = []
    for layer in layers:
        body = _take_body(layer, media_type, is_source=layer is not layers[0])
        if body:
            has_text_body = True
        content += [*_take_texts(layer, (*_NAMES, *CAPTIONS)), *body]
        _drop_bare_data(layer)
        if is_file:
            content += _take_prose(layer)
        elif kind == "image_generation_call":
            layer.pop("result", None)  # Here OpenAI keeps the image that it generated.
        else:
            layer.pop("value", None)  # Here LLaMA-Factory keeps an image's path.
        if unread(layer, _ADDRESSES | _SETTINGS):
            content.append(readable_json(layer))
    if is_file and has_text_body:
        return MediaItem(content, None)
    return MediaItem(content, placeholder)


def claims_text(kind: str, block: Json) -> bool:
    """Tells whether the block has the shape of a text document, whatever else it holds."""
    match block:
        case {"source": {"type": "text" | "content"} | {"text": _}}:
            return True
    return MEDIA[kind] == "file" and isinstance(block.get("text"), str)


def _layers(block: Mapping[str, Any]) -> Iterator[Json]:
    """Yields copies of the block and of the objects, such as `source`, that wrap its data."""
    wrapped = [key for key in _WRAPPERS if isinstance(block.get(key), Mapping)]
    yield {key: value for key, value in block.items() if value is not None and key not in wrapped}
    for key in wrapped:
        yield from _layers(block[key])


def _media_type(layers: list[Json]) -> str:
    """Returns the declared media type, or else what Bedrock's `format` or a file's name implies."""
    for layer in layers:
        declared = media_type_of(layer)
        if declared:
            return declared
    for layer in layers:
        suffix = PurePosixPath(str(layer.get("filename", ""))).suffix.removeprefix(".")
        extension = str(layer.get("format", suffix)).lower()
        if extension in _TEXT_FORMATS:
            return "text/plain"
        if extension == "pdf":
            return "application/pdf"
    return ""


def _take_texts(layer: Json, keys: tuple[str, ...]) -> list[str]:
    return [layer.pop(key) for key in keys if isinstance(layer.get(key), str)]


def _drop_bare_data(layer: Json) -> None:
    """Removes base64 or an array of samples that stands where an address or content would."""
    for key, value in list(layer.items()):
        is_array = isinstance(value, list) and not unread({key: value})
        is_content_or_address = key == "content" or plain_key(key) in _ADDRESSES
        if is_content_or_address and (is_array or is_encoded(value)):
            del layer[key]


def _take_prose(layer: Json) -> list[str]:
    """Removes and returns words that stand where a file's wrapper would."""
    return [layer.pop(key) for key in _WRAPPERS if is_prose(layer.get(key))]


def _take_body(layer: Json, media_type: str, *, is_source: bool) -> list[Any]:
    """Removes a file's data from the layer, and returns as much of it as is text.

    Args:
        is_source: Whether the layer is a wrapper inside the block. There, `text` is the file
            itself, and not a caption.
    """
    body: list[Any] = []
    if is_source:
        body += [*_take_texts(layer, ("text",)), *as_list(layer.pop("content", None))]
    is_plain = "text" in (layer.get("type"), layer.get("source_type"))
    for key, given in list(layer.items()):
        value = given if is_plain else restored(given)
        is_url = isinstance(value, str) and value.startswith("data:")
        is_data = plain_key(key) in DATA_KEYS and not isinstance(value, Mapping | list)
        is_data_as_address = is_url and plain_key(key) in _ADDRESSES
        if is_data or is_data_as_address:
            del layer[key]
            is_bare_prose = is_prose(value) and not is_url
            if is_plain or is_bare_prose:
                body += as_list(value)
            else:
                body += as_list(text_in(value, media_type))
        elif is_plain and key == "url":  # LangChain 0.3's plain text could stand here.
            body.append(layer.pop(key))
    return body
