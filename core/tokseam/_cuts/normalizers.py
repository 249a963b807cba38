"""Says what each normalizer makes of the two characters beside a cut.

A *step* stands for one normalizer. It takes the pair, and returns every pair that may stand there
afterwards. It vetoes the cut, by returning none, if the normalizer might join the two sides, or if
what stands there afterwards depends on text further out.

>>> nfkc = step({"type": "NFKC"}, str)
>>> nfkc("ﬁ", ",")  # The ligature becomes "fi".
[('i', ',')]
>>> nfkc("x", "=")  # A U+0338 further on would turn "=" into "≠".
[]
"""

import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from tokseam._cuts.characters import COMBINING_MARK, LETTER, SYMBOL, is_blank, kind_of

Pairs = list[tuple[str, str]]
Step = Callable[[str, str], Pairs]
# The characters around which BERT's normalizer puts spaces, as far as they can have a kind.
_HAN = (("\u3400", "\u4dbf"), ("\u4e00", "\u9fff"), ("\uf900", "\ufaff"))


def step(spec: dict[str, Any], normalize: Callable[[str], str]) -> Step | None:
    """Returns the step for a normalizer, or None if we cannot reason about it.

    Args:
        spec: The normalizer, as a tokenizer.json has it.
        normalize: Runs all of the tokenizer's normalizers on a text.
    """
    match spec["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD" as form:
            return partial(_unicode, form)
        case "Lowercase":
            return _lowercase
        case "Prepend" | "Strip":
            # No piece ends in whitespace at a cut, and the anchor shields the start of the next.
            return _if_known
        case "StripAccents":
            return _if_never_removed
        case "BertNormalizer":
            return partial(_bert, spec)
        case "Precompiled":
            return partial(_precompiled, normalize)
        case "Replace" if spec["content"]:  # Deleting text would bring other characters together.
            if spec["pattern"].get("String"):
                return partial(_replace, spec["pattern"]["String"], spec["content"])
            if spec["pattern"].get("Regex") == " {2,}":
                return partial(_replace_spaces, spec["content"])
    return None


def treats_start_specially(spec: dict[str, Any]) -> bool:
    """Tells whether the normalizer changes the start of a text, so that pieces need an anchor."""
    return spec["type"] == "Prepend" or bool(spec.get("strip_left"))


def _if_known(a: str, b: str) -> Pairs:
    """Returns the pair as it is, provided that the steps here can reason about its characters."""
    is_a_known = kind_of(a) is not None and not is_blank(a)
    # `b` is a letter only if a `Replace` made it one. The steps do not follow what becomes of a
    # letter there, which may change its case or compose. "▁" is SentencePiece's space.
    is_b_known = kind_of(b) not in (None, LETTER) or b == "▁"
    if is_a_known and is_b_known:
        return [(a, b)]
    return []


def _if_never_removed(a: str, b: str) -> Pairs:
    """Stands for a normalizer that drops marks, or characters that its version of Unicode lacks.

    With one of the pair gone, a character from further out would stand beside the cut.
    """
    if {kind_of(a), kind_of(b)} & {COMBINING_MARK, SYMBOL}:
        return []
    return _if_known(a, b)


def _unicode(form: Literal["NFC", "NFD", "NFKC", "NFKD"], a: str, b: str) -> Pairs:
    """Stands for Unicode normalization, under which neither character may compose or move."""
    if not _if_known(a, b):
        return []
    if b in "<=>":  # These three compose with a U+0338 after them.
        return []
    if unicodedata.combining(a) or unicodedata.combining(b):  # Such marks are put in order.
        return []
    # `a` may compose with what precedes it if it begins with a mark, which has no kind, or with
    # the vowel or the final consonant of a Hangul syllable.
    lead = unicodedata.normalize("NFKD", a)[0]
    if not kind_of(lead) or "\u1160" <= lead <= "\u11ff":
        return []
    return _if_known(unicodedata.normalize(form, a)[-1], unicodedata.normalize(form, b)[0])


def _lowercase(a: str, b: str) -> Pairs:
    if not _if_known(a, b):
        return []
    return _if_known(a.lower()[-1], b)  # One letter may become two characters, as "İ" does.


def _bert(spec: dict[str, Any], a: str, b: str) -> Pairs:
    """Stands for BERT's normalizer, and takes its four options in the order in which it does."""
    if not _if_never_removed(a, b):
        return []
    if spec["clean_text"] and b == "\n":
        b = " "
    if spec["handle_chinese_chars"] and any(low <= a <= high for low, high in _HAN):
        return [(" ", b)]

    strips_accents = spec["strip_accents"]
    if strips_accents is None:
        strips_accents = spec["lowercase"]
    if strips_accents:
        decomposed = unicodedata.normalize("NFD", a)
        a = [char for char in decomposed if unicodedata.category(char) != "Mn"][-1]

    if spec["lowercase"]:
        return _lowercase(a, b)
    return _if_known(a, b)


def _precompiled(normalize: Callable[[str], str], a: str, b: str) -> Pairs:
    """Stands for SentencePiece's table of replacements, as in T5 and XLM-R.

    It maps one grapheme at a time, and a blank always begins one, so `b` must be blank. The table
    is opaque, so we run the normalizer to see what the two become.
    """
    if not _if_never_removed(a, b) or not is_blank(b):
        return []
    left = normalize(a)
    if not left:
        return []
    # The "x" keeps the blank from being stripped. The two must add one character each.
    both = normalize(a + b + "x")
    if not both.startswith(left) or len(both) != len(left) + 2:
        return []
    return _if_known(left[-1], both[-2])


def _replace(old: str, new: str, a: str, b: str) -> Pairs:
    """Stands for the replacement of a fixed string, which must leave `a` alone."""
    if len(old) > 1:
        # Whether a longer string matches depends on text further out.
        if a in old or b in old:
            return []
        return [(a, b)]
    if a == old:
        return []
    if b == old:
        return [(a, new[0])]
    return [(a, b)]


def _replace_spaces(new: str, a: str, b: str) -> Pairs:
    """Stands for the replacement of each run of two or more spaces."""
    if a == " ":
        return []
    if b == " ":  # Only the next character decides whether a run begins here, so allow for both.
        return [(a, b), (a, new[0])]
    return [(a, b)]
