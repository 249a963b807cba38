"""Counts the conversations of a chat log, through a chat template if there is one."""

import json
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokseam._cli import files
from tokseam._cli.chat_logs import LoggedChat
from tokseam._errors import InvalidInput
from tokseam._messages import Json, as_json, other_fields, texts_of
from tokseam._tokenizer import StatefulTokenizer

# `--by-role` lists these two beside the roles.
_TOOLS = "(tool schemas)"
_TEMPLATE = "(template)"


@dataclass
class MessageSize:
    """The size of one message of a log. `--json` prints these fields under their names."""

    tokens: int
    place: str  # Where its conversation is in the file.
    index: int
    role: str


class ChatCounter:
    """Counts conversations for one tokenizer and template.

    With a template, a conversation counts as the model would receive it. Without one, only the
    text of its messages and the JSON of its tools count.

    Args:
        model: The name or path from which the tokenizer was loaded.
        template: The source of a template to use in place of the tokenizer's own.
        given_tokens: The values of `--bos-token` and `--eos-token`, under the names that templates
            use for them.
    """

    def __init__(
        self,
        tokenizer: StatefulTokenizer,
        model: str,
        template: str | None,
        given_tokens: dict[str, str | None],
    ) -> None:
        self._tokenizer = tokenizer
        own_template = getattr(tokenizer.reference, "chat_template", None)
        self._source = template or str(own_template or "")
        self.has_template = template is not None or bool(self._source)
        self._options: dict[str, Any] = {"chat_template": template, "normalize": True}
        self.hint = ""  # Advice for the user, if the template uses a token that nobody has named.
        self._name_tokens(model, given_tokens)

    def total(self, chat: LoggedChat) -> int:
        """Returns the conversation's tokens. An error says where in the file it is."""
        try:
            if self.has_template:
                return self._count_rendered(chat.messages, chat.tools)
            return self._count_content(chat.messages, chat.tools).total()
        except Exception as error:  # A template raises whatever its author chose.
            has_surrogate = re.search("[\ud800-\udfff]", as_json(vars(chat)))
            cause = "a \\u escape is half of a surrogate pair" if has_surrogate else error
            raise InvalidInput(f"{chat.location}: {cause}") from error

    def uncounted(self, chat: LoggedChat) -> list[str]:
        """Returns the keys that hold text which neither the reader nor the template reads."""
        keys = dict.fromkeys(key for message in chat.messages for key in other_fields(message))
        return [*chat.unread, *(key for key in keys if not self._template_reads(key))]

    def by_role(self, chat: LoggedChat, total: int) -> Counter[str]:
        """Returns the tokens of what each role says. The rest of the total is the template's."""
        if not self.has_template:
            return self._count_content(chat.messages, chat.tools)

        # A template may leave reasoning out, and writes tools in its own way. So each of the two
        # is measured by how much shorter the prompt is without it.
        without_reasoning = [{**message, "reasoning_content": ""} for message in chat.messages]
        tokens = self._count_content(without_reasoning, [])
        if any(message.get("reasoning_content") for message in chat.messages):
            tokens["assistant"] += total - self._count_rendered(without_reasoning, chat.tools)
        if chat.tools:
            tokens[_TOOLS] = total - self._count_rendered(chat.messages, [])
        tokens[_TEMPLATE] = total - tokens.total()
        return tokens

    def _mapped_counts(self, chat: LoggedChat) -> list[int]:
        """Returns `map_chat`'s counts. Its warning about the mask does not concern them."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The chat template strips the reasoning")
            return self._tokenizer.map_chat(chat.messages, tools=chat.tools, **self._options).counts

    def message_sizes(self, chat: LoggedChat) -> list[MessageSize]:
        """Returns the size of each message, with what the template writes around it."""
        messages = chat.messages
        if self.has_template and messages:
            try:
                counts = self._mapped_counts(chat)
            except InvalidInput as error:
                raise InvalidInput(f"{chat.location}: {error}") from error
        else:
            counts = list(map(self._count_message, messages))
        return [
            MessageSize(tokens, chat.location, index, messages[index]["role"])
            for index, tokens in enumerate(counts)
        ]

    def _name_tokens(self, model: str, given_tokens: dict[str, str | None]) -> None:
        """Finds a value for each of `bos_token` and `eos_token` that the template uses.

        A transformers tokenizer knows its own. A bare tokenizer.json or a tiktoken encoding does
        not, so there they must come from the user or from a tokenizer_config.json.
        """
        used = [name for name in given_tokens if name in self._source]
        is_bare = not hasattr(self._tokenizer.reference, "apply_chat_template")
        known: dict[str, str] = {}
        if used and is_bare:
            known = _tokens_named_beside(Path(model))
        known |= {name: text for name, text in given_tokens.items() if text is not None}
        self._options |= {name: known[name] for name in used if name in known}

        missing = [name for name in used if name not in known]
        if missing and is_bare:
            flags = " and ".join(f"--{name.replace('_', '-')}" for name in missing)
            self.hint = f"The template uses tokens that {model} does not name. Pass {flags}."

    def _template_reads(self, key: str) -> bool:
        """Guesses from the template's source, which would hold `.key`, `'key` or `"key`."""
        return any(f"{prefix}{key}" in self._source for prefix in ".'\"")

    def _count_rendered(self, messages: list[Json], tools: list[Any]) -> int:
        if not messages:
            return 0
        return len(self._tokenizer.encode_chat(messages, tools=tools, **self._options))

    def _count_content(self, messages: list[Json], tools: list[Any]) -> Counter[str]:
        """Returns the tokens by role, with no template."""
        tokens: Counter[str] = Counter()
        for message in messages:
            tokens[message["role"]] += self._count_message(message)
        if tools:
            tokens[_TOOLS] = self._count_text(as_json(tools))
        return tokens

    def _count_message(self, message: Json) -> int:
        return sum(map(self._count_text, texts_of(message)))

    def _count_text(self, text: str) -> int:
        return self._tokenizer.count(text, add_special_tokens=False)


def _tokens_named_beside(tokenizer_file: Path) -> dict[str, str]:
    """Returns the BOS and EOS that a tokenizer_config.json in the same folder names."""
    if not tokenizer_file.is_file():
        return {}
    config_file = tokenizer_file.with_name("tokenizer_config.json")
    if not config_file.is_file():
        return {}
    try:
        config = dict(json.loads(files.read_text(str(config_file))))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"{config_file} cannot be read: {error}") from None
    names = [name for name in ("bos_token", "eos_token") if name in config]
    return {name: _token_text(config[name]) for name in names}


def _token_text(entry: object) -> str:
    """Reads a token, which a config gives as a string, as an `AddedToken`'s fields, or as null."""
    if isinstance(entry, dict):
        return str(entry.get("content", ""))
    return str(entry or "")
