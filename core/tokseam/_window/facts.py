"""Reads from each message the little that a window needs to know, and remembers it.

A window is chosen before every call to a model, from a history that has grown by a message or two.
Reading all of it each time would cost several times as much as the rest of the work.
"""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tokseam._cache.memo import Memo
from tokseam._engine.registry import shared_memo
from tokseam._errors import InputTooLarge, InvalidType
from tokseam._messages import InvalidMessage, Json, as_json, read, texts_of
from tokseam._messages.estimate import (
    TOKENS_PER_MEDIA_ITEM,
    CountText,
    estimate_from_bytes,
    template_markup,
    tokens_of,
)
from tokseam._messages.form import SYSTEM_ROLES, encodable
from tokseam._options import is_disabled
from tokseam._window.results import CLEARED, QWEN_RESULT, blocks_in
from tokseam._window.thinking import has_bound_thinking

# Anthropic's blocks that change the tools in mid-conversation, and OpenAI's.
_TOOL_CHANGES = ("tool_addition", "tool_removal", "additional_tools")
# The calls that a provider runs itself. The last is LangChain's own name for them.
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call")
_FACTS_BYTES = 300  # About what one `MessageFacts` holds.


class MessageFacts(NamedTuple):
    """What a window needs to know of one message. Every number of tokens is an estimate."""

    role: str  # "system", "user", "assistant", "tool" for any result, or else as it was given.
    tokens: int
    identity: int  # A hash of what it says, which is good within one process.
    calls: tuple[str, ...]  # The ids of the calls that it makes to the app's tools,
    server_calls: tuple[str, ...]  # and to those that the provider runs.
    answers: tuple[str | None, ...]  # The ids of the calls that it follows from, if it says.
    clearable_tokens: int  # What clearing its results would save.
    has_bound_thinking: bool  # Whether it has thinking that is valid only after the same prompt.
    thinking_tokens: int
    changes_tools: bool  # Whether it is a system message that adds or removes tools.
    loads: tuple[str, ...]  # The names of the deferred tools that it brings into the prompt.


def _weigh(key: Any, facts: MessageFacts) -> int:
    return _FACTS_BYTES + sum(map(sys.getsizeof, (key, *key[2:])))


_known: Memo[Hashable, MessageFacts] = shared_memo("facts of messages", _weigh)


@dataclass(frozen=True)
class Describer:
    """Gives the facts of messages, in one framework's classes and by one tokenizer.

    Args:
        count_text: Counts a text's tokens. Without it, they are estimated from its bytes.
        scope: Names `count_text` and `with_markup`. With None, no facts are remembered.
        key_of: Takes the scope and a message, and returns a tuple of the scope, a class and all
            that the message says. It returns None for a message that must be read every time.
        fields_of: Turns a message into what the reader takes.
        with_markup: Whether to allow for what a chat template writes around each message.
        is_strict: Whether to refuse a call whose arguments have no JSON, and so no size.
    """

    count_text: CountText | None = None
    scope: str | None = None
    key_of: Callable[[str, Any], Hashable | None] | None = None
    fields_of: Callable[[Any], object] | None = None
    with_markup: bool = False
    is_strict: bool = True

    def describe(self, messages: Iterable[object]) -> list[MessageFacts]:
        """Returns the facts of each message, or raises `InvalidInput` for one that is bad."""
        scope, key_of = self.scope, self.key_of
        if scope is None or key_of is None or is_disabled():
            return [self.read(message, index) for index, message in enumerate(messages)]
        all_facts: list[MessageFacts] = []
        recall = _known.get
        for message in messages:
            key = key_of(scope, message)
            facts = recall(key)
            if facts is None:
                facts = self.read(message, len(all_facts))
                if key is not None:
                    _known.put(key, facts)
            all_facts.append(facts)
        return all_facts

    def read(self, message: object, index: int) -> MessageFacts:
        """Works out the facts of the message at this index, and does not remember them."""
        if self.fields_of is not None:
            message = self.fields_of(message)
        chat = _read_alone(message, index, is_strict=self.is_strict)
        count: CountText = estimate_from_bytes
        if self.count_text is not None:
            count = partial(_count_any_text, self.count_text)
        sizes = [tokens_of(each, count, TOKENS_PER_MEDIA_ITEM) for each in chat]
        markup = sum(map(template_markup, chat)) if self.with_markup else 0

        role = _role_of(chat[0])
        blocks = list(blocks_in(message))
        loads = tuple(_tools_loaded_by(blocks))
        answers = [_id_answered_by(each) for each in chat if _role_of(each) == "tool"]
        answers += _server_calls_followed_by(blocks)
        clearable_tokens = 0
        if role == "tool" and not loads:  # Clearing a search for tools would unload them.
            for each, size in zip(chat, sizes, strict=True):
                if _role_of(each) == "tool":
                    clearable_tokens += max(size - tokens_of(each | {"content": CLEARED}, count), 0)
        is_bound = role == "assistant" and has_bound_thinking(message)
        kinds = [block.get("type") for block in blocks]
        return MessageFacts(
            role=role,
            tokens=sum(sizes) + markup,
            identity=hash(tuple(text for each in chat for text in texts_of(each))),
            calls=tuple(str(c["id"]) for c in chat[0].get("tool_calls", ()) if c.get("id")),
            server_calls=tuple(str(b.get("id")) for b in blocks if b.get("type") in _SERVER_CALLS),
            answers=tuple(answers),
            clearable_tokens=clearable_tokens,
            has_bound_thinking=is_bound,
            thinking_tokens=count(chat[0].get("reasoning_content", "")) if is_bound else 0,
            changes_tools=role == "system" and any(kind in _TOOL_CHANGES for kind in kinds),
            loads=loads,
        )


def _read_alone(message: object, index: int, *, is_strict: bool) -> list[Json]:
    """Returns one given message in the reader's form, in which it may be several."""
    name = f"messages[{index}]"
    try:
        chat = read([message], lenient=True, name_of=lambda _: name).chat
    except InvalidMessage as refusal:
        refusal.field = refusal.field.replace("messages[0]", name, 1)
        raise
    # Arguments that are too deep or circular, or have a tuple as a key, have no JSON to count.
    for call in chat[0].get("tool_calls", ()):
        try:
            as_json(call["function"]["arguments"])
        except (RecursionError, TypeError, ValueError) as error:
            if is_strict:
                raise InvalidType(
                    f"A tool call of {name} cannot be written as JSON ({type(error).__name__})."
                ) from None
            call["function"] = call["function"] | {"arguments": ""}
    return chat


def _role_of(message: Json) -> str:
    """Returns a role by which results are alike in every format, and so are instructions."""
    role: str = message["role"]
    if role in SYSTEM_ROLES:
        return "system"
    content = message["content"]
    is_qwens_result = (
        role == "user" and isinstance(content, str) and content.startswith(QWEN_RESULT)
    )
    if role == "ipython" or is_qwens_result:
        return "tool"
    return role


def _id_answered_by(result: Json) -> str | None:
    call_id = result.get("tool_call_id")
    return None if call_id is None else str(call_id)


def _server_calls_followed_by(blocks: list[Mapping[str, Any]]) -> Iterator[str]:
    """Yields the ids of the server's calls that these blocks answer, or were called from."""
    for block in blocks:
        match block:
            case {"type": "server_tool_result", "tool_call_id": str(call_id)}:
                yield call_id
            case {"type": str(kind), "tool_use_id": str(call_id)} if kind.endswith("_tool_result"):
                yield call_id
        # Code that the provider runs may call the app's tools, over several replies.
        match block:
            case {"caller": {"tool_id": str(call_id)}}:
                yield call_id
            case {"extras": {"caller": {"tool_id": str(call_id)}}}:
                yield call_id


def _tools_loaded_by(values: object, depth: int = 0) -> Iterator[str]:
    """Yields the names in the references to tools, wherever in a search's result they stand."""
    if depth > 6:
        return
    match values:
        case {"type": "tool_reference", "tool_name": str(name)}:
            yield name
        case {"type": "tool_reference", "name": str(name)}:
            yield name
        case list():
            for value in values:
                yield from _tools_loaded_by(value, depth + 1)
        case Mapping():
            for key in ("content", "output", "tool_references", "tool"):
                yield from _tools_loaded_by(values.get(key), depth + 1)


def _count_any_text(count_text: CountText, text: str) -> int:
    """Counts even a text that the tokenizer refuses, since it may lie outside the window."""
    with suppress(InputTooLarge):
        try:
            return count_text(text)
        except (TypeError, UnicodeError):
            if encodable(text) == text:
                raise
            return count_text(encodable(text))
    return len(text.encode("utf-8", "surrogatepass"))  # A token has at least one byte.
