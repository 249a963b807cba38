"""Reads an image, a recording or a file: the text in and beside it, and whether data remains."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from tokseam._messages.form import Json, as_list, plain_key
from tokseam._messages.leftovers import unread
from tokseam._messages.opaque import DATA_KEYS, is_encoded, media_type_of, readable_json, text_in

# The placeholder for each type of block.
MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_file"), "image"),
    **dict.fromkeys(("computer_screenshot", "image_generation_call"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "file"),
}
CAPTIONS = ("title", "context", "caption", "transcript", "text", "revised_prompt")
_NAMES = ("filename", "name", "display_name", "displayName")
_WRAPPERS = ("source", "extras", *MEDIA)
# Fields that say where the data is, as `plain_key` spells them.
_ADDRESSES = frozenset(
    {"url", "uri", "path", "fileid", "fileurl", "fileuri", "s3location", "source"}
    | set(map(plain_key, MEDIA))
)
_SETTINGS = frozenset(
    {"mimetype", "mediatype", "imagemimetype", "videomimetype", "documentmimetype", "sourcetype"}
    | {"detail", "format", "size", "quality", "background", "outputformat", "action", "model"}
    | {"transformations", "svgusage", "mediaresolution", "videometadata", "processing"}
)
_TEXT_FORMATS = ("txt", "md", "csv", "tsv", "html", "json", "jsonl", "xml", "yaml", "yml")


class MediaItem(NamedTuple):
    content: list[Any]  # Its texts, and the blocks that a document holds.
    placeholder: str | None  # None for a file that is all text.


def read_media(kind: str, block: Json) -> MediaItem:
    """Reads a block of a type in `MEDIA`. No data is kept, so that no template can print it."""
    placeholder = MEDIA[kind]
    layers = list(_layers(block))
    media_type = _media_type(layers)
    if media_type.startswith(("image/", "audio/", "video/")):
        placeholder = media_type.partition("/")[0]
    if placeholder != "file":
        media_type = f"{placeholder}/*"
    is_empty = any(layer.get("type") == "content" and not layer.get("content") for layer in layers)
    is_text = placeholder == "file" and (is_empty or isinstance(block.get("text"), str))
    content: list[Any] = []
    for layer in layers:
        is_source = layer is not layers[0]
        body = _take_body(layer, media_type, is_source=is_source)
        is_text = is_text or (placeholder == "file" and bool(body))
        content += [*_take_texts(layer, (*_NAMES, *CAPTIONS)), *body]
        if placeholder != "file":
            # Here LLaMA-Factory keeps an image's path, and OpenAI the image that it generated.
            layer.pop("result" if kind == "image_generation_call" else "value", None)
        _drop_bare_data(layer)
        if placeholder == "file":
            content += _take_prose(layer)
        if unread(layer, _ADDRESSES | _SETTINGS):
            content.append(readable_json(layer))
    return MediaItem(content, None if is_text else placeholder)


def claims_text(kind: str, block: Json) -> bool:
    """Says whether the block has the shape of a text document, whatever else it holds."""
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
        if declared := media_type_of(layer):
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
        if (key == "content" or plain_key(key) in _ADDRESSES) and (is_array or is_encoded(value)):
            del layer[key]


def _take_prose(layer: Json) -> list[str]:
    """Removes and returns words that stand where a file's wrapper would."""
    return [
        layer.pop(key) for key in _WRAPPERS if isinstance(layer.get(key), str) and " " in layer[key]
    ]


def _take_body(layer: Json, media_type: str, *, is_source: bool) -> list[Any]:
    """Removes a file's data from the layer, and returns as much of it as is text."""
    body: list[Any] = []
    if is_source:
        body += [*_take_texts(layer, ("text",)), *as_list(layer.pop("content", None))]
    is_plain = "text" in (layer.get("type"), layer.get("source_type"))
    for key, value in list(layer.items()):
        is_url = isinstance(value, str) and value.startswith("data:")
        is_data = plain_key(key) in DATA_KEYS and not isinstance(value, Mapping | list)
        if is_data or (is_url and plain_key(key) in _ADDRESSES):
            del layer[key]
            is_prose = isinstance(value, str) and not is_url and " " in value
            text = value if is_plain or is_prose else text_in(value, media_type)
            body += as_list(text)
        elif is_plain and key == "url":  # LangChain 0.3's plain text could stand here.
            body.append(layer.pop(key))
    return body
