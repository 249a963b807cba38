"""Builds what transformers returns, a `BatchEncoding` with masks and tensors, from bare ids."""

import sys
from collections import UserList
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, Protocol

import numpy as np
from transformers.tokenization_utils_base import BatchEncoding, PaddingStrategy, TruncationStrategy

from tokseam._base.threads import cached_property
from tokseam._dropins.attachments import counted
from tokseam._dropins.backends import COLUMNS, BackendState, RowLayout
from tokseam._engine.truncation import can_truncate, padded_length, truncated
from tokseam._hooks import transformers as hooks
from tokseam._ids import TokenIds

Settings = dict[str, Any] | None


class Caller(Protocol):
    """What a call needs of whoever keeps the tokenizer's state."""

    guard: Callable[[], Any]

    def note_encoded_twice(self) -> None: ...


@dataclass
class PreparedCall:
    """One call whose arguments we understand, with its rows of ids, truncated but bare."""

    tokenizer: hooks.PretrainedTokenizer
    state: BackendState
    texts: list[str]
    options: dict[str, Any]
    batched: bool
    layout: RowLayout
    padding: Settings
    rows: list[TokenIds]
    make_encodings: Callable[[], list[Any]]

    def tokens(self) -> list[str] | None:
        tokens = self.state.tokens(self.rows[0])
        if tokens is not None:
            hooks.warn_if_too_long(self.tokenizer, tokens, None, verbose=True)
        return tokens

    def id_lists(self) -> list[list[int]]:
        return self._lists("input_ids", self._lengths())

    def batch_encoding(self) -> Any:
        """None if the rows make no tensor, which transformers then says in its own words."""
        started, options, lengths = perf_counter(), self.options, self._lengths()
        tensors = options.get("return_tensors")
        if tensors is not None and (len(set(lengths)) > 1 or not lengths[0]):
            return None
        data: dict[str, Any] = {}
        for key in COLUMNS:
            wanted = options.get(f"return_{key}")
            if wanted is None and key != "special_tokens_mask":
                wanted = key in self.tokenizer.model_input_names
            if key == "input_ids" or wanted:
                build = self._lists if tensors is None else self._array
                data[key] = build(key, lengths)
        if options.get("return_length"):
            data["length"] = lengths if tensors is None else np.asarray(lengths)
        for ids in data["input_ids"]:
            limit, verbose = options.get("max_length"), options.get("verbose", True)
            hooks.warn_if_too_long(self.tokenizer, ids, limit, verbose=verbose)
        if tensors == "pt":
            # A copy, as transformers makes: on torch's default device, and free to be resized.
            data = {key: sys.modules["torch"].tensor(rows) for key, rows in data.items()}
        elif tensors is None and not self.batched:
            data = {key: rows if key == "length" else rows[0] for key, rows in data.items()}
        batch = BatchEncoding(data, n_sequences=1)
        hooks.set_encodings(batch, _Encodings(self.make_encodings))
        self.state.handle.counters.seconds += perf_counter() - started
        return batch

    def _lengths(self) -> list[int]:
        sizes = [len(row) + self.layout.added for row in self.rows]
        if not self.padding:
            return sizes
        fixed, multiple = self.padding["length"], self.padding["pad_to_multiple_of"]
        width = padded_length(max(sizes), fixed, multiple)
        return [max(size, width) for size in sizes]

    def _lists(self, key: str, lengths: list[int]) -> list[list[int]]:
        before, inside, after = self.layout
        lists = []
        for row, length in zip(self.rows, lengths, strict=True):
            values = row.tolist() if key == "input_ids" else [inside[key]] * len(row)
            values[:0] = before[key]
            values += after[key]
            if length > len(values):
                at = 0 if self._pads_left else len(values)
                values[at:at] = [self._filler(key)] * (length - len(values))
            lists.append(values)
        return lists

    def _array(self, key: str, lengths: list[int]) -> Any:
        before, inside, after = self.layout
        array = np.full((len(lengths), lengths[0]), self._filler(key), np.int64)
        for line, row in zip(array, self.rows, strict=True):
            first = lengths[0] - len(row) - self.layout.added if self._pads_left else 0
            start = first + len(before[key])
            end = start + len(row)
            line[first:start] = before[key]
            line[start:end] = np.asarray(row) if key == "input_ids" else inside[key]
            line[end : end + len(after[key])] = after[key]
        return array

    @property
    def _pads_left(self) -> bool:
        return self.padding is not None and self.padding["direction"] == "left"

    def _filler(self, key: str) -> int:
        if self.padding and key in ("input_ids", "token_type_ids"):
            return int(self.padding["pad_id" if key == "input_ids" else "pad_type_id"])
        return int(key == "special_tokens_mask")


class _Encodings(UserList[Any]):
    """A batch's `Encoding`s, with offsets and words. Few callers look, so they are made then."""

    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self._make = make

    @cached_property
    def data(self) -> list[Any]:
        return self._make()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Passes `isinstance(encodings, list)`, and makes slices and sums plain lists."""
        return list

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> Any:
        return list(self.data)


def prepare(
    tokenizer: hooks.PretrainedTokenizer,
    caller: Caller,
    state: BackendState,
    texts: list[str],
    options: dict[str, Any],
    *,
    batched: bool,
) -> PreparedCall | None:
    """None for arguments under which the library raises, or does something odd, by itself."""
    special, split = options.get("add_special_tokens", True), options.get("split_special_tokens")
    split = tokenizer.split_special_tokens if split is None else split
    tensors = options.get("return_tensors")
    if type(special) is not bool or type(split) is not bool:
        return None
    if tensors not in (None, "np") and (tensors != "pt" or "torch" not in sys.modules):
        return None
    layout = state.layouts[special]
    with caller.guard():
        truncation, padding = _apply_settings(tokenizer, options, split=split)
    if not can_truncate(truncation, layout.added):
        return None
    try:
        rows = [truncated(ids, truncation, layout.added) for ids in state.ids(texts, split=split)]
    except Exception as error:
        if type(error) in (Exception, TypeError, ValueError, UnicodeEncodeError):
            return None  # The library's own, which it will now raise in its own way.
        raise

    def make_encodings() -> list[Any]:
        caller.note_encoded_twice()
        make = partial(state.encodings, split=split, special=special)
        return counted(state.handle.counters, texts, make, texts, truncation, padding)

    return PreparedCall(
        tokenizer, state, texts, options, batched, layout, padding, rows, make_encodings
    )


def _apply_settings(
    tokenizer: hooks.PretrainedTokenizer, options: dict[str, Any], *, split: bool
) -> tuple[Settings, Settings]:
    """Leave the call's settings on the backend as transformers does, and have them checked."""
    pads = options.get("padding_strategy", PaddingStrategy.DO_NOT_PAD)
    truncates = options.get("truncation_strategy", TruncationStrategy.DO_NOT_TRUNCATE)
    longest, stride = options.get("max_length"), options.get("stride", 0)
    multiple, side = options.get("pad_to_multiple_of"), options.get("padding_side")
    tokenizer.set_truncation_and_padding(pads, truncates, longest, stride, multiple, side)
    backend = hooks.backend_of(tokenizer)
    if backend.encode_special_tokens != split:
        backend.encode_special_tokens = split
    # Not read back from the backend, where another thread's call may have replaced them.
    truncation = padding = None
    if truncates != TruncationStrategy.DO_NOT_TRUNCATE:
        truncation = {
            "max_length": longest,
            "stride": stride,
            "strategy": truncates.value,
            "direction": tokenizer.truncation_side,
        }
    if pads != PaddingStrategy.DO_NOT_PAD:
        padding = {
            "length": longest if pads == PaddingStrategy.MAX_LENGTH else None,
            "direction": tokenizer.padding_side if side is None else side,
            "pad_id": tokenizer.pad_token_id,
            "pad_token": tokenizer.pad_token,
            "pad_type_id": tokenizer.pad_token_type_id,
            "pad_to_multiple_of": multiple,
        }
    return truncation, padding
