"""Sorts the blocks of a message's content, whichever provider or framework wrote them.

A block of a known type gives up the fields that its type defines, and any text that is left in it
is kept as JSON. So is the whole of any other block.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tokseam._messages.calls import CALL_BLOCKS, ToolCall, call_in, calls_in_json, is_whole_call
from tokseam._messages.form import (
    Json,
    MessageProblem,
    as_json,
    as_list,
    encodable,
    fields_of,
    plain_key,
    text_part,
)
from tokseam._messages.leftovers import take, unread
from tokseam._messages.media import CAPTIONS, MEDIA, claims_text, read_media
from tokseam._messages.opaque import OpaqueFilter
from tokseam._messages.reasoning import REASONING_BLOCKS, reasoning_in

# The keys under which each type of block may hold its text.
_TEXTS = {
    **dict.fromkeys(("text", "input_text", "output_text"), ("text", "value", "content")),
    "refusal": ("refusal", "text"),
}
# Gemini's and Bedrock's blocks have no type. Their one key that holds anything says what they are.
_KEYED = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_call"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data"), "media"),
    "reasoningContent": "reasoning",
    "cachePoint": "cache",
    **{kind: kind for kind in (*MEDIA, *REASONING_BLOCKS, *CALL_BLOCKS, "tool_result")},
}
# The settings that may stand beside that key, in `plain_key`'s form.
_SETTINGS = frozenset({"thoughtsignature", "cachecontrol", "mediaresolution", "videometadata"})
# So may these. An earlier release did not know them, and so saw no medium in a block with one.
_METADATA = frozenset({"mediaprocessing", "partmetadata"})
# These are metadata only beside a medium. A tool's own JSON may use the same keys for text.
_MEDIA_METADATA = frozenset(
    f"{kind}metadata" for kind in ("audio", "image", "document", "spreadsheet")
)
_RESULT_IDS = ("tool_use_id", "toolUseId", "tool_call_id", "id")


@dataclass
class Blocks:
    """Collects the blocks of one message by their kind.

    Only an assistant's message has reasoning and calls. In any other, such blocks become text.
    """

    is_assistant: bool = False
    text_only: bool = False  # Whether media are refused.
    parts: list[Json] = field(default_factory=list)  # Text, and the placeholders of media.
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)  # Each is a message in the "tool" role.

    def add_all(self, content: Iterable[object]) -> None:
        """Adds a message's list of content. An error names the index of the block at fault."""
        for index, given in enumerate(content):
            try:
                if isinstance(given, str):
                    self.add(given)
                else:
                    self.add(fields_of(given, "A part of {}"))
            except MessageProblem as error:
                raise MessageProblem(error.problem, f".content[{index}]") from None

    def add(self, block: Any) -> None:
        """Adds one block of any shape. What is not understood is added as its JSON."""
        if callable(getattr(block, "model_dump", None)):
            with self.taking_media():
                self.add(block.model_dump())
        elif isinstance(block, str):
            self.parts.append(text_part(block))
        elif not isinstance(block, Mapping):
            self.add_json(block)
        else:
            kind = block.get("type", block.get("block_type"))  # The second is LlamaIndex's.
            if kind is None:
                self._add_keyed(block)
            elif not isinstance(kind, str):
                self.add_json(block)
            else:
                is_known = self._add_known(kind, dict(block))
                if not is_known:
                    self.add_json(block)

    @contextmanager
    def taking_media(self, *, when: bool = True) -> Iterator[None]:
        """Gives media a placeholder, even under `text_only`.

        It is for the shapes in which a released version saw no medium, and so refused none. A
        program that ran then must not start to raise.
        """
        text_only = self.text_only
        self.text_only = text_only and not when
        try:
            yield
        finally:
            self.text_only = text_only

    def add_leniently(self, content: Iterable[object]) -> None:
        """Adds blocks that a released version skipped, and refuses none of them."""
        start = len(self.parts)
        with self.taking_media():
            for block in content:
                self.add(block)
        for part in self.parts[start:]:
            if part["type"] == "text":
                part["text"] = encodable(part["text"])

    def add_json(self, value: object, *, is_free_form: bool = False) -> None:
        """Adds a value as its JSON, and a placeholder for each medium whose data was in it."""
        opaque = OpaqueFilter()
        self.add(encodable(as_json(opaque.readable(value, is_free_form=is_free_form))))
        self.parts += ({"type": "file"} for _ in range(opaque.media))

    def add_unread(self, rest: Mapping[str, Any]) -> None:
        """Adds as JSON those of a block's remaining fields that hold text."""
        left = unread(rest)
        if left:
            self.add_json(left)

    def _add_keyed(self, block: Mapping[str, Any]) -> None:
        """Adds a block that has no type, such as Gemini's `{"functionCall": {...}}`."""
        held = {
            key: value
            for key, value in block.items()
            if value is not None and plain_key(key) not in _SETTINGS
        }
        is_thought = False
        if isinstance(held.get("thought"), bool):  # This is how Gemini flags reasoning.
            is_thought = held.pop("thought")
        metadata_keys = _METADATA
        if any(_KEYED.get(key) in MEDIA for key in held):
            metadata_keys = _METADATA | _MEDIA_METADATA
        metadata = [held.pop(key) for key in list(held) if plain_key(key) in metadata_keys]

        if len(held) == 1:
            ((key, value),) = held.items()
            if key == "text" and isinstance(value, str):
                self._add_known("reasoning" if is_thought else "text", held)
                return
            if key in _KEYED and isinstance(value, Mapping):
                with self.taking_media(when=bool(metadata)):
                    is_known = self._add_known(_KEYED[key], dict(value))
                if is_known:
                    return
        if held:
            self.add_json(held)

    def _add_known(self, kind: str, rest: Json) -> bool:
        """Adds a block by its type, or returns False if the type or its shape is unknown.

        Each branch takes what it reads out of `rest`, so that the last step sees what none did.
        """
        may_be_call = kind in CALL_BLOCKS and self.is_assistant
        if kind in _TEXTS and any(isinstance(rest.get(key), str) for key in _TEXTS[kind]):
            keys: tuple[str, ...] = _TEXTS[kind]
            if kind != "refusal":
                keys = (*CAPTIONS, *keys)
            for key in keys:
                if isinstance(rest.get(key), str):
                    self.add(rest.pop(key))
        elif kind in MEDIA:
            with self.taking_media(when=claims_text(kind, rest)):
                self._add_medium(kind, _take_all(rest))
        elif kind in REASONING_BLOCKS:
            self._add_thought(reasoning_in(_take_all(rest)))
        elif may_be_call and is_whole_call(rest):
            self.calls.append(call_in({**_take_all(rest), "type": kind}))
        elif may_be_call and calls_in_json(rest.get("value")):
            self.calls += map(call_in, calls_in_json(rest.pop("value")))
        elif kind == "tool_result":
            self.results.append(self._result_in(_take_all(rest)))
        elif kind == "non_standard" and "value" in rest:  # LangChain wraps unknown blocks so.
            self.add(rest.pop("value"))
        elif kind == "cache":
            rest.pop("ttl", None)
        else:
            return False
        self.add_unread(rest)
        return True

    def _add_thought(self, thought: str) -> None:
        if self.is_assistant:
            self.thoughts.append(thought)
        else:
            self.add(thought)

    def _add_medium(self, kind: str, block: Json) -> None:
        """Adds the text in and beside a medium, and a placeholder unless it is all text."""
        content, placeholder = read_media(kind, block)
        for each in content:
            self.add(each)
        if placeholder is None:
            return
        if self.text_only:
            raise MessageProblem(
                f"{{}} has a part of type {placeholder!r}, which is not text. Only text can be "
                "tokenized here: the ids of media come from a model's processor."
            )
        self.parts.append({"type": placeholder})

    def _result_in(self, rest: Json) -> Json:
        """Turns the block of a tool's result into a message in the "tool" role."""
        ids = [rest.pop(key) for key in _RESULT_IDS if rest.get(key) is not None]
        name = rest.pop("name", None)
        inner = Blocks(text_only=self.text_only)
        for each in as_list(_unwrapped(rest.pop("content", None))):
            inner.add(each)
        # Gemini's `response` is the tool's own JSON, in which a key such as "type" means nothing.
        response = _unwrapped(take(rest, "response"))
        if response is not None:
            inner.add_json(response, is_free_form=True)
        for each in as_list(rest.pop("parts", None)):
            inner.add(each)
        if inner.parts or inner.results:
            inner.add_unread(rest)
        else:
            others = _without_labels(rest)
            if others:
                inner.add_json(others, is_free_form=True)
        # A result inside a result answers no call of this conversation, so it is only text.
        for nested in inner.results:
            inner.parts += [text_part(as_json(each)) for each in as_list(nested.get("name"))]
            inner.parts += nested["content"]

        result: Json = {"role": "tool", "content": inner.parts}
        if ids:
            result["tool_call_id"] = ids[0]
        if name is not None:
            result["name"] = name
        return result


def _take_all(rest: Json) -> Json:
    """Hands a whole block to a reader that itself keeps the text that it does not know."""
    block = dict(rest)
    rest.clear()
    return block


def _unwrapped(result: object) -> object:
    """Unwraps `{"output": x}` or `{"result": x}`, as Gemini takes only an object for a result."""
    if isinstance(result, Mapping) and len(result) == 1:
        ((key, value),) = result.items()
        if key in ("output", "result"):
            return value
    return result


def _without_labels(result: Json) -> Json:
    """Returns what a result with no content says in other fields, be it only a number."""
    numbers = {key: value for key, value in result.items() if type(value) in (int, float)}
    numbers.pop("index", None)
    return {**unread(result), **numbers}
