"""The fast path for a text that has only grown, which `encode` and sessions share.

It is the splice of `encoded_text` with all the bookkeeping left out. Appending changes no character
beside an old cut, so every old cut still stands, and only the last piece is encoded again. With a
quick tokenizer, the general splice would take about as long again as that encoding.
"""

from tokseam._base.thresholds import PieceSizes
from tokseam._cuts.rule import Cuts
from tokseam._references.base import Encode


def encode_append(
    texts: list[str], buffers: list[bytes], more: str, cuts: Cuts, sizes: PieceSizes, encode: Encode
) -> tuple[list[str], list[bytes]] | None:
    """Returns the pieces, and their ids, that replace a text's last two when `more` is appended.

    All but the last of them are final. The result is None if the new text is too long for one
    piece, and so needs the general splice.

    In this example, a stand-in tokenizer gives each piece's own text in capitals as its ids:

    >>> from tokseam._references.base import Pipeline
    >>> cuts = Cuts(Pipeline([], [], [{"type": "WhitespaceSplit"}], "WordLevel"))
    >>> def encode(pieces):
    ...     print("Encoding", pieces)
    ...     return [piece.upper().encode() for piece in pieces]
    >>> texts, buffers = ["The", " tok"], [b"THE", b" TOK"]
    >>> encode_append(texts, buffers, "enizer works", cuts, PieceSizes(), encode)
    Encoding [' tokenizer', ' works']
    (['The tokenizer', ' works'], [b'THE TOKENIZER', b' WORKS'])

    Args:
        texts: The last two pieces of the old text, or only the last.
        buffers: Their ids.
        cuts: The tokenizer's cut rule, which must need no anchor.
    """
    grown = texts[-1] + more
    if not more or len(grown) > sizes.max_chars:
        return None

    # Split off what follows the last cut, so that the next append has only that to encode again.
    cut = cuts.near_end(grown, 1)
    new_texts = [grown] if cut is None else [grown[:cut], grown[cut:]]
    new_buffers = encode(new_texts)

    # Join a short piece to the next, or a text that grows word by word would have a piece for each.
    if len(texts) == 2 and len(texts[0]) < sizes.min_chars and cut is not None:
        new_texts[0] = texts[0] + new_texts[0]
        new_buffers[0] = buffers[0] + new_buffers[0]
        return new_texts, new_buffers
    return texts[:-1] + new_texts, buffers[:-1] + new_buffers
