"""What each pre-tokenizer, and then the model, does with the two characters beside a cut.

A step gives True if it always parts them, and False if it cannot be trusted there. Otherwise it
treats the two sides independently but leaves them in one piece, and gives the pair as it now is.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tokseam._cuts import patterns
from tokseam._cuts.characters import PUNCTUATION, is_blank, kind_of

Verdict = bool | tuple[str, str]
Step = Callable[[str, str], Verdict]
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def step(spec: dict[str, Any], *, anchored: bool) -> Step | None:
    """None for a pre-tokenizer that we cannot reason about."""
    match spec["type"]:
        case "ByteLevel" if spec.get("use_regex", True):
            return _regex(_GPT2, keeps_gaps=False, anchored=anchored)  # It leaves none.
        case "Split" if "Regex" in spec["pattern"]:
            keeps_gaps = spec["behavior"] != "Removed" or not spec["invert"]
            if spec["behavior"] in ("Isolated", "Removed"):
                return _regex(spec["pattern"]["Regex"], keeps_gaps=keeps_gaps, anchored=anchored)
        case "Split" if len(spec["pattern"]["String"]) == 1 and not spec["invert"]:
            return partial(_delimiter, spec["pattern"]["String"], spec["behavior"])
        case "Digits":
            return _regex(r"\p{N}+", keeps_gaps=True, anchored=anchored)
        case "Punctuation" if spec["behavior"] in ("Isolated", "Removed", "Contiguous"):
            return _regex(r"[\p{P}$+<=>^`|~]+", keeps_gaps=True, anchored=anchored)
        case "WhitespaceSplit":
            return lambda a, b: is_blank(a) or is_blank(b) or (a, b)
        case "Whitespace":
            return lambda a, b: is_blank(b)
        case "BertPreTokenizer":
            return lambda a, b: is_blank(a) or is_blank(b) or kind_of(b) == PUNCTUATION or (a, b)
        case "PrefixSpace":
            return lambda a, b: (a, b)
        case "Metaspace":
            return partial(_metaspace, spec["replacement"], spec.get("split", True))
    return None


def treats_start_specially(spec: dict[str, Any]) -> bool:
    return bool(spec["type"] in ("Metaspace", "PrefixSpace") or spec.get("add_prefix_space"))


def model_step(model: dict[str, Any]) -> Step | None:
    """BPE joins two characters only by a merge. Other models weigh the whole piece."""
    obstacles = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix", "byte_level")
    if any(model.get(option) for option in obstacles):
        return None
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    parts = {part for merge in merges for part in merge}
    if model.get("unk_token") in parts or any(map(_BYTE_TOKEN.fullmatch, parts)):
        return None
    joined = {left[-1:] + right[:1] for left, right in merges}
    known = {token for token in model["vocab"] if len(token) == 1}
    spells_all = model.get("byte_fallback") and all(
        f"<0x{byte:02X}>" in model["vocab"] for byte in range(256)
    )
    # Unknown characters may be dropped or fused, which would bring others together.
    return lambda a, b: a + b not in joined and bool(spells_all or (a in known and b in known))


def _regex(source: str, *, keeps_gaps: bool, anchored: bool) -> Step | None:
    """A split into matches and, with `keeps_gaps`, the text between them."""
    pattern = patterns.read(source)
    if pattern is None:
        return None

    def split(a: str, b: str) -> Verdict:
        if not (kind_of(a) and (kind_of(b) or b == "▁")) or pattern.may_cross(a, b):
            return False
        if not keeps_gaps or pattern.surely_matches_at(a) or pattern.surely_matches_at(b):
            return True
        # Text further left may decide whether `b` starts a piece, which an anchor cannot stand for.
        return False if anchored and pattern.may_end_with(a) else (a, b)

    return split


def _delimiter(delimiter: str, behavior: str, a: str, b: str) -> Verdict:
    if a == delimiter:
        return False
    return behavior != "MergedWithPrevious" if b == delimiter else (a, b)


def _metaspace(replacement: str, split: bool, a: str, b: str) -> Verdict:
    if a in (" ", replacement):
        return False
    b = replacement if b == " " else b
    return (split and b == replacement) or (a, b)
