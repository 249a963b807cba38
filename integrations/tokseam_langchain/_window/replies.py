"""Writes the window's note on a reply, and warns if Claude's replies show no use of its cache."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from tokseam.extension import NOTE_KEY, Choice, Describer, is_from_claude, warn

# Claude caches no prompt under a least size, which lies between these and depends on the model.
_SURELY_CACHEABLE_TOKENS = 4096
_USUALLY_CACHEABLE_TOKENS = 1024


def with_note(
    reply: AIMessage, choice: Choice[BaseMessage], describer: Describer, *, by_usage: bool
) -> AIMessage:
    """Returns a copy of the reply with its note, or the reply itself if it needs none.

    A copy, since a cache of the model's answers may hold the reply too.
    """
    (facts,) = describer.describe([reply])
    # Claude may skip thinking in one reply, whose note still shows that the window has changed.
    may_think = facts.has_bound_thinking or _is_claudes(reply)
    binds_thinking = may_think and not choice.is_whole
    if not by_usage and not binds_thinking:
        return reply
    note = choice.note
    usage = reply.usage_metadata
    # While a provider runs its own tools it reads the prompt several times, and reports the sum.
    if by_usage and usage and not facts.server_calls and not facts.answers:
        note = choice.note_with_usage(usage["input_tokens"], usage["output_tokens"], facts.tokens)
    metadata = {**reply.response_metadata, NOTE_KEY: note.as_json()}
    return reply.model_copy(update={"response_metadata": metadata})


def warn_if_uncached(reply: AIMessage, *, is_trimmed: bool = True) -> bool:
    """Warns if this is Claude's reply to a long prompt that was neither read nor written to cache.

    Returns whether it did. A prompt that is trimmed will grow no longer, so a smaller one counts.
    """
    usage = reply.usage_metadata
    least = _USUALLY_CACHEABLE_TOKENS if is_trimmed else _SURELY_CACHEABLE_TOKENS
    if not usage or usage["input_tokens"] < least or not _is_claudes(reply):
        return False
    details: Mapping[str, Any] = usage.get("input_token_details") or {}
    if any(details.values()):
        return False
    warn(
        "Claude is caching none of these prompts, so a stable window saves nothing. It caches only "
        "requests that have cache_control, and no prompt under a least size. Add LangChain's "
        "AnthropicPromptCachingMiddleware after the window, or give ChatAnthropic "
        'model_kwargs={"cache_control": {"type": "ephemeral"}}.'
    )
    return True


def _is_claudes(reply: AIMessage) -> bool:
    """Tells whether the reply says that it is Claude's. Bedrock serves other models too."""
    metadata = reply.response_metadata
    if "claude" in str(metadata.get("model_name")).lower():
        return True
    return metadata.get("model_provider") == "anthropic" and is_from_claude(metadata)
