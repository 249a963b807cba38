"""Finds out whether `trim_messages` is asking for a count, and what it will keep if it gets one.

With `allow_partial` it counts the oldest message with its lines or blocks reversed, and then keeps
them in their true order, which can have more tokens. Nothing in the message shows this, so it is
read from the variables of its stack frame. That is no interface of LangChain's. So the reading is
first tried on trims whose outcome is known, and if it fails there it is not used, with a warning.
"""

import inspect
from collections.abc import Iterable
from functools import cache
from types import CodeType, FrameType
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages, trim_messages

from tokseam.extension import warn

_MODULE = "langchain_core.messages.utils"
_NEARBY = 14  # Frames that an app's own counter may put between trimming and us.


def messages_as_trimmed(messages: Iterable[Any]) -> tuple[list[BaseMessage], bool]:
    """The messages as they would be kept, and whether `trim_messages` is asking."""
    given, frame = convert_to_messages(messages), _trimming_frame()
    if _is_read_rightly(frame and frame.f_code):
        return _as_kept(given, frame), frame is not None
    warn(
        "tokseam does not know how this version of LangChain trims, so it counts each list as it "
        "is given. A trimmed history may be a few tokens over its budget: leave a margin."
    )
    return given, frame is not None


def _trimming_frame() -> FrameType | None:
    frame = inspect.currentframe()
    for _ in range(_NEARBY):
        frame = frame and frame.f_back
        if frame is None or frame.f_globals.get("__name__") == _MODULE:
            return frame
    return None


def _as_kept(given: list[BaseMessage], frame: FrameType | None) -> list[BaseMessage]:
    variables = frame.f_locals if frame else {}
    cut = variables.get("excluded") if variables.get("partial_strategy") == "last" else None
    if cut is None or not given or given[-1] is not cut:
        return given
    content = cut.content
    if isinstance(content, list):
        content = content[::-1]
    elif "split_texts" in variables and "mid" in variables:
        content = "".join(reversed(variables["split_texts"][: variables["mid"]]))
    return [*given[:-1], cut.model_copy(update={"content": content})]


@cache
def _is_read_rightly(trimming: CodeType | None) -> bool:
    """Try the reading, once for each function that calls us."""
    blocks = [{"type": "text", "text": text} for text in "abcd"]
    try:
        return _reads_a_trial("a\nb\nc\nd\n", 4) and _reads_a_trial(blocks, 2)
    except Exception:  # A changed function may fail in any way.
        return False


def _reads_a_trial(content: Any, room: int) -> bool:
    """Whether each count is seen to come from trimming, and to be of an end of the content."""
    seen: list[Any] = []

    def count(messages: list[BaseMessage]) -> int:
        frame = _trimming_frame()
        contents = [message.content for message in _as_kept(list(messages), frame)]
        seen.extend(contents if frame else [None])
        return sum(map(len, contents))

    options: dict[str, Any] = {"token_counter": count, "strategy": "last", "allow_partial": True}
    (kept,) = trim_messages([HumanMessage(content)], max_tokens=room, **options)
    are_ends = all(each == content[len(content) - len(each) :] for each in seen)
    return are_ends and len(kept.content) == room and kept.content in seen
