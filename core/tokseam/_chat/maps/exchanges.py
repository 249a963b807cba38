"""Finds the prompt that a model would be sent at one point of a conversation, and its reply.

The prompt is the render of the messages before the reply, with the generation prompt. The reply is
what the template adds when it is the last message, since many write earlier replies differently.
Usually the second render begins with the first. Where it does not, as under Gemma 4, whose prompt
ends in an empty thought that no stored reply has, the reply is cut out and put after the prompt.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tokseam._chat.maps import replies
from tokseam._chat.maps.owners import TEMPLATE, MappedText, Unmappable
from tokseam._chat.maps.starts import ChatStarts
from tokseam._hooks.stock import warn
from tokseam._messages.form import Json, text_part
from tokseam._render.sandbox import Sandbox

_OPENS_A_THOUGHT = r"<think>|<thinking>|<\|channel>thought|\[THINK\]"
_CLOSES_A_THOUGHT = re.compile(r"</think>|</thinking>|<channel\|>|\[/THINK\]")
_STARTS_THINKING = re.compile(rf"\s*(?:{_OPENS_A_THOUGHT})")
_LEFT_THINKING = re.compile(rf"(?:{_OPENS_A_THOUGHT})\s*\Z")
_END_OF_PROMPT_CHARS = 64  # A tag that ends a prompt lies within so many characters of its end.
_CACHED_ENDINGS = 64


class PromptedReply(NamedTuple):
    """One reply after its prompt."""

    message: int  # The reply's index among the messages that the template sees.
    text: str  # The prompt, and then the reply.
    prompt_end: int
    # The conversation up to the reply, if it had to be mapped since it does not begin as `text`.
    rewritten: MappedText | None = None


class Ending(NamedTuple):
    """How a template ends a conversation whose last message is a reply."""

    has_stop_token: bool = True  # If not, the model stops by opening the next turn.
    closing: str = ""  # An EOS after the stop token, which only the last reply gets.
    trailer: str = ""  # What follows and is not the model's, such as a prompt that is always there.


def prompted_reply(starts: ChatStarts, index: int, ending: Ending) -> PromptedReply | None:
    """Returns a reply after its prompt, or None if the template cannot write the one or other."""
    try:
        written = starts.text(index + 1, prompt=False).removesuffix(ending.trailer)
        prompt = starts.text(index, prompt=True) if index else None
    except Exception:  # A template is a program, and may raise anything.
        return None
    if written == prompt and ending.has_stop_token:  # The template has left the reply out.
        return None
    if prompt is not None and written.startswith(prompt):
        return PromptedReply(index, written, len(prompt))

    chat = starts.mapped(index + 1, prompt=False)
    start = _start_of_reply(starts, chat, prompt)
    if start is None:
        return None
    if prompt is None:  # transformers renders no empty conversation, so the header has to do.
        return PromptedReply(index, written, start)
    reply = written[start:]
    _warn_of_other_mode(prompt, reply)
    return PromptedReply(index, prompt + reply, len(prompt), chat)


def _start_of_reply(starts: ChatStarts, chat: MappedText, prompt: str | None) -> int | None:
    """Returns where the last message begins without its header, if it is written at all."""
    index = len(chat.messages) - 1
    turn = chat.extent(index)
    if turn is None:
        return None
    if prompt is not None and prompt.startswith(chat.text[: turn.start]):
        start = replies.end_of_prompt(prompt[turn.start :], chat.text, turn)
        if start is not None:
            return start
    # There is no prompt, or the template changes earlier turns, as by moving the system prompt.
    checked = starts.checked(index + 1)
    mask = replies.assistant_mask_of(checked)
    positions = np.flatnonzero(mask & (checked.owners == index))
    if not positions.size:
        return None
    return int(positions[0])


def _warn_of_other_mode(prompt: str, reply: str) -> None:
    """Warns if the prompt is for a reply with reasoning and this has none, or the reverse."""
    is_thinking = _LEFT_THINKING.search(prompt[-_END_OF_PROMPT_CHARS:])
    if is_thinking and not _CLOSES_A_THOUGHT.search(reply):
        warn(
            "The generation prompt opens a thought, and a reply as the chat template writes it "
            "does not close one. Use a template that writes the reply's reasoning, or switch "
            "reasoning off if the template can, as Qwen3's does with enable_thinking=False."
        )
    elif _STARTS_THINKING.match(reply):
        warn(
            "A reply opens a thought, though the generation prompt has switched reasoning off. "
            "Switch it on, as with enable_thinking=True."
        )


def ending_of(starts: ChatStarts) -> Ending:
    """Returns the template's ending under this call's options."""
    settings = tuple(
        (name, value)
        for name, value in starts.variables.items()
        if isinstance(value, str | int | None) and name != "add_generation_prompt"
    )
    has_parts = any(isinstance(each.get("content"), list) for each in starts.messages)
    return _tried_ending(starts.sandbox, settings, has_parts=has_parts)


@lru_cache(_CACHED_ENDINGS)
def _tried_ending(
    sandbox: Sandbox, settings: tuple[tuple[str, object], ...], *, has_parts: bool
) -> Ending:
    """Maps a made-up question and reply. If the template refuses them, the usual is assumed."""
    variables = dict(settings) | {"add_generation_prompt": False}
    messages: list[Json] = [
        {"role": "user", "content": replies.TRIAL_QUESTION},
        {"role": "assistant", "content": replies.TRIAL_REPLY},
    ]
    if has_parts:
        messages = [{**each, "content": [text_part(each["content"])]} for each in messages]
    try:
        chat = MappedText(sandbox, variables | {"messages": messages})
        turn_end = int(np.flatnonzero(chat.owners == 1)[-1]) + 1
        mask_end = int(np.flatnonzero(replies.assistant_mask_of(chat))[-1]) + 1
        text_end = chat.text.rindex(replies.TRIAL_REPLY) + len(replies.TRIAL_REPLY)
    except Exception:  # A template is a program, and may raise anything.
        return Ending()
    closing = ""
    if chat.text[text_end:turn_end].strip():
        closing = chat.text[turn_end:mask_end]
    has_stop_token = bool(chat.text[text_end:mask_end].strip())
    return Ending(has_stop_token, closing, chat.text[mask_end:])


def opening_of_next_turn(starts: ChatStarts, index: int) -> str:
    """Returns the tag that follows a reply once the next message is there, or else ""."""
    try:
        chat = starts.mapped(index + 2, prompt=False)
    except Unmappable:
        raise
    except Exception:  # A template is a program, and may raise anything.
        return ""
    turn = chat.extent(index)
    if turn is None or TEMPLATE in chat.owners[turn.end : turn.end + 1]:
        return ""
    return replies.tag_at(chat.text, turn.end)
