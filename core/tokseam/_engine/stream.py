"""Encoding text as it arrives."""

from collections.abc import Iterable, Iterator

from tokseam._base.checks import check_size, check_text
from tokseam._engine.encoder import Encoder
from tokseam._ids import TokenIds


def stream(encoder: Encoder, chunks: Iterable[str], limit: float) -> Iterator[TokenIds]:
    """Yield the ids up to the last cut so far. Each character is looked at and encoded once.

    `limit` bounds the text that waits for a cut, so a stream itself may be of any length. A stream
    that `verify` checks is held back to its end, as ids cannot be recalled once they are out.
    """
    reuses, is_checked = encoder.reuses, encoder.is_due()
    cuts = encoder.cuts if reuses and not is_checked else None
    held: list[str] = []
    waiting, first = 0, True
    for chunk in chunks:
        part = check_text(chunk, limit, "Each chunk")
        if not part:
            continue
        before = held[-1][-1] if held else ""
        cut = cuts.before(before + part, 1, len(before) + len(part)) if cuts else None
        if cut is None:
            waiting += len(part)
            check_size(waiting, limit)
            held.append(part)
            continue
        cut -= len(before)
        ids = encoder.encode_stretch("".join(held) + part[:cut], first=first)
        held, waiting, first = [part[cut:]], len(part) - cut, False
        if ids:
            yield ids
    rest = "".join(held)
    if reuses:
        ids = encoder.encode_stretch(rest, first=first)
        encoder.counters.calls += 1
    else:
        (ids,) = encoder.encode_whole([rest])
    if is_checked:
        ids = encoder.verified(rest, ids)
    if ids:
        yield ids
