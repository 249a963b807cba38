"""Renders the starts of one conversation, such as its first message, its first two, and so on.

Rendering each from scratch would run a template's loop a quadratic number of times. So in a long
conversation each render resumes the one before. The messages are the same objects throughout, so
unlike the turns of a chat they need not be compared or copied.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tokseam._base.thresholds import MIN_MESSAGES_TO_RESUME
from tokseam._chat.maps.owners import MappedText
from tokseam._messages import Json
from tokseam._render.locate import Iteration, render_text, render_with_iterations
from tokseam._render.rewrite import RewrittenTemplate
from tokseam._render.values import require_plain

if TYPE_CHECKING:
    from tokseam._render.loops import LoopRecord


class ChatStarts:
    """Renders the first messages of a conversation. Its methods raise whatever the template does.

    Args:
        variables: What transformers hands the template for the whole conversation.
        reuses: Whether a render may resume an earlier one.
    """

    def __init__(
        self, template: RewrittenTemplate, variables: dict[str, Any], *, reuses: bool
    ) -> None:
        self.sandbox = template.sandbox
        self.variables = variables
        self.messages: list[Json] = [dict(message) for message in variables["messages"]]
        self._template = template
        self._identities = [object() for _ in self.messages]
        is_long = len(self.messages) >= MIN_MESSAGES_TO_RESUME
        self._resumes = reuses and is_long and _is_plain(variables)
        # A loop may read `add_generation_prompt`, so each of its values has its own records.
        self._records: dict[bool, dict[int, LoopRecord]] = {False: {}, True: {}}
        # Renders of a few messages note their iterations, in case they become samples. By count.
        self._located: dict[int, tuple[str, list[Iteration]]] = {}

    def text(self, count: int, *, prompt: bool) -> str:
        """Renders the first `count` messages, with or without the generation prompt."""
        variables = self._variables_for(count, prompt=prompt)
        if count < MIN_MESSAGES_TO_RESUME and not prompt:
            self._located[count] = render_with_iterations(self.sandbox, variables)
            return self._located[count][0]
        if self._resumes and count >= MIN_MESSAGES_TO_RESUME:
            with suppress(Exception):  # If the error is the template's own, it comes again below.
                identities = self._identities[:count]
                text, hooks = self._template.resume(variables, identities, self._records[prompt])
                self._records[prompt] = hooks.records
                return text
        return render_text(self.sandbox, variables)

    def mapped(self, count: int, *, prompt: bool) -> MappedText:
        """Returns the text of the first `count` messages, with the owner of each character."""
        variables = self._variables_for(count, prompt=prompt)
        located = None if prompt else self._located.get(count)
        return MappedText(self.sandbox, variables, located=located, trusts_iterations=True)

    def checked(self, count: int) -> MappedText:
        """Maps the first `count` messages with every check, so that a mask can be made of it."""
        return MappedText(self.sandbox, self._variables_for(count, prompt=False))

    def _variables_for(self, count: int, *, prompt: bool) -> dict[str, Any]:
        changes = {"messages": self.messages[:count], "add_generation_prompt": prompt}
        return self.variables | changes


def _is_plain(variables: dict[str, Any]) -> bool:
    try:
        require_plain(list(variables.values()))
    except ValueError:
        return False
    return True
