"""The short way to the ids of a text that has grown, for libraries that encode very quickly.

Choosing segments by their content, and hashing them, would take such a library's time again. So
here the new text is cut at plain intervals, and is found again only as part of a recent text.
"""

from bisect import bisect_left

from tokseam._cuts.rule import Cuts
from tokseam._engine.encoded_text import EncodedText
from tokseam._engine.layout import Sizes
from tokseam._engine.pieces import Encode


def grown(
    old: EncodedText, same: int, text: str, cuts: Cuts, sizes: Sizes, encode: Encode
) -> tuple[EncodedText, int]:
    """`text`, which has `old`'s first `same` characters, and how many had to be encoded.

    The cuts must need no anchor. The pieces are about `sizes.most` long, and then comes the tail.
    """
    length, stride = len(text), sizes.most
    if same == length == len(old.text):
        return old, 0
    kept = bisect_left(old.ends, same)  # A piece that ends before `same` has its right neighbour.
    ends, chunks = old.ends[:kept], old.chunks[:kept]
    start = at = ends[-1] if kept else 0
    pieces = []
    # Where two texts part, a third may too, as at the end of a system prompt.
    fork = same - sizes.context if same - start > sizes.least else length
    goal = min(fork, at + stride)
    while goal < length - sizes.context and (cut := cuts.after(text, goal, length)):
        pieces.append(text[at:cut])
        ends.append(at := cut)
        goal = fork if at < fork < at + stride else at + stride
    if cut := cuts.near_end(text, at + 1):
        pieces.append(text[at:cut])
        ends.append(at := cut)
    pieces.append(text[at:])
    ends.append(length)
    new = encode(pieces)
    dropped = sum(map(len, old.chunks[kept:]))
    size, filed = old.size - dropped + sum(map(len, new)), max(old.filed - dropped, 0)
    # A text that grows by a word at a time must not come to have a piece for each.
    if kept > 1 and len(new) > 1 and ends[kept] - ends[kept - 2] < sizes.least:
        new[0] = chunks.pop() + new[0]
        del ends[kept - 1]
    chunks += new
    return EncodedText(text, ends, chunks, len(ends) - 1, size, filed), length - start
