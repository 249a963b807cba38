"""`TokseamTokenizer`: a tokenizer for `Settings`, memories, splitters and token counters."""

import os
from array import array
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from tokseam._dropins.options import EngineName, Location, Options
from tokseam._dropins.ranks import WORD, RanksCache
from tokseam._dropins.shared import tokenizer_for
from tokseam._dropins.work import work
from tokseam._errors import InvalidType, is_instance, require
from tokseam._ids import TokenIds, from_chunks
from tokseam._segments.engine import is_disabled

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
        # tiktoken is so quick that the engine would slow down words, and text that is seen once.
        self._cache: RanksCache | None = None
        if is_instance(reference, "tiktoken.core", "Encoding") and not is_disabled():
            self._cache = RanksCache(reference, self._options)
            self._cache.engine.built = self._tokenizer

    def __call__(self, text: str) -> TokenIds:
        return self.encode(text)

    def encode(self, text: str) -> TokenIds:
        cache = self._cache
        if cache is None or type(text) is not str:
            return work.encode(self._tokenizer, [text], None)[0]
        ids = cache.word(text) if len(text) <= WORD else cache.ids(text, "all", "all")
        if type(ids) is array:
            return from_chunks((ids.tobytes(),), len(ids))
        if isinstance(ids, TokenIds):
            return ids
        work.encoded += len(text)
        return from_chunks(self._tokenizer._reference.encode([text], False))

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode(ids)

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
