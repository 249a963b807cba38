"""Parses a reply's text into content, reasoning and tool calls, as it arrives.

transformers' parser does the matching. It reports each *region* of the reply, which belongs to one
field of the response template, by three kinds of event: `region_open`, `region_chunk` and
`region_close`. This module turns those into the parts that a chat model passes on.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tokseam_langchain._messages import ToolSchemas
from tokseam_langchain._models.contract import Failure
from tokseam_langchain._models.reply_templates import CALLS, UNREADABLE

# The names that response templates give to the field for reasoning.
_REASONING = ("reasoning_content", "reasoning", "thinking")
# Calls in these notations fail to parse unless they are whole. A call in tags that was cut off
# does parse, and only lacks some arguments.
_SELF_CHECKING = ("json", "python-call-list")
_TAIL_CHUNKS = 16  # How many of a reply's last chunks are searched for the close of a call.


@dataclass(frozen=True)
class ParsedText:
    """A part of the answer, or of the reasoning."""

    text: str
    is_reasoning: bool = False


@dataclass(frozen=True)
class ParsedToolCall:
    """A whole tool call, which may be run."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class BrokenCall:
    """What the model began as a tool call, and why it must not be run."""

    name: str | None
    text: str
    error: str


Part = ParsedText | ParsedToolCall | BrokenCall


class ReplyReader:
    """Reads one reply. Its parts add up to the same, however the text is divided into chunks.

    Args:
        template: A loaded response template.
        prompt: The end of the prompt, which may have opened the reasoning or a call.
        markers: Special tokens, which are never content.
    """

    def __init__(
        self, template: Any, prompt: str, tools: ToolSchemas | None, markers: Sequence[str]
    ) -> None:
        # Not every version of transformers has a response parser, so it is imported only here.
        from tokseam_langchain._models.parser import LenientParser

        self._fields = template.fields
        self._tools = tools or []
        self._markers = markers
        self._marker = re.compile("|".join(map(re.escape, markers)))
        # With no tools, what looks like a call is only text, if a field takes unmarked text.
        if not tools and template.implicit:
            others = {name: field for name, field in self._fields.items() if name != CALLS}
            template = replace(template, fields=others)
        self._parser = LenientParser(template, prefix=prompt, tools=tools)

        self._chunks: list[str] = []  # The reply as it was written.
        self._held_space: dict[str, str] = {}  # By field, from when the field has had some text.
        self._open_field: str | None = None
        self._has_events = False
        for event in self._parser.initial_events:
            self._open_field = None if event["type"] == "region_close" else event["field"]

    def feed(self, text: str) -> list[Part]:
        """Reads the next chunk, and returns the parts that it completes."""
        self._chunks.append(text)
        return list(self._parts(self._events(text)))

    def finish(self, *, cut_short: bool) -> list[Part]:
        """Returns the remaining parts. `cut_short` says that a token limit ended the reply."""
        parts = [] if cut_short else self.feed(self._unsent_end())
        parts += self._parts(self._events(None))
        if not self._has_events and not cut_short:
            # A reply with none of the format's markers is still a reply.
            parts += self._text("content", "".join(self._chunks))
        return parts

    def _events(self, text: str | None) -> list[dict[str, Any]]:
        """Returns the parser's events for a chunk, or with None, for the end of the reply."""
        try:
            if text is not None:
                return list(self._parser.feed(text))
            _, events = self._parser.finalize()
            return list(events)
        except UNREADABLE as error:
            raise Failure(f"The reply does not follow the response template: {error}") from error

    def _unsent_end(self) -> str:
        """Returns the special token that would close the open call, or "" if none is needed.

        The token that ended the reply is seldom sent, and a template may close a call on it. We
        supply it only for a call that will fail to parse if it is not whole after all.
        """
        if self._open_field != CALLS:
            return ""
        field = self._fields[CALLS]
        if field.content not in _SELF_CHECKING or field.close_re is None:
            return ""
        tail = "".join(self._chunks[-_TAIL_CHUNKS:])
        if tail.endswith(tuple(self._markers)):  # It was sent.
            return ""
        for marker in self._markers:
            closed = tail + marker
            if any(match.end() == len(closed) for match in field.close_re.finditer(closed)):
                return marker
        return ""

    def _parts(self, events: list[dict[str, Any]]) -> Iterator[Part]:
        """Turns events into parts. Fields other than content, reasoning and calls are dropped."""
        for event in events:
            self._has_events = True
            name = event["field"]
            is_close = event["type"] == "region_close"
            self._open_field = None if is_close else name
            if name == CALLS:
                if is_close:
                    yield from self._calls(event)
            elif name == "content" or name in _REASONING:
                yield from self._text_parts(name, event)

    def _text_parts(self, name: str, event: Mapping[str, Any]) -> Iterator[ParsedText]:
        """Passes plain text on as it comes, and a field that must be parsed once it closes."""
        field = self._fields[name]
        is_plain = field.content == "text" and field.transform is None
        if event["type"] == "region_open":
            if self._held_space.get(name) == "":  # A second region must not run into the first.
                self._held_space[name] = "\n"
        elif event["type"] == "region_chunk":
            if is_plain:
                yield from self._text(name, event["text"])
        elif not is_plain:
            value = event["value"]
            yield from self._text(name, value if isinstance(value, str) else json.dumps(value))

    def _text(self, name: str, text: str) -> Iterator[ParsedText]:
        """Yields a field's text without markers, and without space at either end of the field.

        Such space is markup. So space at the end of a chunk is held until more text follows it.
        """
        text = self._marker.sub("", text)
        if name not in self._held_space:
            text = text.lstrip()
        shown = text.rstrip()
        if shown:
            held = self._held_space.get(name, "")
            yield ParsedText(held + shown, is_reasoning=name in _REASONING)
            self._held_space[name] = text[len(shown) :]
        elif text:
            self._held_space[name] += text

    def _calls(self, event: Mapping[str, Any]) -> Iterator[ParsedToolCall | BrokenCall]:
        """Yields the calls of a region that has closed, which in some formats holds several."""
        name, text = event["name"], event["text"]
        if event["is_unclosed"] and self._fields[CALLS].content not in _SELF_CHECKING:
            yield BrokenCall(name, text, "The reply ended inside this call.")
            return
        if "error" in event:
            error = event["error"].__cause__ or event["error"]
            yield BrokenCall(name, text, f"The call cannot be read: {error}")
            return

        value = event["value"]
        calls = value if isinstance(value, list) else [value]
        for call in calls:
            function: Any = call.get("function", call) if isinstance(call, dict) else None
            match function:
                case {"name": str(name)} if isinstance(function.get("arguments", {}), dict):
                    arguments = self._with_literals_read(name, function.get("arguments", {}))
                    yield ParsedToolCall(name, arguments)
                case _:
                    yield BrokenCall(name, text, "A call needs a name and named arguments.")

    def _with_literals_read(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Parses each argument that came as text though its schema asks for a list or an object.

        Some templates teach the model Python's notation, as in `['a']`, which is not JSON.
        """
        for key, schema in self._parameters_of(name).items():
            is_nested = isinstance(schema, dict) and schema.get("type") in ("array", "object")
            text = arguments.get(key)
            if is_nested and isinstance(text, str):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    # The round trip leaves only what JSON can hold.
                    value = json.loads(json.dumps(ast.literal_eval(text)))
                    if isinstance(value, list | dict):
                        arguments[key] = value
        return arguments

    def _parameters_of(self, name: str) -> dict[str, Any]:
        """Returns the schema of each of a tool's parameters, and none if there is no such tool."""
        for tool in self._tools:
            function = tool["function"]
            if function["name"] == name:
                parameters = function.get("parameters") or {}
                return parameters.get("properties") or {}
        return {}
