"""Builds values of an SDK's request types, with a word in each text field and a blob in the rest.

A field that the tables below do not name is taken for text. So a field that an SDK adds fails the
tests until the reader keeps it, or someone decides here that no model reads it.
"""

import base64
import enum
import types
import typing
from collections.abc import Iterable, Mapping
from itertools import count
from random import Random

import pydantic
import typing_extensions

BLOB = base64.b64encode(b"\x89PNG" + Random(0).randbytes(296)).decode()
OPAQUE = {
    *("data", "file_data", "base64", "signature", "thought_signature", "fingerprint"),
    *("encrypted_content", "encrypted_index", "encrypted_stdout"),
}
DATA_URLS = {"image_url", "audio_url"}
# Ids, addresses, settings and annotations, with all that is under them.
NOT_SHOWN = {
    *("id", "call_id", "tool_call_id", "tool_use_id", "file_id", "file_url", "file_uri"),
    *("caller", "cache_control", "citations", "annotations", "logprobs", "extras", "index"),
    *("part_metadata", "video_metadata", "audio_metadata", "spreadsheet_metadata"),
    *("svg_usage", "size"),
}
# Where a name means something else, by a part of its class's name.
EXCEPTIONS = {
    ("PlainTextSource", "data"): "text",
    ("ImageGenerationCall", "result"): "opaque",
    ("InvalidToolCall", "error"): "not shown",
    ("ImageURL", "url"): "data URL",
    **{(name, "url"): "not shown" for name in ("URLImageSource", "URLPDFSource", "Content")},
}
FIXED = {"mime_type": "image/png"}
_WRAPPERS = (typing_extensions.Required, typing_extensions.NotRequired, typing.Annotated)


class Word(str):
    """A planted word, which has to be read."""


def words_in(value):
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        return [word for item in value for word in words_in(item)]
    return [value] if isinstance(value, Word) else []


def samples(annotation):
    """Returns values of the type, among which each member of each union occurs."""
    return _Sampler().values(annotation, "text", ())


class _Sampler:
    def __init__(self):
        self._numbers = count()

    def values(self, annotation, use, parents):
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in _WRAPPERS:
            return self.values(arguments[0], use, parents)
        if origin in (typing.Union, types.UnionType):
            return [value for each in arguments for value in self.values(each, use, parents)]
        if origin in (typing.Literal, typing_extensions.Literal):
            return list(arguments if use == "role" else arguments[:1])
        if origin is dict:
            return [{"key": value} for value in self.values(arguments[1], use, parents)]
        if isinstance(origin, type) and issubclass(origin, Iterable) and arguments:
            return [[value] for value in self.values(arguments[0], use, parents)]
        if annotation in (str, bytes, object, typing.Any):
            return [self._string(use, is_bytes=annotation is bytes)]
        if annotation in (int, float, bool):
            return [annotation(1)]
        if isinstance(annotation, enum.EnumType):
            return [next(iter(annotation))]
        return [] if annotation in parents else self._objects(annotation, use, parents)

    def _string(self, use, *, is_bytes):
        if use == "opaque":
            return base64.b64decode(BLOB) if is_bytes else BLOB
        if use == "data URL":
            return f"data:image/png;base64,{BLOB}"
        return "unseen" if use == "not shown" else Word(f"w{next(self._numbers)}x")

    def _objects(self, cls, use, parents):
        if typing_extensions.is_typeddict(cls):
            fields = typing_extensions.get_type_hints(cls)
        elif isinstance(cls, type) and issubclass(cls, pydantic.BaseModel):
            fields = {name: field.annotation for name, field in cls.model_fields.items()}
        else:
            return []  # None, a path or an open file.
        choices = {
            name: self.values(annotation, _use_of(cls, name, use), (*parents, cls))
            for name, annotation in fields.items()
        }
        choices = {name: values for name, values in choices.items() if values}
        for name in FIXED.keys() & choices.keys():
            choices[name] = [FIXED[name] if isinstance(v, Word) else v for v in choices[name]]
        return [
            {name: values[at % len(values)] for name, values in choices.items()}
            for at in range(max(map(len, choices.values()), default=1))
        ]


def _use_of(cls, name, outer):
    for (owner, field), use in EXCEPTIONS.items():
        if field == name and owner in cls.__name__:
            return use
    if name in OPAQUE:
        return "opaque"
    if outer == "not shown" or name in NOT_SHOWN:
        return "not shown"
    if name in DATA_URLS:
        return "data URL"
    return "role" if name == "role" else "text"
