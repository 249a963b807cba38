"""What each normalizer makes of the two characters beside a cut.

A step takes the pair and gives every pair that may stand there afterwards. It gives none if the
normalizer might join the two sides, or if what stands there depends on text further out.
"""

import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from tokseam._cuts.characters import COMBINING_MARK, SYMBOL, is_blank, kind_of

Pairs = list[tuple[str, str]]
Step = Callable[[str, str], Pairs]
_HAN = (("\u3400", "\u4dbf"), ("\u4e00", "\u9fff"), ("\uf900", "\ufaff"))


def step(spec: dict[str, Any], normalize: Callable[[str], str]) -> Step | None:
    """None for a normalizer that we cannot reason about."""
    match spec["type"]:
        case "NFC" | "NFD" | "NFKC" | "NFKD" as form:
            return partial(_unicode, form)
        case "Lowercase":
            return _lowercase
        case "Prepend" | "Strip":
            return _untouched
        case "StripAccents":
            return _never_removed
        case "BertNormalizer":
            return partial(_bert, spec)
        case "Precompiled":
            return partial(_precompiled, normalize)
        case "Replace" if spec["content"] and spec["pattern"].get("String"):
            return partial(_replace, spec["pattern"]["String"], spec["content"])
        case "Replace" if spec["content"] and spec["pattern"].get("Regex") == " {2,}":
            return partial(_squeeze, spec["content"])
    return None


def treats_start_specially(spec: dict[str, Any]) -> bool:
    return bool(spec["type"] == "Prepend" or spec.get("strip_left"))


def _untouched(a: str, b: str) -> Pairs:
    return [(a, b)] if kind_of(a) and not is_blank(a) and (kind_of(b) or b == "▁") else []


def _never_removed(a: str, b: str) -> Pairs:
    """For normalizers that drop marks, or characters that their version of Unicode lacks."""
    return [] if {kind_of(a), kind_of(b)} & {COMBINING_MARK, SYMBOL} else _untouched(a, b)


def _unicode(form: Literal["NFC", "NFD", "NFKC", "NFKD"], a: str, b: str) -> Pairs:
    if not _untouched(a, b) or b in "<=>":  # These three compose with U+0338.
        return []
    if unicodedata.combining(a) or unicodedata.combining(b):  # Such marks are put in order.
        return []
    lead = unicodedata.normalize("NFKD", a)[0]
    if not kind_of(lead) or "\u1160" <= lead <= "\u11ff":  # It may compose with what precedes it.
        return []
    return _untouched(unicodedata.normalize(form, a)[-1], unicodedata.normalize(form, b)[0])


def _lowercase(a: str, b: str) -> Pairs:
    return _untouched(a, b) and _untouched(a.lower()[-1], b)


def _bert(spec: dict[str, Any], a: str, b: str) -> Pairs:
    if not _never_removed(a, b):
        return []
    if spec["clean_text"] and b == "\n":
        b = " "
    if spec["handle_chinese_chars"] and any(low <= a <= high for low, high in _HAN):
        return [(" ", b)]
    if spec["lowercase"] if spec["strip_accents"] is None else spec["strip_accents"]:
        bare = unicodedata.normalize("NFD", a)
        a = [char for char in bare if unicodedata.category(char) != "Mn"][-1]
    return _lowercase(a, b) if spec["lowercase"] else _untouched(a, b)


def _precompiled(normalize: Callable[[str], str], a: str, b: str) -> Pairs:
    """It maps a grapheme at a time, and a blank always begins one. The table is asked the rest."""
    if not (_never_removed(a, b) and is_blank(b)):
        return []
    left, both = normalize(a), normalize(a + b + "x")
    if not left or not both.startswith(left) or len(both) != len(left) + 2:
        return []
    return _untouched(left[-1], both[-2])


def _replace(old: str, new: str, a: str, b: str) -> Pairs:
    if len(old) > 1:
        return [] if a in old or b in old else [(a, b)]
    return [] if a == old else [(a, new[0] if b == old else b)]


def _squeeze(new: str, a: str, b: str) -> Pairs:
    if a == " ":
        return []
    return [(a, b), (a, new[0])] if b == " " else [(a, b)]
