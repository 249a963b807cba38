r"""The regular expressions that we can reason about: those made of known branches alone.

No branch here can match across one of the `_BOUNDARIES`, look behind, or look ahead from anything
but whitespace. So the matches on each side of such a pair are those of that side alone.
"""

import re
import unicodedata
from collections.abc import Callable

from tokseam._cuts.characters import DIGIT, LETTER, NEWLINE, PUNCTUATION, SPACE, is_blank, kind

Test = Callable[[str], bool]

_BOUNDARIES = {
    *((a, SPACE) for a in (LETTER, DIGIT, PUNCTUATION)),
    *((a, b) for a in (LETTER, DIGIT) for b in (NEWLINE, PUNCTUATION)),
    (LETTER, DIGIT),
}
_SUFFIXES = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_OTHER = r" ?[^\s\p{L}\p{N}]+"


def _of(wanted: str) -> Test:
    return lambda char: kind(char) == wanted


def _in(*categories: str) -> Test:
    return lambda char: kind(char) == LETTER and unicodedata.category(char) in categories


def _never(char: str) -> bool:
    return False


def _han_or_kana(char: str) -> bool:
    return "一" <= char <= "龥" or "\u3040" <= char <= "\u30ff"


# Each branch, with a test for characters that it is sure to match if no earlier match took them.
_BRANCHES: dict[str, Test] = {
    **dict.fromkeys(["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", _SUFFIXES], _never),
    **dict.fromkeys(["'(?i:[sdmt]|ll|ve|re)", "'(?:[sdmt]|ll|ve|re)"], _never),
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""": _never,
    r" ?\p{L}+": _of(LETTER),
    _LEAD + r"\p{L}+": _of(LETTER),
    _LEAD + r"[\p{L}\p{M}]+": _of(LETTER),
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+": _of(LETTER),
    **{f"{_LEAD}{_UPPER}*{_LOWER}+{end}": _in("Ll", "Lm", "Lo") for end in ("", _SUFFIXES + "?")},
    **{f"{_LEAD}{_UPPER}+{_LOWER}*{end}": _in("Lu", "Lt") for end in ("", _SUFFIXES + "?")},
    "[一-龥\u3040-ゟ゠-ヿ]+": _han_or_kana,
    **dict.fromkeys([r"\p{N}", r"\p{N}+", r" ?\p{N}+", r"\p{N}{1,3}"], _of(DIGIT)),
    **dict.fromkeys([_OTHER, _OTHER + r"[\r\n]*", _OTHER + r"[\r\n/]*"], _of(PUNCTUATION)),
    r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*": _of(PUNCTUATION),
    r" ?[\p{P}\p{S}]+[\r\n]*": _of(PUNCTUATION),
    **dict.fromkeys([r"\s+\z", r"\s+$", r"\s*[\r\n]", r"\s*[\r\n]+", r"\s+(?!\S)"], _never),
    **dict.fromkeys([r"\s+", r"\s"], is_blank),
}
_ATOM = re.compile(r"\\[pP]\{\w+\}|\\.|\[(?:\\.|[^\]\\])*\]|\{[\d,]+\}|.", re.DOTALL)


def read(pattern: str) -> Test | None:
    """A test for the characters that always lie in a match. None if a branch is unknown."""
    branches = _branches(pattern.replace("\r", r"\r").replace("\n", r"\n"))
    if not all(branch in _BRANCHES for branch in branches):
        return None
    return lambda char: any(_BRANCHES[branch](char) for branch in branches)


def is_boundary(a: str, b: str) -> bool:
    return (kind(a), kind(b)) in _BOUNDARIES and b != "'"


def _branches(pattern: str) -> list[str]:
    """Drops a `+` after a quantifier. Possessive or a repeat, it adds no new pair to a match."""
    branches, depth, previous = [""], 0, ""
    for atom in _ATOM.findall(pattern):
        depth += (atom == "(") - (atom == ")")
        if atom == "|" and depth == 0:
            branches.append("")
        elif atom != "+" or not (previous in ("?", "*", "+") or previous.startswith("{")):
            branches[-1] += atom
        previous = atom
    return branches
