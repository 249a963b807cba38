"""Turns a session's content into the next record of its log, and records back into a content.

Several tokenizers may save to one log. Every record changes the text, but a tokenizer can use the
ids only of its *own* records, which are those with its fingerprint. If another tokenizer saved
last, the text is ahead of our ids, and the difference has to be encoded.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokseam._ids import ID_BYTES
from tokseam._sessions.content import EMPTY, SessionContent
from tokseam._sessions.deltas import NEW, Rope, Span, diff, start_of
from tokseam._sessions.records import NO_IDS, PIECE, Delta, Record, text_of, text_record, utf8
from tokseam._stores.contract import Version
from tokseam._stores.envelope import Damaged

# A log's cost stands for both its space and the time to replay it, and is counted in bytes.
_COST_PER_RECORD = 512  # For its row in the store and the fixed work of replaying it.
_COST_PER_SPAN = 16  # That is its size in a record.
_MOVED_CHARS_PER_BYTE = 256  # Moved text takes no space, but a little time.
# A log is compacted once it costs this many times what its content holds, plus the slack. Without
# the slack, a short session would be rewritten every few saves.
_COMPACTION_FACTOR = 3
_COMPACTION_SLACK = 2**16


@dataclass(frozen=True)
class SavedSession:
    """What a log holds, as one tokenizer reads it. Both of its contents are flat."""

    fingerprint: bytes  # That tokenizer's, or NO_IDS if it is to save text alone.
    split: bool | None = None  # The session's `split_special_tokens`.
    latest: SessionContent = EMPTY  # The log's text, with this tokenizer's ids.
    last_own: SessionContent = EMPTY  # The content as of the last record with this fingerprint.
    log_cost: int = 0  # The sum of `record_cost` over the log.
    version: Version | None = None  # None if there is no log yet.
    ttl: float | None = None
    logged_split: bool | None = None  # The last record's, which a handle may override in `split`.

    def needs_compaction(self, content: SessionContent) -> bool:
        """Tells whether the next save should replace the log by one record.

        That record then costs less than the saves since the last compaction did, so the work of
        all saves together stays proportional to what was changed.
        """
        return self.log_cost > _COMPACTION_FACTOR * content.bytes_held + _COMPACTION_SLACK


def record(base: SavedSession, content: SessionContent, split: bool | None) -> Record:
    """Returns the record that leads from `base` to a flat content."""
    same = _shared_piece_count(base.latest, content)
    kept_chars = start_of(content.ends, same)
    spans, texts = diff(kept_chars, base.latest.texts[same:], content.texts[same:])
    text = spans, utf8(texts)
    if base.fingerprint == NO_IDS:
        return Record(NO_IDS, split, 0, text, ids=([], b""), pieces=([], b""))

    # The text follows on from the last record, but the ids and pieces from our own last one.
    own = base.last_own
    if own is not base.latest:
        same = _shared_piece_count(own, content)
    kept_bytes = start_of(content.buffer_ends, same)
    ids = _joined(*diff(kept_bytes, own.buffers[same:], content.buffers[same:]))
    old_lengths, new_lengths = _packed_lengths(own, same), _packed_lengths(content, same)
    pieces = _joined(*diff(same * PIECE.size, old_lengths, new_lengths))
    provisional_count = len(content.texts) - content.final_count
    return Record(base.fingerprint, split, provisional_count, text, ids, pieces)


def record_cost(record: Record) -> int:
    """Returns what a record costs to keep and to replay, in bytes."""
    text_spans, _ = record.text
    moved_chars = sum(length for start, length in text_spans if start not in (0, NEW))
    cost = _COST_PER_RECORD + moved_chars // _MOVED_CHARS_PER_BYTE
    for spans, data in (record.text, record.ids, record.pieces):
        cost += _COST_PER_SPAN * len(spans) + len(data)
    return cost


def replay(
    base: SavedSession, records: Sequence[Record]
) -> tuple[SessionContent, Rope[str] | None]:
    """Applies the records that follow `base`, and encodes nothing.

    Returns:
        The content as of the last record with `base`'s fingerprint. With it comes the log's final
        text if that is from a later record, and otherwise None.
    """
    fingerprint = base.fingerprint
    own_indices = [
        index for index, each in enumerate(records) if each.fingerprint == fingerprint != NO_IDS
    ]
    text = Rope("", base.latest.texts, base.latest.ends)
    own = base.last_own
    later_records = records

    if own_indices:
        stop = own_indices[-1] + 1
        for earlier in records[:stop]:
            earlier.apply_text(text)
        own = _replay_ids(own, [records[index] for index in own_indices], text)
        later_records = records[stop:]
    for later in later_records:
        later.apply_text(text)

    had_caught_up = bool(own_indices) or base.last_own is base.latest
    if had_caught_up and not later_records:
        return own, None
    return own, text


def compacted(log: Sequence[bytes]) -> Record:
    """Returns a whole log as one record, with the ids of the tokenizer that saved last."""
    records = list(map(Record.parse, log))
    last = records[-1]
    if last.fingerprint == NO_IDS:
        return Record.parse(text_record(*text_of(log)))
    blank = SavedSession(last.fingerprint)
    content, _ = replay(blank, records)
    return record(blank, content, last.split)


def _replay_ids(old: SessionContent, records: list[Record], text: Rope[str]) -> SessionContent:
    """Returns the content that one tokenizer's records lead to, given the text as of the last."""
    ids = Rope(b"", old.buffers, old.buffer_ends)
    # These are the bytes of `_packed_lengths(old, 0)`, made with no Python step for each piece.
    ends = np.array([old.ends, old.buffer_ends], "<i8").T
    pieces = Rope(b"", [np.diff(ends, axis=0, prepend=0).astype("<u8").tobytes()])
    for each in records:
        ids.apply(*each.ids)
        pieces.apply(*each.pieces)
    return _assemble(text, ids, pieces.joined(), records[-1].provisional_count)


def _assemble(
    text: Rope[str], ids: Rope[bytes], pieces: bytes, provisional_count: int
) -> SessionContent:
    """Divides a text and its ids by the lengths in `pieces`. Raises `Damaged` unless they fit."""
    if len(pieces) % PIECE.size:
        raise Damaged("its list of pieces is cut short")
    chars, sizes = np.frombuffer(pieces, "<u8").reshape(-1, 2).T
    count = len(chars)

    # Each length is checked by itself too, since huge ones could overflow to the right sum.
    in_range = (chars > 0) & (chars <= len(text)) & (sizes <= len(ids)) & (sizes % ID_BYTES == 0)
    adds_up = chars.sum() == len(text) and sizes.sum() == len(ids)
    has_tail = min(count, 1) <= provisional_count <= count  # Only an empty text needs none.
    is_consistent = in_range.all() and adds_up and has_tail
    if not is_consistent:
        raise Damaged("its pieces do not fit its text and ids")

    ends = array("q", np.cumsum(chars, dtype=np.int64).tobytes())
    buffer_ends = array("q", np.cumsum(sizes, dtype=np.int64).tobytes())
    final_count = count - provisional_count
    return SessionContent.of(text.regroup(ends), ids.regroup(buffer_ends), final_count)


def _shared_piece_count(old: SessionContent, new: SessionContent) -> int:
    """Returns how many pieces two flat contents share at their start."""
    # After appends, all the old final pieces are still there, which one comparison shows.
    count = old.final_count
    if old.texts[:count] != new.texts[:count]:
        count = 0
    limit = min(len(old.texts), len(new.texts))
    while count < limit and old.texts[count] == new.texts[count]:
        count += 1
    return count


def _packed_lengths(content: SessionContent, first: int) -> list[bytes]:
    """Returns the lengths of each piece from `first` on, as a record holds them."""
    chars = map(len, content.texts[first:])
    sizes = map(len, content.buffers[first:])
    return list(map(PIECE.pack, chars, sizes))


def _joined(spans: list[Span], data: list[bytes]) -> Delta:
    return spans, b"".join(data)
