"""Finds the texts that a template leaves out because of where they stand in a conversation.

Mistral Nemo's template writes the system prompt only if the last message is the user's. No fixed
probe finds every such rule, and a search of the prompt is misled by texts that repeat or are
escaped. So the conversation is rendered once more, with a short marker in place of each text, and
a marker that does not come out is a text that the template left out.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from tokseam._messages import Json, other_fields
from tokseam._messages.form import SYSTEM_ROLES

# The kinds of things that can be lost, as the warnings name them.
CALLS = "tool calls"
RESULTS = "tools' results"
TEXT_BESIDE_CALLS = "text beside a tool call"
OTHER_ROLES = "messages in a role that it does not know"
OTHER_FIELDS = "text in a message's extra fields"
_KINDS_BY_ROLE = {
    **dict.fromkeys(SYSTEM_ROLES, "a system prompt"),
    "user": "a user's message",
    "assistant": "an assistant's message",
    "tool": RESULTS,
}
# A marker is only letters and digits, so that no escaping or trimming changes it.
_MARKER = re.compile(r"Zq[0-9]+x[0-9]+probe")


class ChatWithMarkers:
    """A copy of messages that were read, with a marker for each text and each call's arguments.

    Args:
        kinds: For each marker, the kind of thing that it stands for.
        fields: What `count_fields` gives for the messages, before any are merged.
    """

    def __init__(self, messages: list[Json], kinds: dict[str, str], fields: Counter[str]) -> None:
        self.messages = messages
        self.kinds = kinds
        self.fields = fields

    def kinds_missing_from(self, rendered: str) -> list[str]:
        """Names each kind of thing of which the rendered copy lacks one or more."""
        found = _MARKER.findall(rendered)
        if found == list(self.kinds):  # This is the usual case, and needs no hashing.
            return []
        shown = set(found)
        missing = (kind for marker, kind in self.kinds.items() if marker not in shown)
        return list(dict.fromkeys(missing))

    def loses_a_field(
        self, rendered: str, template: str, render: Callable[[list[Json]], str]
    ) -> bool:
        """Tells whether a field with text that the reader does not know goes unused.

        A template may test such a field's value without printing it, so a marker would not do.
        Instead the copy is rendered again without the field. Fields that the template never names
        are taken out together, so that many of them cost only one render.
        """
        if not self.fields:
            return False
        if self.fields - count_fields(self.messages):  # Merging two messages dropped one.
            return True
        words = set(re.findall(r"[\w-]+", template))
        unnamed = self.fields.keys() - words
        named = self.fields.keys() & words
        groups = [unnamed, *({key} for key in named)]
        for keys in filter(None, groups):
            without = [
                {key: value for key, value in message.items() if key not in keys}
                for message in self.messages
            ]
            with suppress(Exception):  # A template that fails without a field does read it.
                if render(without) == rendered:
                    return True
        return False


class Marking:
    """Puts markers in the place of texts. It numbers them on from a copy of the earlier `kinds`."""

    def __init__(self, kinds: dict[str, str]) -> None:
        self.kinds = kinds.copy()

    def marked(self, message: Json) -> Json:
        """Returns a copy of one message. Its media and other fields stay as they are."""
        marked = dict(message)
        content = message["content"]
        kind = _KINDS_BY_ROLE.get(message["role"], OTHER_ROLES)
        if "tool_calls" in message:
            kind = TEXT_BESIDE_CALLS
            marked["tool_calls"] = list(map(self._marked_call, message["tool_calls"]))
        if isinstance(content, str):
            marked["content"] = self._marker(content, kind)
        else:
            marked["content"] = [self._marked_part(part, kind) for part in content]
        if message.get("reasoning_content"):
            marked["reasoning_content"] = "."  # Models expect earlier reasoning to be left out.
        return marked

    def _marked_part(self, part: Json, kind: str) -> Json:
        if part["type"] != "text":
            return part
        return {**part, "text": self._marker(part["text"], kind)}

    def _marked_call(self, call: Json) -> Json:
        arguments = {"a": self._marker("arguments", CALLS)}
        return {**call, "function": {**call["function"], "arguments": arguments}}

    def _marker(self, text: str, kind: str) -> str:
        """Returns a new marker for the text. Blank text stays, as templates test for that."""
        if not text or text.isspace():
            return text
        # The hash lets the renderer tell conversations apart, so that it can resume each one.
        marker = f"Zq{len(self.kinds)}x{hash(text) % 2**32}probe"
        self.kinds[marker] = kind
        return marker


def count_fields(chat: list[Json]) -> Counter[str]:
    """Counts the messages that have each field with text which only a template could read."""
    return Counter(key for message in chat for key in other_fields(message))
