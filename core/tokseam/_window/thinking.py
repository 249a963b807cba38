"""Recognises Claude's thinking in a framework's message, and leaves it out of a copy.

Claude signs each block of thinking together with all that came before it. If an earlier message is
then dropped or edited, a request that still has the block is refused. A request may leave out the
oldest blocks, so a window that has changed does just that.

No other model has this rule, and some demand their reasoning back. Gemini's blocks look the same in
LangChain, and other models answer through Anthropic's API, so the reply's origin is checked too.
"""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from tokseam._window.results import unwrapped

Given = TypeVar("Given")
_OTHER_MODELS = r"deepseek|gemini|glm|gpt|kimi|mimo|minimax|qwen"
# Where gateways, and older versions of LlamaIndex, keep thinking in `additional_kwargs`.
_KEYWORDS = ("thinking", "thinking_blocks", "reasoning_details")


def has_bound_thinking(message: object) -> bool:
    """Tells whether a framework's message, or the dict of its fields, has Claude's thinking."""
    fields = message if isinstance(message, Mapping) else getattr(message, "__dict__", {})
    keywords = fields.get("additional_kwargs")
    if not isinstance(keywords, Mapping):
        return False
    blocks = fields.get("blocks") or fields.get("content")
    in_content = isinstance(blocks, list) and any(map(is_signed, blocks))
    in_keywords = any(_holds_signed(keywords.get(key)) for key in _KEYWORDS)
    return (in_content or in_keywords) and is_from_claude(fields.get("response_metadata") or {})


def is_from_claude(metadata: Mapping[str, Any]) -> bool:
    """Tells by a reply's `response_metadata` whether it may be Claude's.

    >>> is_from_claude({"model_provider": "bedrock", "model_name": "us.anthropic.claude-opus-5"})
    True
    >>> is_from_claude({"model_provider": "anthropic", "model_name": "deepseek-v4"})
    False
    """
    name = str(metadata.get("model_name") or metadata.get("model") or "").lower()
    if "claude" in name:
        return True
    if re.search(_OTHER_MODELS, name):
        return False
    # A gateway's alias or Bedrock's profile may have any name, and LlamaIndex records none.
    provider = str(metadata.get("model_provider") or "anthropic")
    return provider.startswith(("anthropic", "bedrock"))


def without_thinking(message: Given) -> Given | None:
    """Returns a copy of the message without its signed thinking, or None if that was all of it."""
    fields = vars(message)
    keywords = {
        key: value
        for key, value in fields["additional_kwargs"].items()
        if key not in _KEYWORDS or not _holds_signed(value)
    }
    name = "blocks" if "blocks" in fields else "content"
    content = fields[name]
    if isinstance(content, list):
        content = [block for block in content if not is_signed(block)]
    has_calls = any(
        holder.get(key)
        for holder in (fields, keywords)
        for key in ("tool_calls", "invalid_tool_calls")
    )
    if not content and not has_calls:
        return None
    original: Any = message
    copy: Given = original.model_copy(update={name: content, "additional_kwargs": keywords})
    return copy


def is_signed(block: object) -> bool:
    """Tells whether this is a block of thinking with a signature, in any framework's form."""
    match unwrapped(block):
        case {"type": "redacted_thinking"}:
            return True
        case {"type": "thinking" | "reasoning.text", "signature": signature}:
            return bool(signature)
        case {"type": "reasoning", "extras": Mapping() as inner}:  # LangChain's standard block.
            return bool(inner.get("signature") or inner.get("redacted_content"))
        case {"type": "reasoning_content", "reasoning_content": Mapping() as inner}:  # Bedrock's.
            return any(
                inner.get(key) for key in ("signature", "redacted_content", "redactedContent")
            )
    # LlamaIndex's blocks are objects.
    is_thinking = getattr(block, "block_type", None) == "thinking"
    return is_thinking and bool(getattr(block, "additional_information", {}).get("signature"))


def _holds_signed(value: object) -> bool:
    if isinstance(value, list):
        return any(map(is_signed, value))
    return is_signed(value)
