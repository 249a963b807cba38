"""The hash from which fingerprints and cache keys are made."""

import hashlib


def digest(*parts: str | bytes) -> bytes:
    """Hashes several parts to 32 bytes.

    Each part is hashed by itself first, so it matters where one ends and the next begins:

    >>> digest("ab", "c") == digest("a", "bc")
    False
    """
    outer = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            part = part.encode("utf-8", "surrogatepass")
        outer.update(hashlib.sha256(part).digest())
    return outer.digest()
