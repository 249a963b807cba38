"""Says where a tokenizer's added tokens, such as `<|im_end|>`, forbid a cut."""

from collections.abc import Callable
from typing import Any

from tokseam._cuts.characters import is_blank


class AddedTokens:
    """The added tokens that are matched at one stage: before normalization, or after it.

    If no token holds the pair, no match spans the cut, whatever lies further out and however
    incomplete the text is. What remains is the flags that look past a match's ends: `single_word`
    tests the characters on both sides, and `lstrip` and `rstrip` take in the whitespace there.

    >>> tokens = AddedTokens([{"content": "<end>", "rstrip": True}], str, anchored=False)
    >>> tokens.allows("d", ">"), tokens.allows(">", " "), tokens.allows("d", " ")
    (False, False, True)

    Args:
        tokens: The tokens, as a tokenizer.json lists them.
        normalize: Turns a token's content into the text that is matched at this stage.
        anchored: Whether a piece after a cut is encoded behind an anchor.
    """

    def __init__(
        self, tokens: list[dict[str, Any]], normalize: Callable[[str], str], *, anchored: bool
    ) -> None:
        self._pairs: set[str] = set()  # Every two characters that are neighbours in a token.
        self._never_after: set[str] = set()
        self._never_before: set[str] = set()
        self._rstrip_endings: set[str] = set()
        self._any_strips = False
        for token in tokens:
            content = normalize(token["content"])
            if not content:
                continue
            self._pairs.update(content[i : i + 2] for i in range(len(content) - 1))
            # The tokenizer treats the text after a token as a fresh start. An anchor in front of
            # that text would hide this.
            if anchored:
                self._never_after.add(content[-1])
            if token.get("single_word"):
                self._never_after.add(content[-1])
                self._never_before.add(content[0])
            if token.get("rstrip"):
                self._rstrip_endings.add(content[-1])
            if token.get("lstrip") or token.get("rstrip"):
                self._any_strips = True

    def allows(self, a: str, b: str) -> bool:
        """Tells whether the tokens match on the two sides of the pair as they do on the whole."""
        if a + b in self._pairs:
            return False
        if a in self._never_after or b in self._never_before:
            return False
        if is_blank(b) and a in self._rstrip_endings:
            return False
        # Only a normalizer makes `a` blank, as BERT's does after a Chinese character. A token on
        # either side could then strip a run of whitespace across the cut.
        may_strip_across = is_blank(a) and self._any_strips
        return not may_strip_across
