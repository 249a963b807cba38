"""Checks on what every drop-in takes: a tokenizer, a `store` and an `engine`."""

import os
import re
from importlib.util import find_spec
from typing import Literal, NamedTuple

from tokseam._errors import InvalidType, check_engine, require

Location = str | os.PathLike[str] | None
EngineName = Literal["reference", "fast"]


class Options(NamedTuple):
    store: str | None = None
    engine: EngineName = "reference"

    @classmethod
    def of(cls, store: Location, engine: EngineName) -> "Options":
        """Folders become absolute, as the engine may be built after the app changes directory."""
        check_engine(engine)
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
