"""Ends a prompt where the model's next token begins its answer, or continues a forced call.

A constraint holds from the first token. Without added text, the JSON would land inside a thought
that the template has opened, or where Harmony expects the name of a channel.
"""

import re
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from tokseam import InvalidInput, StatefulTokenizer, TokenIds
from tokseam.extension import NoSuchText, exact_chat_text, nearest_chat_text
from tokseam_langchain._messages import Chat
from tokseam_langchain._models.formats import ReplyFormat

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


def with_answer_begun(
    tokenizer: StatefulTokenizer, ids: TokenIds, rendering: dict[str, Any]
) -> tuple[str, TokenIds]:
    """Returns the text that leads from a prompt to its answer, and the prompt's ids with that."""
    opening = AnswerOpening.find(tokenizer, rendering)
    if not opening.text:
        return "", ids
    encode = partial(tokenizer.encode, add_special_tokens=False, truncate=False)
    before = encode(opening.prompt).tolist()
    after = encode(opening.prompt + opening.text).tolist()
    edited = _with_same_edit(ids.tolist(), before, after)
    ends_alike = ids[-1:].tolist() == before[-1:]
    if edited is None or not ends_alike:  # The template goes on differently after these messages.
        return "", ids
    return opening.text, TokenIds(edited)


def prompt_with_call(
    tokenizer: StatefulTokenizer,
    chat: Chat,
    rendering: dict[str, Any],
    reply_format: ReplyFormat,
    names: list[str],
) -> tuple[str, TokenIds]:
    """Returns the text and the ids of a prompt that ends in the start of a call to one of `names`.

    A tokenizer with its own `apply_chat_template` may give other ids than its text has. The model
    must get those, so the start of the call is then spliced onto them.
    """
    encode = partial(tokenizer.encode, add_special_tokens=False, truncate=False)
    try:
        plain = exact_chat_text(tokenizer, chat, **rendering)
    except NoSuchText:
        plain = nearest_chat_text(tokenizer, chat, **rendering)
    else:
        text = reply_format.with_call_begun(plain, names)
        return text, encode(text)

    text = reply_format.with_call_begun(plain, names)
    own_ids = tokenizer.encode_chat(chat, **rendering).tolist()
    ids = _with_same_edit(own_ids, encode(plain).tolist(), encode(text).tolist())
    if ids is None:
        raise InvalidInput(
            "A tool call cannot be forced, as the tokenizer's own apply_chat_template ends the "
            'prompt with other ids than its text has. Use tool_choice="auto".'
        )
    return text, TokenIds(ids)


def _with_same_edit(ids: list[int], before: list[int], after: list[int]) -> list[int] | None:
    """Changes the end of `ids` as that of `before` was changed to give `after`.

    Returns None if `ids` does not end in what that change removes.

    >>> _with_same_edit([0, 1, 2, 3], before=[1, 2, 3], after=[1, 2, 7, 8])
    [0, 1, 2, 7, 8]
    >>> _with_same_edit([1, 2, 3, 0], before=[1, 2, 3], after=[1, 2, 7, 8]) is None
    True
    """
    shared = 0
    for old, new in zip(before, after, strict=False):
        if old != new:
            break
        shared += 1
    removed = before[shared:]
    kept = len(ids) - len(removed)
    if ids[kept:] != removed:
        return None
    return ids[:kept] + after[shared:]
