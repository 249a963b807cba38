"""Generated ids to text, piece by piece: whole characters only, and nothing past a stop."""

from collections.abc import Callable, Sequence

_BROKEN = "\ufffd"
_CONTEXT = range(4, 9)  # A character has at most four bytes, so one of these starts on a whole one.


class Detokenizer:
    """Decodes each id behind the few before it, as a token's spacing depends on its neighbour."""

    def __init__(self, decode: Callable[[list[int]], str], prompt: Sequence[int]) -> None:
        self._decode = decode
        tails = [list(prompt[-length:]) for length in _CONTEXT]
        self._context = next((tail for tail in tails if _BROKEN not in decode(tail)), [])
        self._pending: list[int] = []

    def push(self, id_: int) -> str:
        self._pending.append(id_)
        text = self._new_text()
        if not text or text.endswith(_BROKEN):
            return ""
        self._context, self._pending = self._pending, []
        return text

    def flush(self, *, cut_short: bool) -> str:
        """What is held back, less the part of a character that a token limit cut through."""
        text = self._new_text()
        return text.rstrip(_BROKEN) if cut_short else text

    def _new_text(self) -> str:
        before, after = self._decode(self._context), self._decode(self._context + self._pending)
        # A stray byte can spoil the whole run of byte tokens before it.
        return after[len(before) :] if after.startswith(before) else self._decode(self._pending)


class StopSequences:
    """Passes text on up to the first stop sequence to be completed."""

    def __init__(self, sequences: Sequence[str]) -> None:
        self._sequences = sequences
        self._held = ""
        self.met = False

    def push(self, piece: str) -> str:
        if self.met:
            return ""
        text, self._held = self._held + piece, ""
        found = [(at + len(s), at) for s in self._sequences if (at := text.find(s)) >= 0]
        if found:
            self.met = True
            return text[: min(found)[1]]
        longest = max(map(len, self._sequences), default=0)
        for at in range(max(len(text) - longest + 1, 0), len(text)):
            if any(sequence.startswith(text[at:]) for sequence in self._sequences):
                text, self._held = text[:at], text[at:]
                break
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
