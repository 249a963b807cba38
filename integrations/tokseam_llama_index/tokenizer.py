"""`TokseamTokenizer` serves LlamaIndex's `Settings`, memories, splitters and token counters."""

from collections.abc import Iterable
from functools import partial

from tokseam import TokenIds
from tokseam.extension import (
    EngineName,
    InvalidType,
    Location,
    Options,
    Preload,
    TokenizerSource,
    bare_encoder,
    is_stock_encode,
    resolve,
)
from tokseam_llama_index._hooks import default_encoding


class TokseamTokenizer:
    """Gives a text's own ids, with no BOS, EOS, truncation or padding, as LlamaIndex counts them.

    Args:
        tokenizer: A `StatefulTokenizer`, a library's tokenizer, or a name or path. None stands
            for LlamaIndex's default, cl100k_base.

    The other options are those of `tokseam.accelerate`.
    """

    def __init__(
        self,
        tokenizer: TokenizerSource | None = None,
        *,
        store: Location | None = None,
        engine: EngineName = "reference",
        verify: float = 0.0,
        memory_limit: int | None = None,
        preload: Preload = (),
    ) -> None:
        # LlamaIndex's own settings take a function, so this is an easy mistake to make.
        if isinstance(tokenizer, partial) or hasattr(tokenizer, "__self__"):
            raise InvalidType("Pass the tokenizer itself, not its encode method.")
        self._is_default = tokenizer is None
        self._options = Options.of(store, engine, verify, memory_limit, preload)
        if tokenizer is None:
            tokenizer = default_encoding()
        self._tokenizer = resolve(tokenizer, self._options, strict=False)
        self._ids = bare_encoder(self._tokenizer)

    def __call__(self, text: str) -> TokenIds:
        return self.encode(text)  # A report times `encode`, so every call goes through it.

    def encode(self, text: str) -> TokenIds:
        """Returns the text's ids. Special tokens in it are allowed, as in LlamaIndex's default."""
        return self._ids(text)

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the text of the ids."""
        return self._tokenizer.decode(ids)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles the arguments. The default encoding is left out, as it can be loaded again."""
        rebuild = partial(type(self), **self._options._asdict())
        tokenizer = None if self._is_default else self._tokenizer
        return rebuild, (tokenizer,)

    def __deepcopy__(self, memo: dict[int, object]) -> "TokseamTokenizer":
        """Returns itself. A memory is copied with its tokenizer, and may share the cache."""
        return self


def is_over_tiktoken(tokenizer: TokseamTokenizer) -> bool:
    """Tells whether the ids are those of one of tiktoken's encodings."""
    return is_stock_encode(tokenizer._tokenizer.reference.encode)
