"""Says which characters may stand beside a cut: those on whose class every library agrees.

Python, Oniguruma and Rust each carry their own version of Unicode. A character that is a letter to
one may be unassigned to another, and then we could not tell what a split pattern does with it. So
the characters that we are sure of have a *kind*, and no cut is made beside any other.
"""

import re
import string
import unicodedata
from functools import lru_cache

LETTER = "letter"
DIGIT = "digit"
PUNCTUATION = "punctuation"
SPACE = "space"
NEWLINE = "newline"
SYMBOL = "symbol"
COMBINING_MARK = "mark"

# The first and last code points of blocks of symbols and emoji, on which the sweep of Unicode in
# tests/campaign.py finds no fault.
SYMBOLS = ((0x20A0, 0x20BF), (0x2300, 0x23FF), (0x2600, 0x27BF), (0x2B00, 0x2B73),
           (0x1F1E6, 0x1F1FF), (0x1F300, 0x1F6D7), (0x1F7E0, 0x1F7EB), (0x1F90C, 0x1F9FF),
           (0x1FA70, 0x1FA7C), (0x1FA80, 0x1FA88), (0x1FA90, 0x1FABD), (0x1FAD0, 0x1FADB),
           (0x1FAE0, 0x1FAE8), (0x1FAF0, 0x1FAF8))  # fmt: skip
# Chinese has no spaces, so its punctuation is where its texts are cut.
_PUNCTUATION_CHARACTERS = frozenset(string.punctuation + "。，、！？；：")
# Thai's vowel and tone signs, and the selector that ends many an emoji. None composes.
_THAI_MARKS = "".join(map(chr, [0xE31, *range(0xE34, 0xE3B), *range(0xE47, 0xE4F)]))
_COMBINING_MARKS = frozenset(_THAI_MARKS + "\ufe0f")
_REMEMBERED_CHARACTERS = 1024  # It covers a few alphabets, and bounds what Chinese text can add.

# An apostrophe may begin a contraction, which some patterns join to the word before it.
_AFTER_WORD = re.escape("".join(sorted(_PUNCTUATION_CHARACTERS - {"'"})))
# Matches the `b` of each pair that is worth asking the cut rule about. A match is not yet a cut.
# It takes `b` first and then looks back, as `re` searches fastest for a leading character class.
CANDIDATE = re.compile(
    rf"[ \n0-9{_AFTER_WORD}{_THAI_MARKS}]"
    r"(?:(?<=\S[ \n])"  # A space or a newline after anything but whitespace,
    r"|(?<=[^\W\d_].)"  # or a space, a digit, punctuation or a Thai mark after a letter,
    rf"|(?<=\d[{_AFTER_WORD}]))"  # or punctuation after a digit.
)


@lru_cache(_REMEMBERED_CHARACTERS)
def kind_of(char: str) -> str | None:
    r"""Returns the character's kind, or None if it may not stand beside a cut.

    A letter must have had its category since Unicode 3.2, the old version that Python also carries.
    A symbol may be newer, and the rules then allow for a library that takes it for unassigned.

    >>> [kind_of(char) for char in "я7,😀\t"]
    ['letter', 'digit', 'punctuation', 'symbol', None]
    """
    if char == " ":
        return SPACE
    if char == "\n":
        return NEWLINE
    if char in _PUNCTUATION_CHARACTERS:
        return PUNCTUATION
    if char in string.digits:
        return DIGIT
    if char in _COMBINING_MARKS:
        return COMBINING_MARK

    category = unicodedata.category(char)
    old_category = unicodedata.ucd_3_2_0.category(char)
    is_letter = category[0] == "L" and char <= "\uffff"
    if is_letter and category == old_category:
        return LETTER

    is_listed = any(low <= ord(char) <= high for low, high in SYMBOLS)
    is_plain_symbol = category in ("So", "Sk") and not unicodedata.decomposition(char)
    was_never_anything_else = old_category in (category, "Cn")  # "Cn" is unassigned.
    if is_listed and is_plain_symbol and was_never_anything_else:
        return SYMBOL
    return None


@lru_cache(_REMEMBERED_CHARACTERS)
def categories(char: str) -> tuple[str, str]:
    """Returns the general categories that a new and an old library give a character with a kind.

    They differ only for a newer symbol, which an old library takes for unassigned.

    >>> categories("a"), categories("😀")
    (('Ll', 'Ll'), ('So', 'Cn'))
    """
    return unicodedata.category(char), unicodedata.ucd_3_2_0.category(char)


def is_blank(char: str) -> bool:
    """Tells whether the character is a space or a newline, the only whitespace that has a kind."""
    return char in " \n"
