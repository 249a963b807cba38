"""Seals every stored value in an envelope, which holds a format number and a checksum.

The checksum also covers the value's *context*: bytes that say what the value is and where it
belongs, such as its key. So a sound value that turns up under another key is noticed too:

>>> value = seal(b"key", b"ids")
>>> bytes(unseal(b"key", value))
b'ids'
>>> unseal(b"another key", value)
Traceback (most recent call last):
tokseam._stores.envelope.Damaged: a value fails its checksum

The checksum finds accidents, and not tampering: whoever can write to a store can seal a value.
"""

import struct
from zlib import crc32

from tokseam._errors import StoreError

FORMAT = 1  # The version of the layout in docs/format.md. Data with a higher one is refused.
_MAGIC = b"tks"
_HEADER = struct.Struct("<3sBI")  # The magic bytes, the format and the checksum.


class Damaged(StoreError):
    """Stored bytes are not what was written."""


class NewerFormat(StoreError):
    """Stored bytes are for a later release to read."""


def seal(context: bytes, payload: bytes) -> bytes:
    """Returns the value to store for a payload. The context is not stored in it."""
    return _HEADER.pack(_MAGIC, FORMAT, _checksum(context, payload)) + payload


def unseal(context: bytes, value: bytes) -> memoryview:
    """Returns the payload of a value sealed for this context. Raises `Damaged` or `NewerFormat`."""
    if len(value) < _HEADER.size or not value.startswith(_MAGIC):
        raise Damaged("a value was not written by tokseam, or has lost its header")
    _, version, checksum = _HEADER.unpack_from(value)
    if version > FORMAT:
        raise NewerFormat(f"a value has format {version}, newer than this release's {FORMAT}")
    payload = memoryview(value)[_HEADER.size :]
    if version != FORMAT or checksum != _checksum(context, payload):
        raise Damaged("a value fails its checksum")
    return payload


def _checksum(context: bytes, payload: bytes | memoryview) -> int:
    return crc32(payload, crc32(context))
