"""A model that hides nothing: a character's id tells whether it begins a piece, and ends one."""

import unicodedata
from itertools import product

from tokenizers import Tokenizer, models
from tokenizers import pre_tokenizers as p

from tokseam._cuts import PROBE

CHARACTERS = "aZsqxé1 .,'/<=>_-\n\r\t中。，각가ㅏカﾞİǆ▁"
CHARACTERS += "\u1100\u1161\u11a8\u0301\u0338\x85\x00\u088f\u0d4e"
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
