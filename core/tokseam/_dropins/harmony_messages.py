"""Joins a Harmony conversation's ids from those of its messages, each rendered only once.

That rests on two of Harmony's rules:

1. A message's ids depend only on it and on whether the conversation offers function tools.
2. If the assistant's last message is on the "final" channel, the "analysis" messages before the
   first "final" one are left out. `auto_drop_analysis=False` turns this off.
"""

import json
import sys
from importlib.metadata import version
from time import perf_counter
from typing import Any, NamedTuple

import openai_harmony as harmony  # type: ignore[import-untyped]
from openai_harmony import Conversation, Message, Role

from tokseam._base.digest import digest
from tokseam._cache.memo import Memo
from tokseam._cache.tiered import TieredCache
from tokseam._counters import Counters
from tokseam._cuts import RULES
from tokseam._engine.registry import EngineLease, cache, shared_memo
from tokseam._hooks import harmony as hooks
from tokseam._ids import pack

_Identity = tuple[object, ...]  # All that a message's JSON holds.
_Key = tuple[bool, _Identity]  # The bool says whether the conversation offers function tools.
# A key in a store is this much of a digest. To change it would lose what stores hold.
_STORED_KEY_BYTES = 16


class _MessageSummary(NamedTuple):
    """What `join` needs to know of a message."""

    role: str
    channel: str | None
    identity: _Identity
    chars: int
    offers_functions: bool


class MessageIds:
    """The ids of the messages that one encoding has met.

    With no lease it keeps and counts nothing, as befits the trial conversations.
    """

    def __init__(self, core: hooks.HarmonyCore, lease: EngineLease | None) -> None:
        self._core = core
        self._salt = digest("harmony", version("openai-harmony"), core.name, f"rules {RULES}")
        self._unpinned: set[str] = set()
        if lease is None:
            self._counters = Counters()
            self._cache = TieredCache(Memo(cache, _weigh, object(), limit=0), None, self._counters)
            return

        if hooks.is_native(core):
            memo = lease.using(shared_memo((self._salt, lease.options.store), _weigh))
        else:  # Someone else's core may give other ids under the same name.
            memo = Memo(cache, _weigh, object())
        self._counters = lease.counters
        self._cache = TieredCache(memo, lease.store(), self._counters)
        # Harmony wraps a preloaded text in a message, so the first message that holds each is
        # pinned. They are looked for in the messages' JSON, and so are escaped in the same way.
        self._unpinned = {json.dumps(text)[1:-1] for text in lease.options.preload}

    def forget(self) -> None:
        self._cache.memo.clear()

    def join(self, conversation: Any, config: object) -> list[int] | None:
        """Returns the ids of `render_conversation`. None where Harmony must answer, or raise."""
        started = perf_counter()
        drops_analysis: object = True
        if config is not None:
            drops_analysis = getattr(config, "auto_drop_analysis", None)
        if type(conversation) is not Conversation or type(drops_analysis) is not bool:
            return None
        try:
            summaries = list(map(_summary_of, conversation.messages))
            # Dropped messages are rendered too: a later tool call brings them back.
            buffers, encoded_chars = self._buffers(conversation.messages, summaries)
        except Exception:  # Whatever a malformed message raises, Harmony words it its own way.
            return None

        # This is the second rule at the top of the module.
        channels = (each.channel for each in reversed(summaries) if each.role == Role.ASSISTANT)
        if drops_analysis and next(channels, None) == "final":
            for index, summary in enumerate(summaries):
                if summary.channel == "final":
                    break
                if summary.channel == "analysis":
                    buffers[index] = b""

        ids = memoryview(b"".join(buffers)).cast("I").tolist()
        self._counters.count(sum(each.chars for each in summaries), encoded_chars, started)
        return ids

    def _buffers(
        self, messages: list[Message], summaries: list[_MessageSummary]
    ) -> tuple[list[bytes], int]:
        """Returns each message's ids, and the characters in those that had to be rendered."""
        has_functions = any(summary.offers_functions for summary in summaries)
        keys = [(has_functions, summary.identity) for summary in summaries]
        index_of = {key: index for index, key in enumerate(keys)}  # Equal messages share an entry.

        def stored_key(key: _Key) -> bytes:
            serialized = messages[index_of[key]].to_json()
            return digest(self._salt, str(has_functions), serialized)[:_STORED_KEY_BYTES]

        found = self._cache.get(index_of, stored_key)
        options = {"conversation_has_function_tools": has_functions}
        new = {}
        for key, index in index_of.items():
            if key in found:
                continue
            serialized = messages[index].to_json()
            new[key] = pack(self._core.render(message_json=serialized, render_options=options))
            # The set is copied, as another thread may change it meanwhile.
            preloads = {text for text in tuple(self._unpinned) if text in serialized}
            if preloads:
                self._unpinned -= preloads
                self._cache.memo.pin(key, new[key])
        self._cache.put(new, stored_key)
        found.update(new)
        return [found[key] for key in keys], sum(summaries[index_of[key]].chars for key in new)


def trial_conversations() -> list[Conversation]:
    """Returns conversations in which each of the rules for joining messages comes into play."""
    tool = harmony.ToolDescription.new("f", "A tool.")
    system = _message(Role.SYSTEM, harmony.SystemContent.new())
    offer = _message(Role.DEVELOPER, harmony.DeveloperContent.new().with_function_tools([tool]))
    user = _message(Role.USER, "Why?")
    thought = _message(Role.ASSISTANT, "Hm.", "analysis")
    call = _message(Role.ASSISTANT, "{}", "commentary").with_recipient("functions.f")
    result = _message(Role.TOOL, "1", "analysis")
    answer = _message(Role.ASSISTANT, "So.", "final")

    turns = [user, thought, call, result, answer, user, thought, answer]
    trials = [
        [system, offer, *turns],  # The offer of a function changes the system message.
        [system, *turns, user],  # Analysis is dropped though the last message is the user's.
        [*turns, thought, call],  # It is kept while a tool call is under way.
    ]
    return list(map(Conversation.from_messages, trials))


def _message(role: Role, content: object, channel: str | None = None) -> Message:
    name = "functions.f" if role is Role.TOOL else None
    message = Message.from_author_and_content(harmony.Author(role=role, name=name), content)
    if channel:
        message = message.with_channel(channel)
    return message


def _weigh(key: _Key, ids: bytes) -> int:
    """Returns the bytes that a cache entry keeps alive, which include the message's text."""
    identity = key[1]
    return sum(map(sys.getsizeof, (key, identity, ids, *identity)))


def _summary_of(message: Message) -> _MessageSummary:
    """Describes a message by what it holds, and not by its `id`: an app may change it in place.

    This runs for every message on every turn. So a message of plain text is read field by field,
    and only the others, such as a system message, take the slow way through JSON.
    """
    author = message.author
    content = message.content
    if type(message) is Message and type(author) is harmony.Author:
        texts = [part.text for part in content if type(part) is harmony.TextContent]
        if len(texts) == len(content):
            header = author.role, author.name, message.recipient, message.content_type
            identity = (*header, message.channel, *texts)
            chars = sum(map(len, texts))
            return _MessageSummary(
                author.role, message.channel, identity, chars, offers_functions=False
            )

    data = message.to_dict()
    offers_functions = any(map(_offers_functions, data["content"]))
    serialized = json.dumps(data)
    return _MessageSummary(
        data["role"], data.get("channel"), (serialized,), len(serialized), offers_functions
    )


def _offers_functions(part: dict[str, Any]) -> bool:
    if part["type"] != "developer_content":
        return False
    namespaces = part.get("tools") or {}
    return bool(namespaces.get("functions", {}).get("tools"))
