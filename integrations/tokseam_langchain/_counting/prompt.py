"""Counts the prompt that a model will see, also from the lists that `trim_messages` passes.

Those lists are not conversations. They may be newest first, start anywhere, or be a system prompt
alone, and their counts get added. Each is therefore counted as the conversation that it stands for.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from langchain_core.messages import (
    MessageLikeRepresentation,
    convert_to_messages,
    get_buffer_string,
)

from tokseam import InputTooLarge, InvalidInput, StatefulTokenizer
from tokseam.extension import overhead_tokens, tokens_of
from tokseam_langchain._counting.trimming import messages_as_trimmed
from tokseam_langchain._messages import Chat, to_openai, tool_schemas

_SYSTEM_ROLES = ("system", "developer")


def count_prompt(
    tokenizer: StatefulTokenizer,
    messages: Iterable[MessageLikeRepresentation],
    tools: Sequence[object] | None = None,
    **options: Any,
) -> int:
    """Counts the tokens of a chat model's prompt. The options are those of `encode_chat`.

    If the list may stand for several conversations, the largest count is returned, so that a
    trimmed history fits whichever it is. An error is raised only if the template refuses them all.
    """
    given, is_trimming = messages_as_trimmed(messages)
    if not given:
        return 0
    options = {"add_generation_prompt": True, **options, "normalize": True}
    options["tools"] = tool_schemas(tools)

    counts, refusals = [], []
    for chat in _possible_orders(to_openai(given), is_trimming=is_trimming):
        for attempt in _completions(chat, is_trimming=is_trimming):
            try:
                counts.append(len(tokenizer.encode_chat(attempt, **options)))
                break
            except InputTooLarge:  # It is an `InvalidInput`, but not the template's refusal.
                raise
            except InvalidInput as refusal:
                refusals.append(refusal)
    if not counts:
        raise refusals[0]
    return max(counts)


def count_text_prompt(
    tokenizer: StatefulTokenizer, messages: Iterable[MessageLikeRepresentation]
) -> int:
    """Counts the tokens of the one string into which LangChain turns messages for an LLM."""
    given, is_trimming = messages_as_trimmed(messages)
    if not given:
        return 0
    if not is_trimming:
        return tokenizer.count(get_buffer_string(given))
    # The list may be in either order, and a newline may join it to another that is counted apart.
    return max(tokenizer.count(get_buffer_string(order) + "\n") for order in (given, given[::-1]))


def estimate_prompt(
    tokenizer: StatefulTokenizer,
    messages: Iterable[MessageLikeRepresentation],
    tools: Sequence[object] | None,
) -> int:
    """Estimates the tokens of a prompt, for a tokenizer that has no chat template.

    The estimate is a sum over the messages, so their order makes no difference.
    """
    chat = to_openai(convert_to_messages(messages))
    if not chat:
        return 0
    count = partial(tokenizer.count, add_special_tokens=False)
    overhead = overhead_tokens(tool_schemas(tools), count)
    return overhead + sum(tokens_of(message, count) for message in chat)


def template_arguments(extra_body: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns the variables that vLLM, SGLang or llama.cpp would pass to the chat template."""
    if not extra_body:
        return {}
    return dict(extra_body.get("chat_template_kwargs") or {})


def _possible_orders(chat: Chat, *, is_trimming: bool) -> list[Chat]:
    """Returns the conversations that the list may stand for, each with its oldest message first.

    Leading system messages stay first, since an app's counter may have put them there.
    """
    start = _leading_system_count(chat)
    reverse = chat[:start] + chat[start:][::-1]
    if _is_newest_first(chat):
        orders = [reverse]
    else:
        orders = [chat]
        if is_trimming and not _is_newest_first(reverse) and reverse != chat:
            orders.append(reverse)  # No tool call shows which way round it is.

    ends_in_system_prompt = start < len(chat) and chat[-1]["role"] in _SYSTEM_ROLES
    if is_trimming and ends_in_system_prompt:
        # `start_on` may drop the system prompt, and the template then puts in a longer one.
        orders.append(reverse[_leading_system_count(reverse) :])
    return [order for order in orders if order]


def _is_newest_first(chat: Chat) -> bool:
    """Tells whether a tool's result comes before the first call that bears its id."""
    call_ids, result_ids = set(), set()
    for message in chat:
        if message["role"] == "tool":
            if message.get("tool_call_id") in call_ids:
                return False
            result_ids.add(message.get("tool_call_id"))
        for call in message.get("tool_calls", ()):
            if call.get("id") in result_ids:
                return True
            call_ids.add(call.get("id"))
    return False


def _completions(chat: Chat, *, is_trimming: bool) -> list[Chat]:
    """Returns the ways to make a fragment into a conversation, in the order in which to try them.

    Templates refuse or shorten a conversation that the user does not open, so it is given an
    opening. Outside trimming the list is probably a real prompt, and is first tried without one.
    """
    chat = _with_missing_calls(chat)
    start = _leading_system_count(chat)
    if start < len(chat) and chat[start]["role"] == "user":
        return [chat]
    opened = [*chat[:start], {"role": "user", "content": "."}, *chat[start:]]
    if is_trimming:
        return [opened]
    return [chat, opened]


def _with_missing_calls(chat: Chat) -> Chat:
    """Puts a call before the tool results that follow none, as templates refuse or skip those."""
    whole: Chat = []
    for are_results, group in groupby(chat, lambda message: message["role"] == "tool"):
        messages = list(group)
        follows_call = bool(whole and whole[-1].get("tool_calls"))
        if are_results and not follows_call:
            calls = [
                {"id": result.get("tool_call_id"), "function": {"name": "tool"}}
                for result in messages
            ]
            whole.append({"role": "assistant", "content": "", "tool_calls": calls})
        whole += messages
    return whole


def _leading_system_count(chat: Chat) -> int:
    for index, message in enumerate(chat):
        if message["role"] not in _SYSTEM_ROLES:
            return index
    return len(chat)
