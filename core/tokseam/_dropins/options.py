"""Checks on what every drop-in takes: a tokenizer, a `store` and an `engine`."""

import os
import re
import sys
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from tokseam._errors import InvalidInput, InvalidType, require

Location = str | os.PathLike[str] | None
EngineName = Literal["reference", "fast"]


class Options(NamedTuple):
    store: str | None = None
    engine: EngineName = "reference"

    @classmethod
    def of(cls, store: Location, engine: EngineName) -> "Options":
        """Folders become absolute, as the engine may be built after the app changes directory."""
        if engine not in ("reference", "fast"):
            raise InvalidInput(f'engine must be "reference" or "fast", not {engine!r}.')
        if engine == "fast" and find_spec("fastokens") is None:
            require("fastokens", "fast")
        text = os.fspath(store) if isinstance(store, os.PathLike) else store
        if text is not None and not isinstance(text, str):
            kind = type(text).__name__
            raise InvalidType(f"store must be a folder or a redis:// URL, not {kind}.")
        if text and text.strip() and not re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]+:/", text):
            text = os.path.abspath(os.path.expanduser(text))
        return cls(text, engine)

    def check_store(self) -> None:
        """Raise now what opening the store would raise in the middle of the app."""
        if self.store is not None:
            from tokseam._stores import open_store

            open_store(self.store).close()


def is_instance(value: Any, module: str, name: str) -> bool:
    """A library that is not imported yet cannot have made the value, so none is imported."""
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and isinstance(value, cls)
