"""Encoding text as it arrives."""

import time
from collections.abc import Iterable, Iterator

from tokseam._errors import check_size, check_text
from tokseam._ids import TokenIds
from tokseam._segments.engine import Engine


def stream(engine: Engine, chunks: Iterable[str], split: bool, limit: int) -> Iterator[TokenIds]:
    """Yield the ids up to the last cut so far. Each character is looked at and encoded once.

    `limit` bounds the text that waits for a cut, so a stream itself may be of any length. A stream
    that `verify` checks is held back to its end, as ids cannot be recalled once they are out.
    """
    checks = engine.is_due()
    cuts = engine.cuts if engine.reuses and not checks else None
    held: list[str] = []
    waiting, first = 0, True

    def settle(text: str) -> TokenIds:
        started = time.perf_counter()
        engine.tally.chars += len(text)
        if first and not engine.reuses:
            (ids,) = engine.whole([text], split, False)
        else:
            ids = engine.lane(split).settle(text, first)
        engine.tally.seconds += time.perf_counter() - started
        return engine.checked(text, ids, split, False) if checks else ids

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
        ids = settle("".join(held) + part[:cut])
        held, waiting, first = [part[cut:]], len(part) - cut, False
        if ids:
            yield ids
    if ids := settle("".join(held)):
        yield ids
