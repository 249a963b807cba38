r"""Works out from a split pattern's syntax what the pattern can do at a cut.

A regex engine learns about a text only by testing characters. Cut the text between `a` and `b`,
and two kinds of test may come out otherwise than in the whole:

- On the left, one that would have read `b` straight after `a`, and now finds the end. It may belong
  to the match, to a lookahead or to `$`.
- On the right, one that would have looked back at `a`, and now finds the start.

If the pattern has no such test that the pair could pass, the engine takes the same steps on the
two sides as on the whole, whatever is greedy, lazy or possessive. So it finds the same matches.

To find those tests, each part of the pattern is summed up in a `_Subpattern`, from the inside out.
Its `first`, `last` and `follows` are the sets of Glushkov's construction, with lookarounds added.

One pattern by hand
-------------------

Take ` ?[a-z]+|\s+(?!\S)`, which is two branches of GPT-2's pattern in small. `show` prints a part's
fields. It writes each set of tests as those of "a", " " and "," that can pass one of them.

>>> def show(source):
...     part, _ = _read_branches(source, 0, ignore_case=False)
...     def passing(tests):
...         return "[" + "".join(char for char in "a ," if _any_may_match(tests, char)) + "]"
...     print("first", passing(part.first), "last", passing(part.last), end=" ")
...     print("may_be_empty", part.may_be_empty)
...     for taken, tested in part.follows:
...         print("after", passing(taken), "it tests for", passing(tested))

1. An optional space begins and ends with a space, or is empty.

>>> show(" ?")
first [ ] last [ ] may_be_empty True

2. A loop goes round: when it has taken its `last`, it tests for its `first` again.

>>> show("[a-z]+")
first [a] last [a] may_be_empty False
after [a] it tests for [a]

3. In a sequence, the `first` of the right part follows the `last` of the left part. The space may
   be left out, so a letter may come first too.

>>> show(" ?[a-z]+")
first [a ] last [a] may_be_empty False
after [ ] it tests for [a]
after [a] it tests for [a]

4. A lookahead takes nothing, so it has no `last`. But it does test a character. It makes no
   difference that it is negative: if that character is cut off, its answer may change either way.

>>> show(r"(?!\S)")
first [a,] last [] may_be_empty True
>>> show(r"\s+(?!\S)")
first [ ] last [ ] may_be_empty False
after [ ] it tests for [ ]
after [ ] it tests for [a,]

5. A choice of branches can do whatever one of them can. Nothing here looks back, so `behind` and
   `far_behind` are empty throughout.

>>> source = r" ?[a-z]+|\s+(?!\S)"
>>> show(source)
first [a ] last [a ] may_be_empty False
after [ ] it tests for [a]
after [a] it tests for [a]
after [ ] it tests for [ ]
after [ ] it tests for [a,]

Now cut "to be" between "o" and " ". After a letter, the pattern tests only for another letter. The
space fails that test, just as the end of the text does, so nothing crosses the pair. A letter is
also sure to lie in a match, so a match ends there. The cut is safe:

>>> pattern = read(source)
>>> pattern.may_cross("o", " "), pattern.surely_matches_at("o")
(False, True)
>>> re.findall(source, "to be"), re.findall(source, "to") + re.findall(source, " be")
(['to', ' be'], ['to', ' be'])

Cut it between " " and "b" instead. After a space, the pattern tests for a letter. The "b" passes
that test and the end of the text does not, so this is no cut:

>>> pattern.may_cross(" ", "b")
True
>>> re.findall(source, "to ") + re.findall(source, "be")
['to', ' ', 'be']
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from tokseam._cuts import classes
from tokseam._cuts.classes import YES, CharClass, UnsupportedSyntax

Classes = frozenset[CharClass]
Predicate = Callable[[str], bool]

_GROUP = re.compile(
    r"\((?:\?(?:"
    r"(?P<kind>i?:|>|<?[=!])"  # A plain, case-insensitive or atomic group, or a lookaround,
    r"|P?<[A-Za-z_]\w*>"  # or a named group. A bare `(` matches too.
    r"))?(?![?*])",  # Any other `(?` or `(*` is not read.
    re.ASCII,
)
_SIGN = re.compile(r"(?P<sign>[?*+])(?P<mode>[?+]?)")
_BRACES = re.compile(r"\{(?=,?\d)(?P<least>\d{0,5})(?:,(?P<most>\d{0,5}))?\}", re.ASCII)
_ASSERTION = re.compile(r"[$^]|\\[AzbB]")
_IGNORE_CASE = "(?i)"

_MAX_PATTERN_CHARS = 10_000  # It bounds the work. Real patterns have a few hundred.
_REMEMBERED_CHARACTERS = 256  # A pattern keeps its answers for so many, which covers an alphabet.
_REMEMBERED_PATTERNS = 32  # A process has few tokenizers, and many of them share a pattern.

_NONE: Classes = frozenset()
_ANY: Classes = frozenset([classes.anything])
_WORD: Classes = frozenset([classes.word])


def _never(char: str) -> bool:
    return False


def _always(char: str) -> bool:
    return True


@dataclass(frozen=True)
class _Subpattern:
    """What matters at a cut about a pattern, or a part of one. The default is the empty pattern.

    The fields may err, but each only in the direction that forbids a cut. These may say too much:

    - `first`: The classes that may test the character at which it starts.
    - `last`: The classes that may have taken the character before its end.
    - `follows`: Pairs of sets. When a class of the first has taken a character, a class of the
      second may test the next one.
    - `behind`: The classes that may test the character before its start.
    - `far_behind`: The classes of lookbehinds that are longer than one character. They may test
      any character before its start.
    - `may_be_empty`: Whether it may match without taking a character.
    - `has_assertion`: Whether it holds a lookaround, or an assertion such as `$`.

    And these may say too little:

    - `always_matches`: Whether it matches wherever it is tried, as `a*` does.
    - `surely_matches_at`: Tells whether it is sure to match from this character on, whatever
      surrounds that. It holds for `a+` at "a", and not for `ab`.
    - `surely_tries_empty_before`: Tells whether it is sure to offer an empty match before this
      character, if what comes after it needs one. It holds for `a?` before "a", and not for
      the possessive `a?+`.
    """

    first: Classes = _NONE
    last: Classes = _NONE
    follows: tuple[tuple[Classes, Classes], ...] = ()
    behind: Classes = _NONE
    far_behind: Classes = _NONE
    may_be_empty: bool = True
    has_assertion: bool = False

    always_matches: bool = True
    surely_matches_at: Predicate = _never
    surely_tries_empty_before: Predicate = _always


# What all assertions and lookarounds have in common: they take nothing, and they may fail.
_ZERO_WIDTH = _Subpattern(
    has_assertion=True, always_matches=False, surely_tries_empty_before=_never
)
_ASSERTIONS = {
    "$": replace(_ZERO_WIDTH, first=_ANY),
    r"\z": replace(_ZERO_WIDTH, first=_ANY),
    r"\A": replace(_ZERO_WIDTH, behind=_ANY),
    # It looks ahead too, because under tokenizers it is false at the end of a text.
    "^": replace(_ZERO_WIDTH, first=_ANY, behind=_ANY),
    r"\b": replace(_ZERO_WIDTH, first=_WORD, behind=_WORD),
    r"\B": replace(_ZERO_WIDTH, first=_WORD, behind=_WORD),
}


class Pattern:
    """A whole split pattern, which answers questions about a pair of characters.

    Attributes:
        surely_matches_at: Tells whether a character is sure to lie in a match. Either an earlier
            match takes it in, or the engine tries one from there and succeeds.
    """

    def __init__(self, whole: _Subpattern) -> None:
        self._whole = whole
        self.surely_matches_at = lru_cache(_REMEMBERED_CHARACTERS)(whole.surely_matches_at)
        self._tested_after = lru_cache(_REMEMBERED_CHARACTERS)(self._find_tested_after)

    def may_cross(self, a: str, b: str) -> bool:
        """Tells whether anything that happens on one side of the pair may depend on the other."""
        return _any_may_match(self._tested_after(a), b)

    def may_end_with(self, char: str) -> bool:
        """Tells whether the character may be the last of a match."""
        return _any_may_match(self._whole.last, char)

    def _find_tested_after(self, char: str) -> Classes:
        """Returns the classes that the next character must not be in, for a cut after this one."""
        whole = self._whole
        if _any_may_match(whole.behind | whole.far_behind, char):
            return _ANY  # A match on the right may look back at it, whatever comes next.
        # A class may be in many pairs, and is asked only once.
        takers = _union(taken for taken, _ in whole.follows)
        passed = {test for test in takers if test(char)}
        return _union(tested for taken, tested in whole.follows if taken & passed)


@lru_cache(_REMEMBERED_PATTERNS)
def read(source: str) -> Pattern | None:
    """Analyses a pattern. Returns None if its syntax is not understood, or it may match nothing.

    An empty match could fall on the cut itself, where each side would find it.
    """
    if len(source) > _MAX_PATTERN_CHARS:
        return None
    ignore_case = source.startswith(_IGNORE_CASE)
    start = len(_IGNORE_CASE) if ignore_case else 0
    try:
        whole, end = _read_branches(source, start, ignore_case=ignore_case)
    except (UnsupportedSyntax, RecursionError):
        return None
    has_stray_parenthesis = end < len(source)
    if has_stray_parenthesis or whole.may_be_empty:
        return None
    return Pattern(whole)


def _any_may_match(tests: Classes, char: str) -> bool:
    """Tells whether any of the classes answers `YES` or `MAYBE`."""
    return any(test(char) for test in tests)


def _union(sets: Iterable[Classes]) -> Classes:
    return _NONE.union(*sets)


# Parsing. Each function returns what it has read, and the index after it.


def _read_branches(source: str, index: int, *, ignore_case: bool) -> tuple[_Subpattern, int]:
    """Reads branches that are separated by `|`, up to a `)` or the end of the pattern."""
    branches: list[list[_Subpattern]] = [[]]
    while index < len(source) and source[index] != ")":
        if source[index] == "|":
            branches.append([])
            index += 1
            continue
        assertion = _ASSERTION.match(source, index)
        if assertion:
            # No quantifier is read after it, as engines give `^*` and `\b{...}` meanings of their
            # own. `_read_atom` refuses one that comes next.
            part, index = _ASSERTIONS[assertion[0]], assertion.end()
        else:
            part, index = _read_atom(source, index, ignore_case=ignore_case)
            part, index = _read_quantifier(part, source, index)
        branches[-1].append(part)
    return _either(list(map(_sequence, branches))), index


def _read_atom(source: str, index: int, *, ignore_case: bool) -> tuple[_Subpattern, int]:
    """Reads a group, or something that matches one character."""
    group = _GROUP.match(source, index)
    if group:
        ignores_case_inside = ignore_case or group["kind"] == "i:"
        inner, end = _read_branches(source, group.end(), ignore_case=ignores_case_inside)
        if end == len(source):  # It is never closed.
            raise UnsupportedSyntax
        return _group(inner, group["kind"]), end + 1
    if source[index] in "(?*+{":  # An unknown kind of group, or a quantifier that is out of place.
        raise UnsupportedSyntax
    test, end = classes.read(source, index, ignore_case=ignore_case)
    return _one_character(test), end


def _read_quantifier(part: _Subpattern, source: str, index: int) -> tuple[_Subpattern, int]:
    """Applies to `part` the quantifier at `index`, if there is one.

    A lazy quantifier can make the same tests as a greedy one, so the two are treated alike.
    """
    braces = _BRACES.match(source, index)
    if braces:
        return _read_braces(part, source, braces)
    found = _SIGN.match(source, index)
    if found is None:
        return part, index
    least = 1 if found["sign"] == "+" else 0
    part = _repeated(part, least=least, loops=found["sign"] != "?")
    if found["mode"] == "+":
        part = _possessive(part)
    return part, found.end()


def _read_braces(part: _Subpattern, source: str, braces: re.Match[str]) -> tuple[_Subpattern, int]:
    """Applies to `part` a quantifier such as `{2}`, `{1,3}` or `{2,}`, and any sign after it."""
    is_exact = braces["most"] is None
    least = int(braces["least"] or 0)
    most = braces["least"] if is_exact else braces["most"]  # It is "" if there is no limit.
    if most and int(most) < max(least, 1):
        raise UnsupportedSyntax
    part = _repeated(part, least=least, loops=most != "1")

    # Rust reads a sign after braces as possessive or lazy. Oniguruma reads `+` as a second
    # quantifier, and so too `?` after an exact count.
    end = braces.end()
    if source.startswith("+", end):  # Allow for both readings at once.
        return _possessive(_repeated(part, least=1, loops=True)), end + 1
    if source.startswith("?", end):
        if is_exact:
            raise UnsupportedSyntax
        return part, end + 1
    return part, end


# The rules: how the fields of each construct come from those of its parts.


def _one_character(test: CharClass) -> _Subpattern:
    return _Subpattern(
        first=frozenset([test]),
        last=frozenset([test]),
        may_be_empty=False,
        always_matches=False,
        surely_matches_at=lambda char: test(char) == YES,
        surely_tries_empty_before=_never,
    )


def _group(inner: _Subpattern, kind: str | None) -> _Subpattern:
    """Sums up a group. `kind` is what follows its `(?`, or None if it captures."""
    if kind in ("=", "!"):
        return _lookahead(inner)
    if kind in ("<=", "<!"):
        return _lookbehind(inner)
    if kind == ">":
        return _possessive(inner)
    return inner


def _lookahead(inner: _Subpattern) -> _Subpattern:
    """Sums up a lookahead, which makes all the tests of its inside but takes nothing."""
    return replace(
        _ZERO_WIDTH,
        first=inner.first,
        follows=inner.follows,
        behind=inner.behind,
        far_behind=inner.far_behind,
    )


def _lookbehind(inner: _Subpattern) -> _Subpattern:
    """Sums up a lookbehind. If it is longer than one character, any of its tests may meet `a`."""
    if inner.has_assertion:
        raise UnsupportedSyntax
    is_one_character = not inner.follows
    if is_one_character:
        return replace(_ZERO_WIDTH, behind=inner.first)
    later_tests = _union(tested for _, tested in inner.follows)
    return replace(_ZERO_WIDTH, far_behind=inner.first | later_tests)


def _possessive(part: _Subpattern) -> _Subpattern:
    """Sums up a part that never gives back, and so is empty only where it can take nothing."""

    def surely_tries_empty_before(char: str) -> bool:
        return part.surely_tries_empty_before(char) and not _any_may_match(part.first, char)

    return replace(part, surely_tries_empty_before=surely_tries_empty_before)


def _repeated(part: _Subpattern, *, least: int, loops: bool) -> _Subpattern:
    """Sums up a part that must match `least` times and, with `loops`, may match more than once."""
    if loops:
        part = replace(part, follows=(*part.follows, (part.last, part.first)))
    if least == 0:
        return replace(
            part, may_be_empty=True, always_matches=True, surely_tries_empty_before=_always
        )
    if least > 1:  # One character cannot show that it will match a second time.
        return replace(part, surely_matches_at=_never)
    return part


def _either(branches: list[_Subpattern]) -> _Subpattern:
    """Sums up a choice of branches, which can do whatever one of them can."""

    def surely_matches_at(char: str) -> bool:
        return any(branch.surely_matches_at(char) for branch in branches)

    def surely_tries_empty_before(char: str) -> bool:
        return any(branch.surely_tries_empty_before(char) for branch in branches)

    return _Subpattern(
        first=_union(branch.first for branch in branches),
        last=_union(branch.last for branch in branches),
        follows=tuple(pair for branch in branches for pair in branch.follows),
        behind=_union(branch.behind for branch in branches),
        far_behind=_union(branch.far_behind for branch in branches),
        may_be_empty=any(branch.may_be_empty for branch in branches),
        has_assertion=any(branch.has_assertion for branch in branches),
        always_matches=any(branch.always_matches for branch in branches),
        surely_matches_at=surely_matches_at,
        surely_tries_empty_before=surely_tries_empty_before,
    )


def _sequence(parts: list[_Subpattern]) -> _Subpattern:
    """Sums up parts that come one after another."""
    if not parts:
        return _Subpattern()
    if len(parts) == 1:
        return parts[0]
    # The predicates call those of their parts. By halves, a literal of 1,000 characters nests them
    # 10 deep, where one by one it would pass Python's recursion limit.
    middle = len(parts) // 2
    return _concatenated(_sequence(parts[:middle]), _sequence(parts[middle:]))


def _concatenated(left: _Subpattern, right: _Subpattern) -> _Subpattern:
    """Sums up one part followed by another."""
    first = left.first
    behind = left.behind
    if left.may_be_empty:  # The right part may then start where the whole does.
        first |= right.first
        behind |= right.behind
    last = right.last
    if right.may_be_empty:  # The left part may then end where the whole does.
        last |= left.last

    def surely_matches_at(char: str) -> bool:
        # Either the left part matches here and the right one cannot fail, as in `a+b*` at "a",
        # or the left part steps aside and the right one matches here, as in ` ?a+` at "a".
        if left.surely_matches_at(char) and right.always_matches:
            return True
        return left.surely_tries_empty_before(char) and right.surely_matches_at(char)

    def surely_tries_empty_before(char: str) -> bool:
        return left.surely_tries_empty_before(char) and right.surely_tries_empty_before(char)

    return _Subpattern(
        first=first,
        last=last,
        follows=(*left.follows, (left.last, right.first), *right.follows),
        behind=behind,
        far_behind=left.far_behind | right.far_behind,
        may_be_empty=left.may_be_empty and right.may_be_empty,
        has_assertion=left.has_assertion or right.has_assertion,
        always_matches=left.always_matches and right.always_matches,
        surely_matches_at=surely_matches_at,
        surely_tries_empty_before=surely_tries_empty_before,
    )
