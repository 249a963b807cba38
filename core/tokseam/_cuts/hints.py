"""Finds boundary hints: positions that are chosen by the text just before them.

If a text were divided every 1,000 characters, one inserted word would shift every later piece, and
none would be found in a cache again. A hint depends on a hash of the 8 characters before it, so it
moves with them, and the same passage is divided in the same way wherever it stands. This is known
as content-defined chunking.
"""

WINDOW = 8  # One byte of each of so many characters makes one 64-bit integer.
_BLOCK_CHARS = 1 << 15  # So many are hashed at a time, so that the work stays in the CPU's cache.
# Hints are thinned out in a block that has this many times its share. Chance does not give so many.
_MAX_DENSITY = 8
_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, as in Fibonacci hashing.


def boundary_hints(text: str, start: int, end: int, gap: int) -> list[int]:
    """Returns about one in `gap` of the positions in `range(start, end)`, in order.

    A hint only says where to look for a cut. Ids never depend on it.
    """
    import numpy as np  # Here, so that an app that encodes only short texts never loads it.

    hints: list[int] = []
    multiplier = np.uint64(_MULTIPLIER)
    threshold = np.uint64((1 << 64) - (1 << 64) // max(gap, 2))  # One hash in `gap` reaches it.
    for block_start in range(max(start, WINDOW), end, _BLOCK_CHARS):
        block_end = min(block_start + _BLOCK_CHARS, end)
        block = text[block_start - WINDOW : block_end - 1]
        if block.isascii():
            data = np.frombuffer(block.encode("ascii"), np.uint8)
        else:  # Take the low byte of each character. The offset skips the byte order mark.
            data = np.frombuffer(block.encode("utf-32", "surrogatepass"), np.uint32, offset=4)
            data = data.astype(np.uint8)
        # With a stride of one byte the integers overlap, so each window is read with no copy.
        windows = np.ndarray(len(data) - WINDOW + 1, "<u8", data, 0, (1,))
        hits = (windows * multiplier >= threshold).nonzero()[0]
        if len(hits) * gap > _MAX_DENSITY * _BLOCK_CHARS:  # As where a few characters repeat.
            hits = hits[:: len(hits) * gap // _BLOCK_CHARS]
        hints += [block_start + offset for offset in hits.tolist()]
    return hints
