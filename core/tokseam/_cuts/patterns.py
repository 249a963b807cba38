r"""What a split pattern can do at a cut, worked out from its syntax.

A regex engine learns about a text only by testing characters. Cut the text between `a` and `b`,
and two kinds of test may come out otherwise than in the whole:

- On the left, one that would have read `b` straight after `a`, and now finds the end. It may belong
  to the match, to a lookahead or to `$`.
- On the right, one that would have looked back at `a`, and now finds the start.

If the pattern has no such test that the pair could pass, the engine takes the same steps on the
two sides as on the whole, whatever is greedy, lazy or possessive. So it finds the same matches.

>>> pattern = read(r" ?\p{L}+|\s+(?!\S)|\s")
>>> pattern.may_cross("a", " "), pattern.may_cross(" ", "a"), pattern.may_cross("\n", ",")
(False, True, True)
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from tokseam._cuts import classes
from tokseam._cuts.classes import YES, CharClass, UnsupportedSyntax

Classes = frozenset[CharClass]
Test = Callable[[str], bool]

_GROUP = re.compile(r"\((?:\?(?:(i?:|>|<?[=!])|P?<[A-Za-z_]\w*>))?(?![?*])", re.ASCII)
_QUANTIFIER = re.compile(r"([?*+])([?+]?)|\{(?=,?\d)(\d{0,5})(,\d{0,5})?\}", re.ASCII)
_ASSERTION = re.compile(r"[$^]|\\[AzbB]")
_LONGEST = 10_000  # Characters in a pattern.
_REMEMBERED = 256  # Characters whose verdicts a pattern keeps.
_NONE: Classes = frozenset()
_ANY: Classes = frozenset([classes.anything])
_WORD: Classes = frozenset([classes.word])
# What each anchor tests ahead and behind. Under tokenizers, `^` is false at the end of a text.
_LOOKS = {
    **dict.fromkeys(["$", r"\z"], (_ANY, _NONE)),
    **dict.fromkeys([r"\b", r"\B"], (_WORD, _WORD)),
    r"\A": (_NONE, _ANY),
    "^": (_ANY, _ANY),
}


def _never(char: str) -> bool:
    return False


@dataclass(frozen=True)
class _Subpattern:
    """What matters at a cut about a pattern, or a part of one. The default is the empty pattern."""

    # These may say too much.
    first: Classes = _NONE  # What may test the character at which it starts.
    last: Classes = _NONE  # What may have taken the character before its end.
    steps: tuple[tuple[Classes, Classes], ...] = ()  # What may be tested straight after what.
    behind: Classes = _NONE  # What may test the character before its start,
    far_behind: Classes = _NONE  # and any character further back.
    may_be_empty: bool = True
    has_assertion: bool = False
    # These may say too little.
    always_matches: bool = True
    surely_matches_at: Test = _never  # Whether it is sure to match from this character on.
    may_match_empty_before: Test = lambda char: (
        True
    )  # Whether it will try matching nothing before this character.


class Pattern:
    """A whole pattern. `surely_matches_at` says whether a character is sure to lie in a match."""

    def __init__(self, whole: _Subpattern) -> None:
        self._whole = whole
        self.surely_matches_at = lru_cache(_REMEMBERED)(whole.surely_matches_at)
        self._tested_after = lru_cache(_REMEMBERED)(self._find_tested_after)

    def may_cross(self, a: str, b: str) -> bool:
        """Whether anything that happens on one side of the pair may depend on the other."""
        return _any_may_match(self._tested_after(a), b)

    def may_end_with(self, char: str) -> bool:
        return _any_may_match(self._whole.last, char)

    def _find_tested_after(self, char: str) -> Classes:
        whole = self._whole
        if _any_may_match(whole.behind | whole.far_behind, char):
            return _ANY
        passed = {test for test in _NONE.union(*(x for x, _ in whole.steps)) if test(char)}
        return _NONE.union(*(y for x, y in whole.steps if x & passed))


@lru_cache(32)
def read(source: str) -> Pattern | None:
    """None for syntax that is not understood, and for a pattern that may match nothing."""
    if len(source) > _LONGEST:
        return None
    ignore_case = source.startswith("(?i)")
    try:
        whole, end = _branches(source, 4 * ignore_case, ignore_case=ignore_case)
    except (UnsupportedSyntax, RecursionError):
        return None
    return None if end < len(source) or whole.may_be_empty else Pattern(whole)


def _any_may_match(tests: Classes, char: str) -> bool:
    return any(test(char) for test in tests)


def _branches(source: str, at: int, *, ignore_case: bool) -> tuple[_Subpattern, int]:
    branches: list[list[_Subpattern]] = [[]]
    while at < len(source) and source[at] != ")":
        if source[at] == "|":
            branches.append([])
            at += 1
            continue
        is_anchor = _ASSERTION.match(source, at) is not None
        part, at = _atom(source, at, ignore_case=ignore_case)
        if quantifier := _QUANTIFIER.match(source, at):
            if is_anchor:  # Engines give `^*` and `\b{...}` meanings of their own.
                raise UnsupportedSyntax
            part, at = _quantified(part, quantifier, source[quantifier.end() :][:1])
        branches[-1].append(part)
    return _either(list(map(_sequence, branches))), at


def _atom(source: str, at: int, *, ignore_case: bool) -> tuple[_Subpattern, int]:
    if assertion := _ASSERTION.match(source, at):
        ahead, behind = _LOOKS[assertion[0]]
        return replace(_ASSERTS, first=ahead, behind=behind), assertion.end()
    if group := _GROUP.match(source, at):
        inner, end = _branches(source, group.end(), ignore_case=ignore_case or group[1] == "i:")
        if end == len(source):
            raise UnsupportedSyntax
        return _grouped(inner, group[1]), end + 1
    if source[at] in "(?*+{":
        raise UnsupportedSyntax
    test, end = classes.read(source, at, ignore_case=ignore_case)
    only = frozenset([test])
    return replace(
        _ONE, first=only, last=only, surely_matches_at=lambda char: test(char) == YES
    ), end


_ASSERTS = _Subpattern(has_assertion=True, always_matches=False, may_match_empty_before=_never)
_ONE = _Subpattern(may_be_empty=False, always_matches=False, may_match_empty_before=_never)


def _grouped(inner: _Subpattern, opening: str | None) -> _Subpattern:
    if opening in ("=", "!"):
        looks = replace(_ASSERTS, first=inner.first, steps=inner.steps)
        return replace(looks, behind=inner.behind, far_behind=inner.far_behind)
    if opening in ("<=", "<!"):
        if inner.has_assertion:
            raise UnsupportedSyntax
        if not inner.steps:  # It is one character long.
            return replace(_ASSERTS, behind=inner.first)
        return replace(_ASSERTS, far_behind=inner.first.union(*(y for _, y in inner.steps)))
    return _possessive(inner) if opening == ">" else inner


def _possessive(part: _Subpattern) -> _Subpattern:
    """It never gives back what it took, so it matches nothing only where it can take nothing."""
    return replace(
        part,
        may_match_empty_before=lambda char: (
            part.may_match_empty_before(char) and not _any_may_match(part.first, char)
        ),
    )


def _quantified(part: _Subpattern, found: re.Match[str], following: str) -> tuple[_Subpattern, int]:
    sign, mode, low, high = found.groups()
    if sign:
        part = _repeated(part, least=int(sign == "+"), loops=sign != "?")
        return _possessive(part) if mode == "+" else part, found.end()
    most = low if high is None else high[1:]
    least = int(low or 0)
    if most and int(most) < max(least, 1):
        raise UnsupportedSyntax
    part = _repeated(part, least=least, loops=most != "1")
    # One engine reads a sign after braces as lazy or possessive, and the other as a quantifier.
    if following == "+":
        return _possessive(_repeated(part, least=1, loops=True)), found.end() + 1
    if following == "?" and high is None:
        raise UnsupportedSyntax
    return part, found.end() + (following == "?")


def _repeated(part: _Subpattern, *, least: int, loops: bool) -> _Subpattern:
    if loops:
        part = replace(part, steps=(*part.steps, (part.last, part.first)))
    if least == 0:
        return replace(
            part, may_be_empty=True, always_matches=True, may_match_empty_before=lambda char: True
        )
    return part if least == 1 else replace(part, surely_matches_at=_never)


def _either(branches: list[_Subpattern]) -> _Subpattern:
    return _Subpattern(
        first=_NONE.union(*(each.first for each in branches)),
        last=_NONE.union(*(each.last for each in branches)),
        steps=tuple(step for each in branches for step in each.steps),
        behind=_NONE.union(*(each.behind for each in branches)),
        far_behind=_NONE.union(*(each.far_behind for each in branches)),
        may_be_empty=any(each.may_be_empty for each in branches),
        has_assertion=any(each.has_assertion for each in branches),
        always_matches=any(each.always_matches for each in branches),
        surely_matches_at=lambda char: any(each.surely_matches_at(char) for each in branches),
        may_match_empty_before=lambda char: any(
            each.may_match_empty_before(char) for each in branches
        ),
    )


def _sequence(parts: list[_Subpattern]) -> _Subpattern:
    if len(parts) < 2:
        return parts[0] if parts else _Subpattern()
    middle = len(parts) // 2  # By halves, so that a long literal nests no deeper than its log.
    x, y = _sequence(parts[:middle]), _sequence(parts[middle:])
    return _Subpattern(
        first=x.first | y.first if x.may_be_empty else x.first,
        last=x.last | y.last if y.may_be_empty else y.last,
        steps=(*x.steps, (x.last, y.first), *y.steps),
        behind=x.behind | y.behind if x.may_be_empty else x.behind,
        far_behind=x.far_behind | y.far_behind,
        may_be_empty=x.may_be_empty and y.may_be_empty,
        has_assertion=x.has_assertion or y.has_assertion,
        always_matches=x.always_matches and y.always_matches,
        surely_matches_at=lambda c: (
            (x.surely_matches_at(c) and y.always_matches)
            or (x.may_match_empty_before(c) and y.surely_matches_at(c))
        ),
        may_match_empty_before=lambda char: (
            x.may_match_empty_before(char) and y.may_match_empty_before(char)
        ),
    )
