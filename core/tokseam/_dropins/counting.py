"""A plain function from text to ids, for frameworks that take one and mostly want its length."""

from collections.abc import Callable
from functools import partial

from tokseam._dropins import policy
from tokseam._hooks.tiktoken import is_encoding
from tokseam._ids import TokenIds, from_array
from tokseam._tokenizer import StatefulTokenizer, handle_of


def bare_encoder(tokenizer: StatefulTokenizer) -> Callable[[str], TokenIds]:
    """A function that gives a text's ids with no BOS, EOS, truncation or padding."""
    handle = handle_of(tokenizer)
    general = partial(tokenizer.encode, add_special_tokens=False, truncate=False)
    if handle.lease is None or not is_encoding(tokenizer.reference):
        return general
    encoder = handle.encoder()
    recall, message = encoder.recall, policy.MESSAGE

    def ids(text: str) -> TokenIds:
        if type(text) is not str:
            return general(text)
        if len(text) <= message:
            return from_array(recall(text))
        found = policy.ids_over_tiktoken(encoder, text)
        return found if isinstance(found, TokenIds) else from_array(found)

    return ids
