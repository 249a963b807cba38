r"""Parses the parts of a pattern that match one character, such as `a`, `\s` or `[^\r\n\p{L}]`.

Each becomes a `CharClass`: a function that says whether a character is in the class. Oniguruma,
under tokenizers, and Rust's engine, under tiktoken, share most of their syntax. Only that part is
read here. A class answers `MAYBE` where the engines, or their Unicode tables, may differ.

>>> is_symbol, end = read(r"\p{S}+", 0, ignore_case=False)
>>> [is_symbol(char) for char in "a😀$"] == [NO, MAYBE, YES], end
(True, 5)
"""

import re
import string
from collections.abc import Callable
from functools import lru_cache

from tokseam._cuts.characters import COMBINING_MARK, DIGIT, LETTER, categories, is_blank, kind_of

# In this order, `min` is "and" and `max` is "or". Only `NO` is false.
NO, MAYBE, YES = 0, 1, 2
# A class is asked only about characters that have a kind, and about SentencePiece's "▁".
CharClass = Callable[[str], int]

_CHARACTER = re.compile(
    r"\\x(?P<ascii>[0-7][0-9a-fA-F])"  # Above \x7f, Oniguruma reads a byte and Rust a character.
    r"|\\u(?P<four_digits>[0-9a-fA-F]{4})"
    r"|\\x\{(?P<braced>[0-9a-fA-F]{1,5})\}"
    r"|\\(?P<control>[nrtfv])"
    r"|\\(?P<escaped>[ !-/:;=?@\[-`{-~])"  # Not `\<` or `\>`, which are word boundaries to Rust.
    r"|(?P<plain>[^\\])"
)
_SHORTHAND = re.compile(r"\\(?P<letter>[sSdDwW])")
_PROPERTY = re.compile(r"\\(?P<letter>[pP])\{(?P<name>\w+)\}")
_CONTROLS = dict(zip("nrtfv", "\n\r\t\f\v", strict=True))
# Unicode's general categories. Other short names, such as Sd and Ci, are properties of other kinds.
_CATEGORY = re.compile("L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cfson]?")
# Scripts that are known to hold no ASCII character.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Arabic", "Cyrillic", "Greek")
# Each of these is a set operation or a POSIX class in one engine, and plain characters in another.
_DISPUTED = ("--", "~~", "[:", "[]", "[^]", "[&&", "[^&&", "&&]", "&&&")
_CASELESS = (r"\s", r"\S", r"\d", r"\D")
# A negation, an intersection, or an escape such as `\w`, `\p` or `\u`, can bring characters from
# beyond ASCII into a class that is written in ASCII.
_REACHES_BEYOND_ASCII = re.compile(r"\[\^|&&|\\[^\Wnrtfv]")
_REMEMBERED_CLASSES = 256  # A real pattern has a few dozen at most.


class UnsupportedSyntax(Exception):
    """The pattern holds syntax that is not read here."""


def anything(char: str) -> int:
    """The class that holds every character."""
    return YES


def word(char: str) -> int:
    r"""The class `\w`."""
    is_word = kind_of(char) in (LETTER, DIGIT, COMBINING_MARK) or char == "_"
    return YES if is_word else NO


def read(pattern: str, start: int, *, ignore_case: bool) -> tuple[CharClass, int]:
    """Returns the class that begins at `pattern[start]`, and the index after it.

    Raises:
        UnsupportedSyntax: If it is not known that both engines read the class as we do.
    """
    if pattern[start] == ".":
        return _dot, start + 1

    test, end = _read_item(pattern, start, in_brackets=False)
    source = pattern[start:end]
    without_escapes = re.sub(r"\\.", "x", source)
    if any(syntax in without_escapes for syntax in _DISPUTED):
        raise UnsupportedSyntax
    if not ignore_case or source in _CASELESS:
        return _shared_class(source), end
    # Beyond ASCII, one character may fold to several, and a class may then match a whole string.
    if not source.isascii() or _REACHES_BEYOND_ASCII.search(source):
        raise UnsupportedSyntax
    return _ignoring_case(test), end


@lru_cache(_REMEMBERED_CLASSES)
def _shared_class(source: str) -> CharClass:
    """Returns the same object for the same source.

    Patterns repeat their classes, and a set of classes then holds, and asks, each only once.
    """
    test, _ = _read_item(source, 0, in_brackets=False)
    return test


# Parsing. Each function returns what it has read, and the index after it.


def _read_item(pattern: str, index: int, *, in_brackets: bool) -> tuple[CharClass, int]:
    """Reads a class in brackets, a named class, a character or, within brackets, a range."""
    if pattern.startswith("[", index):
        return _read_brackets(pattern, index + 1)
    named = _SHORTHAND.match(pattern, index) or _PROPERTY.match(pattern, index)
    if named:
        return _named_class(named), named.end()

    low, index = _read_character(pattern, index)
    high = low
    if in_brackets and _is_inner_hyphen(pattern, index):
        if pattern.startswith(("-[", "-&&"), index):
            raise UnsupportedSyntax
        high, index = _read_character(pattern, index + 1)
    return _range(low, high), index


def _read_brackets(pattern: str, index: int) -> tuple[CharClass, int]:
    """Reads from just after a `[` to its `]`. If there is none, `_read_character` raises."""
    is_negated = pattern.startswith("^", index)
    if is_negated:
        index += 1
    operands: list[list[CharClass]] = [[]]  # The items on each side of any `&&`.
    while not pattern.startswith("]", index):
        if pattern.startswith("&&", index):
            operands.append([])
            index += 2
        elif operands[-1] and _is_inner_hyphen(pattern, index):
            raise UnsupportedSyntax  # As in [\w-a], which one engine may take for a range.
        else:
            item, index = _read_item(pattern, index, in_brackets=True)
            operands[-1].append(item)

    def test(char: str) -> int:
        # A character must be in some item of every operand.
        answers = [max([item(char) for item in items]) for items in operands]
        return min(answers)

    if is_negated:
        return _negated(test), index + 1
    return test, index + 1


def _read_character(pattern: str, index: int) -> tuple[str, int]:
    """Reads one character, which is written as itself or as an escape."""
    found = _CHARACTER.match(pattern, index)
    if found is None:
        raise UnsupportedSyntax
    hex_digits = found["ascii"] or found["four_digits"] or found["braced"]
    if hex_digits:
        return chr(int(hex_digits, 16)), found.end()
    if found["control"]:
        return _CONTROLS[found["control"]], found.end()
    return found["plain"] or found["escaped"], found.end()


def _is_inner_hyphen(pattern: str, index: int) -> bool:
    """Tells whether a hyphen stands here, other than one before `]`, which is a plain character."""
    return pattern.startswith("-", index) and not pattern.startswith("-]", index)


# The classes


def _named_class(named: re.Match[str]) -> CharClass:
    r"""Returns a class such as `\s` or `\p{L}`. A capital, as in `\S` or `\P{L}`, negates it."""
    letter = named["letter"]
    if letter not in "pP":
        test = _SHORTHANDS[letter.lower()]
    elif _CATEGORY.fullmatch(named["name"]):
        test = _category(named["name"])
    else:
        test = _other_property(named["name"])
    if letter.isupper():
        return _negated(test)
    return test


def _category(name: str) -> CharClass:
    """Returns a general category, which is sure only where old and new Unicode agree."""

    def test(char: str) -> int:
        new, old = categories(char)
        if new.startswith(name) != old.startswith(name):
            return MAYBE
        return YES if new.startswith(name) else NO

    return test


def _other_property(name: str) -> CharClass:
    """Returns a script or another property, of which little is known: Python has no tables."""

    def test(char: str) -> int:
        if name == "Han" and char < "\u2e80":  # The first Han block, of radicals, begins there.
            return NO
        if name == "Han" and "一" <= char <= "龥":  # These have been Han in every version.
            return YES
        if name in _SCRIPTS and char.isascii():
            return NO
        return MAYBE

    return test


def _ignoring_case(test: CharClass) -> CharClass:
    """Returns an ASCII class as it is under `(?i)`.

    Some other characters fold to ASCII, as the long s does to "s" and "ß" to "ss". Engines differ
    on those, so they get `MAYBE` at most.
    """

    def folded(char: str) -> int:
        variants = char + char.casefold() + char.upper() + char.upper().lower()
        answer = max(map(test, set(variants + variants.upper())))
        if char.isascii():
            return answer
        return min(answer, MAYBE)

    return folded


def _negated(test: CharClass) -> CharClass:
    """Swaps `YES` and `NO`, and leaves `MAYBE` as it is."""
    return lambda char: YES - test(char)


def _range(low: str, high: str) -> CharClass:
    return lambda char: YES if low <= char <= high else NO


def _whitespace(char: str) -> int:
    return YES if is_blank(char) else NO


def _digit(char: str) -> int:
    return YES if char in string.digits else NO


_dot = _negated(_range("\n", "\n"))
_SHORTHANDS: dict[str, CharClass] = {"s": _whitespace, "d": _digit, "w": word}
