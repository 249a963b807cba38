"""Truncates and pads the spliced ids, in the way that the tokenizers library does."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from tokseam._engine.handle import EngineHandle
from tokseam._ids import TokenIds, from_buffers, joined, pack
from tokseam._references.base import SpecialIds

# Truncation or padding, as a tokenizer.json or the library's own methods spell it.
LengthSettings = Mapping[str, Any]


def encode_with_limits(
    handle: EngineHandle, texts: Sequence[str], *, split: bool | None, special: bool
) -> list[TokenIds]:
    """Returns the texts' ids under the truncation and padding that the reference stores."""
    reference = handle.reference
    if reference.limits is None:
        return handle.encoder(split=split, special=special).encode_batch(texts)

    # The library truncates first, then adds special tokens, and then pads.
    encoder = handle.encoder(split=split)
    truncation, padding = reference.limits.truncation, reference.limits.padding
    special_ids = reference.special_ids if special else SpecialIds()
    if encoder.reuses and special_ids is not None and can_truncate(truncation, special_ids.count):
        batch = [
            truncated(ids, truncation, special_ids.count) for ids in encoder.encode_batch(texts)
        ]
        return _padded([special_ids.around(ids) for ids in batch], padding)

    started, chars = perf_counter(), sum(map(len, texts))
    buffers = reference.encode_with_limits(texts, split=encoder.split, special=special)
    handle.counters.fallbacks += len(texts)
    handle.counters.count(chars, chars, started)
    return [from_buffers([ids]) for ids in buffers]


def can_truncate(truncation: LengthSettings | None, special_count: int) -> bool:
    """Tells whether `truncated` does as the library does, which under some settings raises."""
    if truncation is None:
        return True
    has_room = truncation["stride"] < truncation["max_length"] - special_count
    return bool(has_room and truncation["strategy"] not in ("OnlySecond", "only_second"))


def truncated(ids: TokenIds, truncation: LengthSettings | None, special_count: int) -> TokenIds:
    """Shortens a text's own ids, so that they and so many special tokens fit the maximum."""
    if truncation is None:
        return ids
    room = truncation["max_length"] - special_count
    if truncation["direction"].lower() == "left":
        return ids[-room:]
    return ids[:room]


def padded_length(longest: int, fixed: int | None, multiple: int | None) -> int:
    """Returns a fixed length, or else that of the longest text, rounded up to a multiple."""
    length = longest if fixed is None else fixed
    return length + -length % (multiple or 1)


def _padded(batch: list[TokenIds], padding: LengthSettings | None) -> list[TokenIds]:
    if padding is None or not batch:
        return batch
    strategy = padding["strategy"]  # It is "BatchLongest", or a dict such as {"Fixed": 512}.
    fixed = strategy["Fixed"] if isinstance(strategy, dict) else None
    length = padded_length(max(map(len, batch)), fixed, padding["pad_to_multiple_of"])
    pad = pack([padding["pad_id"]])
    fills = [from_buffers([pad * (length - len(ids))]) for ids in batch]
    if padding["direction"] == "Left":
        return list(map(joined, fills, batch))
    return list(map(joined, batch, fills))
