"""Counts the prompt that a model will see, also from the lists that `trim_messages` passes.

Those are not conversations. They may be newest first, start anywhere, or be a system prompt alone,
and their counts get added. Each is therefore counted as the conversation that it stands for.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from langchain_core.messages import convert_to_messages, get_buffer_string

from tokseam import InputTooLarge, InvalidInput, StatefulTokenizer
from tokseam.extension import overhead_tokens, tokens_of
from tokseam_langchain._counting.trimming import messages_as_trimmed
from tokseam_langchain._messages import to_openai, tool_schemas

Chat = list[dict[str, Any]]
_SYSTEM = ("system", "developer")


def count_prompt(
    tokenizer: StatefulTokenizer,
    messages: Iterable[Any],
    tools: Sequence[Any] | None = None,
    **options: Any,
) -> int:
    """The tokens of a chat model's prompt. Takes `encode_chat`'s options."""
    given, trimming = messages_as_trimmed(messages)
    if not given:
        return 0
    options = {"add_generation_prompt": True, **options, "normalize": True}
    options["tools"] = tool_schemas(tools)
    counts, refusals = [], []
    for chat in _readings(to_openai(given), trimming=trimming):
        chat = _with_calls(chat)
        opened = _with_opening(chat)
        for attempt in [opened] if trimming or opened is chat else [chat, opened]:
            try:
                counts.append(len(tokenizer.encode_chat(attempt, **options)))
                break
            except InputTooLarge:
                raise
            except InvalidInput as refusal:
                refusals.append(refusal)
    if not counts:
        raise refusals[0]
    return max(counts)


def count_text_prompt(tokenizer: StatefulTokenizer, messages: Iterable[Any]) -> int:
    """The tokens of the one string into which LangChain turns messages for an LLM."""
    given, trimming = messages_as_trimmed(messages)
    if not given:
        return 0
    if not trimming:
        return tokenizer.count(get_buffer_string(given))
    return max(tokenizer.count(get_buffer_string(order) + "\n") for order in (given, given[::-1]))


def estimate_prompt(
    tokenizer: StatefulTokenizer, messages: Iterable[Any], tools: Sequence[Any] | None
) -> int:
    """For a tokenizer with no template. It is a sum, so the messages' order makes no difference."""
    chat = to_openai(convert_to_messages(messages))
    count = partial(tokenizer.count, add_special_tokens=False)
    beside = overhead_tokens(tool_schemas(tools), count) if chat else 0
    return beside + sum(tokens_of(message, count) for message in chat)


def template_arguments(extra_body: Mapping[str, Any] | None) -> dict[str, Any]:
    """vLLM, SGLang and llama.cpp take the template's arguments from this part of a request."""
    return dict((extra_body or {}).get("chat_template_kwargs") or {})


def _readings(chat: Chat, *, trimming: bool) -> list[Chat]:
    """The orders in which the list may be meant. An app may have put its system prompt first."""
    start = _system_end(chat)
    backward = chat[:start] + chat[start:][::-1]
    readings = [backward] if _is_backward(chat) else [chat]
    if trimming and not _is_backward(chat) and not _is_backward(backward) and backward != chat:
        readings.append(backward)
    if trimming and start < len(chat) and chat[-1]["role"] in _SYSTEM:
        # `start_on` may drop the system prompt, and the template then puts in a longer one.
        readings.append(backward[_system_end(backward) :])
    return [reading for reading in readings if reading]


def _is_backward(chat: Chat) -> bool:
    """Whether a tool's result comes before the first call to bear its id."""
    calls, results = set(), set()
    for message in chat:
        if message["role"] == "tool":
            if message.get("tool_call_id") in calls:
                return False
            results.add(message.get("tool_call_id"))
        for call in message.get("tool_calls", ()):
            if call.get("id") in results:
                return True
            calls.add(call.get("id"))
    return False


def _with_calls(chat: Chat) -> Chat:
    """Templates refuse or skip results that follow no call, so these get one."""
    whole: Chat = []
    for is_result, group in groupby(chat, lambda message: message["role"] == "tool"):
        run = list(group)
        if is_result and not (whole and whole[-1].get("tool_calls")):
            calls = [{"id": m.get("tool_call_id"), "function": {"name": "tool"}} for m in run]
            whole.append({"role": "assistant", "content": "", "tool_calls": calls})
        whole += run
    return whole


def _with_opening(chat: Chat) -> Chat:
    """Templates refuse or shorten a conversation that the user does not open."""
    start = _system_end(chat)
    if start < len(chat) and chat[start]["role"] == "user":
        return chat
    return [*chat[:start], {"role": "user", "content": "."}, *chat[start:]]


def _system_end(chat: Chat) -> int:
    return next((at for at, m in enumerate(chat) if m["role"] not in _SYSTEM), len(chat))
