"""From a session's content to the next record of its log, and from records back to content."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import AnyStr

import numpy as np

from tokseam._ids import ID_BYTES
from tokseam._sessions.content import EMPTY, SessionContent
from tokseam._sessions.deltas import NEW, Rope, diff
from tokseam._sessions.records import NO_IDS, PIECE, Delta, Record, text_of, text_record, utf8
from tokseam._stores.contract import Version
from tokseam._stores.envelope import Damaged

_PER_RECORD = 512  # What a record costs to store and replay beside its bytes, in bytes.
_SMALL = 1 << 16


@dataclass(frozen=True)
class SavedSession:
    """What a log holds, as one tokenizer reads it. Its contents are flat."""

    fingerprint: bytes
    split: bool | None = None
    latest: SessionContent = EMPTY  # The log's text.
    last_own: SessionContent = EMPTY  # As of the last record with this fingerprint.
    log_cost: int = 0
    version: Version | None = None
    ttl: float | None = None
    logged_split: bool | None = None  # The last record's, which a handle may override in `split`.

    def needs_compaction(self, content: SessionContent) -> bool:
        """Whether the next save should replace the log by one record.

        That then costs less than the saves since the last time, so saving stays linear.
        """
        return self.log_cost > 3 * content.bytes_held + _SMALL


def record(base: SavedSession, content: SessionContent, split: bool | None) -> Record:
    """The record that leads from `base` to a flat content."""
    same = _shared(base.latest.texts, content.texts, base.latest.final_count)
    kept = content.ends[same - 1] if same else 0
    spans, texts = diff(kept, base.latest.texts[same:], content.texts[same:])
    text = spans, utf8(texts)
    if base.fingerprint == NO_IDS:
        return Record(NO_IDS, split, 0, text, ([], b""), ([], b""))
    own = base.last_own
    if own is not base.latest:
        same = _shared(own.texts, content.texts, own.final_count)
    kept = content.buffer_ends[same - 1] if same else 0
    ids = _joined(*diff(kept, own.buffers[same:], content.buffers[same:]))
    pieces = _joined(*diff(same * PIECE.size, _pieces(own, same), _pieces(content, same)))
    return Record(
        base.fingerprint, split, len(content.texts) - content.final_count, text, ids, pieces
    )


def record_cost(record: Record) -> int:
    """What a record costs to keep, in bytes. Text that only moves still takes time to replay."""
    moved = sum(length for start, length in record.text[0] if start not in (0, NEW))
    deltas = (record.text, record.ids, record.pieces)
    return _PER_RECORD + moved // 256 + sum(16 * len(spans) + len(data) for spans, data in deltas)


def replay(
    base: SavedSession, records: Sequence[Record]
) -> tuple[SessionContent, Rope[str] | None]:
    """The content as of the last record with this fingerprint, and the text if it is later."""
    mine = [i for i, r in enumerate(records) if r.fingerprint == base.fingerprint != NO_IDS]
    upto = mine[-1] + 1 if mine else 0
    text, own = Rope("", base.latest.texts, base.latest.ends), base.last_own
    for earlier in records[:upto]:
        earlier.apply_text(text)
    if mine:
        ids = Rope(b"", own.buffers, own.buffer_ends)
        ends = np.array([own.ends, own.buffer_ends], "<i8").T
        pieces = Rope(b"", [np.diff(ends, axis=0, prepend=0).astype("<u8").tobytes()])
        for index in mine:
            ids.apply(*records[index].ids)
            pieces.apply(*records[index].pieces)
        own = _assemble(text, ids, pieces.joined(), records[upto - 1].provisional_count)
    for later in records[upto:]:
        later.apply_text(text)
    is_current = upto == len(records) and (bool(mine) or base.last_own is base.latest)
    return own, None if is_current else text


def compacted(log: Sequence[bytes]) -> Record:
    """A whole log as one record, with the ids of the tokenizer that saved last."""
    records = list(map(Record.parse, log))
    last = records[-1]
    if last.fingerprint == NO_IDS:
        return Record.parse(text_record(*text_of(log)))
    blank = SavedSession(last.fingerprint)
    return record(blank, replay(blank, records)[0], last.split)


def _assemble(
    text: Rope[str], ids: Rope[bytes], pieces: bytes, provisional_count: int
) -> SessionContent:
    if len(pieces) % PIECE.size:
        raise Damaged("its list of pieces is cut short")
    chars, sizes = np.frombuffer(pieces, "<u8").reshape(-1, 2).T
    in_range = (chars > 0) & (chars <= len(text)) & (sizes <= len(ids)) & (sizes % ID_BYTES == 0)
    adds_up = chars.sum() == len(text) and sizes.sum() == len(ids)
    if not (in_range.all() and adds_up and min(len(chars), 1) <= provisional_count <= len(chars)):
        raise Damaged("its pieces do not fit its text and ids")
    ends, buffer_ends = (array("q", np.cumsum(n, dtype=np.int64).tobytes()) for n in (chars, sizes))
    return SessionContent.of(
        text.regroup(ends), ids.regroup(buffer_ends), len(chars) - provisional_count
    )


def _shared(old: list[AnyStr], new: list[AnyStr], likely: int) -> int:
    same = likely if old[:likely] == new[:likely] else 0
    while same < min(len(old), len(new)) and old[same] == new[same]:
        same += 1
    return same


def _pieces(content: SessionContent, start: int) -> list[bytes]:
    return list(map(PIECE.pack, map(len, content.texts[start:]), map(len, content.buffers[start:])))


def _joined(spans: list[tuple[int, int]], data: list[bytes]) -> Delta:
    return spans, b"".join(data)
