"""Says where a prompt differs from the one that it continues, and what to do about it."""

from typing import NamedTuple

from tokseam._engine.matching import common_prefix_length, common_suffix_length
from tokseam._prompts.prompts import Part, SentPrompt

_SHOWN_CHARS = 60  # On each side of a difference, for `--show-text`.
_FRONT_MESSAGES = 10  # An app may keep so many first messages, and still be trimming its front.
_ROLES = {"user": "the user's", "assistant": "the assistant's", "tool": "a tool's result"}

# By the kind of break. The first word of a kind is its cause.
ADVICE = {
    "model": "Each model has a cache of its own. Keep one model for a conversation.",
    "tools order": "The same tools come in another order. Sort them.",
    "tools set": "Tools come and go. Offer the same ones on every call.",
    "tools text": "Its definition changes. Keep its text, and the order of its keys, the same.",
    "system": "It changes between calls. Move that part after the history.",
    "trimmed": "Drop history a step at a time: use tokseam run --stable-window.",
    "trimmed by window": "The stable window moved. A larger step moves it less often.",
    "trimmed by app": (
        "--stable-window does not reach this trim. Drop more at a time, or use tokseam's window."
    ),
    "edited": "An earlier message changes. Leave it as it was sent, and append what is new.",
    "edited result": "Old results change. Clear many at a time, as clear_results=True does.",
    "edited by window": "The stable window cleared results. A larger step does so less often.",
    "edited insertion": "It was put before earlier messages. Add it at the end instead.",
    "unmarked": "Claude caches only up to a breakpoint. Add cache_control to the request.",
    "expired": "The pause outlasted the cache. Ask for a longer lifetime, if the provider has one.",
    "unexplained": "Nothing changed. Check the request's settings, and its routing to one server.",
}


class Difference(NamedTuple):
    """The first place at which two prompts differ."""

    kind: str  # A key of `ADVICE`.
    place: str
    position: tuple[int, ...] = ()  # Like breaks are shown by the one with the least of these.
    subject: str = ""  # Breaks of one kind are alike unless this differs.
    shared_tokens: int = 0  # An estimate of what comes before it.
    before: str | None = None  # The text around it in the earlier prompt,
    after: str | None = None  # and in this one.
    is_at_end: bool = False  # Whether the earlier prompt has only lost something from its end.


def difference(old: SentPrompt, new: SentPrompt, end: int) -> Difference | None:
    """Compares a prompt with the head of the next, and with its messages before `end`."""
    if old.model != new.model:
        return Difference("model", f"Model, {old.model} to {new.model}")
    index = _first_unequal(old.tools, new.tools)
    if index is not None:
        return _in_tools(old.tools, new.tools, index)

    index = _first_unequal(old.system, new.system)
    if index is not None:
        name = "System prompt" if index == 0 else f"System message {index + 1}"
        tokens_before = sum(part.tokens for part in (*new.tools, *new.system[:index]))
        return _in_text("system", name, old.system, new.system, index, tokens_before)

    index = _first_unequal(old.messages, new.messages[: max(end, len(old.messages))])
    if index is None or index == len(old.messages):
        return None
    return _in_messages(old, new, index, end)


def has_other_instructions(old: SentPrompt, new: SentPrompt) -> bool:
    """Tells whether most of the system prompt is new, as when another job is done on a history."""
    before, after = ("\n".join(part.text for part in each.system) for each in (old, new))
    start = common_prefix_length(before, 0, after, 0)
    rest = min(len(before), len(after)) - start
    end = common_suffix_length(before, len(before), after, len(after), rest)
    return 2 * (start + end) < max(len(before), len(after))


def _first_unequal(old: list[Part], new: list[Part]) -> int | None:
    for index, (before, after) in enumerate(zip(old, new, strict=False)):
        if before.digest != after.digest:
            return index
    return None if len(old) == len(new) else min(len(old), len(new))


def _in_tools(old: list[Part], new: list[Part], index: int) -> Difference:
    tokens_before = sum(part.tokens for part in new[:index])
    old_names, new_names = ([part.label for part in tools] for tools in (old, new))
    if old_names[index : index + 1] == new_names[index : index + 1]:
        name = f"Tool {index + 1} ({new_names[index]})"
        found = _in_text("tools text", name, old, new, index, tokens_before)
        return found._replace(subject=new_names[index])
    come_or_gone = [
        name for name in (*new_names, *old_names) if name not in old_names or name not in new_names
    ]
    if come_or_gone:
        place = f"Tool {index + 1} ({come_or_gone[0]})"
        return Difference("tools set", place, (index,), shared_tokens=tokens_before)
    place = f"Tool {index + 1} ({[*new_names, *old_names][index]})"
    return Difference("tools order", place, (index,), shared_tokens=tokens_before)


def _in_messages(old: SentPrompt, new: SentPrompt, index: int, end: int) -> Difference:
    """Tells a move of the history's front from an edit. Messages are numbered as they were sent."""
    index = min(index, len(new.messages) - 1)
    before, after = old.messages[index], new.messages[index]
    number = new.first_number + index
    role = _ROLES.get(before.label, "a system message")
    name = f"Message {number} ({role})"
    found = _in_text("edited", name, old.messages, new.messages, index, new.tokens[index])

    was_last = 0 < index == len(old.messages) - 1
    is_at_front = index <= _FRONT_MESSAGES and not was_last
    lost_its_start = index == 0 and after.text != before.text and before.text.endswith(after.text)
    is_shorter = end < len(old.messages)
    if is_at_front and (is_shorter or (lost_its_start and end > 1)):
        return found._replace(kind="trimmed", place=f"Message {number}, the front of the history")
    if end > len(old.messages):
        return found._replace(kind="edited insertion", place=name)
    kind = "edited result" if before.label == "tool" else "edited"
    is_at_end = index == len(old.messages) - 1 and (is_shorter or after.text in before.text)
    return found._replace(kind=kind, subject=before.label, is_at_end=is_at_end)


def _in_text(
    kind: str, name: str, old: list[Part], new: list[Part], index: int, tokens_before: int
) -> Difference:
    """Finds the character at which the parts at an index differ. Either list may lack that part."""
    before, after = (parts[index].text if index < len(parts) else "" for parts in (old, new))
    if before == after:  # It is an image, an id or a signature that differs.
        return Difference(kind, f"{name}, outside its text", (index,), shared_tokens=tokens_before)
    offset = common_prefix_length(before, 0, after, 0)
    if after:
        tokens_before += new[index].tokens * offset // len(after)
    shown = slice(max(offset - _SHOWN_CHARS, 0), offset + _SHOWN_CHARS)
    place = f"{name}, character {offset + 1:,}"
    return Difference(kind, place, (index, offset), "", tokens_before, before[shown], after[shown])
