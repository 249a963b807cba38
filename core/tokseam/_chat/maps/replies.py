r"""Finds the characters that the model would have written, for `assistant_mask`.

That is a reply without its header, which the generation prompt supplies, and with the tag that ends
its turn. For ChatML:

    <|im_start|>assistant\nHello!<|im_end|>\n
                           ^^^^^^^^^^^^^^^^^^

What a template prompts with, and what it ends on, is learnt by rendering parts of the conversation.
A template is a program and may raise anything on those, in which case we go without the answer.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from tokseam._chat.maps.owners import TEMPLATE, MappedText, Unmappable
from tokseam._chat.maps.text_spans import TextSpan
from tokseam._messages.form import Json, text_part
from tokseam._render.values import shared_length

# A tag is a control token such as `<|im_end|>` or `[/INST]`.
_TAG = r"<[^<>\s]{1,40}>|\[/?[A-Z_]{1,40}\]"
_LONGEST_TAG = 42  # Forty characters and two brackets.
# Texts are compared by whole atoms, so that `<think>` and `<tool_call>` do not share a `<t`.
_ATOM = re.compile(rf"{_TAG}|\w+|.", re.DOTALL)
_NEXT_TAG = re.compile(rf"\s*(?:{_TAG})")
_FINAL_TAG = re.compile(rf"(?:{_TAG})\Z")
_NAMES_THE_MODEL = re.compile("assistant|model|bot", re.IGNORECASE)
_OPENS_A_THOUGHT = re.compile(r"\W+(think|thinking|thought|channel)\W+", re.IGNORECASE)
# No template has these words in its own text.
TRIAL_QUESTION = "Zq7question"
TRIAL_REPLY = "Zq7reply"

# The texts that may prompt a reply, by the role of the message before it.
_Prompts = dict[str, list[str]]


def assistant_mask_of(chat: MappedText) -> NDArray[np.bool_]:
    """Tells for each character whether the model would have written it.

    It also corrects `chat.owners` where an iteration wrote more or less than its own message.
    """
    trial = trial_of(chat)
    disown_opening(chat, trial)
    _disown_generation_prompt(chat)
    ends_turns = trial is None or _ends_replies(trial)
    prompts = _prompts(chat, trial)
    end_of_calls = _end_of_calls(chat)

    mask = np.zeros(len(chat.text), np.bool_)
    begun: set[int] = set()  # A reply may own several spans, and only its first has a header.
    for reply in list(chat.spans()):
        start, end, message = reply
        if message == TEMPLATE or chat.roles[message] != "assistant":
            continue
        if message not in begun:
            begun.add(message)
            follows_user = message > 0 and chat.roles[message - 1] == "user"
            start = _end_of_header(chat.text, reply, prompts, follows_user=follows_user)
            if chat.messages[message].get("tool_calls"):
                end = _past_tag(chat.text, end, end_of_calls)
        end = _past_stop_token(chat, message, end, ends_turns=ends_turns)
        chat.owners[start:end] = message
        mask[start:end] = True
    return mask


# Text that an iteration wrote, though it is not its message's


def disown_opening(chat: MappedText, trial: MappedText | None) -> None:
    """Gives the template its own text at the start of the first turn."""
    if trial is not None:
        _disown_preamble(chat, trial)
    _disown_bos(chat)


def _disown_bos(chat: MappedText) -> None:
    """Gives the template a BOS at the start, unless it recurs: some open every turn with it."""
    bos = chat.variables.get("bos_token")
    if isinstance(bos, str) and chat.text.rfind(bos) == 0:
        chat.owners[: len(bos)] = TEMPLATE


def trial_of(chat: MappedText) -> MappedText | None:
    """Maps the opening system messages, a made-up question, its reply, and the question again."""
    if not any(role != "system" for role in chat.roles):
        return None
    system_count = next(index for index, role in enumerate(chat.roles) if role != "system")
    # The first question shows the form of content, and any other fields, that the template needs.
    example: Json = {"role": "user", "content": chat.messages[system_count].get("content")}
    if "user" in chat.roles:
        example = chat.messages[chat.roles.index("user")]
    question: Json = {**example, "content": TRIAL_QUESTION}
    reply: Json = {"role": "assistant", "content": TRIAL_REPLY}
    if isinstance(example.get("content"), list):
        question["content"] = [text_part(TRIAL_QUESTION)]
        reply["content"] = [text_part(TRIAL_REPLY)]
    return chat.variant([*chat.messages[:system_count], question, reply, question], prompt=False)


def _disown_preamble(chat: MappedText, trial: MappedText) -> None:
    """Gives the template what it writes only in the first turn, such as a default system prompt.

    That is whatever a question has in front when it opens the conversation, and not when it recurs.
    A reply that opens the conversation has the same in front.
    """
    first = len(trial.messages) - 3
    opening_header = _header_of_question(trial, first)
    usual_header = _header_of_question(trial, first + 2)
    turn = chat.extent(first)
    if turn is None or opening_header is None or usual_header is None:
        return
    if not opening_header.endswith(usual_header):
        return
    preamble = opening_header.removesuffix(usual_header)
    if chat.text.startswith(preamble, turn.start, turn.end):
        chat.owners[turn.start : turn.start + len(preamble)] = TEMPLATE


def lacks_preamble(chat: MappedText) -> bool:
    """Tells, without a trial, that the first question's turn begins just as the second's does."""
    questions = [index for index, role in enumerate(chat.roles) if role == "user"][:2]
    if len(questions) < 2 or "assistant" in chat.roles[: questions[0]]:
        return False
    headers = set()
    for index in questions:
        turn, content = chat.extent(index), chat.messages[index].get("content")
        if turn is None or not isinstance(content, str) or not content.strip():
            return False
        start = chat.text.rfind(content.strip(), turn.start, turn.end)
        if start < 0:
            return False
        headers.add(chat.text[turn.start : start])
    return len(headers) == 1


def _header_of_question(trial: MappedText, message: int) -> str | None:
    """Returns what a made-up question's turn has before its text, if the text is there."""
    turn = trial.extent(message)
    if turn is None:
        return None
    header, question, _ = trial.text[turn.start : turn.end].partition(TRIAL_QUESTION)
    if not question:
        return None
    return header


def _disown_generation_prompt(chat: MappedText) -> None:
    """Gives the template the generation prompt, which the last iteration may have written."""
    if chat.variables["add_generation_prompt"]:
        with suppress(Exception):
            unprompted = chat.text_of(chat.messages, prompt=False)
            if chat.text.startswith(unprompted):
                chat.owners[len(unprompted) :] = TEMPLATE


# Where a reply ends


def _ends_replies(trial: MappedText) -> bool:
    """Tells whether the template writes anything after a reply's text to end its turn."""
    reply = trial.extent(len(trial.messages) - 2)
    if reply is None:
        return True
    return not trial.text[reply.start : reply.end].rstrip().endswith(TRIAL_REPLY)


def _end_of_calls(chat: MappedText) -> str:
    """Returns the tag with which a conversation ends if it ends on a tool call, or else ""."""
    with_calls = [index for index, each in enumerate(chat.messages) if each.get("tool_calls")]
    if not with_calls:
        return ""
    try:
        text = chat.text_of(chat.messages[: with_calls[0] + 1], prompt=False)
    except Exception:
        return ""
    tag = _FINAL_TAG.search(text[-_LONGEST_TAG:])
    return tag.group() if tag else ""


def _past_tag(text: str, end: int, tag: str) -> int:
    """Extends a reply over the tag that ends it, if the next iteration is what wrote that."""
    if text.startswith(tag, end) and not text.endswith(tag, 0, end):
        return end + len(tag)
    return end


def tag_at(text: str, position: int) -> str:
    """Returns the tag at a position, with any white space before it, or else ""."""
    tag = _NEXT_TAG.match(text, position)
    return tag.group() if tag else ""


def _past_stop_token(chat: MappedText, message: int, end: int, *, ends_turns: bool) -> int:
    """Extends a reply over the token on which the model stops, if that is outside its iteration."""
    if not ends_turns:  # The model stops by opening the next turn.
        end += len(tag_at(chat.text, end))
    eos = chat.variables.get("eos_token")
    is_last = message == len(chat.messages) - 1
    if is_last and chat.text[end:] == eos:  # The template wrote it after its loop.
        return len(chat.text)
    return end


# Where a reply begins


def _prompts(chat: MappedText, trial: MappedText | None) -> _Prompts:
    """Finds the generation prompts, at the first reply that follows each role.

    If no reply follows a question, as when the assistant only greets, the trial supplies one.
    """
    prompts: _Prompts = {}
    for index, previous_role in enumerate(chat.roles[:-1], 1):
        is_first_such_reply = chat.roles[index] == "assistant" and previous_role not in prompts
        if is_first_such_reply and previous_role != "assistant":
            prompts[previous_role] = list(_prompts_after(chat, index))
    if not prompts.get("user") and "assistant" in chat.roles and trial is not None:
        prompts["user"] = list(_prompts_after(trial, len(trial.messages) - 2))
    return prompts


def _prompts_after(chat: MappedText, count: int) -> Iterator[str]:
    """Yields up to two readings of the generation prompt after the first `count` messages."""
    prompted = chat.variant(chat.messages[:count], prompt=True)
    if prompted is None:
        return
    text = prompted.text
    # This need not be the last message's, since a template may move or drop a system message.
    turns = [span for span in prompted.spans() if span.message != TEMPLATE]
    # The first is what `add_generation_prompt` adds, unless that also rewrites an earlier turn.
    with suppress(Exception):
        shared = shared_length(text, chat.text_of(chat.messages[:count], prompt=False))
        if not turns or shared >= turns[-1].start:
            yield text[_start_of_atom(text, shared) :]
    # The second is all after the last turn, as some write a part of it whether asked or not.
    if turns:
        yield text[turns[-1].end :]


def _start_of_atom(text: str, position: int) -> int:
    """Moves a position back to the start of the tag or word that it is in.

    >>> _start_of_atom("Hi<|assistant|>", 4)
    2
    """
    for atom in _ATOM.finditer(text, max(position - _LONGEST_TAG, 0)):
        if atom.end() > position:
            return atom.start()
    return position


def _end_of_header(text: str, reply: TextSpan, prompts: _Prompts, *, follows_user: bool) -> int:
    """Returns where the model takes over: after the longest prompt with which the reply begins.

    A reply may rightly have no header, as after Mistral's `[/INST]`. But if the prompt after a
    user's message names the model, a reply there that does not begin with it is refused.
    """
    if follows_user and not prompts["user"]:
        raise Unmappable("the template cannot show what prompts a reply")
    ends = [end_of_prompt(prompt, text, reply) for each in prompts.values() for prompt in each]
    found = [end for end in ends if end is not None]
    if found:
        return max(found)
    if follows_user and _NAMES_THE_MODEL.search(prompts["user"][0]):
        raise Unmappable("a reply does not begin as the template's generation prompt does")
    return reply.start


def end_of_prompt(prompt: str, text: str, reply: TextSpan) -> int | None:
    """Returns how far the reply follows the prompt, or None if it does not even begin to.

    >>> text = "<|bot|><think>Hm.</think>Hi"
    >>> reply = TextSpan(0, len(text), 0)
    >>> text[end_of_prompt("<|bot|><think>", text, reply) :]
    'Hm.</think>Hi'

    This prompt switches reasoning off, so the model must have opened its thought by itself:

    >>> text[end_of_prompt("<|bot|><think></think>", text, reply) :]
    '<think>Hm.</think>Hi'
    """
    atoms = _ATOM.findall(prompt.lstrip())
    start, end, _ = reply
    if not atoms:
        return None
    position = end - len(text[start:end].lstrip())
    matched = 0
    # The previous turn may have written some of the prompt. An empty reply can look as if it had,
    # so a reply that has the prompt's first tag itself is taken at its word.
    has_first_tag = _FINAL_TAG.match(atoms[0]) and text.startswith(atoms[0], position, end)
    if not has_first_tag:
        matched = _atoms_before(atoms, text, start)
        if matched:
            position = start
        elif _is_opened_before(atoms[0], text, start):
            return start

    thought_start = None
    for atom in atoms[matched:]:
        if not text.startswith(atom, position, end):
            if thought_start is not None:
                return thought_start
            break
        opens_a_thought = matched > 0 and _OPENS_A_THOUGHT.fullmatch(atom)
        if opens_a_thought and thought_start is None:
            thought_start = position
        position += len(atom)
        matched += 1
    return position if matched else None


def _atoms_before(atoms: list[str], text: str, position: int) -> int:
    """Returns how many of a prompt's first atoms stand just before the position."""
    for count in range(len(atoms), 0, -1):
        if text.endswith("".join(atoms[:count]), 0, position):
            return count
    return 0


def _is_opened_before(first_atom: str, text: str, position: int) -> bool:
    """Tells whether the previous turn wrote a whole prompt that has other tags after its first."""
    before = text[max(position - 2 * _LONGEST_TAG, 0) : position]
    return re.search(rf"{re.escape(first_atom)}(?:{_TAG})+\Z", before) is not None
