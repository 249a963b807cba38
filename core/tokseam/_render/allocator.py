"""Keeps a text that grows each turn from being given fresh pages each turn.

glibc maps any block afresh that is larger than the largest it has freed, as such a text always is.
The page faults then take longer than all the rest of a turn. Elsewhere this does nothing of note.
"""

_LARGEST = 30 * 2**20  # glibc always maps a block of over 32 MiB.
_freed = 2**17


def expect_growth(size: int) -> None:
    """Free a block of twice the size, each time that it has doubled. The block is never touched."""
    global _freed
    if _freed < size * 1.1 and _freed < _LARGEST:
        _freed = min(2 * size, _LARGEST)
        bytes(_freed)
