"""Encodes text as it arrives, and yields each id as soon as no later text can change it."""

from collections.abc import Iterable, Iterator

from tokseam._base.checks import check_size, check_text
from tokseam._cuts.rule import Cuts
from tokseam._engine.encoder import Encoder
from tokseam._ids import TokenIds


def encode_stream(encoder: Encoder, chunks: Iterable[str], max_chars: float) -> Iterator[TokenIds]:
    """Yields the ids up to the last cut so far. Each character is looked at and encoded once.

    `max_chars` bounds the text that waits for a cut, so a stream itself may be of any length. A
    stream that `verify` checks is held back to its end, as yielded ids cannot be taken back.
    """
    reuses, verifies = encoder.reuses, encoder.is_verify_due()
    cuts = encoder.cached.cuts if reuses and not verifies else None
    waiting: list[str] = []  # The text since the last cut.
    waiting_chars = 0
    starts_text = True
    for given in chunks:
        chunk = check_text(given, max_chars, "Each chunk")
        if not chunk:
            continue
        cut = _last_cut(cuts, waiting, chunk) if cuts else None
        if cut is None:
            waiting_chars += len(chunk)
            check_size(waiting_chars, max_chars)
            waiting.append(chunk)
            continue
        ids = encoder.encode_between_cuts("".join(waiting) + chunk[:cut], starts_text=starts_text)
        waiting, waiting_chars = [chunk[cut:]], len(chunk) - cut
        starts_text = False
        if ids:
            yield ids

    rest = "".join(waiting)
    if reuses:
        ids = encoder.encode_between_cuts(rest, starts_text=starts_text)
        encoder.counters.calls += 1
    else:
        (ids,) = encoder.encode_whole([rest])
    if verifies:
        ids = encoder.verified(rest, ids)
    if ids:
        yield ids


def _last_cut(cuts: Cuts, waiting: list[str], chunk: str) -> int | None:
    """Returns the last cut in the chunk. It is 0 if that lies between the waiting text and it."""
    previous_char = waiting[-1][-1] if waiting else ""
    text = previous_char + chunk
    cut = cuts.before(text, 1, len(text))
    return None if cut is None else cut - len(previous_char)
