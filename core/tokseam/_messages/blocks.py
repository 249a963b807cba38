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
# What may stand beside that key, as `plain_key` spells it.
_MARKS = frozenset({"thoughtsignature", "cachecontrol", "mediaresolution", "videometadata"})
_PART_MARKS = frozenset({"mediaprocessing", "partmetadata"})
# These are marks only beside a medium. A tool's own JSON may use the same keys for text.
_MEDIA_MARKS = frozenset(
    f"{kind}metadata" for kind in ("audio", "image", "document", "spreadsheet")
)
_RESULT_IDS = ("tool_use_id", "toolUseId", "tool_call_id", "id")


@dataclass
class Blocks:
    """The blocks of one message. Reasoning and calls are text, unless an assistant's."""

    is_assistant: bool = False
    text_only: bool = False  # Whether media are refused.
    parts: list[Json] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)

    def add_all(self, content: list[Any] | tuple[Any, ...]) -> None:
        for at, given in enumerate(content):
            try:
                self.add(given if isinstance(given, str) else fields_of(given, "A part of {}"))
            except MessageProblem as fault:
                raise MessageProblem(fault.problem, f".content[{at}]") from None

    def add(self, block: Any) -> None:
        if callable(getattr(block, "model_dump", None)):
            with self.taking_media():
                self.add(block.model_dump())
        elif isinstance(block, str):
            self.parts.append(text_part(block))
        elif not isinstance(block, Mapping):
            self.add_json(block)
        elif (kind := block.get("type", block.get("block_type"))) is None:
            self._add_keyed(block)
        elif not (isinstance(kind, str) and self._add_known(kind, dict(block))):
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

    def add_leniently(self, content: Iterable[Any]) -> None:
        """Adds blocks that a released version skipped, and refuses none of them."""
        start = len(self.parts)
        with self.taking_media():
            for block in content:
                self.add(block)
        for part in self.parts[start:]:
            if part["type"] == "text":
                part["text"] = encodable(part["text"])

    def add_json(self, value: Any, *, is_free_form: bool = False) -> None:
        """Adds a value as its JSON, and a placeholder for each medium whose data was in it."""
        opaque = OpaqueFilter()
        self.add(encodable(as_json(opaque.readable(value, is_free_form=is_free_form))))
        self.parts += ({"type": "file"} for _ in range(opaque.media))

    def add_unread(self, rest: Mapping[str, Any]) -> None:
        if left := unread(rest):
            self.add_json(left)

    def _add_keyed(self, block: Mapping[str, Any]) -> None:
        held = {
            key: value
            for key, value in block.items()
            if value is not None and plain_key(key) not in _MARKS
        }
        is_thought = held.pop("thought") if isinstance(held.get("thought"), bool) else False
        has_medium = any(_KEYED.get(key) in MEDIA for key in held)
        marks = _PART_MARKS | _MEDIA_MARKS if has_medium else _PART_MARKS
        marked = [held.pop(key) for key in list(held) if plain_key(key) in marks]
        if len(held) == 1:
            ((key, value),) = held.items()
            if key == "text" and isinstance(value, str):
                self._add_known("reasoning" if is_thought else "text", held)
                return
            is_known = key in _KEYED and isinstance(value, Mapping)
            with self.taking_media(when=bool(marked)):
                if is_known and self._add_known(_KEYED[key], dict(value)):
                    return
        if held:
            self.add_json(held)

    def _add_known(self, kind: str, rest: Json) -> bool:
        """Returns False for a block of an unknown type, or of a known type in an unknown shape.

        Each branch takes what it reads out of `rest`, so that the last step sees what none did.
        """
        if kind in _TEXTS and any(isinstance(rest.get(key), str) for key in _TEXTS[kind]):
            keys = _TEXTS[kind] if kind == "refusal" else (*CAPTIONS, *_TEXTS[kind])
            for key in keys:
                if isinstance(rest.get(key), str):
                    self.add(rest.pop(key))
        elif kind in MEDIA:
            with self.taking_media(when=claims_text(kind, rest)):
                self._add_medium(kind, _take_all(rest))
        elif kind in REASONING_BLOCKS:
            self._add_thought(reasoning_in(_take_all(rest)))
        elif kind in CALL_BLOCKS and self.is_assistant and is_whole_call(rest):
            self.calls.append(call_in({**_take_all(rest), "type": kind}))
        elif kind in CALL_BLOCKS and self.is_assistant and calls_in_json(rest.get("value")):
            self.calls += map(call_in, calls_in_json(rest.pop("value")))
        elif kind == "tool_result":
            self.results.append(self._result_in(_take_all(rest)))
        elif kind == "non_standard" and "value" in rest:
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
        elif others := _without_labels(rest):
            inner.add_json(others, is_free_form=True)
        for nested in inner.results:
            inner.parts += [*map(text_part, map(as_json, as_list(nested.get("name"))))]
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


def _unwrapped(result: Any) -> Any:
    """Gemini takes only an object, so its users put any other result under one of two keys."""
    if isinstance(result, Mapping) and len(result) == 1 and result.keys() <= {"output", "result"}:
        return next(iter(result.values()))
    return result


def _without_labels(result: Json) -> Json:
    """Returns what a result with no content says in other fields, be it only a number."""
    numbers = {key: value for key, value in result.items() if type(value) in (int, float)}
    numbers.pop("index", None)
    return {**unread(result), **numbers}
