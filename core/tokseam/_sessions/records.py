"""One save as bytes: how the text changed, and how one tokenizer's ids and pieces changed.

The text's change is from the record before. The other two are from the last record with the same
fingerprint, so several tokenizers can share a log. All numbers are little-endian.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tokseam._errors import InvalidType
from tokseam._sessions.deltas import NEW, Rope, Span
from tokseam._stores.envelope import Damaged, seal, unseal

NO_IDS = bytes(32)  # The fingerprint of a record that holds text alone.
PIECE = struct.Struct("<QQ")  # Characters, and bytes of ids.
_HEADER = struct.Struct("<32sBB6Q")
_SPAN = struct.Struct("<qq")
_SPLITS = (None, False, True)
_SNAPSHOT = b"snapshot"  # The place that a snapshot is sealed for.

Delta = tuple[list[Span], bytes]


class Record(NamedTuple):
    fingerprint: bytes
    split: bool | None  # The session's `split_special_tokens`.
    provisional_count: int  # How many of the last pieces are not closed segments.
    text: Delta  # Its spans count characters, and its data is UTF-8.
    ids: Delta
    pieces: Delta

    def pack(self) -> bytes:
        deltas = (self.text, self.ids, self.pieces)
        sizes = [len(part) for delta in deltas for part in delta]
        parts = [
            _HEADER.pack(
                self.fingerprint, _SPLITS.index(self.split), self.provisional_count, *sizes
            )
        ]
        for spans, data in deltas:
            parts += [*(_SPAN.pack(*span) for span in spans), data]
        return b"".join(parts)

    @classmethod
    def parse(cls, data: bytes) -> "Record":
        if len(data) < _HEADER.size:
            raise Damaged("a record is cut short")
        fingerprint, split, provisional_count, *sizes = _HEADER.unpack_from(data)
        if _HEADER.size + sum(sizes[::2]) * _SPAN.size + sum(sizes[1::2]) != len(data):
            raise Damaged("a record is not as long as it says")
        if split >= len(_SPLITS) or provisional_count > 2:
            raise Damaged("a record has an unknown setting")
        deltas, at = [], _HEADER.size
        for count, size in zip(sizes[::2], sizes[1::2], strict=True):
            middle = at + count * _SPAN.size
            deltas.append((list(_SPAN.iter_unpack(data[at:middle])), data[middle : middle + size]))
            at = middle + size
        return cls(fingerprint, _SPLITS[split], provisional_count, *deltas)

    def apply_text(self, rope: Rope[str]) -> None:
        try:
            rope.apply(self.text[0], self.text[1].decode("utf-8", "surrogatepass"))
        except UnicodeDecodeError:
            raise Damaged("a record's text is not UTF-8") from None


def utf8(parts: Iterable[str]) -> bytes:
    return "".join(parts).encode("utf-8", "surrogatepass")


def text_of(records: Sequence[bytes]) -> tuple[str, bool | None]:
    """The text that a whole log leads to, and its `split_special_tokens`. Needs no tokenizer."""
    rope, split = Rope("", []), None
    for record in map(Record.parse, records):
        record.apply_text(rope)
        split = record.split
    return rope.joined(), split


def text_record(text: str, split: bool | None = None) -> bytes:
    """A whole log that holds the text alone."""
    spans = [(NEW, len(text))] if text else []
    return Record(NO_IDS, split, 0, (spans, utf8([text])), ([], b""), ([], b"")).pack()


def to_snapshot(record: bytes) -> bytes:
    """A snapshot is a log of one record, sealed as a stored value is."""
    return seal(_SNAPSHOT, record)


def from_snapshot(snapshot: bytes) -> bytes:
    """The snapshot's record. Raises `Damaged` or `NewerFormat`."""
    if not isinstance(snapshot, bytes | bytearray | memoryview):
        raise InvalidType(f"snapshot must be bytes, not {type(snapshot).__name__}.")
    return bytes(unseal(_SNAPSHOT, bytes(snapshot)))
