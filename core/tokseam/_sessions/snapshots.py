"""A snapshot: a log of one record, sealed as a stored value is."""

from tokseam._errors import InvalidType
from tokseam._stores.seal import seal, unseal

_PLACE = b"snapshot"


def wrap(record: bytes) -> bytes:
    return seal(_PLACE, record)


def unwrap(snapshot: bytes) -> bytes:
    """Raises `Damaged` or `NewerFormat`."""
    if not isinstance(snapshot, bytes | bytearray | memoryview):
        raise InvalidType(f"snapshot must be bytes, not {type(snapshot).__name__}.")
    return bytes(unseal(_PLACE, bytes(snapshot)))
