"""Encodes text as it arrives, and yields each id as soon as no later text can change it."""

from collections.abc import Iterable, Iterator
from itertools import chain

from tokseam._base.checks import check_size, check_text
from tokseam._cuts.rule import Cuts
from tokseam._engine.encoder import Encoder
from tokseam._ids import TokenIds, from_buffers, to_bytes


def encode_stream(encoder: Encoder, chunks: Iterable[str], max_chars: float) -> Iterator[TokenIds]:
    """Yields the ids up to the last cut so far. Each character is looked at and encoded once.

    `max_chars` bounds the text that waits for a cut, so a stream itself may be of any length.
    """
    texts = filter(None, (check_text(chunk, max_chars, "Each chunk") for chunk in chunks))
    if not encoder.is_verify_due():
        yield from filter(None, _ids_between_cuts(encoder, texts, max_chars))
        return

    # A stream that `verify` checks is held back to its end, as yielded ids cannot be taken back.
    held: list[str] = []
    held_chars = 0
    for text in texts:
        held.append(text)
        held_chars += len(text)
        if held_chars > max_chars:  # It is too long to hold, and so goes unchecked after all.
            yield from filter(None, _ids_between_cuts(encoder, chain(held, texts), max_chars))
            return
    parts = _ids_between_cuts(encoder, held, max_chars)
    ids = encoder.verified("".join(held), from_buffers(list(map(to_bytes, parts))))
    if ids:
        yield ids


def _ids_between_cuts(
    encoder: Encoder, texts: Iterable[str], max_chars: float
) -> Iterator[TokenIds]:
    """Yields ids whenever a text brings a new cut, and once more for the rest. They may be none."""
    reuses = encoder.reuses
    cuts = encoder.cached.cuts if reuses else None
    waiting: list[str] = []  # The text since the last cut.
    waiting_chars = 0
    starts_text = True
    for text in texts:
        cut = _last_cut(cuts, waiting, text) if cuts else None
        if cut is None:
            waiting_chars += len(text)
            check_size(waiting_chars, max_chars)
            waiting.append(text)
            continue
        ids = encoder.encode_between_cuts("".join(waiting) + text[:cut], starts_text=starts_text)
        waiting, waiting_chars = [text[cut:]], len(text) - cut
        starts_text = False
        yield ids

    rest = "".join(waiting)
    if reuses:
        ids = encoder.encode_between_cuts(rest, starts_text=starts_text)
        encoder.counters.calls += 1
    else:
        (ids,) = encoder.encode_whole([rest])
    yield ids


def _last_cut(cuts: Cuts, waiting: list[str], chunk: str) -> int | None:
    """Returns the last cut in the chunk. It is 0 if that lies between the waiting text and it."""
    previous_char = waiting[-1][-1] if waiting else ""
    text = previous_char + chunk
    cut = cuts.before(text, 1, len(text))
    if cut is None:
        return None
    return cut - len(previous_char)
