"""Replaces Harmony's rendering methods by ones that join the ids of messages rendered before.

Harmony, the chat format of gpt-oss, turns messages straight into ids, so no engine takes part. The
rules for joining messages restate openai-harmony's own. So they are tried against the installed
version whenever an encoding is attached.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from tokseam._dropins.attachments import Attachment, MethodReplacement, built_or_none, counted
from tokseam._engine.registry import EngineLease
from tokseam._hooks import harmony as hooks
from tokseam._hooks.stock import Method, stock_of, warn

if TYPE_CHECKING:
    from tokseam._dropins.harmony_messages import MessageIds


# Makes a conversation's ids from the known messages. It gives None where Harmony must answer.
_Join = Callable[["MessageIds"], list[int] | None]


class AttachedHarmony(Attachment):
    """Keeps the ids of one encoding's messages. Without them, calls go to Harmony and are counted.

    It is also the `Reuser` that the verifier stops after a mismatch.
    """

    def __init__(self, encoding: object, lease: EngineLease) -> None:
        super().__init__(encoding, lease)
        self._core = hooks.core_of(encoding)
        self._messages: MessageIds | None = None
        if lease.options.engine == "fast":
            warn(
                'engine="fast" does not serve Harmony, so openai-harmony will render new messages.'
            )
        if not lease.is_disabled:
            self._messages = built_or_none(self._bind)

    @property
    def reuses(self) -> bool:
        return self._messages is not None

    def stop_reuse(self) -> None:
        messages, self._messages = self._messages, None
        if messages is not None:
            messages.forget()

    def is_current(self, owner: object) -> bool:
        return self._core is hooks.core_of(owner)

    def answer(self, call_stock: Callable[[], list[int]], join: _Join) -> list[int]:
        """Returns the ids that `join` makes of the known messages, or else Harmony's own."""
        messages = self._messages  # It is read once, as another thread may stop reuse.
        ids = None if messages is None else join(messages)
        if not ids:
            # Only `join` measures a conversation, so this counts as a call with no text.
            return counted(self.lease.counters, None, call_stock)
        verifier = self.lease.verifier
        if not verifier.is_due():
            return ids
        expected = call_stock()
        verifier.check(ids, expected, self, f"The {len(expected):,} ids of a Harmony conversation")
        return expected

    def _bind(self) -> "MessageIds | None":
        from tokseam._dropins.harmony_messages import MessageIds

        if self._core is not None and _joins_as_stock(self._core):
            return MessageIds(self._core, self.lease)
        warn("This openai-harmony joins messages by rules that tokseam lacks. Nothing is reused.")
        return None


def render_conversation(stock: Method) -> Method:
    """Returns the replacement for `render_conversation`."""

    @wraps(stock)
    def render(self: object, conversation: Any, config: object = None) -> Any:
        call_stock = partial(stock, self, conversation, config)
        attached = AttachedHarmony.of(self)
        if attached is None:
            return call_stock()
        return attached.answer(call_stock, lambda messages: messages.join(conversation, config))

    return render


def render_for_completion(stock: Method) -> Method:
    """Returns the replacement for `render_conversation_for_completion`."""

    @wraps(stock)
    def render(
        self: object, conversation: Any, next_turn_role: object, config: object = None
    ) -> Any:
        call_stock = partial(stock, self, conversation, next_turn_role, config)
        attached = AttachedHarmony.of(self)
        if attached is None:
            return call_stock()
        join = partial(_join_for_completion, stock, self, conversation, next_turn_role, config)
        return attached.answer(call_stock, join)

    return render


def render_for_training(stock: Method) -> Method:
    """Returns the replacement for `render_conversation_for_training`."""

    @wraps(stock)
    def render(self: object, conversation: Any, config: object = None) -> Any:
        call_stock = partial(stock, self, conversation, config)
        attached = AttachedHarmony.of(self)
        if attached is None:
            return call_stock()
        join = partial(_join_for_training, stock, self, conversation, config)
        return attached.answer(call_stock, join)

    return render


METHODS = {
    "render_conversation": MethodReplacement(render_conversation, "conversation config"),
    "render_conversation_for_completion": MethodReplacement(
        render_for_completion, "conversation next_turn_role config"
    ),
    "render_conversation_for_training": MethodReplacement(
        render_for_training, "conversation config"
    ),
}


def _join_for_completion(
    stock: Method,
    encoding: object,
    conversation: Any,
    role: object,
    config: object,
    messages: "MessageIds",
) -> list[int] | None:
    """Joins the messages, and adds the next turn's opening, which is all that an empty chat has."""
    ids = messages.join(conversation, config)
    if ids:
        empty = type(conversation)()
        ids += stock(encoding, empty, role, config)
    return ids


def _join_for_training(
    stock: Method, encoding: object, conversation: Any, config: object, messages: "MessageIds"
) -> list[int] | None:
    """Joins the messages. Only the closing token differs, and the last message alone decides it."""
    ids = messages.join(conversation, config)
    if ids:
        last = type(conversation).model_construct(messages=conversation.messages[-1:])
        ids[-1] = stock(encoding, last, config)[-1]
    return ids


def _joins_as_stock(core: hooks.HarmonyCore) -> bool:
    """Tells whether our rules give this Harmony's own ids for each of the trial conversations."""
    from tokseam._dropins.harmony_messages import MessageIds, trial_conversations

    harmony = sys.modules[hooks.MODULE]
    encoding = harmony.HarmonyEncoding(core)
    role = harmony.Role.ASSISTANT
    complete = stock_of(harmony.HarmonyEncoding.render_conversation_for_completion)
    train = stock_of(harmony.HarmonyEncoding.render_conversation_for_training)
    messages = MessageIds(core, None)
    for chat in trial_conversations():
        for_completion = _join_for_completion(complete, encoding, chat, role, None, messages)
        if for_completion != complete(encoding, chat, role):
            return False
        if _join_for_training(train, encoding, chat, None, messages) != train(encoding, chat):
            return False
    return True
