"""Finds what the model would have written: a reply, less its prompt and with its end of turn.

What a template prompts with and ends on is learnt by rendering parts of the conversation.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from tokseam._chat.maps.owners import TEMPLATE, MappedText, Unmappable
from tokseam._chat.maps.text_spans import TextSpan
from tokseam._messages.form import text_part
from tokseam._render.values import shared_length

_TAG = r"<[^<>\s]{1,40}>|\[/?[A-Z_]{1,40}\]"
_PIECE = re.compile(rf"{_TAG}|\w+|.", re.DOTALL)  # Texts are compared by whole pieces.
_NEXT_TAG = re.compile(rf"\s*(?:{_TAG})")
_NAMES_THE_MODEL = re.compile("assistant|model|bot", re.IGNORECASE)
_OPENS_A_THOUGHT = re.compile(r"\W+(think|thinking|thought|channel)\W+", re.IGNORECASE)
_LONGEST_TAG, _REPLY = 42, "Zq7reply"


def assistant_mask_of(chat: MappedText) -> NDArray[np.bool_]:
    """For each character. It also mends `chat.owners` at the edges that it learns of."""
    ends_turns = _disown_opening(chat)
    _disown_prompt(chat)
    prompts, after_calls = _prompts(chat), _end_of_calls(chat)
    mask, text, seen = np.zeros(len(chat.text), np.bool_), chat.text, set()
    for reply in list(chat.spans()):
        start, end, at = reply
        if at == TEMPLATE or chat.roles[at] != "assistant":
            continue
        if at not in seen:
            start = _end_of_header(text, reply, prompts, chat.roles[at - 1] if at else None)
            has_calls = chat.messages[at].get("tool_calls")
            if has_calls and text.startswith(after_calls, end):
                end += 0 if text.endswith(after_calls, 0, end) else len(after_calls)
        seen.add(at)
        if not ends_turns and (tag := _NEXT_TAG.match(text, end)):
            end = tag.end()  # The model stops by opening the next turn.
        eos = chat.variables.get("eos_token")
        if at == len(chat.messages) - 1 and eos and text[end:] == eos:
            end = len(text)
        chat.owners[start:end], mask[start:end] = at, True
    return mask


def _disown_opening(chat: MappedText) -> bool:
    """The first iteration may write a BOS or a default system prompt, which a later one does not.

    The same trial shows whether the template writes anything to end a reply, which is returned.
    """
    bos = chat.variables.get("bos_token")
    if isinstance(bos, str) and chat.text.rfind(bos) == 0:  # Some open every turn with it.
        chat.owners[: len(bos)] = TEMPLATE
    if "user" not in chat.roles:
        return True
    at = chat.roles.index("user")
    asked = chat.messages[at]
    content = [text_part(_REPLY)] if isinstance(asked.get("content"), list) else _REPLY
    reply = {"role": "assistant", "content": content}
    trial = chat.other([*chat.messages[: at + 1], reply, asked], prompt=False)
    if trial is None:
        return True
    first, answer, again = chat.extent(at), trial.extent(at + 1), trial.extent(at + 2)
    if at == 0 and first and again and chat.text.endswith(trial.text[slice(*again)], *first):
        chat.owners[first[0] : first[1] - (again[1] - again[0])] = TEMPLATE
    return not (answer and trial.text[slice(*answer)].rstrip().endswith(_REPLY))


def _disown_prompt(chat: MappedText) -> None:
    """The last iteration may write the generation prompt."""
    if chat.variables["add_generation_prompt"]:
        with suppress(Exception):  # A template is a program, and may raise anything.
            without = chat.text_of(chat.messages, prompt=False)
            if chat.text.startswith(without):
                chat.owners[len(without) :] = TEMPLATE


def _prompts(chat: MappedText) -> dict[object, list[str]]:
    """What may prompt a reply, by the role of the message before it."""
    prompts: dict[object, list[str]] = {}
    for at, before in enumerate(chat.roles[:-1], 1):
        if chat.roles[at] == "assistant" and before not in prompts:
            prompts[before] = list(_prompts_after(chat, at)) if before != "assistant" else []
    return prompts


def _prompts_after(chat: MappedText, count: int) -> Iterator[str]:
    prompted = chat.other(chat.messages[:count], prompt=True)
    if prompted is None:
        return
    text = prompted.text
    with suppress(Exception):  # A template is a program, and may raise anything.
        same = shared_length(text, chat.text_of(chat.messages[:count], prompt=False))
        pieces = _PIECE.finditer(text, max(same - _LONGEST_TAG, 0))
        yield text[next((each.start() for each in pieces if each.end() > same), same) :]
    if last := prompted.extent(count - 1):  # Some write a part of it whether asked or not.
        yield text[last[1] :]


def _end_of_calls(chat: MappedText) -> str:
    """The tag with which a conversation ends if it ends on a call, or ""."""
    at = next((at for at, m in enumerate(chat.messages) if m.get("tool_calls")), None)
    if at is not None:
        with suppress(Exception):  # A template is a program, and may raise anything.
            end = chat.text_of(chat.messages[: at + 1], prompt=False)[-_LONGEST_TAG:]
            return tag.group() if (tag := re.search(rf"(?:{_TAG})\Z", end)) else ""
    return ""


def _end_of_header(
    text: str, reply: TextSpan, prompts: dict[object, list[str]], before: object
) -> int:
    """Where the model takes over from the prompt."""
    if before == "user" and not prompts[before]:
        raise Unmappable("the template cannot show what prompts a reply")
    found = [_end_of(prompt, text, reply) for each in prompts.values() for prompt in each]
    ends = [end for end in found if end is not None]
    if not ends and before == "user" and _NAMES_THE_MODEL.search(prompts[before][0]):
        raise Unmappable("a reply does not begin as the template's generation prompt does")
    return max(ends, default=reply.start)


def _end_of(prompt: str, text: str, reply: TextSpan) -> int | None:
    """How far the reply follows the prompt, if at all. The turn before may have written a part."""
    pieces, (start, end, _) = _PIECE.findall(prompt.lstrip()), reply
    earlier = (n for n in range(len(pieces), 0, -1) if text.endswith("".join(pieces[:n]), 0, start))
    matched, thought = next(earlier, 0), None
    if pieces and not matched:  # It may also have written all of it, with other tags.
        opened = rf"{re.escape(pieces[0])}(?:{_TAG})+\Z"
        if re.search(opened, text[max(start - 2 * _LONGEST_TAG, 0) : start]):
            return start
    at = start if matched else end - len(text[start:end].lstrip())
    for piece in pieces[matched:]:
        if not text.startswith(piece, at, end):
            # The prompt has begun to reason in another way, so the reply did so by itself.
            at = thought or at
            break
        thought = thought or (at if matched and _OPENS_A_THOUGHT.fullmatch(piece) else None)
        at, matched = at + len(piece), matched + 1
    return at if matched else None
