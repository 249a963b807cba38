"""Tells whether the template strips reasoning from a reply because other messages follow it.

Qwen3's does so for every reply before the last question. The mask then covers an answer with no
thought before it, which the model would never have written after that prompt.

A search for the reasoning itself would be misled by texts that repeat or are escaped. So the
conversation is rendered once more, with a marker in each reply's reasoning.
"""

import re
from collections.abc import Container

from tokseam._chat.maps.owners import MappedText
from tokseam._messages.form import REASONING_FIELDS, Json

STRIPPED_REASONING = (
    "The chat template strips the reasoning from an earlier reply, so assistant_mask covers text "
    "that the model would not have written after that prompt. To train on this conversation, use "
    "training_samples, which keeps each reply's reasoning."
)
# A marker is only letters and digits, so that no escaping or trimming changes it.
_MARKER = re.compile(r"Zq([0-9]{1,9})thought")
_INLINE_THOUGHT = re.compile(r"\A\s*(?:<think>)?(.*?)</think>", re.DOTALL)


def strips_reasoning(chat: MappedText, replies: Container[int]) -> bool:
    """Tells whether one of these replies lacks reasoning that it would have if it came last."""
    marked = list(chat.messages)
    with_reasoning = []
    for index, message in enumerate(chat.messages[:-1]):
        if index in replies:
            marked[index] = _with_marker(message, f"Zq{index}thought")
            if marked[index] != message:
                with_reasoning.append(index)
    if not with_reasoning:
        return False
    shown = _markers_shown(chat, marked, prompt=chat.variables["add_generation_prompt"])
    if shown is None:
        return False

    # Some templates never write reasoning, or only beside calls. To stay linear, we try just the
    # latest reply with calls and the latest without.
    latest = {
        bool(marked[index].get("tool_calls")): index
        for index in with_reasoning
        if index not in shown
    }
    for index in latest.values():
        until_reply = marked[: index + 1]
        if "user" in chat.roles[index:] and "user" not in chat.roles[:index]:
            # Qwen3 writes reasoning only after a question, so an opening reply borrows one.
            until_reply.insert(index, marked[chat.roles.index("user")])
        shown_at_end = _markers_shown(chat, until_reply, prompt=False)
        if shown_at_end and index in shown_at_end:
            return True
    return False


def lacks_inline_thought(reply: Json, written: str) -> bool:
    """Tells whether a reply's content begins with a thought that the template has not written.

    DeepSeek's templates cut it out even of the last reply.
    """
    content = reply.get("content")
    if isinstance(content, list):
        content = "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    if not isinstance(content, str) or "</think>" not in content:
        return False
    thought = _INLINE_THOUGHT.match(content)
    return thought is not None and thought[1].strip() not in written


def _markers_shown(chat: MappedText, messages: list[Json], *, prompt: object) -> set[int] | None:
    """Returns the replies whose markers the template writes, or None if it fails."""
    try:
        text = chat.text_of(messages, prompt=prompt)
    except Exception:  # A template is a program, and may raise anything.
        return None
    return set(map(int, _MARKER.findall(text)))


def _with_marker(reply: Json, marker: str) -> Json:
    """Returns a copy with the marker in its reasoning, be that a field, a part or inline text."""
    copy = dict(reply)
    for field in REASONING_FIELDS:
        if _is_text(reply.get(field)):
            copy[field] = marker
    content = reply.get("content")
    if isinstance(content, str):
        copy["content"] = _text_with_marker(content, marker)
    elif isinstance(content, list):
        copy["content"] = [_part_with_marker(part, marker) for part in content]
    return copy


def _part_with_marker(part: object, marker: str) -> object:
    if not isinstance(part, dict):
        return part
    if _is_text(part.get("thinking")):
        return {**part, "thinking": marker}
    if _is_text(part.get("text")):
        return {**part, "text": _text_with_marker(part["text"], marker)}
    return part


def _text_with_marker(text: str, marker: str) -> str:
    thought = _INLINE_THOUGHT.match(text)
    if thought is None or not _is_text(thought[1]):
        return text
    return text[: thought.start(1)] + marker + text[thought.end(1) :]


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
