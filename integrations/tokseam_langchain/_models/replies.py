"""A reply's text to content, reasoning and tool calls, as it arrives."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tokseam_langchain._models.contract import Failure
from tokseam_langchain._models.reply_templates import CALLS, UNREADABLE

_REASONING = ("reasoning_content", "reasoning", "thinking")
# These fail to parse unless they are whole. Tags that were cut off parse, less some arguments.
_SELF_CHECKING = ("json", "python-call-list")


@dataclass(frozen=True)
class ParsedText:
    text: str
    is_reasoning: bool = False


@dataclass(frozen=True)
class ParsedToolCall:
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
    """Reads one reply. What it yields adds up to the same, however the text is cut into pieces.

    Args:
        template: A loaded response template.
        prompt: The end of the prompt, which may have opened the reasoning or a call.
        markers: Special tokens, which are never content.
    """

    def __init__(
        self, template: Any, prompt: str, tools: Sequence[Any] | None, markers: Sequence[str]
    ) -> None:
        fields = template.fields
        if not tools and template.implicit:  # Then what looks like a call is only text.
            template = replace(template, fields={k: v for k, v in fields.items() if k != CALLS})
        self._fields, self._markers, self._tools = fields, markers, tools or ()
        self._marker = re.compile("|".join(map(re.escape, markers)))
        from tokseam_langchain._models.parser import LenientParser  # Not every version has one.

        self._parser = LenientParser(template, prefix=prompt, tools=tools)
        self._raw: list[str] = []
        self._spaces: dict[str, str] = {}  # For each field that has begun, its space held back.
        self._open: str | None = None
        self._is_understood = False
        for event in self._parser.initial_events:
            self._open = None if event["type"] == "region_close" else event["field"]

    def feed(self, text: str) -> list[Part]:
        self._raw.append(text)
        return list(self._parts(self._events(text)))

    def finish(self, *, cut_short: bool) -> list[Part]:
        parts = [] if cut_short else self.feed(self._unsent_end())
        parts += self._parts(self._events(None))
        if not self._is_understood and not cut_short:
            # A reply with none of the format's markers is still a reply.
            parts += self._text("content", "".join(self._raw))
        return parts

    def _events(self, text: str | None) -> list[dict[str, Any]]:
        try:
            return list(self._parser.finalize()[1] if text is None else self._parser.feed(text))
        except UNREADABLE as error:
            raise Failure(f"The reply does not follow the response template: {error}") from error

    def _unsent_end(self) -> str:
        """The token that ended the reply is seldom sent, and a template may close a call on it."""
        is_open = self._open == CALLS and self._fields[CALLS].content in _SELF_CHECKING
        close = self._fields[CALLS].close_re if is_open else None
        tail = "".join(self._raw[-16:])
        if close is not None:
            for marker in self._markers:
                ends = [match.end() for match in close.finditer(tail + marker)]
                if len(tail) + len(marker) in ends and not tail.endswith(tuple(self._markers)):
                    return marker
        return ""

    def _parts(self, events: list[dict[str, Any]]) -> Iterator[Part]:
        for event in events:
            self._is_understood = True
            kind, name = event["type"], event["field"]
            self._open = None if kind == "region_close" else name
            field = self._fields[name]
            is_plain = field.content == "text" and field.transform is None
            if name == CALLS:
                if kind == "region_close":
                    yield from self._calls(event)
            elif name != "content" and name not in _REASONING:
                continue
            elif kind == "region_open":
                if self._spaces.get(name) == "":  # A second stretch must not run into the first.
                    self._spaces[name] = "\n"
            elif kind == "region_chunk":
                if is_plain:
                    yield from self._text(name, event["text"])
            elif not is_plain:
                value = event["value"]
                yield from self._text(name, value if isinstance(value, str) else json.dumps(value))

    def _text(self, name: str, text: str) -> Iterator[ParsedText]:
        """Space at either end is markup, so it waits until something follows it."""
        text = self._marker.sub("", text)
        if name not in self._spaces:
            text = text.lstrip()
        if shown := text.rstrip():
            yield ParsedText(self._spaces.get(name, "") + shown, name in _REASONING)
            self._spaces[name] = text[len(shown) :]
        elif text:
            self._spaces[name] += text

    def _calls(self, event: Mapping[str, Any]) -> Iterator[ParsedToolCall | BrokenCall]:
        name, text = event["name"], event["text"]
        if event["is_unclosed"] and self._fields[CALLS].content not in _SELF_CHECKING:
            yield BrokenCall(name, text, "The reply ended inside this call.")
        elif "error" in event:
            error = event["error"].__cause__ or event["error"]
            yield BrokenCall(name, text, f"The call cannot be read: {error}")
        else:
            value = event["value"]
            for call in value if isinstance(value, list) else [value]:
                function: Any = call.get("function", call) if isinstance(call, dict) else None
                match function:
                    case {"name": str(name)} if isinstance(function.get("arguments", {}), dict):
                        yield ParsedToolCall(name, self._typed(name, function.get("arguments", {})))
                    case _:
                        yield BrokenCall(name, text, "A call needs a name and named arguments.")

    def _typed(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Some templates teach Python's spelling of lists and objects, which JSON cannot read."""
        functions = (tool["function"] for tool in self._tools)
        schema = next((f.get("parameters") or {} for f in functions if f["name"] == name), {})
        for key, property_ in (schema.get("properties") or {}).items():
            is_nested = isinstance(property_, dict) and property_.get("type") in ("array", "object")
            if is_nested and isinstance(text := arguments.get(key), str):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    value = json.loads(json.dumps(ast.literal_eval(text)))
                    arguments[key] = value if isinstance(value, list | dict) else text
        return arguments
