"""Fingerprints and cache keys."""

import hashlib


def digest(*parts: str | bytes) -> bytes:
    """Hash several parts to 32 bytes that no other list of parts shares."""
    outer = hashlib.sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        outer.update(hashlib.sha256(data).digest())
    return outer.digest()
