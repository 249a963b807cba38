"""Builds what transformers returns, a `BatchEncoding` with masks and tensors, from bare ids.

A *row* is one text's ids. Every column of the result, such as the attention mask, follows from the
rows, the backend's `RowLayout` and the padding. Offsets and words do not, so a caller that reads
those has the texts encoded again, by the library.
"""

import sys
from collections import UserList
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from transformers.tokenization_utils_base import BatchEncoding, PaddingStrategy, TruncationStrategy

from tokseam._base.threads import cached_property
from tokseam._dropins.attachments import counted
from tokseam._dropins.backends import COLUMNS, BackendState, RowLayout
from tokseam._engine.truncation import LengthSettings, can_truncate, padded_length, truncated
from tokseam._hooks import transformers as hooks
from tokseam._hooks.tokenizers import TokenizersEncoding
from tokseam._ids import TokenIds

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A call that fails with exactly one of these types has been refused by the tokenizers library.
_LIBRARY_ERRORS = (Exception, TypeError, ValueError, UnicodeEncodeError)


class CallOwner(Protocol):
    """What a call needs of `transformers.AttachedTokenizer`."""

    guard: Callable[[], AbstractContextManager[object]]

    def note_encoded_twice(self) -> None: ...


@dataclass
class PreparedCall:
    """One call whose arguments we understand, with its ids, ready to be given in any form."""

    tokenizer: hooks.PretrainedTokenizer
    state: BackendState
    texts: list[str]
    options: dict[str, Any]  # The call's keyword arguments.
    batched: bool  # Whether it was given a list of texts, and not one text.
    layout: RowLayout
    padding: LengthSettings | None
    rows: list[TokenIds]  # They are truncated, but have no special ids or padding yet.
    make_encodings: Callable[[], list[TokenizersEncoding]]

    def tokens(self) -> list[str] | None:
        """Returns the first text's tokens, or None if their ids do not tell."""
        tokens = self.state.tokens(self.rows[0])
        if tokens is not None:
            hooks.warn_if_too_long(self.tokenizer, tokens, None, verbose=True)
        return tokens

    def id_lists(self) -> list[list[int]]:
        """Returns each text's ids, with special ids and padding."""
        return self._column_as_lists("input_ids", self._padded_lengths())

    def batch_encoding(self) -> BatchEncoding | None:
        """Returns what the stock method would, with the same warning of a text that is too long.

        The result is None if the rows make no tensor, which transformers then says in its own
        words. This runs on every turn, so its steps are not functions of their own.
        """
        started = perf_counter()
        options = self.options
        lengths = self._padded_lengths()
        tensor_type = options.get("return_tensors")
        if tensor_type is not None:
            is_ragged = len(set(lengths)) > 1
            if is_ragged or lengths[0] == 0:
                return None

        build_column = self._column_as_lists if tensor_type is None else self._column_as_array
        data: dict[str, Any] = {}
        for key in COLUMNS:
            is_wanted = options.get(f"return_{key}")
            if is_wanted is None and key != "special_tokens_mask":
                is_wanted = key in self.tokenizer.model_input_names
            if key == "input_ids" or is_wanted:
                data[key] = build_column(key, lengths)
        if options.get("return_length"):
            data["length"] = lengths if tensor_type is None else np.asarray(lengths)

        max_length = options.get("max_length")
        verbose = options.get("verbose", True)
        for ids in data["input_ids"]:
            hooks.warn_if_too_long(self.tokenizer, ids, max_length, verbose=verbose)

        if tensor_type == "pt":
            # This copies, as transformers does: onto torch's default device, free to be resized.
            data = {key: sys.modules["torch"].tensor(rows) for key, rows in data.items()}
        elif tensor_type is None and not self.batched:
            # One text gets flat lists, though transformers leaves its length in a list.
            for key in data:
                if key != "length":
                    data[key] = data[key][0]
        batch = BatchEncoding(data, n_sequences=1)
        hooks.set_encodings(batch, _LazyEncodings(self.make_encodings))
        self.state.handle.counters.seconds += perf_counter() - started
        return batch

    def _padded_lengths(self) -> list[int]:
        """Returns each row's length in the result. Padding never shortens a row."""
        lengths = [len(row) + self.layout.special_count for row in self.rows]
        padding = self.padding
        if not padding:
            return lengths
        width = padded_length(max(lengths), padding["length"], padding["pad_to_multiple_of"])
        return [max(length, width) for length in lengths]

    def _column_as_lists(self, key: str, lengths: list[int]) -> list[list[int]]:
        """Returns one column. Each list is extended in place, as a long one is costly to copy."""
        before, inside, after = self.layout
        lists = []
        for row, length in zip(self.rows, lengths, strict=True):
            values = row.tolist() if key == "input_ids" else [inside[key]] * len(row)
            values[:0] = before[key]
            values += after[key]
            if length > len(values):
                index = 0 if self._pads_left else len(values)
                values[index:index] = [self._pad_value(key)] * (length - len(values))
            lists.append(values)
        return lists

    def _column_as_array(self, key: str, lengths: list[int]) -> "NDArray[np.int64]":
        """Returns one column, whose rows are equally long, without making Python ints of ids."""
        before, inside, after = self.layout
        width = lengths[0]
        array = np.full((len(lengths), width), self._pad_value(key), np.int64)
        for line, row in zip(array, self.rows, strict=True):
            left_padding = 0
            if self._pads_left:
                left_padding = width - len(row) - self.layout.special_count
            start = left_padding + len(before[key])
            end = start + len(row)
            line[left_padding:start] = before[key]
            line[start:end] = np.asarray(row) if key == "input_ids" else inside[key]
            line[end : end + len(after[key])] = after[key]
        return array

    @property
    def _pads_left(self) -> bool:
        return self.padding is not None and self.padding["direction"] == "left"

    def _pad_value(self, key: str) -> int:
        """Returns what the column holds where a row is padded. Padding counts as special."""
        if self.padding and key == "input_ids":
            return int(self.padding["pad_id"])
        if self.padding and key == "token_type_ids":
            return int(self.padding["pad_type_id"])
        return int(key == "special_tokens_mask")


class _LazyEncodings(UserList[TokenizersEncoding]):
    """A batch's `Encoding`s, with offsets and words. Few callers look, so they are made then.

    To the app this is a plain list, and it is copied and pickled as one.
    """

    def __init__(self, make: Callable[[], list[TokenizersEncoding]]) -> None:
        self._make = make

    @cached_property
    def data(self) -> list[TokenizersEncoding]:
        return self._make()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Passes `isinstance(encodings, list)`, and makes slices and sums plain lists."""
        return list

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> Any:
        return list(self.data)


def prepare(
    tokenizer: hooks.PretrainedTokenizer,
    caller: CallOwner,
    state: BackendState,
    texts: list[str],
    options: dict[str, Any],
    *,
    batched: bool,
) -> PreparedCall | None:
    """Gets the texts' ids from the engine, and truncates them as the options ask.

    The result is None for arguments under which the library raises, or does something odd.
    """
    special = options.get("add_special_tokens", True)
    split = options.get("split_special_tokens")
    if split is None:
        split = tokenizer.split_special_tokens
    if type(special) is not bool or type(split) is not bool:
        return None
    tensor_type = options.get("return_tensors")
    # If torch is not imported yet, transformers imports it, or says that it is missing.
    can_build = tensor_type in (None, "np") or (tensor_type == "pt" and "torch" in sys.modules)
    if not can_build:
        return None

    layout = state.layouts[special]
    special_count = layout.special_count
    with caller.guard():
        truncation, padding = _apply_settings(tokenizer, options, split=split)
    if not can_truncate(truncation, special_count):
        return None
    try:
        rows = [truncated(ids, truncation, special_count) for ids in state.ids(texts, split=split)]
    except Exception as error:
        if type(error) in _LIBRARY_ERRORS:
            return None  # The stock method will now raise it in its own way.
        raise

    def make_encodings() -> list[TokenizersEncoding]:
        caller.note_encoded_twice()
        make = partial(state.encodings, split=split, special=special)
        return counted(state.handle.counters, texts, make, texts, truncation, padding)

    return PreparedCall(
        tokenizer, state, texts, options, batched, layout, padding, rows, make_encodings
    )


def _apply_settings(
    tokenizer: hooks.PretrainedTokenizer, options: dict[str, Any], *, split: bool
) -> tuple[LengthSettings | None, LengthSettings | None]:
    """Returns the call's truncation and padding, in the form that the backend takes.

    They are also left on the backend, as transformers leaves them. So the library checks them, and
    an app that looks at the backend afterwards finds what it would have.
    """
    padding_strategy = options.get("padding_strategy", PaddingStrategy.DO_NOT_PAD)
    truncation_strategy = options.get("truncation_strategy", TruncationStrategy.DO_NOT_TRUNCATE)
    max_length = options.get("max_length")
    stride = options.get("stride", 0)
    multiple = options.get("pad_to_multiple_of")
    side = options.get("padding_side")
    tokenizer.set_truncation_and_padding(
        padding_strategy, truncation_strategy, max_length, stride, multiple, side
    )
    backend = hooks.backend_of(tokenizer)
    if backend.encode_special_tokens != split:
        backend.encode_special_tokens = split

    # They are not read back from the backend, where another thread's call may have replaced them.
    truncation = padding = None
    if truncation_strategy != TruncationStrategy.DO_NOT_TRUNCATE:
        truncation = {
            "max_length": max_length,
            "stride": stride,
            "strategy": truncation_strategy.value,
            "direction": tokenizer.truncation_side,
        }
    if padding_strategy != PaddingStrategy.DO_NOT_PAD:
        padding = {
            "length": max_length if padding_strategy == PaddingStrategy.MAX_LENGTH else None,
            "direction": tokenizer.padding_side if side is None else side,
            "pad_id": tokenizer.pad_token_id,
            "pad_token": tokenizer.pad_token,
            "pad_type_id": tokenizer.pad_token_type_id,
            "pad_to_multiple_of": multiple,
        }
    return truncation, padding
