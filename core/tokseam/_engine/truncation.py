"""Truncation and padding, applied once to the joined ids as the tokenizers library applies them."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from tokseam._engine.encoder import with_frame
from tokseam._engine.handle import EngineHandle
from tokseam._ids import ID_BYTES, TokenIds, from_buffers, joined, pack
from tokseam._references.base import SpecialIds

Settings = Mapping[str, Any]  # As a tokenizer.json or the library's own methods spell them.


def encode_with_limits(
    handle: EngineHandle, texts: Sequence[str], *, split: bool | None, special: bool
) -> list[TokenIds]:
    """The texts' ids under the truncation and padding that the reference stores."""
    reference, encoder = handle.reference, handle.encoder(split=split)
    if reference.limits is None:
        return handle.encoder(split=split, special=special).encode_batch(texts)
    truncation, padding = reference.limits.truncation, reference.limits.padding
    special_ids = reference.special_ids if special else SpecialIds()
    taken = len(special_ids.before + special_ids.after) // ID_BYTES if special_ids else 0
    if encoder.reuses and special_ids is not None and is_plain(truncation, taken):
        batch = [truncated(ids, truncation, taken) for ids in encoder.encode_batch(texts)]
        return _padded([with_frame(ids, special_ids) for ids in batch], padding)
    started, chars = perf_counter(), sum(map(len, texts))
    chunks = reference.encode_with_limits(texts, split=encoder.split, special=special)
    handle.counters.fallbacks += len(texts)
    handle.counters.count(chars, chars, started)
    return [from_buffers([chunk]) for chunk in chunks]


def is_plain(truncation: Settings | None, taken: int) -> bool:
    """False where the library raises or does something odd. Special tokens have `taken` places."""
    if truncation is None:
        return True
    has_room = truncation["stride"] < truncation["max_length"] - taken
    return bool(has_room and truncation["strategy"] not in ("OnlySecond", "only_second"))


def truncated(ids: TokenIds, truncation: Settings | None, taken: int) -> TokenIds:
    if truncation is None:
        return ids
    room = truncation["max_length"] - taken
    return ids[-room:] if truncation["direction"].lower() == "left" else ids[:room]


def padded_length(longest: int, fixed: int | None, multiple: int | None) -> int:
    length = longest if fixed is None else fixed
    return length + -length % (multiple or 1)


def _padded(batch: list[TokenIds], padding: Settings | None) -> list[TokenIds]:
    if padding is None or not batch:
        return batch
    fixed = padding["strategy"]["Fixed"] if isinstance(padding["strategy"], dict) else None
    length = padded_length(max(map(len, batch)), fixed, padding["pad_to_multiple_of"])
    fills = [from_buffers([pack([padding["pad_id"]]) * (length - len(ids))]) for ids in batch]
    is_left = padding["direction"] == "Left"
    return list(map(joined, fills, batch) if is_left else map(joined, batch, fills))
