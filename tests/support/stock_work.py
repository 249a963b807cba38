"""Counts work on the stock libraries' side, where a call that tokseam never saw counts in full."""

from contextlib import ExitStack, contextmanager
from unittest import mock


def _chars(text):
    return len(text) if isinstance(text, str) else sum(map(_chars, text or ()))


def _native_methods():
    """Each way in which text reaches a library's compiled code."""
    import fastokens
    import tokenizers
    from tiktoken._tiktoken import CoreBPE

    methods = {
        CoreBPE: ("encode", "encode_ordinary", "encode_to_tiktoken_buffer"),
        tokenizers.Tokenizer: ("encode", "encode_batch", "encode_batch_fast"),
        fastokens.Tokenizer: ("encode_batch_flat",),
    }
    return [(cls, name) for cls, names in methods.items() for name in names]


@contextmanager
def watching():
    """Gives a list that grows by the characters of each call that reaches a library."""
    sizes = []

    def counting(native):
        def method(self, text, *args, **kwargs):
            result = native(self, text, *args, **kwargs)
            sizes.append(_chars(text))
            return result

        return method

    with ExitStack() as stack:
        for cls, name in _native_methods():
            stack.enter_context(mock.patch.object(cls, name, counting(getattr(cls, name))))
        yield sizes


def encoded_by(call, *args, **kwargs):
    """The characters that the libraries encode during a call."""
    with watching() as sizes:
        call(*args, **kwargs)
    return sum(sizes)
