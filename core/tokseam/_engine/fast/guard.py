"""Which texts the fast engine may have: those on which it is known to agree with the reference."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby

from tokseam._cuts.characters import SYMBOLS
from tokseam._references.base import Pipeline

# Regex engines give up on very long matches, each at its own length.
_LONGEST = 16_384
_GROUP = 8
# Two that Unicode has reclassified, and the long s, which fastokens does not fold to "s" in "'s".
_DISPUTED = "\u180e\u166d\u017f"


class Guard:
    """Made for one pipeline, as its added tokens and its normalizer add doubts of their own."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._composes = bool(pipeline.normalizers)
        self._suspects = _suspects(pipeline)
        self._verified = _verified().fullmatch

    def admits(self, text: str) -> bool:
        """Whether the text holds nothing on which the two libraries may differ."""
        return len(text) <= _LONGEST and self._is_beyond_doubt(text)

    def verdicts(self, texts: Sequence[str]) -> list[bool]:
        """`admits` for each text. Many are quicker to check as one, which clears them all."""
        if len(texts) < _GROUP:
            return list(map(self.admits, texts))
        found: list[bool] = []
        for at in range(0, len(texts), _GROUP):
            group = texts[at : at + _GROUP]
            is_clear = max(map(len, group)) <= _LONGEST and self._is_beyond_doubt("\n".join(group))
            found += [True] * len(group) if is_clear else map(self.admits, group)
        return found

    def _is_beyond_doubt(self, text: str) -> bool:
        for suspect in self._suspects:
            if suspect in text:
                return False
        if text.isascii():
            return True
        if not self._verified(_without_ascii(text) if len(text) > _LONGEST else text):
            return False
        return not self._composes or unicodedata.is_normalized("NFC", text)


def _without_ascii(text: str) -> str:
    import numpy as np

    codes = np.frombuffer(text.encode("utf-32", "surrogatepass"), np.uint32)
    return codes[codes > 127].tobytes().decode("utf-32", "surrogatepass")


def _suspects(pipeline: Pipeline) -> list[str]:
    """Added tokens whose matches depend on more than their text: on flags, or on their rivals."""
    contents = {token["content"] for token in pipeline.added_tokens}
    openings = {content[:end] for content in contents for end in range(1, len(content) + 1)}

    def overlaps(content: str) -> bool:
        for start in range(len(content)):
            for end in range(start + 1, len(content) + 1):
                part = content[start:end]
                if part not in openings:
                    break
                if part != content and (part in contents or end == len(content)):
                    return True
        return False

    suspects = []
    for token in pipeline.added_tokens:
        content, normalized = token["content"], pipeline.normalize(token["content"])
        flagged = any(map(token.get, ("lstrip", "rstrip", "single_word")))
        if flagged or normalized != content or overlaps(content):
            suspects += [content, normalized]
    return sorted(set(suspects))


@cache
def _verified() -> "re.Pattern[str]":
    """Matches characters whose class is the same in both libraries' versions of Unicode."""
    old = unicodedata.ucd_3_2_0.category
    ranges = list(SYMBOLS)
    start = 0
    for good, members in groupby(
        old(char) not in ("Cn", "Cs") and char not in _DISPUTED for char in map(chr, range(0x10000))
    ):
        count = len(list(members))
        if good:
            ranges.append((start, start + count - 1))
        start += count
    ranges.append((0x20000, 0x2A6D6))  # The rarer Han characters of Unicode 3.2.
    return re.compile("[" + "".join(rf"\U{low:08x}-\U{high:08x}" for low, high in ranges) + "]*")
