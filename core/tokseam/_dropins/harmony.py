"""Harmony's rendering methods, answered from the ids of messages that were rendered before.

The rules for joining messages restate openai-harmony's, so they are tried against it first.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from tokseam._dropins.attachments import Attachment, built_or_none, counted
from tokseam._engine.registry import EngineLease
from tokseam._hooks import harmony as hooks
from tokseam._hooks.stock import Method, stock_of, warn

if TYPE_CHECKING:
    from tokseam._dropins.harmony_messages import MessageIds


class AttachedHarmony(Attachment):
    """One encoding, with the ids of its messages. With none, it only counts."""

    def __init__(self, encoding: object, lease: EngineLease) -> None:
        super().__init__(encoding, lease)
        self.core = hooks.core_of(encoding)
        self.messages: MessageIds | None = None
        if lease.options.engine == "fast":
            warn(
                'engine="fast" does not serve Harmony, so openai-harmony will render new messages.'
            )
        if not lease.is_disabled:
            self.messages = built_or_none(self._bind)

    @property
    def reuses(self) -> bool:
        return self.messages is not None

    def stop_reuse(self) -> None:
        messages, self.messages = self.messages, None
        if messages is not None:
            messages.forget()

    def is_current(self, owner: object) -> bool:
        return self.core is hooks.core_of(owner)

    def answer(self, stock: Callable[[], list[int]], joined: Callable[["MessageIds"], Any]) -> Any:
        """Returns the ids that `joined` makes of the known messages, or else Harmony's own."""
        messages, verifier = self.messages, self.lease.verifier
        ids = None if messages is None else joined(messages)
        if not ids:
            return counted(self.lease.counters, None, stock)
        if not verifier.is_due():
            return ids
        expected = stock()
        verifier.check(ids, expected, self, f"The {len(expected):,} ids of a Harmony conversation")
        return expected

    def _bind(self) -> "MessageIds | None":
        from tokseam._dropins.harmony_messages import MessageIds

        if self.core is not None and _joins_as_stock(self.core):
            return MessageIds(self.core, self.lease)
        warn("This openai-harmony joins messages by rules that tokseam lacks. Nothing is reused.")
        return None


def render_conversation(stock: Method) -> Method:
    @wraps(stock)
    def render(self: Any, conversation: Any, config: Any = None) -> Any:
        whole, attached = partial(stock, self, conversation, config), AttachedHarmony.of(self)
        return (
            attached.answer(whole, lambda m: m.join(conversation, config)) if attached else whole()
        )

    return render


def render_for_completion(stock: Method) -> Method:
    @wraps(stock)
    def render(self: Any, conversation: Any, next_turn_role: Any, config: Any = None) -> Any:
        whole, attached = (
            partial(stock, self, conversation, next_turn_role, config),
            AttachedHarmony.of(self),
        )
        joined = partial(_for_completion, stock, self, conversation, next_turn_role, config)
        return attached.answer(whole, joined) if attached else whole()

    return render


def render_for_training(stock: Method) -> Method:
    @wraps(stock)
    def render(self: Any, conversation: Any, config: Any = None) -> Any:
        whole, attached = partial(stock, self, conversation, config), AttachedHarmony.of(self)
        joined = partial(_for_training, stock, self, conversation, config)
        return attached.answer(whole, joined) if attached else whole()

    return render


# Each method's replacement, and the parameters that it is written for.
METHODS = {
    "render_conversation": (render_conversation, "conversation config"),
    "render_conversation_for_completion": (
        render_for_completion,
        "conversation next_turn_role config",
    ),
    "render_conversation_for_training": (render_for_training, "conversation config"),
}


def _for_completion(
    stock: Method, encoding: Any, conversation: Any, role: Any, config: Any, messages: "MessageIds"
) -> list[int] | None:
    ids = messages.join(conversation, config)
    if ids:
        ids += stock(encoding, type(conversation)(), role, config)
    return ids


def _for_training(
    stock: Method, encoding: Any, conversation: Any, config: Any, messages: "MessageIds"
) -> list[int] | None:
    ids = messages.join(conversation, config)
    if ids:  # Only the closing token differs, and the last message alone decides it.
        last = type(conversation).model_construct(messages=conversation.messages[-1:])
        ids[-1] = stock(encoding, last, config)[-1]
    return ids


def _joins_as_stock(core: hooks.HarmonyCore) -> bool:
    from tokseam._dropins.harmony_messages import MessageIds, trial_conversations

    harmony = sys.modules[hooks.MODULE]
    encoding, role = harmony.HarmonyEncoding(core), harmony.Role.ASSISTANT
    complete = stock_of(harmony.HarmonyEncoding.render_conversation_for_completion)
    train = stock_of(harmony.HarmonyEncoding.render_conversation_for_training)
    messages = MessageIds(core, None)
    return all(
        _for_completion(complete, encoding, chat, role, None, messages)
        == complete(encoding, chat, role)
        and _for_training(train, encoding, chat, None, messages) == train(encoding, chat)
        for chat in trial_conversations()
    )
