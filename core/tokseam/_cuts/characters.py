"""The characters that may stand beside a cut: those on whose class every library agrees."""

import re
import string
import unicodedata

_PUNCTUATION_CHARACTERS = frozenset(string.punctuation + "。，、！？；：")
LETTER, DIGIT, PUNCTUATION, SPACE, NEWLINE = "letter", "digit", "punctuation", "space", "newline"

# An apostrophe may begin a contraction, which some patterns join to the word before it.
_AFTER_WORD = re.escape("".join(sorted(_PUNCTUATION_CHARACTERS - {"'"})))
# Matches the character before each position that is worth asking about. It decides nothing.
CANDIDATE = re.compile(rf"\S(?=[ \n])|[^\W_](?=[{_AFTER_WORD}])|[^\W\d_](?=[0-9])")


def kind(char: str) -> str | None:
    """Libraries carry different versions of Unicode, so a letter is one that has always been."""
    if char == " ":
        return SPACE
    if char == "\n":
        return NEWLINE
    if char in _PUNCTUATION_CHARACTERS:
        return PUNCTUATION
    if char in string.digits:
        return DIGIT
    category = unicodedata.category(char)
    if category[0] == "L" and char <= "\uffff" and category == unicodedata.ucd_3_2_0.category(char):
        return LETTER
    return None


def is_blank(char: str) -> bool:
    return char in " \n"
