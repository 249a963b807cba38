"""Builds the window of a given shape from a conversation, and estimates its tokens."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

from tokseam._window import results
from tokseam._window.facts import Describer
from tokseam._window.notes import Note, Shape
from tokseam._window.thinking import without_thinking

Given = TypeVar("Given")  # A message as the caller gave it, which may be a framework's object.


class History(Generic[Given]):
    """A conversation, with running totals that give any window's estimate at once.

    Args:
        fixed: About how many tokens a window has beside its messages, such as those of tools.
        deferred: The tokens of each tool that enters the prompt only when a message loads it.
        note_of: Returns what a reply holds under `NOTE_KEY`. Without it, no thinking is left out.
        whole_without_note: A reply with no note is taken to have been sent all before it, if that
            has at most this many tokens.
    """

    def __init__(
        self,
        messages: Sequence[Given],
        describer: Describer,
        *,
        fixed: int = 0,
        deferred: Mapping[str, int] | None = None,
        note_of: Callable[[Given], object] | None = None,
        whole_without_note: float = math.inf,
    ) -> None:
        self.messages = list(messages)
        self.describer = describer
        self.facts = facts = describer.describe(self.messages)
        self._fixed = fixed
        self._note_of = note_of
        self._whole_without_note = whole_without_note

        roles = [each.role for each in facts]
        indices = range(len(roles))
        self.system_end = next((at for at in indices if roles[at] != "system"), len(roles))
        self.first_user = next((at for at in indices if roles[at] == "user"), None)
        self._replies = [at for at in indices if roles[at] == "assistant"]
        # The messages from here on have come since the model last spoke.
        self.newest = self._replies[-1] + 1 if self._replies else 0

        sizes = [each.tokens for each in facts]
        if deferred:
            for index, each in enumerate(facts):
                sizes[index] += sum(deferred.get(name, 0) for name in each.loads)
        # Each list has, at an index, the total of the messages before it.
        self.tokens_before = [0, *accumulate(sizes)]
        self.clearable_before = [0, *accumulate(each.clearable_tokens for each in facts)]
        self.clearable = [at for at in indices if facts[at].clearable_tokens]
        self.has_new_results = bool(self.clearable) and self.clearable[-1] >= self.newest
        self._tool_changes = [at for at in indices[self.system_end :] if facts[at].changes_tools]
        self._thinkers: list[int] = []
        if note_of is not None:
            self._thinkers = [at for at in self._replies if facts[at].has_bound_thinking]
        self._thinking_before = [0, *accumulate(facts[at].thinking_tokens for at in self._thinkers)]
        self._latest_shape, self._latest_shape_from = self._latest_run()

    def latest_note(self) -> tuple[Note, int] | None:
        """Returns the newest note and the index of its reply. Not every reply need have one."""
        if self._note_of is None:
            return None
        for index in reversed(self._replies):
            fields = self._note_of(self.messages[index])
            note = Note.from_json(fields) if fields else None
            if note is not None:
                return note, index
        return None

    def window(self, shape: Shape) -> list[Given]:
        """Returns the messages to send. One that has to change is copied, and the rest are not."""
        edited: dict[int, Given | None] = {}
        for index in self.cleared_in(shape):
            edited[index] = results.cleared(self.messages[index])
        for index in self.cut_in(shape):
            edited[index] = results.cut(self.messages[index], shape.cut or 0)
        for index in self.stale_thinking_in(shape):
            edited[index] = without_thinking(self.messages[index])

        # Anthropic takes a change of tools only right after the user has spoken. So those from
        # before the start go behind the window's opening messages of the user's.
        opening_end = shape.start
        while opening_end < len(self.facts) and self.facts[opening_end].role == "user":
            opening_end += 1
        indices = [
            *range(self.system_end),
            *shape.kept,
            *range(shape.start, opening_end),
            *self._tool_changes_before(shape),
            *range(opening_end, len(self.messages)),
        ]
        window = (edited.get(index, self.messages[index]) for index in indices)
        return [message for message in window if message is not None]

    def estimate(self, shape: Shape) -> int:
        """Estimates the tokens of the request that has this window."""
        before = self.tokens_before
        tokens = self._fixed + before[self.system_end] + self.estimate_from(shape.start, shape)
        for index in (*shape.kept, *self._tool_changes_before(shape)):
            tokens += before[index + 1] - before[index]
        first, end = self._stale_thinkers(shape)
        return tokens - (self._thinking_before[end] - self._thinking_before[first])

    def estimate_from(self, index: int, shape: Shape) -> int:
        """Estimates the tokens of the window's messages from this index on."""
        index = max(index, shape.start)
        tokens = self.tokens_before[-1] - self.tokens_before[index] - self._tokens_cut(shape)
        if shape.cleared > index:
            tokens -= self.clearable_before[shape.cleared] - self.clearable_before[index]
        return tokens

    def left_out_by(self, shape: Shape) -> int:
        """Returns how many messages the window does not have."""
        dropped = shape.start - self.system_end
        return dropped - len(shape.kept) - len(self._tool_changes_before(shape))

    def cleared_in(self, shape: Shape) -> list[int]:
        """Returns the indices of the window's messages whose results are cleared."""
        clearable = self.clearable
        return clearable[
            bisect_left(clearable, shape.start) : bisect_left(clearable, shape.cleared)
        ]

    def cut_in(self, shape: Shape) -> list[int]:
        """Returns the indices of the window's messages whose results are cut, if they are long."""
        if shape.cut is None:
            return []
        return self.clearable[bisect_left(self.clearable, self.newest) :]

    def stale_thinking_in(self, shape: Shape) -> list[int]:
        """Returns the indices of the window's replies that thought before it last changed."""
        first, end = self._stale_thinkers(shape)
        return self._thinkers[first:end]

    def _tokens_cut(self, shape: Shape) -> int:
        tokens = 0
        for index in self.cut_in(shape):
            shortened = results.cut(self.messages[index], shape.cut or 0)
            tokens += self.facts[index].tokens - self.describer.read(shortened, index).tokens
        return tokens

    def _stale_thinkers(self, shape: Shape) -> tuple[int, int]:
        """Returns those replies as a range in the list of all that have thinking."""
        valid_from = len(self.messages)
        if shape == self._latest_shape:
            valid_from = self._latest_shape_from
        first = bisect_left(self._thinkers, shape.start)
        return first, max(first, bisect_left(self._thinkers, valid_from))

    def _latest_run(self) -> tuple[Shape | None, int]:
        """Returns the shape that the last replies answered, and the index of the first of those.

        A window that once had the same shape, and another in between, does not count. Its thinking
        was left out then, and Claude does not take back what it was once sent without.
        """
        if self._note_of is None or not self._thinkers:
            return None, 0
        latest: Shape | None = None
        for index in reversed(self._replies):
            note = Note.from_json(self._note_of(self.messages[index]))
            if note is None and not self.facts[index].has_bound_thinking:
                continue
            if note is None:
                shape = Shape(self.system_end)
                is_known = self._fixed + self.tokens_before[index] <= self._whole_without_note
            else:
                shape = note.shape
                is_known = note.index == index  # Or else the app has dropped or added a message.
            if not is_known:
                return latest, index + 1
            if latest is not None and shape != latest:
                return latest, index + 1
            latest = shape
        return latest, 0

    def _tool_changes_before(self, shape: Shape) -> list[int]:
        """Returns the system messages before the start that stay, as they add or remove tools."""
        return self._tool_changes[: bisect_left(self._tool_changes, shape.start)]
