"""A model that hides nothing: a character's id tells whether it begins a piece, and ends one."""

import unicodedata
from itertools import product
from random import Random

import tiktoken
from tokenizers import Tokenizer, models
from tokenizers import pre_tokenizers as p

from tokseam import StatefulTokenizer
from tokseam._cuts import PROBE
from tokseam._engine.pieces import Piece

CHARACTERS = "aZsqxé1 .,'/<=>_-\n\r\t中。，각가ㅏカﾞİǆ▁"
CHARACTERS += "\u1100\u1161\u11a8\u0301\u0338\x85\x00\u088f\u0d4e\u0e01\u0e31\u0e38\u0e48✅\ufe0f"
ATOMS = [*CHARACTERS, "  ", "``", "'s", "123"]


def revealing(normalizer=None, pre_tokenizer=None, added=()):
    text = "".join(ATOMS) + PROBE + "".join(p.ByteLevel.alphabet()) + "≠≮≯ガ"
    text += "".join(unicodedata.normalize(form, text) for form in ("NFKC", "NFKD"))
    characters = sorted(set(text + text.lower()))
    tokens = ["[?]", *map("".join, product(["", "##"], characters, ["", "$$"]))]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    reference = Tokenizer(
        models.BPE(
            vocabulary, [], unk_token="[?]", continuing_subword_prefix="##", end_of_word_suffix="$$"
        )
    )
    reference.normalizer, reference.pre_tokenizer = normalizer, pre_tokenizer
    reference.add_tokens(list(added))
    return reference


def revealing_encoding(pattern, characters):
    """The same for tiktoken: two characters are one token wherever they share a match."""
    singles = [char.encode() for char in characters]
    tokens = [bytes([byte]) for byte in range(256)]
    tokens += [char[:end] for char in singles for end in range(2, len(char) + 1)]
    tokens += map(b"".join, product(singles, repeat=2))
    ranks = {token: rank for rank, token in enumerate(dict.fromkeys(tokens))}
    return tiktoken.Encoding("pairs", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def check_cuts(reference, atoms=ATOMS, least=4):
    """Every pair of atoms between random neighbours, cut wherever the rule allows."""
    tok, random = StatefulTokenizer(reference), Random(0)
    assert tok.incremental, tok.route
    cuts = 0
    for a, b in product(atoms, repeat=2):
        if not tok._handle.engine.cuts.is_safe(a[-1] + b[0]):
            continue
        cuts += 1
        texts = [(c + a, b + random.choice(atoms)) for c in atoms]
        texts += [(random.choice(atoms) + a, b + c) for c in atoms] + [(a, b)]
        expected = reference.encode_batch_fast(["".join(parts) for parts in texts])
        encoder = tok._handle.encoder(split=False)
        lefts = encoder.pieces.encode([Piece(left, True) for left, _ in texts])
        rights = encoder.pieces.encode([Piece(right, False) for _, right in texts])
        for parts, left, right, whole in zip(texts, lefts, rights, expected, strict=True):
            assert memoryview(left + right).cast("I").tolist() == whole.ids, ascii(parts)
    assert cuts >= least
