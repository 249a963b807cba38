"""Says what each pre-tokenizer, and then the model, does with the two characters beside a cut.

A *step* stands for one of them. It takes the pair, and returns one of three things:

- `PARTED`, if it always splits the text between the two. The cut is then safe.
- `VETOED`, if what it does on one side may depend on the other side.
- The pair as it now is, if it treats the two sides independently but may leave them in one
  pre-token. The next step then decides.

>>> metaspace = step({"type": "Metaspace", "replacement": "▁", "split": False}, anchored=True)
>>> metaspace("a", " ")
('a', '▁')
>>> bpe = model_step({"vocab": {"a": 0, "▁": 1, "▁a": 2}, "merges": [["▁", "a"]]})
>>> bpe("a", "▁") is PARTED, bpe("▁", "a") is VETOED
(True, True)
"""

import re
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any

from tokseam._cuts import patterns
from tokseam._cuts.characters import PUNCTUATION, is_blank, kind_of


class CutDecision(Enum):
    """A verdict after which no later step is asked."""

    PARTED = auto()
    VETOED = auto()


PARTED = CutDecision.PARTED
VETOED = CutDecision.VETOED
Verdict = CutDecision | tuple[str, str]
Step = Callable[[str, str], Verdict]

# The pattern that is built into ByteLevel, and patterns that split where Digits and Punctuation do.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DIGITS = r"\p{N}+"
_PUNCTUATION = r"[\p{P}$+<=>^`|~]+"

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
# Under the first three options, a token depends on where its pre-token begins or ends. Under the
# last, the vocabulary is not written in the text's characters.
_UNSUPPORTED_BPE_OPTIONS = (
    "ignore_merges",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "byte_level",
)


def step(spec: dict[str, Any], *, anchored: bool) -> Step | None:
    """Returns the step for a pre-tokenizer, or None if we cannot reason about it.

    Args:
        spec: The pre-tokenizer, as a tokenizer.json has it.
        anchored: Whether a piece after a cut is encoded behind an anchor.
    """
    match spec["type"]:
        case "ByteLevel" if spec.get("use_regex", True):
            # Its pattern matches every character, and so leaves no gaps.
            return _regex_step(_GPT2, keeps_gaps=False, anchored=anchored)
        case "Split" if "Regex" in spec["pattern"]:
            if spec["behavior"] in ("Isolated", "Removed"):
                removes_gaps = spec["behavior"] == "Removed" and spec["invert"]
                source = spec["pattern"]["Regex"]
                return _regex_step(source, keeps_gaps=not removes_gaps, anchored=anchored)
        case "Split" if len(spec["pattern"]["String"]) == 1 and not spec["invert"]:
            return partial(_delimiter, spec["pattern"]["String"], spec["behavior"])
        case "Digits":
            return _regex_step(_DIGITS, keeps_gaps=True, anchored=anchored)
        case "Punctuation" if spec["behavior"] in ("Isolated", "Removed", "Contiguous"):
            return _regex_step(_PUNCTUATION, keeps_gaps=True, anchored=anchored)
        case "WhitespaceSplit":
            return _whitespace_split
        case "Whitespace":
            return _whitespace
        case "BertPreTokenizer":
            return _bert
        case "PrefixSpace":
            return _prefix_space
        case "Metaspace":
            return partial(_metaspace, spec["replacement"], splits=spec.get("split", True))
    return None


def treats_start_specially(spec: dict[str, Any]) -> bool:
    """Tells whether the pre-tokenizer may put a space before a text, so pieces need an anchor."""
    return spec["type"] in ("Metaspace", "PrefixSpace") or bool(spec.get("add_prefix_space"))


def model_step(model: dict[str, Any]) -> Step | None:
    """Returns the step for a BPE model, or None if we cannot reason about it.

    BPE joins two characters only by a merge whose left part ends in the one and whose right part
    begins with the other. If there is no such merge, the two sides are encoded independently. This
    is how a SentencePiece BPE with no pre-tokenizer gets its cuts. WordPiece and Unigram weigh a
    whole pre-token, so they have no step.
    """
    if any(model.get(option) for option in _UNSUPPORTED_BPE_OPTIONS):
        return None
    merges = list(map(_parts_of, model["merges"]))
    # The unknown token and the byte tokens stand for other text than their own characters.
    parts = {part for merge in merges for part in merge}
    if model.get("unk_token") in parts or any(map(_BYTE_TOKEN.fullmatch, parts)):
        return None

    merged_pairs = {left[-1:] + right[:1] for left, right in merges}
    alphabet = {token for token in model["vocab"] if len(token) == 1}
    has_every_byte = bool(model.get("byte_fallback")) and all(
        f"<0x{byte:02X}>" in model["vocab"] for byte in range(256)
    )

    def bpe(a: str, b: str) -> Verdict:
        if a + b in merged_pairs:
            return VETOED
        # Unknown characters may be dropped or fused, which would bring others together.
        are_both_known = has_every_byte or (a in alphabet and b in alphabet)
        return PARTED if are_both_known else VETOED

    return bpe


def _parts_of(merge: str | list[str]) -> list[str]:
    """Returns a merge's two parts, which an older tokenizer.json has in one string."""
    if isinstance(merge, str):
        return merge.split(" ")
    return merge


def _regex_step(source: str, *, keeps_gaps: bool, anchored: bool) -> Step | None:
    """Returns the step that splits a text into a pattern's matches.

    With `keeps_gaps`, the text between two matches is a pre-token too. Without, it is dropped.
    """
    pattern = patterns.read(source)
    if pattern is None:
        return None

    def split(a: str, b: str) -> Verdict:
        is_b_known = kind_of(b) is not None or b == "▁"
        if not kind_of(a) or not is_b_known:
            return VETOED
        if pattern.may_cross(a, b):
            return VETOED
        # No match holds both characters, so only a gap can.
        is_one_in_a_match = pattern.surely_matches_at(a) or pattern.surely_matches_at(b)
        if is_one_in_a_match or not keeps_gaps:
            return PARTED
        # Text further left may decide whether a match ends with `a`, and so whether `b` starts a
        # pre-token. An anchor cannot stand for that text.
        if anchored and pattern.may_end_with(a):
            return VETOED
        return a, b

    return split


def _delimiter(delimiter: str, behavior: str, a: str, b: str) -> Verdict:
    """Stands for a split at one fixed character. A cut is made only before that character."""
    if a == delimiter:
        return VETOED
    if b != delimiter:
        return a, b
    if behavior == "MergedWithPrevious":
        return VETOED
    return PARTED


def _whitespace_split(a: str, b: str) -> Verdict:
    if is_blank(a) or is_blank(b):
        return PARTED
    return a, b


def _whitespace(a: str, b: str) -> Verdict:
    """Stands for `Whitespace`. It also splits words from punctuation, which is not relied on."""
    return PARTED if is_blank(b) else VETOED


def _bert(a: str, b: str) -> Verdict:
    if kind_of(b) == PUNCTUATION:
        return PARTED
    return _whitespace_split(a, b)


def _prefix_space(a: str, b: str) -> Verdict:
    """Stands for a step that changes only the start of a text, which the anchor takes care of."""
    return a, b


def _metaspace(replacement: str, a: str, b: str, *, splits: bool) -> Verdict:
    """Stands for `Metaspace`, which replaces each space and, with `splits`, splits before it."""
    if a in (" ", replacement):
        return VETOED
    if b == " ":
        b = replacement
    if splits and b == replacement:
        return PARTED
    return a, b
