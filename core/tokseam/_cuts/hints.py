"""Marks: positions chosen by the text around them, so that they move with it when it shifts."""

WINDOW = 8
_BLOCK = 1 << 15  # Characters hashed at a time, so that the work stays in the CPU's cache.
_DENSEST = 8  # Marks are thinned out in a block that has so many times its share.
_MIX = 0x9E3779B97F4A7C15


def boundary_hints(text: str, start: int, end: int, gap: int) -> list[int]:
    """About one in `gap` of the positions in `range(start, end)`, by the 8 characters before each.

    A mark is only a hint of where to look for a cut. Ids never depend on it.
    """
    import numpy as np  # Here, so that an app that encodes only short texts never loads it.

    found: list[int] = []
    mix, threshold = np.uint64(_MIX), np.uint64((1 << 64) - (1 << 64) // max(gap, 2))
    for low in range(max(start, WINDOW), end, _BLOCK):
        block = text[low - WINDOW : min(low + _BLOCK, end) - 1]
        if block.isascii():
            data = np.frombuffer(block.encode("ascii"), np.uint8)
        else:  # The low byte of each character, after the byte order mark.
            data = np.frombuffer(block.encode("utf-32", "surrogatepass"), np.uint32, offset=4)
            data = data.astype(np.uint8)
        windows = np.ndarray(len(data) - WINDOW + 1, "<u8", data, 0, (1,))
        hits = (windows * mix >= threshold).nonzero()[0]
        if len(hits) * gap > _DENSEST * _BLOCK:  # As where a few characters repeat.
            hits = hits[:: len(hits) * gap // _BLOCK]
        found += [low + at for at in hits.tolist()]
    return found
