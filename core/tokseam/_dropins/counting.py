"""Gives a plain function from text to ids, for frameworks that mostly want the ids' number."""

from collections.abc import Callable
from functools import partial

from tokseam._base import thresholds
from tokseam._dropins import policy
from tokseam._hooks.tiktoken import is_encoding
from tokseam._ids import TokenIds, as_token_ids
from tokseam._tokenizer import StatefulTokenizer, handle_of


def bare_encoder(tokenizer: StatefulTokenizer) -> Callable[[str], TokenIds]:
    """Returns a function that gives a text's ids with no BOS, EOS, truncation or padding.

    Over a tiktoken encoding on a shared engine, it follows the drop-ins' `policy`, since tiktoken
    is quick enough for the general way to slow down a text that is seen only once.
    """
    handle = handle_of(tokenizer)
    general = partial(tokenizer.encode, add_special_tokens=False, truncate=False)
    if handle.lease is None or not is_encoding(tokenizer.reference):
        return general
    encoder = handle.encoder()
    # A splitter calls `encode` for each word, so these are looked up only once.
    encode_memoized = encoder.encode_memoized
    max_message_chars = thresholds.MAX_MESSAGE_CHARS

    def encode(text: str) -> TokenIds:
        if type(text) is not str:
            return general(text)
        if len(text) <= max_message_chars:
            return as_token_ids(encode_memoized(text))
        return as_token_ids(policy.ids_over_tiktoken(encoder, text))

    return encode
