r"""The parts of a pattern that match one character, such as `a`, `\s` or `[^\r\n\p{L}]`.

Oniguruma, under tokenizers, and Rust's engine, under tiktoken, share most of their syntax. Only
that part is read here. A class answers `MAYBE` where they, or their Unicode tables, may differ.
"""

import re
import string
from collections.abc import Callable
from functools import lru_cache

from tokseam._cuts.characters import COMBINING_MARK, DIGIT, LETTER, categories, is_blank, kind_of

NO, MAYBE, YES = 0, 1, 2
CharClass = Callable[[str], int]  # Is asked only about characters that have a kind, and "▁".

_CHARACTER = re.compile(
    r"\\x(?P<a>[0-7][0-9a-fA-F])|\\u(?P<b>[0-9a-fA-F]{4})|\\x\{(?P<c>[0-9a-fA-F]{1,5})\}"
    r"|\\(?P<control>[nrtfv])|\\(?P<escaped>[ !-/:;=?@\[-`{-~])|(?P<plain>[^\\])"
)
_NAMED = re.compile(r"\\([sSdDwW])|\\([pP])\{(\w+)\}")
_CONTROLS = dict(zip("nrtfv", "\n\r\t\f\v", strict=True))
# Unicode's general categories. Other short names, such as Sd and Ci, are properties of other kinds.
_CATEGORY = re.compile("L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cfson]?")
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Arabic", "Cyrillic", "Greek")
# A set operation or a POSIX class in one engine, and plain characters in another.
_DISPUTED = ("--", "~~", "[:", "[]", "[^]", "[&&", "[^&&", "&&]", "&&&")


class UnsupportedSyntax(Exception):
    """The pattern holds syntax that is not read here."""


def anything(char: str) -> int:
    return YES


def word(char: str) -> int:
    return YES if kind_of(char) in (LETTER, DIGIT, COMBINING_MARK) or char == "_" else NO


def read(pattern: str, at: int, *, ignore_case: bool) -> tuple[CharClass, int]:
    """The class that starts at `at`, and where it ends."""
    if pattern[at] == ".":
        return (lambda char: NO if char == "\n" else YES), at + 1
    test, end = _item(pattern, at, in_brackets=False)
    source = pattern[at:end]
    if any(syntax in re.sub(r"\\.", "x", source) for syntax in _DISPUTED):
        raise UnsupportedSyntax
    if not ignore_case or source in (r"\s", r"\S", r"\d", r"\D"):
        return _shared_class(source), end
    # Beyond ASCII, one character may fold to several, and a class match a string.
    if not source.isascii() or re.search(r"\[\^|&&|\\[^\Wnrtfv]", source):
        raise UnsupportedSyntax
    return (lambda char: _folded(test, char)), end


@lru_cache(256)
def _shared_class(source: str) -> CharClass:
    """Patterns repeat their classes, and each is asked once if it is the same object."""
    return _item(source, 0, in_brackets=False)[0]


def _folded(test: CharClass, char: str) -> int:
    spellings = char + char.casefold() + char.upper() + char.upper().lower()
    found = max(map(test, spellings + spellings.upper()))
    return found if char.isascii() else min(found, MAYBE)


def _item(pattern: str, at: int, *, in_brackets: bool) -> tuple[CharClass, int]:
    if pattern.startswith("[", at):
        return _brackets(pattern, at + 1)
    if named := _NAMED.match(pattern, at):
        letter = named[1] or named[2]
        test = _property(named[3]) if named[3] else _SHORTHANDS[letter.lower()]
        return _negated(test) if letter.isupper() else test, named.end()
    low, at = _character(pattern, at)
    high = low
    if in_brackets and pattern.startswith("-", at) and not pattern.startswith("-]", at):
        if pattern.startswith(("-[", "-&&"), at):
            raise UnsupportedSyntax
        high, at = _character(pattern, at + 1)
    return (lambda char: YES if low <= char <= high else NO), at


def _brackets(pattern: str, at: int) -> tuple[CharClass, int]:
    is_negated = pattern.startswith("^", at)
    at += is_negated
    operands: list[list[CharClass]] = [[]]  # Of `&&`.
    while not pattern.startswith("]", at):
        if pattern.startswith("&&", at):
            operands.append([])
            at += 2
        elif pattern.startswith("-", at) and operands[-1] and not pattern.startswith("-]", at):
            raise UnsupportedSyntax  # As in [\w-a], which one engine may take for a range.
        else:
            item, at = _item(pattern, at, in_brackets=True)
            operands[-1].append(item)

    def test(char: str) -> int:
        return min([max([item(char) for item in items]) for items in operands])

    return _negated(test) if is_negated else test, at + 1


def _character(pattern: str, at: int) -> tuple[str, int]:
    found = _CHARACTER.match(pattern, at)
    if found is None:
        raise UnsupportedSyntax
    if code := found["a"] or found["b"] or found["c"]:
        return chr(int(code, 16)), found.end()
    return found["plain"] or found["escaped"] or _CONTROLS[found["control"]], found.end()


def _property(name: str) -> CharClass:
    """A name that is neither a listed category nor a listed script may hold any character."""

    def category(char: str) -> int:
        new, old = categories(char)
        return new.startswith(name) + old.startswith(name)  # YES takes both.

    def script(char: str) -> int:
        if name == "Han" and (char < "\u2e80" or "一" <= char <= "龥"):
            return YES if char >= "一" else NO
        return NO if name in _SCRIPTS and char.isascii() else MAYBE

    return category if _CATEGORY.fullmatch(name) else script


def _negated(test: CharClass) -> CharClass:
    return lambda char: YES - test(char)


_SHORTHANDS: dict[str, CharClass] = {
    "s": lambda char: YES if is_blank(char) else NO,
    "d": lambda char: YES if char in string.digits else NO,
    "w": word,
}
