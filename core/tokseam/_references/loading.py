"""Loads a library's tokenizer by its name or path, and reports a failure as `InvalidInput`."""

import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tokseam._base.checks import check_text, require
from tokseam._errors import InvalidInput

if TYPE_CHECKING:
    from tiktoken import Encoding

    from tokseam._hooks.tokenizers import TokenizersTokenizer
    from tokseam._hooks.transformers import PretrainedTokenizer

_MAX_NAME_CHARS = 4096  # The longest path that Linux takes.


def from_pretrained(name: "str | os.PathLike[str]", **options: Any) -> "PretrainedTokenizer":
    """Loads a transformers tokenizer from a folder, or from the Hugging Face Hub."""
    from transformers import AutoTokenizer

    name = _name(name)
    try:
        tokenizer: PretrainedTokenizer = AutoTokenizer.from_pretrained(name, **options)
    except Exception as error:  # Anything from a missing repository to a damaged file.
        raise InvalidInput(
            f"No tokenizer could be loaded from {name!r}. Pass a model's name on the Hugging Face "
            "Hub, or a folder that holds its tokenizer files. "
            f"AutoTokenizer.from_pretrained said: {error}"
        ) from error
    return tokenizer


def from_file(path: "str | os.PathLike[str]") -> "TokenizersTokenizer":
    """Loads a tokenizer.json."""
    from tokenizers import Tokenizer

    path = _name(path)
    try:
        tokenizer: TokenizersTokenizer = Tokenizer.from_file(path)
    except Exception as error:  # The library raises nothing narrower.
        raise InvalidInput(f"{path!r} cannot be read as a tokenizer.json: {error}") from error
    return tokenizer


def from_tiktoken(name: str) -> "Encoding":
    """Loads a tiktoken encoding by its own name, such as "o200k_base", or by a model's."""
    tiktoken = require("tiktoken", "tiktoken")
    encoding_name = _encoding_name(tiktoken, _name(name))
    if encoding_name is None:
        raise InvalidInput(
            f"tiktoken knows no encoding or model called {name!r}. Its encodings are "
            f"{', '.join(tiktoken.list_encoding_names())}."
        )
    try:
        encoding: Encoding = tiktoken.get_encoding(encoding_name)
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"tiktoken could not fetch the vocabulary of {encoding_name}. Offline, point "
            f"TIKTOKEN_CACHE_DIR at a copy. It said: {error}"
        ) from error
    return encoding


def load(name: "str | os.PathLike[str]") -> Any:
    """Loads whatever the name stands for: a tokenizer.json, a folder, or a model or encoding.

    A file or folder that exists comes first, then a name that tiktoken knows, and then the Hub.
    """
    model = _name(name)
    if os.path.isfile(model):
        return from_file(model)
    is_bare_name = isinstance(name, str) and "/" not in model and not os.path.isdir(model)
    if is_bare_name and _is_for_tiktoken(model):
        return from_tiktoken(model)
    if Path(model).suffix == ".json":  # The file is missing, and the error should say so.
        return from_file(model)
    return from_pretrained(model)


def _is_for_tiktoken(name: str) -> bool:
    """Tells whether tiktoken should load the name. Asks for tiktoken if it is plainly needed."""
    try:
        import tiktoken
    except ImportError:
        if name.endswith(("k_base", "k_harmony")) or name.startswith("gpt-"):
            require("tiktoken", "tiktoken")
        return False
    # tiktoken knows "gpt2" too, but that is also a model's name on the Hub.
    return name != "gpt2" and _encoding_name(tiktoken, name) is not None


def _encoding_name(tiktoken: ModuleType, name: str) -> str | None:
    """Returns the encoding that has this name or that this model uses, if tiktoken knows one."""
    if name in tiktoken.list_encoding_names():
        return name
    try:
        return str(tiktoken.encoding_name_for_model(name))
    except KeyError:
        return None


def _name(name: object) -> str:
    """Returns a name or a path as a string, and refuses anything else."""
    if isinstance(name, os.PathLike):
        name = os.fspath(name)
    return check_text(name, _MAX_NAME_CHARS, "The tokenizer's name")
