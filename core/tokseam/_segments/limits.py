"""Truncation and padding, applied once to the joined ids as the tokenizers library applies them."""

from tokseam._ids import WIDTH, TokenIds, from_chunks, joined, pack
from tokseam._references.base import Frame, Limits


def is_plain(limits: Limits, frame: Frame) -> bool:
    """False for settings under which the library raises, or does something odd, by itself."""
    truncation = limits.truncation
    if truncation is None:
        return True
    room = truncation["max_length"] - len(frame.before + frame.after) // WIDTH
    return bool(truncation["strategy"] == "LongestFirst" and truncation["stride"] < room)


def truncate(ids: TokenIds, limits: Limits, frame: Frame) -> TokenIds:
    if limits.truncation is None:
        return ids
    room = limits.truncation["max_length"] - len(frame.before + frame.after) // WIDTH
    return ids[-room:] if limits.truncation["direction"] == "Left" else ids[:room]


def pad(batch: list[TokenIds], limits: Limits) -> list[TokenIds]:
    padding = limits.padding
    if padding is None or not batch:
        return batch
    strategy = padding["strategy"]
    length = strategy["Fixed"] if isinstance(strategy, dict) else max(map(len, batch))
    length += -length % (padding["pad_to_multiple_of"] or 1)
    fills = [from_chunks([pack([padding["pad_id"]]) * (length - len(ids))]) for ids in batch]
    left = padding["direction"] == "Left"
    return list(map(joined, fills, batch) if left else map(joined, batch, fills))
