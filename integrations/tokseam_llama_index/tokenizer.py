"""`TokseamTokenizer`: a tokenizer for `Settings`, memories, splitters and token counters."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from tokseam._dropins.options import EngineName, Location, Options
from tokseam._dropins.shared import tokenizer_for
from tokseam._errors import InvalidType, require
from tokseam._ids import TokenIds
from tokseam._segments.stats import Stats

_DEFAULT_ENCODING = "cl100k_base"


class TokseamTokenizer:
    """Gives a text's own ids, with no BOS, EOS, truncation or padding, as LlamaIndex counts them.

    Args:
        tokenizer: A tiktoken encoding, a transformers tokenizer, a `tokenizers.Tokenizer` or a
            `StatefulTokenizer`. None stands for LlamaIndex's default, cl100k_base.
        store: A folder or a `redis://` URL, from which a restarted app resumes warm.
        engine: What encodes new text: `"reference"`, or `"fast"` with the extra of that name.
    """

    def __init__(
        self, tokenizer: Any = None, *, store: Location = None, engine: EngineName = "reference"
    ) -> None:
        if isinstance(tokenizer, partial) or hasattr(tokenizer, "__self__"):
            raise InvalidType("Pass the tokenizer itself, not its encode method.")
        self._given, self._options = tokenizer, Options.of(store, engine)
        reference = _default_encoding() if tokenizer is None else tokenizer
        self._tokenizer = tokenizer_for(reference, store=store, engine=engine)

    def encode(self, text: str) -> TokenIds:
        return self._tokenizer._encode(text, None, False)

    __call__ = encode

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode(ids)

    def stats(self) -> Stats:
        """Totals of the engine, which all adapters over the same tokenizer and options share."""
        return self._tokenizer.stats()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._options._asdict()), (self._given,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "TokseamTokenizer":
        """Memories are copied with their tokenizer, and a copy may as well share the cache."""
        return self


def _default_encoding() -> Any:
    """From the file that LlamaIndex ships. Its `get_tokenizer` would answer with `Settings`'."""
    core, tiktoken = require("llama_index.core", "llama-index"), require("tiktoken", "llama-index")
    if "TIKTOKEN_CACHE_DIR" in os.environ:
        return tiktoken.get_encoding(_DEFAULT_ENCODING)
    os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(core.__path__[0], "_static", "tiktoken_cache"))
    try:
        return tiktoken.get_encoding(_DEFAULT_ENCODING)
    finally:
        os.environ.pop("TIKTOKEN_CACHE_DIR", None)
