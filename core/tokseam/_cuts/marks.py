"""Marks: positions chosen by the text around them, so that they move with it when it shifts."""

import numpy as np

WINDOW = 8
_BLOCK = 1 << 18  # Characters hashed at a time, which bounds the memory used.
_MIX = np.uint64(0x9E3779B97F4A7C15)
_SALT = np.uint64(0x5851F42D4C957F2D)


def marks(text: str, start: int, end: int, gap: int) -> list[int]:
    """About one in `gap` of the positions in `range(start, end)`, by the 8 characters before each.

    A mark is only a hint of where to look for a cut. Ids never depend on it.
    """
    found: list[int] = []
    threshold = np.uint64((1 << 64) // max(gap, 2))
    for low in range(max(start, WINDOW), end, _BLOCK):
        block = text[low - WINDOW : min(low + _BLOCK, end) - 1]
        if block.isascii():
            data = block.encode("ascii")
        else:
            points = np.frombuffer(block.encode("utf-32-le", "surrogatepass"), "<u4")
            data = points.astype(np.uint8).tobytes()
        windows = np.ndarray(len(data) - WINDOW + 1, "<u8", data, strides=(1,))
        hashes = windows ^ _SALT
        hashes *= _MIX
        found += (np.flatnonzero(hashes < threshold) + low).tolist()
    return found
