"""Finds out how a model writes its replies, by reading back what its chat template writes.

The chat template renders a made-up conversation with one tool call, the *probe*. The response
template that parses that call out of the text again is the model's. So a fine-tuned model is
recognized under any name. The probe also shows how a call begins, which lets us force one.
"""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tokseam import InvalidInput, StatefulTokenizer
from tokseam.extension import supports
from tokseam_langchain._messages import Chat, ToolSchemas
from tokseam_langchain._models.replies import ParsedToolCall, ReplyReader
from tokseam_langchain._models.reply_templates import CALLS, KNOWN_TEMPLATES, LFM2

# The reply's turn begins within so many characters of a prompt's end, so no more are searched.
_TAIL_CHARS = 4096

# The probe's tool, its one argument, and that argument's value. No template has these words.
_NAME, _KEY, _VALUE = "probe_tool", "probe_key", "probe value"
_SCHEMA = {"type": "object", "properties": {_KEY: {"type": "string", "description": "A key."}}}
_TOOLS: ToolSchemas = [
    {
        "type": "function",
        "function": {"name": _NAME, "description": "A tool.", "parameters": _SCHEMA},
    }
]
_CALL = {"name": _NAME, "arguments": {_KEY: _VALUE}}
_MESSAGES: Chat = [
    {"role": "user", "content": "Go."},
    {
        "role": "assistant",
        "content": "",
        # Mistral's templates demand an id of nine characters.
        "tool_calls": [{"id": "probe0000", "type": "function", "function": _CALL}],
    },
]


class ReplyFormat:
    """A response template, fitted to one tokenizer and chat template.

    Pickles name this class, and hold its attributes.

    Args:
        reference: The user's tokenizer.
        probe: The probe as the chat template renders it, or "" if it cannot.
        written: The chat template and the probe, which show the special tokens that it uses.
    """

    def __init__(
        self, template: Mapping[str, Any], reference: object, probe: str, written: str
    ) -> None:
        from transformers.utils.chat_parsing.response_templates import load_response_template

        try:
            self._template = load_response_template(template)
        except ValueError as error:
            raise InvalidInput(f"response_template cannot be used: {error}") from error
        self.markers = _markers(reference, template, written)
        self.has_calls = CALLS in self._template.fields
        self._turn = self._readable_turn(probe)

    @classmethod
    def find(
        cls,
        tokenizer: StatefulTokenizer,
        template: Mapping[str, Any] | None,
        options: Mapping[str, Any],
    ) -> "ReplyFormat | None":
        """Returns the given response template, else the tokenizer's, else a known one that fits.

        `options` are those with which the chat template is rendered.
        """
        reference = tokenizer.reference
        probe = ""
        # A template that takes no tools says so with any kind of error, or with a warning. The
        # probe is not the user's conversation, so neither is passed on.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            probe = tokenizer.render_chat(_MESSAGES, tools=_TOOLS, normalize=True, **options)
        chat_template = options.get("chat_template") or getattr(reference, "chat_template", "")
        written = f"{chat_template}{probe}"

        template = template or getattr(reference, "response_template", None)
        if template:
            return cls(template, reference, probe, written)
        if _VALUE not in probe:  # The chat template writes no tool calls.
            return None
        for known in KNOWN_TEMPLATES:
            if known is LFM2 and not supports("LFM2's tool calls"):
                continue
            candidate = cls(known, reference, probe, written)
            if candidate.parses_probe:
                return candidate
        return None

    @property
    def parses_probe(self) -> bool:
        """Tells whether this format reads back the tool call that the chat template writes."""
        return bool(self._turn)

    def reader(self, prompt: str, tools: ToolSchemas | None) -> ReplyReader:
        """Returns a reader for the reply to a prompt, of which the end is enough."""
        start = self._turn_start(prompt)
        begun = "" if start is None else prompt[start:]
        return ReplyReader(self._template, begun, tools, self.markers)

    def with_call_begun(self, prompt: str, names: Sequence[str]) -> str:
        """Returns the prompt with the start of a call, which the model can then only finish.

        With one name, that runs up to the arguments. With more, it ends before the name, which is
        left to the model. It replaces whatever the prompt had of the reply's turn.
        """
        start = self._turn_start(prompt)
        if start is None or not self._turn:
            raise InvalidInput(
                "A tool call cannot be forced, as the response template does not read the calls "
                'that the chat template writes. Use tool_choice="auto".'
            )
        up_to_argument = self._turn[: self._turn.index(_KEY)]
        before_name, _, after_name = up_to_argument.partition(_NAME)
        if len(names) > 1:
            return prompt[:start] + before_name
        # Stop before the bracket that leads to the first argument: there may be none, and a
        # tokenizer joins the bracket to what follows it.
        after_name = re.sub(r" *[{<(][^{<(]*\Z", "", after_name)
        return prompt[:start] + before_name + names[0] + after_name

    def _readable_turn(self, probe: str) -> str:
        """Returns the probe's turn that calls the tool, or "" if this format cannot read it."""
        call_position = max(probe.rfind(_VALUE), 0)
        start = self._turn_start(probe[:call_position])
        if start is None:
            return ""
        turn = probe[start:]
        with suppress(Exception):  # A template for another family may fail in any way.
            reader = self.reader("", _TOOLS)
            parts = [*reader.feed(turn), *reader.finish(cut_short=False)]
            if ParsedToolCall(_NAME, {_KEY: _VALUE}) in parts:
                return turn
        return ""

    def _turn_start(self, text: str) -> int | None:
        """Returns the position at which the model's last turn begins, after its header."""
        headers = self._template.start_anchor_re.finditer(text, max(len(text) - _TAIL_CHARS, 0))
        return max((header.end() for header in headers), default=None)


def _markers(reference: object, template: Mapping[str, Any], written: str) -> tuple[str, ...]:
    """Returns the special tokens that the model has a use for, of thousands that may be reserved.

    The longest come first, so that a pattern made of them never matches only the start of one.
    """
    # The response template's patterns escape their tokens, as in `<\|end\|>`.
    unescaped = json.dumps(template, ensure_ascii=False, default=str).replace("\\", "")
    used = written + unescaped
    markers = {token for token in _special_tokens(reference) if token in used}
    markers.update(getattr(reference, "all_special_tokens", ()))
    return tuple(sorted(markers, key=lambda marker: (-len(marker), marker)))


def _special_tokens(reference: Any) -> list[str]:
    if hasattr(reference, "special_tokens_set"):  # tiktoken.
        return list(reference.special_tokens_set)
    if hasattr(reference, "get_added_tokens_decoder"):  # tokenizers.
        added = reference.get_added_tokens_decoder()
    else:  # transformers.
        added = reference.added_tokens_decoder
    return [token.content for token in added.values() if token.special]
