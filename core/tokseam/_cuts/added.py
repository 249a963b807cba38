"""Where added tokens forbid a cut."""

from collections.abc import Callable
from typing import Any

from tokseam._cuts.characters import is_blank


class AddedTokens:
    """The tokens that are matched at one stage: before normalization, or after it.

    If no token holds the pair, no match spans the cut, whatever lies further out and however
    incomplete the text is. What remains is the flags that look past a match's ends.
    """

    def __init__(
        self, tokens: list[dict[str, Any]], spell: Callable[[str], str], *, anchored: bool
    ) -> None:
        self._pairs: set[str] = set()
        self._never_after: set[str] = set()
        self._never_before: set[str] = set()
        self._eats_blank: set[str] = set()
        self._strips = False
        for token in tokens:
            content = spell(token["content"])
            if not content:
                continue
            self._pairs.update(content[i : i + 2] for i in range(len(content) - 1))
            # The text after a token is a fresh start, which an anchor would hide.
            if anchored or token.get("single_word"):
                self._never_after.add(content[-1])
            if token.get("single_word"):
                self._never_before.add(content[0])
            if token.get("rstrip"):
                self._eats_blank.add(content[-1])
            self._strips |= bool(token.get("lstrip") or token.get("rstrip"))

    def allow(self, a: str, b: str) -> bool:
        return not (
            a + b in self._pairs
            or a in self._never_after
            or b in self._never_before
            or (is_blank(b) and a in self._eats_blank)
            or (is_blank(a) and self._strips)
        )
