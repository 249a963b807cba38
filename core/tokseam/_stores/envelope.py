"""The envelope around every stored value: a format version, and a checksum that covers its place.

The checksum finds accidents. It is no signature: whoever can write to a store can seal a value.
"""

import struct
from zlib import crc32

from tokseam._errors import StoreError

FORMAT = 1
_MAGIC = b"tks"
_HEADER = struct.Struct("<3sBI")


class Damaged(StoreError):
    """Stored bytes are not what was written."""


class NewerFormat(StoreError):
    """Stored bytes are for a later release to read."""


def seal(place: bytes, payload: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT, _checksum(place, payload)) + payload


def unseal(place: bytes, value: bytes) -> memoryview:
    """The payload, if `value` was sealed for this very place."""
    if len(value) < _HEADER.size or not value.startswith(_MAGIC):
        raise Damaged("a value was not written by tokseam, or has lost its header")
    _, version, checksum = _HEADER.unpack_from(value)
    if version > FORMAT:
        raise NewerFormat(f"a value has format {version}, newer than this release's {FORMAT}")
    payload = memoryview(value)[_HEADER.size :]
    if version != FORMAT or checksum != _checksum(place, payload):
        raise Damaged("a value fails its checksum")
    return payload


def _checksum(place: bytes, payload: bytes | memoryview) -> int:
    return crc32(payload, crc32(place))
