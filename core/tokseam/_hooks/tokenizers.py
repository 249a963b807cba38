"""Describes the objects of the tokenizers library, and tells its major versions apart.

The Protocols list only the members that tokseam uses, as they are before version 1.0.
"""

from collections.abc import Sequence
from typing import Any, Protocol, Self


class AddedToken(Protocol):
    """A `tokenizers.AddedToken`, which is matched in the text before the model sees it."""

    content: str
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    special: bool


class TokenizersEncoding(Protocol):
    """A `tokenizers.Encoding`, which holds the result for one text."""

    ids: list[int]
    attention_mask: list[int]
    offsets: list[tuple[int, int]]

    def __len__(self) -> int: ...


class TokenizersModel(Protocol):
    """A model such as `BPE` or `Unigram`. Its pickled state is its part of a tokenizer.json."""

    def id_to_token(self, id: int, /) -> str | None: ...
    def __getstate__(self) -> bytes: ...


class TokenizersStage(Protocol):
    """A stage before or after the model. Its pickled state is its part of a tokenizer.json."""

    def __getstate__(self) -> bytes: ...


class TokenizersNormalizer(TokenizersStage, Protocol):
    def normalize_str(self, text: str, /) -> str: ...


class TokenizersTokenizer(Protocol):
    """A `tokenizers.Tokenizer`, alone or as the backend of a transformers tokenizer."""

    model: TokenizersModel
    normalizer: TokenizersNormalizer | None
    pre_tokenizer: TokenizersStage | None
    post_processor: TokenizersStage | None
    encode_special_tokens: bool  # The library's name for `split_special_tokens`.

    @property
    def truncation(self) -> dict[str, Any] | None: ...
    @property
    def padding(self) -> dict[str, Any] | None: ...
    def enable_truncation(self, **settings: Any) -> None: ...
    def enable_padding(self, **settings: Any) -> None: ...
    def no_truncation(self) -> None: ...
    def no_padding(self) -> None: ...

    def encode(self, text: str, /, *, add_special_tokens: bool = True) -> TokenizersEncoding: ...
    def encode_batch(
        self, texts: Sequence[str], /, *, add_special_tokens: bool = True
    ) -> list[TokenizersEncoding]: ...
    def encode_batch_fast(
        self, texts: Sequence[str], /, *, add_special_tokens: bool = True
    ) -> list[TokenizersEncoding]: ...
    def decode(self, ids: Sequence[int], /, *, skip_special_tokens: bool = True) -> str: ...

    def id_to_token(self, id: int, /) -> str | None: ...
    def get_vocab_size(self, with_added_tokens: bool = True) -> int: ...
    def get_added_tokens_decoder(self) -> dict[int, AddedToken]: ...
    def add_tokens(self, tokens: Sequence[AddedToken], /) -> int: ...

    def to_str(self) -> str: ...
    @classmethod
    def from_str(cls, json: str, /) -> Self: ...


def is_version_1(tokenizer: object) -> bool:
    """Tells whether a `tokenizers.Tokenizer` is from 1.0 on, where it is compiled before use."""
    return hasattr(tokenizer, "compile")
