"""Counts the conversations of a chat log, through a template if there is one."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokseam._cli import files
from tokseam._cli.chat_logs import LoggedChat
from tokseam._errors import InvalidInput
from tokseam._messages import Json, as_json, other_fields, texts_of
from tokseam._tokenizer import StatefulTokenizer

_TOOLS, _TEMPLATE = "(tool schemas)", "(template)"


@dataclass
class MessageSize:
    """One message of a log."""

    tokens: int
    place: str  # Of its conversation.
    index: int
    role: str


class ChatCounter:
    def __init__(
        self, tok: StatefulTokenizer, model: str, template: str | None, ends: dict[str, str | None]
    ) -> None:
        """`ends` are the BOS and EOS that were given, under the names that templates use."""
        self._tok, self._count = tok, partial(tok.count, add_special_tokens=False)
        source = template or str(getattr(tok.reference, "chat_template", None) or "")
        self._source = source
        self.has_template = template is not None or bool(source)
        self._options: dict[str, Any] = {"chat_template": template, "normalize": True}
        self.hint = ""
        used = [name for name in ends if name in source]
        is_bare = not hasattr(tok.reference, "apply_chat_template")
        named = _named_beside(Path(model)) if used and is_bare else {}
        known = {**named, **{name: text for name, text in ends.items() if text is not None}}
        self._options.update({name: known[name] for name in used if name in known})
        if lacking := [name for name in used if is_bare and name not in known]:
            flags = " and ".join(f"--{name.replace('_', '-')}" for name in lacking)
            self.hint = f"The template uses tokens that {model} does not name. Pass {flags}."

    def total(self, chat: LoggedChat) -> int:
        try:
            if self.has_template:
                return self._rendered(chat.messages, chat.tools)
            return self._texts(chat).total()
        except Exception as error:  # A template raises whatever its author chose.
            halved = re.search("[\ud800-\udfff]", as_json(vars(chat)))
            cause = "a \\u escape is half of a surrogate pair" if halved else error
            raise InvalidInput(f"{chat.place}: {cause}") from error

    def uncounted(self, chat: LoggedChat) -> list[str]:
        """Returns the keys that hold text which neither the reader nor the template reads."""
        keys = dict.fromkeys(key for message in chat.messages for key in other_fields(message))
        return [*chat.unread, *(key for key in keys if not self._reads(key))]

    def _reads(self, key: str) -> bool:
        return any(f"{mark}{key}" in self._source for mark in ".'\"")

    def by_role(self, chat: LoggedChat, total: int) -> Counter[str]:
        """The tokens of what each role says. The rest of the total is the template's."""
        if not self.has_template:
            return self._texts(chat)
        # A template may leave reasoning out, and writes tools in its own way: so take them away.
        thoughtless = [{**m, "reasoning_content": ""} for m in chat.messages]
        tokens = self._texts(LoggedChat("", 0, thoughtless))
        if any(message.get("reasoning_content") for message in chat.messages):
            tokens["assistant"] += total - self._rendered(thoughtless, chat.tools)
        if chat.tools:
            tokens[_TOOLS] = total - self._rendered(chat.messages, [])
        tokens[_TEMPLATE] = total - tokens.total()
        return tokens

    def sized(self, chat: LoggedChat) -> list[MessageSize]:
        if not self.has_template or not chat.messages:
            counts = [sum(map(self._count, texts_of(message))) for message in chat.messages]
        else:
            try:
                counts = self._tok.map_chat(chat.messages, tools=chat.tools, **self._options).counts
            except InvalidInput as error:
                raise InvalidInput(f"{chat.place}: {error}") from error
        return [
            MessageSize(n, chat.place, at, chat.messages[at]["role"]) for at, n in enumerate(counts)
        ]

    def _rendered(self, messages: list[Json], tools: list[Any]) -> int:
        return len(self._tok.encode_chat(messages, tools=tools, **self._options)) if messages else 0

    def _texts(self, chat: LoggedChat) -> Counter[str]:
        tokens: Counter[str] = Counter()
        for message in chat.messages:
            tokens[message["role"]] += sum(map(self._count, texts_of(message)))
        if chat.tools:
            tokens[_TOOLS] = self._count(as_json(chat.tools))
        return tokens


def _named_beside(tokenizer: Path) -> dict[str, str]:
    """The tokens that a tokenizer_config.json in the same folder names. A null one is empty."""
    file = tokenizer.with_name("tokenizer_config.json") if tokenizer.is_file() else None
    if file is None or not file.is_file():
        return {}
    try:
        config = dict(json.loads(files.read_text(str(file))))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"{file} cannot be read: {error}") from None
    tokens = {name: config[name] or "" for name in ("bos_token", "eos_token") if name in config}
    return {k: str(v.get("content", "") if isinstance(v, dict) else v) for k, v in tokens.items()}
