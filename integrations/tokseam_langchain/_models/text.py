"""Turns generated ids into text as they come: whole characters only, and nothing past a stop."""

from collections.abc import Callable, Sequence

_REPLACEMENT = "\ufffd"  # What the bytes of an incomplete character decode to.
# How many of the prompt's last ids may serve as context. A character has at most four bytes, so
# one of these lengths starts on a whole one.
_CONTEXT_LENGTHS = range(4, 9)


class Detokenizer:
    """Decodes each id behind the few before it, as a token's spacing depends on its neighbour."""

    def __init__(self, decode: Callable[[list[int]], str], prompt: Sequence[int]) -> None:
        self._decode = decode
        self._pending: list[int] = []  # The ids whose text has not been returned yet.
        self._context: list[int] = []  # The ids just before those.
        for length in _CONTEXT_LENGTHS:
            tail = list(prompt[-length:])
            if _REPLACEMENT not in decode(tail):
                self._context = tail
                break

    def push(self, id_: int) -> str:
        """Returns the text that this id completes, which is "" in the middle of a character."""
        self._pending.append(id_)
        text = self._new_text()
        if not text or text.endswith(_REPLACEMENT):
            return ""
        self._context = self._pending
        self._pending = []
        return text

    def flush(self, *, cut_short: bool) -> str:
        """Returns what is held back, less the part of a character that a token limit split."""
        text = self._new_text()
        if cut_short:
            return text.rstrip(_REPLACEMENT)
        return text

    def _new_text(self) -> str:
        before = self._decode(self._context)
        after = self._decode(self._context + self._pending)
        if after.startswith(before):
            return after[len(before) :]
        # A stray byte can spoil the whole run of byte tokens before it.
        return self._decode(self._pending)


class StopSequences:
    """Passes text on up to the first stop sequence to be completed.

    Text that may be the start of one is held back until the next chunk decides it:

    >>> stops = StopSequences(["User:"])
    >>> [stops.push(chunk) for chunk in ("Hi. Us", "ually. Us", "er: No")], stops.met
    (['Hi. ', 'Usually. ', ''], True)
    """

    def __init__(self, sequences: Sequence[str]) -> None:
        self._sequences = sequences
        self._held = ""
        self.met = False

    def push(self, chunk: str) -> str:
        """Returns the text that is now known to come before any stop."""
        if self.met:
            return ""
        text = self._held + chunk
        self._held = ""

        found = []
        for sequence in self._sequences:
            start = text.find(sequence)
            if start >= 0:
                found.append((start + len(sequence), start))
        if found:
            self.met = True
            _, start = min(found)  # The one that ends first, so that chunking makes no difference.
            return text[:start]

        longest = max(map(len, self._sequences), default=0)
        for start in range(max(len(text) - longest + 1, 0), len(text)):
            if any(sequence.startswith(text[start:]) for sequence in self._sequences):
                self._held = text[start:]
                return text[:start]
        return text

    def flush(self) -> str:
        """Returns what is held back, once the reply has ended."""
        held, self._held = self._held, ""
        return held
