"""Says which texts fastokens may encode: those on which it is known to agree with the reference.

The two may differ on a character that their versions of Unicode class differently, on an added
token with flags or with a rival that overlaps it, and on a very long text.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby

from tokseam._cuts.characters import SYMBOLS
from tokseam._references.base import Pipeline

# Regex engines give up on very long matches, each at its own length. Few pieces are this long.
_MAX_CHARS = 16_384
# So many texts are checked as one. It is few, as one doubtful text has them all checked again.
_GROUP_SIZE = 8
# Two that Unicode has reclassified, and the long s, which fastokens does not fold to "s" in "'s".
_DISPUTED = "\u180e\u166d\u017f"


class Guard:
    """Judges texts for one pipeline, whose added tokens and normalizer add doubts of their own.

    >>> guard = Guard(Pipeline([{"content": "<mask>", "lstrip": True}], [], [], "BPE"))
    >>> guard.verdicts(["naïve 😀", "a <mask>", "x" * 20_000])
    [True, False, False]
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._needs_nfc = bool(pipeline.normalizers)  # The fast engine admits no other normalizer.
        self._doubtful_tokens = _doubtful_tokens(pipeline)
        self._is_verified = _verified().fullmatch

    def admits(self, text: str) -> bool:
        """Tells whether the text holds nothing on which the two libraries may differ."""
        return len(text) <= _MAX_CHARS and self._is_beyond_doubt(text)

    def verdicts(self, texts: Sequence[str]) -> list[bool]:
        """Returns what `admits` says of each text.

        Many texts are quicker to check when they are joined. A group that passes clears all its
        texts, and only one that fails is checked text by text.
        """
        if len(texts) < _GROUP_SIZE:
            return list(map(self.admits, texts))
        verdicts: list[bool] = []
        for start in range(0, len(texts), _GROUP_SIZE):
            group = texts[start : start + _GROUP_SIZE]
            if max(map(len, group)) <= _MAX_CHARS and self._is_beyond_doubt("\n".join(group)):
                verdicts += [True] * len(group)
            else:
                verdicts += map(self.admits, group)
        return verdicts

    def _is_beyond_doubt(self, text: str) -> bool:
        # This runs on every new piece, and a plain loop is quicker than `any`.
        for token in self._doubtful_tokens:
            if token in text:
                return False
        if text.isascii():
            return True
        characters = text
        if len(text) > _MAX_CHARS:  # In a long group, NumPy skips ASCII faster than the regex.
            characters = _without_ascii(text)
        if not self._is_verified(characters):
            return False
        # fastokens is loaded without the normalizer, so that must have nothing to do.
        return not self._needs_nfc or unicodedata.is_normalized("NFC", text)


def _without_ascii(text: str) -> str:
    import numpy as np

    codes = np.frombuffer(text.encode("utf-32", "surrogatepass"), np.uint32)
    return codes[codes > 127].tobytes().decode("utf-32", "surrogatepass")


def _doubtful_tokens(pipeline: Pipeline) -> list[str]:
    """Returns the added tokens whose matches depend on more than their own text.

    They depend on flags, on the normalizer, or on which of two overlapping tokens is preferred.
    """
    contents = {token["content"] for token in pipeline.added_tokens}
    prefixes = {content[:end] for content in contents for end in range(1, len(content) + 1)}
    doubtful = set()
    for token in pipeline.added_tokens:
        content = token["content"]
        normalized = pipeline.normalize(content)
        has_flags = any(map(token.get, ("lstrip", "rstrip", "single_word")))
        is_doubtful = has_flags or normalized != content or _overlaps(content, contents, prefixes)
        if is_doubtful:
            doubtful |= {content, normalized}
    return sorted(doubtful)


def _overlaps(content: str, contents: set[str], prefixes: set[str]) -> bool:
    """Tells whether a token holds another, or ends with the beginning of any token.

    So "<a><b>" overlaps if "<a>" is a token, and "<a>" does if ">>" is.
    """
    for start in range(len(content)):
        for end in range(start + 1, len(content) + 1):
            part = content[start:end]
            if part not in prefixes:
                break
            if part == content:
                continue
            if part in contents or end == len(content):
                return True
    return False


@cache
def _verified() -> "re.Pattern[str]":
    """Returns a pattern for a run of characters that both libraries put in the same classes.

    Those are the characters of Unicode 3.2 that are not disputed, and the listed symbols.
    """
    old_category = unicodedata.ucd_3_2_0.category
    # For each code point below U+10000, whether it was assigned and is no surrogate.
    flags = (
        old_category(char) not in ("Cn", "Cs") and char not in _DISPUTED
        for char in map(chr, range(0x10000))
    )
    ranges = list(SYMBOLS)
    start = 0
    for is_verified, run in groupby(flags):
        length = len(list(run))
        if is_verified:
            ranges.append((start, start + length - 1))
        start += length
    ranges.append((0x20000, 0x2A6D6))  # The rarer Han characters of Unicode 3.2.
    return re.compile("[" + "".join(rf"\U{low:08x}-\U{high:08x}" for low, high in ranges) + "]*")
