"""Encodes text that no cache knows, with the reference or with fastokens."""

import math
from array import array
from collections.abc import Sequence
from functools import partial

from tokseam._counters import Counters
from tokseam._engine.fast.engine import FastEngine
from tokseam._errors import InputTooLarge
from tokseam._references.base import Encode, Reference


class UncachedEncoder:
    """Picks the quickest exact way to encode new text, under one setting of the reference.

    Args:
        fast: The fast engine, if it is to be used. It leaves doubtful text to the reference.
        short_chars: Up to this length, tiktoken is done before the fast engine's guard would be.
        max_uncut_chars: The longest text that the reference may be given in one piece.
    """

    def __init__(
        self,
        reference: Reference,
        fast: FastEngine | None,
        counters: Counters,
        *,
        split: bool,
        special: bool,
        short_chars: int,
        max_uncut_chars: float,
    ) -> None:
        # This is no bound method, whose cycle would keep a dropped tokenizer's vocabulary alive
        # until the next garbage collection.
        self.encode: Encode = partial(
            _encode_by_reference, reference, max_uncut_chars, split=split, special=special
        )
        # A word takes a few microseconds, so it is worth a call with no batch around it.
        self._encode_one = reference.short_encoder(split=split, special=special)
        self._max_chars_for_one: float = math.inf
        if fast is not None:
            self.encode = fast.encoder(self.encode, counters, split=split)
            self._max_chars_for_one = short_chars if reference.is_cheap else 0

    def encode_to_arrays(self, texts: list[str]) -> "list[array[int]]":
        """Returns each text's ids as an array, the form in which whole texts are remembered."""
        if len(texts) == 1 and len(texts[0]) <= self._max_chars_for_one:
            return [self._encode_one(texts[0])]
        return [array("I", ids) for ids in self.encode(texts)]


def check_uncut_length(chars: int, limit: float, *, reuses: bool) -> None:
    """Refuses a text that would keep the reference busy for too long, where a limit is set."""
    if chars > limit:
        why = "in a row with no place to cut them" if reuses else "and reuse is off"
        raise InputTooLarge(
            f"It has {chars:,} characters {why}, and the limit is {limit:,}, which --max-stretch "
            "sets."
        )


def _encode_by_reference(
    reference: Reference, limit: float, texts: Sequence[str], *, split: bool, special: bool
) -> list[bytes]:
    if limit < math.inf:
        check_uncut_length(max(map(len, texts), default=0), limit, reuses=True)
    return reference.encode(texts, split=split, special=special)
