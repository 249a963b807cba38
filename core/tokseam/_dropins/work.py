"""A count of the characters that the drop-ins could not reuse, for `tokseam run --report`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokseam._ids import TokenIds
    from tokseam._tokenizer import StatefulTokenizer


class _Work:
    __slots__ = ("encoded",)

    def __init__(self) -> None:
        self.encoded = 0

    def encode(
        self, tokenizer: "StatefulTokenizer", texts: list[str], split: bool | None
    ) -> "list[TokenIds]":
        """The texts' own ids from the engine, with what it had to encode counted here too."""
        engine, before = tokenizer._engine, tokenizer._tally.encoded
        if len(texts) == 1:
            batch = [tokenizer._encode(texts[0], split, False)]
        else:
            batch = engine.encode_batch(tokenizer._texts(texts), tokenizer._split(split), False)
        self.encoded += tokenizer._tally.encoded - before
        return batch


work = _Work()
