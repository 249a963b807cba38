"""Packs one save into bytes: how the text changed, and how one tokenizer's ids and pieces did.

The text's change is from the record before. The other two are from the last record with the same
fingerprint, so several tokenizers can share a log. docs/format.md has the layout, in which all
numbers are little-endian.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tokseam._errors import InvalidType
from tokseam._sessions.deltas import NEW, Rope, Span
from tokseam._stores.envelope import Damaged, seal, unseal

NO_IDS = bytes(32)  # The fingerprint of a record that holds text alone.
PIECE = struct.Struct("<QQ")  # A piece's characters, and its bytes of ids.
# The fingerprint, `split`, `provisional_count`, and each delta's count of spans and bytes of data.
_HEADER = struct.Struct("<32sBB6Q")
_SPAN = struct.Struct("<qq")
_SPLITS = (None, False, True)  # `split` is stored as an index into this.
_MAX_PROVISIONAL_COUNT = 2  # The tail, and the piece before it.
_SNAPSHOT_CONTEXT = b"snapshot"  # What a snapshot is sealed for.

Delta = tuple[list[Span], bytes]  # Spans, and the new data that they take. See `deltas`.


class Record(NamedTuple):
    """What one save changed."""

    fingerprint: bytes  # That of the tokenizer that saved it, or NO_IDS.
    split: bool | None  # The session's `split_special_tokens`.
    provisional_count: int  # How many of the last pieces are provisional.
    text: Delta  # Its spans count characters, and its data is UTF-8.
    ids: Delta  # The change to all the pieces' buffers, laid end to end.
    pieces: Delta  # The change to the list of their lengths, which has a `PIECE` for each.

    def pack(self) -> bytes:
        sizes: list[int] = []
        body: list[bytes] = []
        for spans, data in (self.text, self.ids, self.pieces):
            sizes += [len(spans), len(data)]
            body += [_SPAN.pack(*span) for span in spans]
            body.append(data)
        split = _SPLITS.index(self.split)
        header = _HEADER.pack(self.fingerprint, split, self.provisional_count, *sizes)
        return b"".join([header, *body])

    @classmethod
    def parse(cls, data: bytes) -> "Record":
        """Reads what `pack` wrote, or raises `Damaged`. Spans are checked as they are applied."""
        if len(data) < _HEADER.size:
            raise Damaged("a record is cut short")
        fingerprint, split, provisional_count, *sizes = _HEADER.unpack_from(data)
        span_counts, data_sizes = sizes[::2], sizes[1::2]
        if _HEADER.size + sum(span_counts) * _SPAN.size + sum(data_sizes) != len(data):
            raise Damaged("a record is not as long as it says")
        if split >= len(_SPLITS) or provisional_count > _MAX_PROVISIONAL_COUNT:
            raise Damaged("a record has an unknown setting")

        deltas = []
        position = _HEADER.size
        for span_count, data_size in zip(span_counts, data_sizes, strict=True):
            data_start = position + span_count * _SPAN.size
            spans = list(_SPAN.iter_unpack(data[position:data_start]))
            position = data_start + data_size
            deltas.append((spans, data[data_start:position]))
        return cls(fingerprint, _SPLITS[split], provisional_count, *deltas)

    def apply_text(self, rope: Rope[str]) -> None:
        """Changes the text as of the record before into the text as of this one."""
        spans, data = self.text
        try:
            rope.apply(spans, data.decode("utf-8", "surrogatepass"))
        except UnicodeDecodeError:
            raise Damaged("a record's text is not UTF-8") from None


def utf8(parts: Iterable[str]) -> bytes:
    """Joins and encodes text. A `str` may hold lone surrogates, and those are saved as they are."""
    return "".join(parts).encode("utf-8", "surrogatepass")


def text_of(records: Sequence[bytes]) -> tuple[str, bool | None]:
    """Returns a whole log's final text and its `split_special_tokens`, with no tokenizer's help."""
    rope = Rope("", [])
    split = None
    for record in map(Record.parse, records):
        record.apply_text(rope)
        split = record.split
    return rope.joined(), split


def text_record(text: str, split: bool | None = None) -> bytes:
    """Returns a record that is a whole log by itself, and holds the text with no ids."""
    spans = [(NEW, len(text))] if text else []
    delta = spans, utf8([text])
    return Record(NO_IDS, split, 0, delta, ids=([], b""), pieces=([], b"")).pack()


def to_snapshot(record: bytes) -> bytes:
    """Returns a snapshot, which is a log of one record that is sealed as a stored value is."""
    return seal(_SNAPSHOT_CONTEXT, record)


def from_snapshot(snapshot: bytes) -> bytes:
    """Returns the snapshot's record. Raises `Damaged` or `NewerFormat`."""
    if not isinstance(snapshot, bytes | bytearray | memoryview):
        raise InvalidType(f"snapshot must be bytes, not {type(snapshot).__name__}.")
    return bytes(unseal(_SNAPSHOT_CONTEXT, bytes(snapshot)))
