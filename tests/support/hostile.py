"""Text made to break a seam, and the stock ids to judge it by."""

import json
from contextlib import contextmanager
from pathlib import Path
from random import Random
from unittest import mock

from tokseam._base import thresholds

TINY = thresholds.PieceSizes(min_chars=3, hint_gap=6, max_chars=30, short_chars=4, key_chars=2)
_SEAMS = (Path(__file__).parents[1] / "data/seams.jsonl").read_bytes().splitlines()
_PARTS = [part for line in _SEAMS for part in json.loads(line)["parts"]]
ATOMS = [
    *"aZsdtqé19 .,'\"/\\_-=<>[]{}()!?:;\n\t\r",
    *"中文。，、！각あカΣİßſKй٣²▁",
    *"\u0301\u0338\u3099\u0085\u00a0\u180e\u166d\u2028\u3000\u200b\u200d\ufeff\u088f\x00\x0b\x1c",
    *("  ", "    ", "\n\n", "\r\n", " \n", "'s", "'LL", "123", "4567", " the", "ing", "😀", "🫨"),
    *("✅ ", "❤\ufe0f", "\u0e01", "\u0e31", "\u0e38", "\u0e48", "\u0e33"),
    *("WORD", "end of turn", "\nUser:", "café!", "<a>", "<b>", "<L>", "<R>"),
    *(
        part
        for part in _PARTS
        if len(part) < 40 and not any("\ud800" <= c <= "\udfff" for c in part)
    ),
]


@contextmanager
def tiny_segments():
    """Tokenizers cut every few characters for as long as this lasts."""
    with mock.patch.object(thresholds, "PIECE_SIZES", TINY):
        yield


def atoms_for(reference):
    """The common atoms, and the reference's own added tokens: whole, and in halves."""
    if hasattr(reference, "special_tokens_set"):
        tokens = sorted(reference.special_tokens_set)
    else:
        tokens = [token.content for token in reference.get_added_tokens_decoder().values()]
    tokens = Random(0).sample(tokens, min(len(tokens), 12)) + sorted(tokens, key=len)[:4]
    halves = [half for t in tokens for half in (t[: len(t) // 2], t[len(t) // 2 :])]
    return ATOMS + tokens * 2 + halves


def text(random, atoms, count):
    """Half the atoms are single characters, so that most pairs of classes meet."""
    return "".join(random.choice(atoms[: random.choice((60, None))]) for _ in range(count))


def stock(reference, text, *, special=False, split=False):
    """What the user's own call gives."""
    if hasattr(reference, "encode_ordinary"):
        if split:
            return reference.encode_ordinary(text)
        return reference.encode(text, allowed_special="all")
    if hasattr(reference, "apply_chat_template"):
        return reference.encode(text, add_special_tokens=special, split_special_tokens=split)
    reference.encode_special_tokens = split
    try:
        return reference.encode(text, add_special_tokens=special).ids
    finally:
        reference.encode_special_tokens = False
