"""Finds out whether `trim_messages` is asking for a count, and what it will keep if it gets one.

With `allow_partial` it counts the oldest message with its lines or blocks reversed, and then keeps
them in their true order, which can have more tokens. Nothing in the message shows this, so it is
read from the variables of its stack frame. That is no interface of LangChain's. So the reading is
first tried on trims whose outcome is known, and if it fails there it is not used, with a warning.
"""

from collections.abc import Iterable
from functools import cache
from types import CodeType, FrameType
from typing import Any

from langchain_core.messages import (
    BaseMessage,
    HumanMessage,
    MessageLikeRepresentation,
    convert_to_messages,
    trim_messages,
)

from tokseam.extension import warn
from tokseam_langchain import _hooks as hooks

_TRIMMING_MODULE = "langchain_core.messages.utils"
# How far up the stack to look. It leaves room for an app's own counter between trimming and us.
_MAX_FRAMES = 14


def messages_as_trimmed(
    messages: Iterable[MessageLikeRepresentation],
) -> tuple[list[BaseMessage], bool]:
    """Returns the messages as they would be kept, and whether `trim_messages` is asking."""
    given = convert_to_messages(messages)
    frame = _trimming_frame()
    is_trimming = frame is not None
    if _is_read_rightly(frame.f_code if frame else None):
        return _as_kept(given, frame), is_trimming
    warn(
        "tokseam does not know how this version of LangChain trims, so it counts each list as it "
        "is given. A trimmed history may be a few tokens over its budget: leave a margin."
    )
    return given, is_trimming


def is_trial_counter(counter: object) -> bool:
    """Tells whether a trim with this counter is one of our own trials, which must stay stock."""
    return getattr(counter, "__module__", None) == __name__


def _trimming_frame() -> FrameType | None:
    """Returns the nearest stack frame of LangChain's trimming code, if that has called us."""
    return hooks.frame_of(_TRIMMING_MODULE, _MAX_FRAMES)


def _as_kept(given: list[BaseMessage], frame: FrameType | None) -> list[BaseMessage]:
    """Puts the content of a partly kept message back in its true order.

    In LangChain's frame, `excluded` is that message, `split_texts` are its lines from the last to
    the first, and `mid` is how many of them are being tried.
    """
    variables = frame.f_locals if frame else {}
    if variables.get("partial_strategy") != "last":
        return given
    shortened = variables.get("excluded")
    is_being_counted = bool(given) and given[-1] is shortened
    if shortened is None or not is_being_counted:
        return given

    content = shortened.content
    if isinstance(content, list):
        content = content[::-1]
    elif "split_texts" in variables and "mid" in variables:
        content = "".join(reversed(variables["split_texts"][: variables["mid"]]))
    return [*given[:-1], shortened.model_copy(update={"content": content})]


@cache
def _is_read_rightly(trimming: CodeType | None) -> bool:
    """Tells whether `_as_kept` understands this LangChain, by a trial on lines and one on blocks.

    The argument is only the cache's key: the trials run once for each function that calls us.
    """
    blocks = [{"type": "text", "text": text} for text in "abcd"]
    try:
        return _passes_trial("a\nb\nc\nd\n", budget=4) and _passes_trial(blocks, budget=2)
    except Exception:  # A changed function may fail in any way.
        return False


def _passes_trial(content: Any, *, budget: int) -> bool:
    """Trims one message to `budget` characters or blocks, and checks what the counter saw.

    Each count must be seen to come from trimming, and to be of a suffix of the content. What is
    kept in the end must be one of those suffixes.
    """
    seen: list[Any] = []

    def count(messages: list[BaseMessage]) -> int:
        frame = _trimming_frame()
        contents = [message.content for message in _as_kept(list(messages), frame)]
        seen.extend(contents if frame else [None])  # None makes the trial fail.
        return sum(map(len, contents))

    options: dict[str, Any] = {"token_counter": count, "strategy": "last", "allow_partial": True}
    (kept,) = trim_messages([HumanMessage(content)], max_tokens=budget, **options)
    are_suffixes = all(each == content[len(content) - len(each) :] for each in seen)
    return are_suffixes and len(kept.content) == budget and kept.content in seen
