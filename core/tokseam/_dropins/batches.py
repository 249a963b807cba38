"""Builds what transformers returns, a `BatchEncoding` with masks and tensors, from bare ids."""

import sys
from collections import UserList
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from transformers.tokenization_utils_base import BatchEncoding, PaddingStrategy, TruncationStrategy

from tokseam._dropins.work import work
from tokseam._ids import WIDTH, TokenIds
from tokseam._references import copies
from tokseam._references.backend import Backend
from tokseam._references.base import Reference

if TYPE_CHECKING:
    from tokseam._dropins.pretrained import PretrainedCache, Snapshot

Columns = dict[str, list[int]]


class Frame(NamedTuple):
    """What the post-processor makes of a text: values before it, for each token, and after it."""

    before: Columns
    inside: dict[str, int]
    after: Columns

    @property
    def size(self) -> int:
        return len(self.before["input_ids"]) + len(self.after["input_ids"])


Layout = dict[bool, Frame]  # By `add_special_tokens`.
_FIELDS = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
    "special_tokens_mask": "special_tokens_mask",
}


def layout_of(reference: Reference) -> Layout | None:
    """Read the frames off one example. The reference has shown that they are the same for all."""
    if not isinstance(reference, Backend) or reference.frame is None:
        return None
    layout, backend = {}, reference._copy(reference.default_split, False)
    for framed in (False, True):
        encoding = backend.encode("One 2, three.", add_special_tokens=framed)
        start = framed * len(reference.frame.before) // WIDTH
        end = len(encoding) - framed * len(reference.frame.after) // WIDTH
        columns = {key: getattr(encoding, field) for key, field in _FIELDS.items()}
        inside = {key: set(values[start:end]) for key, values in columns.items()}
        del inside["input_ids"]
        if any(len(values) != 1 for values in inside.values()):
            return None
        layout[framed] = Frame(
            {key: values[:start] for key, values in columns.items()},
            {key: values.pop() for key, values in inside.items()},
            {key: values[end:] for key, values in columns.items()},
        )
    return layout


@dataclass
class Call:
    """One call whose arguments we understand, and its rows of ids."""

    tokenizer: Any
    cache: "PretrainedCache"
    snapshot: "Snapshot"
    texts: list[str]
    batched: bool
    options: dict[str, Any]
    frame: Frame
    split: bool
    truncation: dict[str, Any] | None
    padding: dict[str, Any] | None
    rows: list[TokenIds]

    def tokens(self) -> list[str] | None:
        tokens = self.snapshot.tokens(self.rows[0])
        if tokens is not None:
            self.tokenizer._eventual_warn_about_too_long_sequence(tokens, None, True)
        return tokens

    def batch_encoding(self) -> Any:
        """None if the rows make no tensor, which transformers then says in its own words."""
        options, tensors = self.options, self.options.get("return_tensors")
        sizes = [len(row) + self.frame.size for row in self.rows]
        width = 0
        if self.padding:
            width = max(sizes) if self.padding["length"] is None else self.padding["length"]
            width += -width % (self.padding["pad_to_multiple_of"] or 1)
        lengths = [max(size, width) for size in sizes]
        if tensors is not None and (len(set(lengths)) > 1 or not lengths[0]):
            return None
        data: dict[str, Any] = {}
        for key in _FIELDS:
            wanted = options.get(f"return_{key}")
            if wanted is None and key != "special_tokens_mask":
                wanted = key in self.tokenizer.model_input_names
            if key == "input_ids" or wanted:
                build = self._lists if tensors is None else self._array
                data[key] = build(key, lengths)
        if options.get("return_length"):
            data["length"] = lengths if tensors is None else np.asarray(lengths)
        for ids in data["input_ids"]:
            self.tokenizer._eventual_warn_about_too_long_sequence(
                ids, options.get("max_length"), options.get("verbose", True)
            )
        if tensors == "pt":
            # A copy, as transformers makes: on torch's default device, and free to be resized.
            data = {key: sys.modules["torch"].tensor(rows) for key, rows in data.items()}
        elif tensors is None and not self.batched:
            data = {key: rows if key == "length" else rows[0] for key, rows in data.items()}
        batch = BatchEncoding(data, n_sequences=1)
        batch._encodings = _Encodings(self._details())
        return batch

    def _lists(self, key: str, lengths: list[int]) -> list[list[int]]:
        before, inside, after = self.frame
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
        before, inside, after = self.frame
        array = np.full((len(lengths), lengths[0]), self._filler(key), np.int64)
        for line, row in zip(array, self.rows, strict=True):
            first = lengths[0] - len(row) - self.frame.size if self._pads_left else 0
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

    def _details(self) -> Callable[[], list[Any]]:
        """Works from the snapshot, as the tokenizer may have changed by the time it is called."""
        cache, snapshot, texts, split = self.cache, self.snapshot, self.texts, self.split
        truncation, padding = self.truncation, self.padding
        framed = self.options.get("add_special_tokens", True)

        def encodings() -> list[Any]:
            cache.encoded_twice()
            work.encoded += sum(map(len, texts))
            # Settings live on the backend, so each caller needs one to itself.
            try:
                backend = snapshot.spares.pop()
            except IndexError:
                backend = copies.from_json(snapshot.tokenizer._reference.serialized() or "")
            backend.encode_special_tokens = split
            backend.enable_truncation(**truncation) if truncation else backend.no_truncation()
            backend.enable_padding(**padding) if padding else backend.no_padding()
            found: list[Any] = backend.encode_batch(texts, add_special_tokens=framed)
            snapshot.spares.append(backend)
            return found

        return encodings


class _Encodings(UserList[Any]):
    """A batch's `Encoding`s, with offsets and words. Few callers look, so they are made then."""

    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self._make = make

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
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
    tokenizer: Any,
    cache: "PretrainedCache",
    snapshot: "Snapshot",
    texts: list[str],
    batched: bool,
    options: dict[str, Any],
) -> Call | None:
    """None for arguments under which the library raises, or does something odd, by itself."""
    framed, split = options.get("add_special_tokens", True), options.get("split_special_tokens")
    split = tokenizer.split_special_tokens if split is None else split
    tensors = options.get("return_tensors")
    if type(framed) is not bool or type(split) is not bool or snapshot.layout is None:
        return None
    if tensors not in (None, "np") and (tensors != "pt" or "torch" not in sys.modules):
        return None
    frame = snapshot.layout[framed]
    with cache.guard:
        truncation, padding = _settle(tokenizer, options, split)
    room = truncation["max_length"] - frame.size if truncation else 0
    if truncation and (truncation["strategy"] == "only_second" or truncation["stride"] >= room):
        return None
    try:
        rows = snapshot.ids(texts, split)
    except Exception:  # The library raises nothing narrower, and will now raise it again.
        return None
    if truncation:
        rows = [row[-room:] if truncation["direction"] == "left" else row[:room] for row in rows]
    return Call(
        tokenizer, cache, snapshot, texts, batched, options, frame, split, truncation, padding, rows
    )


def _settle(tokenizer: Any, options: dict[str, Any], split: bool) -> tuple[Any, Any]:
    """Leave the call's settings on the backend as transformers does, and have them checked."""
    pads = options.get("padding_strategy", PaddingStrategy.DO_NOT_PAD)
    truncates = options.get("truncation_strategy", TruncationStrategy.DO_NOT_TRUNCATE)
    longest, stride = options.get("max_length"), options.get("stride", 0)
    multiple, side = options.get("pad_to_multiple_of"), options.get("padding_side")
    tokenizer.set_truncation_and_padding(pads, truncates, longest, stride, multiple, side)
    if tokenizer._tokenizer.encode_special_tokens != split:
        tokenizer._tokenizer.encode_special_tokens = split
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
