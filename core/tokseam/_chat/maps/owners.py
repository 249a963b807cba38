"""Gives each character of a rendered conversation the index of its message."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokseam._chat.maps.text_spans import TextSpan, find_text_spans
from tokseam._errors import InvalidInput
from tokseam._messages import Json
from tokseam._render.locate import Iteration, render_text, render_with_iterations
from tokseam._render.sandbox import Sandbox

TEMPLATE = -1


class Unmappable(InvalidInput):
    def __init__(self, reason: str) -> None:
        super().__init__(f"This conversation cannot be mapped: {reason}.")


class MappedText:
    """A text and its `owners`. A message has all that its iteration writes, or else its text."""

    def __init__(self, sandbox: Sandbox, variables: dict[str, Any]) -> None:
        self._sandbox, self.variables = sandbox, variables
        # One dict may stand at two places, and iterations know a message by its identity.
        self.messages: list[Json] = [dict(message) for message in variables["messages"]]
        self.roles = [_role_of(message) for message in self.messages]
        self.text, iterations = render_with_iterations(
            sandbox, variables | {"messages": self.messages}
        )
        self.owners: NDArray[np.int32] = np.full(len(self.text), TEMPLATE, np.int32)
        placed = self._place(iterations)
        unplaced = set(range(len(self.messages))) - placed
        text_spans = self._text_spans(unplaced)
        placed |= self._place_rebuilt(iterations, [a for a in text_spans if a.message in unplaced])
        for text_span in text_spans:
            self._place_moved(text_span, is_placed=text_span.message in placed)

    def other(self, messages: list[Json], *, prompt: bool) -> "MappedText | None":
        """Other messages under the same options, unless the template refuses them."""
        changes = {"messages": messages, "add_generation_prompt": prompt}
        try:
            return MappedText(self._sandbox, self.variables | changes)
        except Exception:  # A template is a program, and may raise anything.
            return None

    def text_of(self, messages: list[Json], *, prompt: Any) -> str:
        changes = {"messages": messages, "add_generation_prompt": prompt}
        return render_text(self._sandbox, self.variables | changes)

    def spans(self) -> Iterator[TextSpan]:
        """Each run of characters with one owner."""
        starts = [0, *(np.flatnonzero(np.diff(self.owners)) + 1).tolist()] if self.text else []
        for start, end in zip(starts, [*starts[1:], len(self.text)], strict=False):
            yield TextSpan(start, end, int(self.owners[start]))

    def extent(self, message: int) -> tuple[int, int] | None:
        found = np.flatnonzero(self.owners == message)
        return (int(found[0]), int(found[-1]) + 1) if found.size else None

    def _place(self, iterations: list[Iteration]) -> set[int]:
        """An inner loop may only look a message up, so a message's outermost iterations count."""
        depths: dict[int, int] = {}
        for each in iterations:
            if each.message is not None:
                depths[each.message] = min(each.depth, depths.get(each.message, each.depth))
        for each in iterations:
            if each.message is not None and each.depth == depths[each.message]:
                self.owners[each.start : each.end] = each.message
        return set(depths)

    def _text_spans(self, unplaced: set[int]) -> list[TextSpan]:
        """Those of the placed messages too, where they can be had: they check the iterations."""

        def render(messages: list[Json]) -> str:
            return self.text_of(messages, prompt=self.variables["add_generation_prompt"])

        for only in (False, True):
            found = find_text_spans(self.text, self.messages, render, unplaced, only_unplaced=only)
            if found is not None:
                return found
        raise Unmappable("the template takes apart a message that it writes outside its own turn")

    def _place_rebuilt(self, iterations: list[Iteration], text_spans: list[TextSpan]) -> set[int]:
        """A loop over the template's own list: an iteration is for the messages that it holds."""
        starts, covered = [text_span.start for text_span in text_spans], 0
        placed: set[int] = set()
        loops, silent = set(), []
        for each in iterations:
            if each.message is not None or each.start < covered:
                continue
            inside = text_spans[bisect_left(starts, each.start) : bisect_left(starts, each.end)]
            spoken = [
                text_span for text_span in inside if self.roles[text_span.message] != "system"
            ]
            firsts = {
                text_span.message: text_span.start for text_span in reversed(spoken or inside)
            }
            if not firsts:
                silent.append(each)
                continue
            if any(self.roles[at] == "assistant" for at in placed.intersection(firsts)):
                raise Unmappable("the template writes one reply in several places")
            for order, at in enumerate(reversed(firsts)):
                self.owners[firsts[at] if order else each.start : each.end] = at
            placed.update(firsts)
            loops.add(each.loop)
            covered = each.end
        unseen = sorted(set(range(len(self.messages))) - placed - {a.message for a in text_spans})
        for each in silent:
            if each.loop in loops and not each.depth:
                placed.add(self._place_silent(each, unseen))
        return placed

    def _place_silent(self, iteration: Iteration, unseen: list[int]) -> int:
        """A message with no text is known by its place: it is the next that has not been seen."""
        before = int(self.owners[iteration.start - 1]) if iteration.start else TEMPLATE
        at = bisect_right(unseen, before)
        if unseen[at : at + 1] != [before + 1] or unseen[at + 1 : at + 2] == [before + 2]:
            raise Unmappable("the template writes a turn that no one message accounts for")
        self.owners[iteration.start : iteration.end] = before + 1
        return before + 1

    def _place_moved(self, text_span: TextSpan, *, is_placed: bool) -> None:
        """Text outside its message's iteration, as a system prompt often is."""
        start, end, at = text_span
        owners = self.owners[start:end] if end > start else self.owners[max(start - 1, 0) : end + 1]
        if (owners == at).all() or (end == start and at in owners):
            return
        involved = {at, *np.unique(owners).tolist()} - {TEMPLATE}
        if any(self.roles[each] == "assistant" for each in involved):
            raise Unmappable("the template does not write each reply in an iteration of its own")
        if end == start and not is_placed:
            raise Unmappable("the template cuts up a message that it writes outside its own turn")
        self.owners[start:end] = at


def _role_of(message: Json) -> str:
    """One of four. Any other role speaks for a tool."""
    role = "system" if message.get("role") == "developer" else message.get("role")
    return str(role) if role in ("system", "user", "assistant") else "tool"
