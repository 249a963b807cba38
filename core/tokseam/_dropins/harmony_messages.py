"""Harmony conversations, joined from messages that are each rendered once.

A message's ids depend only on it and on whether the conversation offers function tools.
"""

import json
import math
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
from tokseam._options import Options

_Key = tuple[bool, tuple[Any, ...]]  # Whether functions are offered, and a message's identity.


class _MessageSummary(NamedTuple):
    role: str
    channel: str | None
    identity: tuple[Any, ...]  # All that the message's JSON holds.
    chars: int
    offers_functions: bool


class MessageIds:
    """The ids of the messages that one encoding has met. With no client, it keeps nothing."""

    def __init__(self, core: hooks.HarmonyCore, lease: EngineLease | None) -> None:
        self._core, self._counters = core, lease.counters if lease else Counters()
        self._salt = digest("harmony", version("openai-harmony"), core.name, f"rules {RULES}")
        options = lease.options if lease else Options()
        if lease and hooks.is_native(core):
            memo = lease.using(shared_memo((self._salt, options.store), _weigh))
        else:
            memo = Memo(cache, _weigh, object(), math.inf if lease else 0)
        self._cache = TieredCache(memo, lease.store() if lease else None, self._counters)
        # Harmony wraps a preloaded text in a message, so the first that holds each is pinned.
        self._unpinned = {json.dumps(text)[1:-1] for text in options.preload}

    def forget(self) -> None:
        self._cache.memo.clear()

    def join(self, conversation: Any, config: Any) -> list[int] | None:
        """The ids of `render_conversation`, or None where Harmony must answer, or raise, itself."""
        started = perf_counter()
        drops = True if config is None else getattr(config, "auto_drop_analysis", None)
        if type(conversation) is not Conversation or type(drops) is not bool:
            return None
        try:
            entries = list(map(_entry, conversation.messages))
            # Dropped messages are rendered too: a later tool call brings them back.
            buffers, encoded = self._buffers(conversation.messages, entries)
        except Exception:  # Whatever a malformed message raises, Harmony words it its own way.
            return None
        answers = (entry.channel for entry in reversed(entries) if entry.role == Role.ASSISTANT)
        if drops and next(answers, None) == "final":
            for at, entry in enumerate(entries):
                if entry.channel == "final":
                    break
                if entry.channel == "analysis":
                    buffers[at] = b""
        ids = memoryview(b"".join(buffers)).cast("I").tolist()
        self._counters.count(sum(entry.chars for entry in entries), encoded, started)
        return ids

    def _buffers(
        self, messages: list[Message], entries: list[_MessageSummary]
    ) -> tuple[list[bytes], int]:
        functions = any(entry.offers_functions for entry in entries)
        keys = [(functions, entry.identity) for entry in entries]
        places = {key: at for at, key in enumerate(keys)}

        def stored_key(key: _Key) -> bytes:
            return digest(self._salt, str(functions), messages[places[key]].to_json())[:16]

        found = self._cache.get(places, stored_key)
        options, fresh = {"conversation_has_function_tools": functions}, {}
        for key, at in places.items():
            if key not in found:
                text = messages[at].to_json()
                fresh[key] = pack(self._core.render(message_json=text, render_options=options))
                if held := {each for each in tuple(self._unpinned) if each in text}:
                    self._unpinned -= held
                    self._cache.memo.pin(key, fresh[key])
        self._cache.put(fresh, stored_key)
        found.update(fresh)
        return [found[key] for key in keys], sum(entries[places[key]].chars for key in fresh)


def trial_conversations() -> list[Conversation]:
    """Conversations in which each of the rules for joining messages comes into play."""

    def say(role: Role, content: Any, channel: str | None = None) -> Message:
        author = harmony.Author(role=role, name="functions.f" if role is Role.TOOL else None)
        message = Message.from_author_and_content(author, content)
        return message.with_channel(channel) if channel else message

    tool = harmony.ToolDescription.new("f", "A tool.")
    offer = say(Role.DEVELOPER, harmony.DeveloperContent.new().with_function_tools([tool]))
    user, thought = say(Role.USER, "Why?"), say(Role.ASSISTANT, "Hm.", "analysis")
    answer, call = say(Role.ASSISTANT, "So.", "final"), say(Role.ASSISTANT, "{}", "commentary")
    call, result = call.with_recipient("functions.f"), say(Role.TOOL, "1", "analysis")
    turns = [user, thought, call, result, answer, user, thought, answer]
    system = say(Role.SYSTEM, harmony.SystemContent.new())
    trials = [system, offer, *turns], [system, *turns, user], [*turns, thought, call]
    return list(map(Conversation.from_messages, trials))


def _weigh(key: _Key, ids: bytes) -> int:
    return sum(map(sys.getsizeof, (key, key[1], ids, *key[1])))


def _entry(message: Message) -> _MessageSummary:
    """Describe a message by its content, as it may be changed in place. JSON is the slow way."""
    author, content = message.author, message.content
    if type(message) is Message and type(author) is harmony.Author:
        texts = [part.text for part in content if type(part) is harmony.TextContent]
        if len(texts) == len(content):
            header = author.role, author.name, message.recipient, message.content_type
            identity, chars = (*header, message.channel, *texts), sum(map(len, texts))
            return _MessageSummary(
                author.role, message.channel, identity, chars, offers_functions=False
            )
    data = message.to_dict()
    offers = any(
        part["type"] == "developer_content"
        and (part.get("tools") or {}).get("functions", {}).get("tools")
        for part in data["content"]
    )
    text = json.dumps(data)
    return _MessageSummary(data["role"], data.get("channel"), (text,), len(text), offers)
