"""Gives each character of a rendered conversation an *owner*: the index of its message.

Most templates loop over the messages, and then a message owns all that its iteration writes,
headers included. Two habits of templates need more:

- A template may build a list of its own, and loop over that. Such an iteration belongs to the
  messages whose texts it writes.
- It may write a message's text elsewhere, such as the system prompt before the loop or inside the
  user's turn. The message then owns that text, and nothing around it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokseam._chat.maps.text_spans import TextSpan, find_text_spans
from tokseam._errors import InvalidInput
from tokseam._messages import Json
from tokseam._messages.form import SYSTEM_ROLES
from tokseam._render.locate import Iteration, render_text, render_with_iterations
from tokseam._render.sandbox import Sandbox

TEMPLATE = -1  # The owner of the template's own text, such as the generation prompt.


class Unmappable(InvalidInput):
    """We cannot be sure which message some part of the conversation belongs to."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"This conversation cannot be mapped: {reason}.")


class MappedText:
    """A rendered conversation, with the owner of each character.

    Args:
        located: What `render_with_iterations` gave for these variables, if that is known. Each
            message must then be a dict of its own.
        trusts_iterations: Whether to skip the search for the texts of messages that have an
            iteration. That search only matters where a mask is made from the owners.

    Attributes:
        roles: For each message, "system", "user", "assistant" or "tool".
        owners: For each character of `text`, the index of its message, or `TEMPLATE`.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        variables: dict[str, Any],
        *,
        located: tuple[str, list[Iteration]] | None = None,
        trusts_iterations: bool = False,
    ) -> None:
        self._sandbox = sandbox
        self.variables = variables
        # An iteration knows its message by identity, and one dict may be in the list twice.
        self.messages: list[Json] = [dict(message) for message in variables["messages"]]
        self.roles = [role_of(message) for message in self.messages]
        self.text, iterations = located or render_with_iterations(
            sandbox, variables | {"messages": self.messages}
        )
        self.owners: NDArray[np.int32] = np.full(len(self.text), TEMPLATE, np.int32)

        # A message is *assigned* once it owns an iteration.
        assigned = self._assign_iterations(iterations)
        unassigned = set(range(len(self.messages))) - assigned
        if trusts_iterations and not unassigned:
            return
        spans = self._text_spans(unassigned, checks_assigned=not trusts_iterations)
        assigned |= self._assign_iterations_by_text(iterations, spans, unassigned)
        for span in spans:
            self._assign_moved_text(span, is_assigned=span.message in assigned)

    def variant(self, messages: list[Json], *, prompt: bool) -> "MappedText | None":
        """Maps other messages under the same options, or returns None if that fails.

        Args:
            prompt: The value of `add_generation_prompt`.
        """
        changes = {"messages": messages, "add_generation_prompt": prompt}
        try:
            return MappedText(self._sandbox, self.variables | changes)
        except Exception:  # A template is a program, and may raise anything.
            return None

    def text_of(self, messages: list[Json], *, prompt: object) -> str:
        """Renders other messages under the same options. It raises whatever the template does."""
        changes = {"messages": messages, "add_generation_prompt": prompt}
        return render_text(self._sandbox, self.variables | changes)

    def spans(self) -> Iterator[TextSpan]:
        """Yields each run of characters that have one owner."""
        return spans_of(self.owners)

    def extent(self, message: int) -> TextSpan | None:
        """Returns the span from a message's first character to its last, if it owns any."""
        positions = (self.owners == message).nonzero()[0]
        if not positions.size:
            return None
        return TextSpan(int(positions[0]), int(positions[-1]) + 1, message)

    def _assign_iterations(self, iterations: list[Iteration]) -> set[int]:
        """Gives each message the iterations that ran over it, and returns those that got any.

        Only a message's outermost iterations count, as an inner loop may merely look it up.
        """
        least_depths: dict[int, int] = {}
        for iteration in iterations:
            if iteration.message is not None:
                least_so_far = least_depths.get(iteration.message, iteration.depth)
                least_depths[iteration.message] = min(iteration.depth, least_so_far)
        for iteration in iterations:
            if iteration.message is not None and iteration.depth == least_depths[iteration.message]:
                self.owners[iteration.start : iteration.end] = iteration.message
        return set(least_depths)

    def _text_spans(self, unassigned: set[int], *, checks_assigned: bool) -> list[TextSpan]:
        """Finds where the messages' texts are.

        The spans of assigned messages only check their iterations. So if the template does not bear
        sentinels in every message, we do without those.
        """

        def render(messages: list[Json]) -> str:
            return self.text_of(messages, prompt=self.variables["add_generation_prompt"])

        attempts = (False, True) if checks_assigned else (True,)
        for only_unassigned in attempts:
            spans = find_text_spans(
                self.text, self.messages, render, unassigned, only_unassigned=only_unassigned
            )
            if spans is not None:
                return spans
        raise Unmappable("the template takes apart a message that it writes outside its own turn")

    def _assign_iterations_by_text(
        self, iterations: list[Iteration], spans: list[TextSpan], unassigned: set[int]
    ) -> set[int]:
        """Gives each iteration over a list of the template's own to the messages that it writes.

        It returns those messages. Only the `unassigned`, which have no iteration yet, can get one.
        """
        spans = [span for span in spans if span.message in unassigned]
        span_starts = [span.start for span in spans]
        assigned: set[int] = set()
        assigned_until = 0  # An iteration that starts before this is nested in an assigned one.
        loops_of_messages: set[int] = set()
        without_text: list[Iteration] = []
        for iteration in iterations:
            if iteration.message is not None or iteration.start < assigned_until:
                continue
            first = bisect_left(span_starts, iteration.start)
            stop = bisect_left(span_starts, iteration.end)
            if first == stop:
                without_text.append(iteration)
                continue
            assigned |= self._share_out(iteration, spans[first:stop], assigned)
            loops_of_messages.add(iteration.loop)
            assigned_until = iteration.end

        with_text = {span.message for span in spans}
        unseen = unassigned - with_text
        turns = [
            iteration
            for iteration in without_text
            if iteration.loop in loops_of_messages and iteration.depth == 0
        ]
        for iteration in turns[self._count_made_up(turns, unseen) :]:
            assigned.add(self._assign_by_order(iteration, unseen))
        return assigned

    def _count_made_up(self, turns: list[Iteration], unseen: set[int]) -> int:
        """Counts the first turns without text that the template added to the conversation.

        DeepSeek V4.1 adds a system message to hold the tools. We know such a turn by there being
        more turns before the first known one than there are messages.
        """
        if not turns:
            return 0
        first_owned = int(np.argmax(self.owners != TEMPLATE))
        opening_turns = [turn for turn in turns if turn.end <= first_owned]
        return max(len(opening_turns) - len(_run_from(0, unseen)), 0)

    def _share_out(
        self, iteration: Iteration, spans: list[TextSpan], assigned: set[int]
    ) -> set[int]:
        """Divides one iteration among the messages whose texts it holds, and returns those.

        The first message gets the iteration's header, and each later one starts at its own text.
        """
        # A system prompt that is written inside another message's turn does not own that turn.
        without_system = [span for span in spans if self.roles[span.message] != "system"]
        if without_system:
            spans = without_system
        # Going backwards leaves each message's earliest start, and orders the messages by their
        # last text, latest first.
        starts = {span.message: span.start for span in reversed(spans)}
        if any(self.roles[message] == "assistant" for message in assigned.intersection(starts)):
            raise Unmappable("the template writes one reply in several places")
        first_message, *later_messages = reversed(starts)
        self.owners[iteration.start : iteration.end] = first_message
        for message in later_messages:
            self.owners[starts[message] : iteration.end] = message
        return set(starts)

    def _assign_by_order(self, iteration: Iteration, unseen: set[int]) -> int:
        """Gives an iteration with no message's text to the message after the previous owner.

        That message must be among the `unseen`, of which no text was found. If those after it are
        too, the iteration could be theirs, and we accept that doubt only if none is a reply.
        """
        previous = TEMPLATE
        if iteration.start > 0:
            previous = int(self.owners[iteration.start - 1])
        candidates = _run_from(previous + 1, unseen)
        may_be_a_reply = any(self.roles[message] == "assistant" for message in candidates)
        if not candidates or (may_be_a_reply and len(candidates) > 1):
            raise Unmappable("the template writes a turn that no one message accounts for")
        self.owners[iteration.start : iteration.end] = candidates[0]
        return candidates[0]

    def _assign_moved_text(self, span: TextSpan, *, is_assigned: bool) -> None:
        """Gives a message its text if that lies outside its iteration, as a system prompt may."""
        start, end, message = span
        owners = self.owners[start:end]
        is_split = start == end
        if is_split:  # We know only one end of the text, so look at the character on each side.
            owners = self.owners[max(start - 1, 0) : end + 1]
        if (owners == message).all() or (is_split and message in owners):
            return

        involved = {message, *np.unique(owners).tolist()} - {TEMPLATE}
        if any(self.roles[index] == "assistant" for index in involved):
            raise Unmappable("the template does not write each reply in an iteration of its own")
        if is_split and not is_assigned:
            raise Unmappable("the template cuts up a message that it writes outside its own turn")
        self.owners[start:end] = message


def spans_of(owners: NDArray[np.int32]) -> Iterator[TextSpan]:
    """Yields each run of equal owners."""
    if not owners.size:
        return
    changes = ((owners[1:] != owners[:-1]).nonzero()[0] + 1).tolist()
    for start, end in zip([0, *changes], [*changes, len(owners)], strict=True):
        yield TextSpan(start, end, int(owners[start]))


def _run_from(first: int, messages: set[int]) -> range:
    """Returns the consecutive indices from `first` on that are all in the set."""
    stop = first
    while stop in messages:
        stop += 1
    return range(first, stop)


def role_of(message: Json) -> str:
    """Reduces a role to one of four. One that we do not know, such as "ipython", is a tool's."""
    role = message.get("role")
    if role in SYSTEM_ROLES:
        return "system"
    if role in ("user", "assistant"):
        return str(role)
    return "tool"
