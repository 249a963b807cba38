"""The characters that may stand beside a cut: those on whose class every library agrees."""

import re
import string
import unicodedata
from functools import lru_cache

LETTER, DIGIT, PUNCTUATION, SPACE, NEWLINE = "letter", "digit", "punctuation", "space", "newline"
SYMBOL, COMBINING_MARK = "symbol", "mark"
# Blocks of symbols and emoji, on which the exactness campaign's sweep finds no fault.
SYMBOLS = ((0x20A0, 0x20BF), (0x2300, 0x23FF), (0x2600, 0x27BF), (0x2B00, 0x2B73),
           (0x1F1E6, 0x1F1FF), (0x1F300, 0x1F6D7), (0x1F7E0, 0x1F7EB), (0x1F90C, 0x1F9FF),
           (0x1FA70, 0x1FA7C), (0x1FA80, 0x1FA88), (0x1FA90, 0x1FABD), (0x1FAD0, 0x1FADB),
           (0x1FAE0, 0x1FAE8), (0x1FAF0, 0x1FAF8))  # fmt: skip
_PUNCTUATION_CHARACTERS = frozenset(string.punctuation + "。，、！？；：")
# Thai's vowel and tone signs, and the selector that ends many an emoji. None composes.
_THAI_MARKS = "".join(map(chr, [0xE31, *range(0xE34, 0xE3B), *range(0xE47, 0xE4F)]))
_COMBINING_MARKS = frozenset(_THAI_MARKS + "\ufe0f")

# An apostrophe may begin a contraction, which some patterns join to the word before it.
_AFTER_WORD = re.escape("".join(sorted(_PUNCTUATION_CHARACTERS - {"'"})))
# Matches the character after each position that is worth asking about. It decides nothing.
CANDIDATE = re.compile(
    rf"[ \n0-9{_AFTER_WORD}{_THAI_MARKS}](?:(?<=\S[ \n])|(?<=[^\W\d_].)|(?<=\d[{_AFTER_WORD}]))"
)


@lru_cache(1024)
def kind_of(char: str) -> str | None:
    """Libraries carry different versions of Unicode, so a letter is one that has always been."""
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
    category, old = unicodedata.category(char), unicodedata.ucd_3_2_0.category(char)
    if category[0] == "L" and char <= "\uffff" and category == old:
        return LETTER
    is_listed = any(low <= ord(char) <= high for low, high in SYMBOLS)
    is_plain = category in ("So", "Sk") and not unicodedata.decomposition(char)
    return SYMBOL if is_listed and is_plain and old in (category, "Cn") else None


@lru_cache(1024)
def categories(char: str) -> tuple[str, str]:
    """What a library may take a character that has a kind for. An old one knows no new emoji."""
    return unicodedata.category(char), unicodedata.ucd_3_2_0.category(char)


def is_blank(char: str) -> bool:
    return char in " \n"
