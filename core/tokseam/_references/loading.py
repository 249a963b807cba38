"""Loads a library's tokenizer by its name or path."""

import os
from pathlib import Path
from typing import Any

from tokseam._base.checks import check_text, require
from tokseam._errors import InvalidInput

_LONGEST_NAME = 4096


def from_pretrained(name: "str | os.PathLike[str]", **options: Any) -> Any:
    from transformers import AutoTokenizer

    name = _name(name)
    try:
        return AutoTokenizer.from_pretrained(name, **options)
    except Exception as error:  # Anything from a missing repository to a damaged file.
        raise InvalidInput(
            f"No tokenizer could be loaded from {name!r}. Pass a model's name on the Hugging Face "
            "Hub, or a folder that holds its tokenizer files. "
            f"AutoTokenizer.from_pretrained said: {error}"
        ) from error


def from_file(path: "str | os.PathLike[str]") -> Any:
    from tokenizers import Tokenizer

    path = _name(path)
    try:
        return Tokenizer.from_file(path)
    except Exception as error:  # The library raises nothing narrower.
        raise InvalidInput(f"{path!r} cannot be read as a tokenizer.json: {error}") from error


def from_tiktoken(name: str) -> Any:
    tiktoken = require("tiktoken", "tiktoken")
    encoding = _tiktoken_name(tiktoken, _name(name))
    if encoding is None:
        raise InvalidInput(
            f"tiktoken knows no encoding or model called {name!r}. Its encodings are "
            f"{', '.join(tiktoken.list_encoding_names())}."
        )
    try:
        return tiktoken.get_encoding(encoding)
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"tiktoken could not fetch the vocabulary of {encoding}. Offline, point "
            f"TIKTOKEN_CACHE_DIR at a copy. It said: {error}"
        ) from error


def load(name: "str | os.PathLike[str]") -> Any:
    """Load whichever the name is: a tokenizer.json, a folder, tiktoken's name, or the Hub's."""
    model = _name(name)
    if os.path.isfile(model):
        return from_file(model)
    if isinstance(name, str) and not os.path.isdir(model) and "/" not in model:
        try:
            import tiktoken
        except ImportError:
            if model.endswith(("k_base", "k_harmony")) or model.startswith("gpt-"):
                require("tiktoken", "tiktoken")
        else:
            if model != "gpt2" and _tiktoken_name(tiktoken, model):
                return from_tiktoken(model)
    return from_file(model) if Path(model).suffix == ".json" else from_pretrained(model)


def _tiktoken_name(tiktoken: Any, name: str) -> str | None:
    if name in tiktoken.list_encoding_names():
        return name
    try:
        return str(tiktoken.encoding_name_for_model(name))
    except KeyError:
        return None


def _name(name: object) -> str:
    text = os.fspath(name) if isinstance(name, os.PathLike) else name
    return check_text(text, _LONGEST_NAME, "The tokenizer's name")
