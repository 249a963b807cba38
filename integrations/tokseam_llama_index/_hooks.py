"""What tokseam uses of LlamaIndex's private names. `_patches.py` replaces one method more."""

import os
from pathlib import Path
from typing import Any

from tokseam import InvalidInput
from tokseam.extension import require

_ENCODING, _VARIABLE = "cl100k_base", "TIKTOKEN_CACHE_DIR"


def default_encoding() -> Any:
    """LlamaIndex's, from the file that it ships. `get_tokenizer` may give the app's instead."""
    core, tiktoken = require("llama_index.core", "llama-index"), require("tiktoken", "llama-index")
    if _VARIABLE in os.environ:
        return tiktoken.get_encoding(_ENCODING)
    shipped = Path(core.__path__[0], "_static", "tiktoken_cache")
    if not shipped.is_dir():
        raise InvalidInput(f"This LlamaIndex ships no vocabulary. Pass tokenizer={_ENCODING!r}.")
    os.environ[_VARIABLE] = str(shipped)
    try:
        return tiktoken.get_encoding(_ENCODING)
    finally:
        os.environ.pop(_VARIABLE, None)
