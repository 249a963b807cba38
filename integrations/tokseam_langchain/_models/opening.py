"""Finds what must follow a generation prompt for the model's next token to begin its answer.

A constraint holds from the first token. Without this text, the JSON would land inside a thought
that the template has opened, or where Harmony expects the name of a channel.
"""

import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokseam import StatefulTokenizer

_QUESTION = {"role": "user", "content": "Go."}
_ANSWER = {"role": "assistant", "content": "probe answer"}
_OPEN_THOUGHT = re.compile(r"<([\w:]*think\w*)>(\s*)\Z")


class AnswerOpening(NamedTuple):
    """The text to add, and the generation prompt of the tiny conversation that showed it."""

    prompt: str = ""
    text: str = ""

    @classmethod
    def find(cls, tokenizer: StatefulTokenizer, rendering: Mapping[str, Any]) -> "AnswerOpening":
        """Compares a generation prompt with what the template writes before a finished answer."""
        if not rendering.get("add_generation_prompt", True):
            return cls()
        asking = {**rendering, "normalize": True, "add_generation_prompt": True}
        answering = {**asking, "add_generation_prompt": False}
        try:
            with warnings.catch_warnings(action="ignore"):  # This is not the user's conversation.
                prompt = tokenizer.render_chat([_QUESTION], **asking)
                answered = tokenizer.render_chat([_QUESTION, _ANSWER], **answering)
        except Exception:  # A template raises whatever its author chose.
            return cls()

        before_answer, found, _ = answered.rpartition(_ANSWER["content"])
        text = ""
        if found and before_answer.startswith(prompt):
            text = before_answer.removeprefix(prompt)
        # Some templates open a thought to generate, and write none in a finished turn.
        thought = _OPEN_THOUGHT.search(prompt + text)
        if thought:
            tag, space = thought.groups()
            text += f"{space}</{tag}>{space}{space}"
        return cls(prompt, text)
