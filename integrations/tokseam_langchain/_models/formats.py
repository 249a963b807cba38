"""A model's reply format, found by reading back a tool call that its chat template writes."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tokseam import InvalidInput, StatefulTokenizer
from tokseam.extension import supports
from tokseam_langchain._models.replies import ParsedToolCall, ReplyReader
from tokseam_langchain._models.reply_templates import KNOWN_TEMPLATES, LFM2

_TAIL = 4096  # Characters at the end of a prompt, among which the reply's turn begins.
_NAME, _KEY, _VALUE = "probe_tool", "probe_key", "probe value"
_SCHEMA = {"type": "object", "properties": {_KEY: {"type": "string", "description": "A key."}}}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": _NAME, "description": "A tool.", "parameters": _SCHEMA},
    }
]
_CALL = {"name": _NAME, "arguments": {_KEY: _VALUE}}
_MESSAGES: list[dict[str, Any]] = [
    {"role": "user", "content": "Go."},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "probe0000", "type": "function", "function": _CALL}],
    },
]


class ReplyFormat:
    """A response template, fitted to one tokenizer and chat template."""

    def __init__(self, template: Mapping[str, Any], source: Any, probe: str, written: str) -> None:
        """`written` is the chat template and its probe, which show the tokens that it uses."""
        from transformers.utils.chat_parsing.response_templates import load_response_template

        try:
            self._template = load_response_template(template)
        except ValueError as error:
            raise InvalidInput(f"response_template cannot be used: {error}") from error
        self.markers = _markers(source, template, written)
        self.has_calls = "tool_calls" in self._template.fields
        # How the chat template writes a turn that calls a tool, if this format reads it back.
        self._turn = ""
        start = self._turn_start(probe[: max(probe.rfind(_VALUE), 0)])
        if start is not None:
            with suppress(Exception):  # A template for another family may fail in any way.
                reader = self.reader("", _TOOLS)
                parts = [*reader.feed(probe[start:]), *reader.finish(cut_short=False)]
                if ParsedToolCall(_NAME, {_KEY: _VALUE}) in parts:
                    self._turn = probe[start:]

    @classmethod
    def find(
        cls,
        tokenizer: StatefulTokenizer,
        template: Mapping[str, Any] | None,
        options: Mapping[str, Any],
    ) -> "ReplyFormat | None":
        """The given response template, else the tokenizer's own, else a known one that fits."""
        source, probe = tokenizer.reference, ""
        # Templates that take no tools say so with any kind of error. None is to warn here.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            probe = tokenizer.render_chat(_MESSAGES, tools=_TOOLS, normalize=True, **options)
        written = f"{options.get('chat_template') or getattr(source, 'chat_template', '')}{probe}"
        template = template or getattr(source, "response_template", None)
        if template:
            return cls(template, source, probe, written)
        usable = [t for t in KNOWN_TEMPLATES if t is not LFM2 or supports("LFM2's tool calls")]
        known = (cls(each, source, probe, written) for each in usable if _VALUE in probe)
        return next((candidate for candidate in known if candidate.parses_probe), None)

    @property
    def parses_probe(self) -> bool:
        """Whether it reads back the tool call that the chat template writes."""
        return bool(self._turn)

    def reader(self, prompt: str, tools: Sequence[Any] | None) -> ReplyReader:
        start = self._turn_start(prompt)
        begun = "" if start is None else prompt[start:]
        return ReplyReader(self._template, begun, tools, self.markers)

    def with_call_begun(self, prompt: str, names: Sequence[str]) -> str:
        """The prompt with the start of a call to one of these, which the model can only finish."""
        start = self._turn_start(prompt)
        if start is None or not self._turn:
            raise InvalidInput(
                "A tool call cannot be forced, as the response template does not read the calls "
                'that the chat template writes. Use tool_choice="auto".'
            )
        before, _, after = self._turn[: self._turn.index(_KEY)].partition(_NAME)
        if len(names) > 1:
            return prompt[:start] + before
        # Stop before the bracket that leads to the first argument: there may be none, and a
        # tokenizer joins the bracket to what follows it.
        return prompt[:start] + before + names[0] + re.sub(r" *[{<(][^{<(]*\Z", "", after)

    def _turn_start(self, text: str) -> int | None:
        anchors = self._template.start_anchor_re.finditer(text, max(len(text) - _TAIL, 0))
        return max((anchor.end() for anchor in anchors), default=None)


def _markers(source: Any, template: Mapping[str, Any], written: str) -> tuple[str, ...]:
    """The special tokens that the model has a use for, of thousands that may be reserved."""
    used = written + json.dumps(template, ensure_ascii=False, default=str).replace("\\", "")
    markers = {token for token in _special_tokens(source) if token in used}
    markers.update(getattr(source, "all_special_tokens", ()))
    return tuple(sorted(markers, key=lambda marker: (-len(marker), marker)))


def _special_tokens(source: Any) -> list[str]:
    if hasattr(source, "special_tokens_set"):  # tiktoken's.
        return list(source.special_tokens_set)
    is_bare = hasattr(source, "get_added_tokens_decoder")
    added = source.get_added_tokens_decoder() if is_bare else source.added_tokens_decoder
    return [token.content for token in added.values() if token.special]
