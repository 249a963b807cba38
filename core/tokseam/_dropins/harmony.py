"""`accelerate` for Harmony: each message is rendered once, and conversations are joined from them.

A message's ids depend only on it and on whether the conversation offers function tools. The rules
for joining restate openai-harmony's, so they are tried against it before they are used.
"""

import json
import sys
import warnings
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import openai_harmony as harmony  # type: ignore[import-untyped]
from openai_harmony import Conversation, HarmonyEncoding, Message, RenderConversationConfig, Role

from tokseam._dropins.options import EngineName, Location, Options
from tokseam._ids import pack
from tokseam._references.base import digest
from tokseam._segments.engine import is_disabled
from tokseam._segments.memory import Memory
from tokseam._stores import open_store

_MEMORY = 256 * 2**20


class _Entry(NamedTuple):
    role: str
    channel: str | None
    identity: tuple[Any, ...]  # All that the message's JSON holds.
    offers_functions: bool


class _Messages:
    """The ids of the messages met so far."""

    def __init__(self, inner: Any, store: str | None) -> None:
        self._inner, self._memory = inner, Memory(_MEMORY)
        self._store = None if store is None else open_store(store)
        self._salt = digest("harmony", version("openai-harmony"), inner.name)

    def join(self, conversation: Any, config: Any) -> list[int] | None:
        """The ids of `render_conversation`, or None where Harmony must answer, or raise, itself."""
        drops = True if config is None else getattr(config, "auto_drop_analysis", None)
        if type(conversation) is not Conversation or type(drops) is not bool:
            return None
        try:
            messages = conversation.messages
            entries = list(map(_entry, messages))
            # Dropped messages are rendered too: a later tool call brings them back.
            chunks = self._chunks(messages, entries)
        except Exception:  # Whatever a malformed message raises, Harmony words it its own way.
            return None
        answers = (entry.channel for entry in reversed(entries) if entry.role == Role.ASSISTANT)
        if drops and next(answers, None) == "final":
            for at, entry in enumerate(entries):
                if entry.channel == "final":
                    break
                if entry.channel == "analysis":
                    chunks[at] = b""
        return memoryview(b"".join(chunks)).cast("I").tolist()

    def _chunks(self, messages: list[Message], entries: list[_Entry]) -> list[bytes]:
        functions = any(entry.offers_functions for entry in entries)
        keys = [(functions, entry.identity) for entry in entries]
        chunks = list(map(self._memory.get, keys))
        missing = [at for at, chunk in enumerate(chunks) if chunk is None]
        texts = [messages[at].to_json() for at in missing]
        for at, chunk in zip(missing, self._fetch(texts, functions), strict=True):
            chunks[at] = chunk
            size = len(chunk) + sum(map(sys.getsizeof, entries[at].identity))
            self._memory.put(keys[at], chunk, size)
        return chunks

    def _fetch(self, texts: list[str], functions: bool) -> list[bytes]:
        options = {"conversation_has_function_tools": functions}

        def render(text: str) -> bytes:
            return pack(self._inner.render(message_json=text, render_options=options))

        if self._store is None or not texts:
            return list(map(render, texts))
        keys = [digest(self._salt, str(functions), text)[:16] for text in texts]
        stored = self._store.segments.get(keys)
        chunks = [chunk or render(text) for chunk, text in zip(stored, texts, strict=True)]
        fresh = [(k, chunk) for k, chunk, old in zip(keys, chunks, stored, strict=True) if not old]
        if fresh:
            self._store.segments.put(fresh)
        return chunks


class _Accelerated(HarmonyEncoding):  # type: ignore[misc]  # Harmony ships no types.
    _tokseam: _Messages | None = None

    def render_conversation(
        self, conversation: Conversation, config: RenderConversationConfig | None = None
    ) -> list[int]:
        ids = self._joined(conversation, config)
        return super().render_conversation(conversation, config) if ids is None else ids

    def render_conversation_for_completion(
        self,
        conversation: Conversation,
        next_turn_role: Role,
        config: RenderConversationConfig | None = None,
    ) -> list[int]:
        ids = self._joined(conversation, config)
        if ids is None:
            return list(
                super().render_conversation_for_completion(conversation, next_turn_role, config)
            )
        ids += super().render_conversation_for_completion(Conversation(), next_turn_role, config)
        return ids

    def render_conversation_for_training(
        self, conversation: Conversation, config: RenderConversationConfig | None = None
    ) -> list[int]:
        ids = self._joined(conversation, config)
        if not ids:
            return list(super().render_conversation_for_training(conversation, config))
        # Only the closing token differs, and the last message alone decides it.
        last = Conversation.model_construct(messages=conversation.messages[-1:])
        ids[-1] = super().render_conversation_for_training(last, config)[-1]
        return ids

    def _joined(self, conversation: Any, config: Any) -> list[int] | None:
        return None if self._tokseam is None else self._tokseam.join(conversation, config)


def accelerate(
    encoding: HarmonyEncoding, *, store: Location = None, engine: EngineName = "reference"
) -> HarmonyEncoding:
    options = Options.of(store, engine)
    if engine == "fast":
        _warn('engine="fast" does not serve Harmony, so openai-harmony will render new messages.')
    dropin: Any = object.__new__(_subclass(encoding.__class__))
    vars(dropin).update(vars(encoding), _tokseam=None)
    if is_disabled():
        return dropin
    if _joins_as_stock(encoding._inner):
        dropin._tokseam = _Messages(encoding._inner, options.store)
    else:
        _warn("This openai-harmony joins messages by rules that tokseam lacks. Nothing is reused.")
    return dropin


@cache
def _subclass(cls: type) -> type:
    """Our methods go just above the library's own, so that a subclass's still run first."""
    if issubclass(cls, _Accelerated):
        return cls
    bases = (_Accelerated,) if cls is HarmonyEncoding else (cls, _Accelerated)
    return type(cls.__name__, bases, {"__module__": cls.__module__, "__doc__": cls.__doc__})


def _entry(message: Message) -> _Entry:
    """Messages can be changed in place, so they are known by content. JSON is the slow way."""
    author, content = message.author, message.content
    if type(message) is Message and type(author) is harmony.Author:
        texts = [part.text for part in content if type(part) is harmony.TextContent]
        if len(texts) == len(content):
            header = author.role, author.name, message.recipient, message.content_type
            return _Entry(author.role, message.channel, (*header, message.channel, *texts), False)
    data = message.to_dict()
    offers = any(
        part["type"] == "developer_content"
        and (part.get("tools") or {}).get("functions", {}).get("tools")
        for part in data["content"]
    )
    return _Entry(data["role"], data.get("channel"), (json.dumps(data),), offers)


def _joins_as_stock(inner: Any) -> bool:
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
    stock, ours = HarmonyEncoding(inner), _Accelerated(inner)
    ours._tokseam = _Messages(inner, None)
    for messages in ([system, offer, *turns], [system, *turns, user], [*turns, thought, call]):
        chat = Conversation.from_messages(messages)
        prompts = [
            e.render_conversation_for_completion(chat, Role.ASSISTANT) for e in (stock, ours)
        ]
        samples = [e.render_conversation_for_training(chat) for e in (stock, ours)]
        if prompts[0] != prompts[1] or samples[0] != samples[1]:
            return False
    return True


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)
