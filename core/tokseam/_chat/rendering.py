"""Has transformers render a conversation, under options that our ids can honour."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tokseam._chat.dialects import blank_tokenizer, dialect_of
from tokseam._chat.normalizing import normalize_messages, normalize_tools
from tokseam._chat.sandbox import quickened
from tokseam._errors import InvalidInput, InvalidType, TokseamError
from tokseam._ids import TokenIds

# Options that shape the ids after rendering, each with the value at which it does nothing.
_NEUTRAL: dict[str, object] = {
    "tokenize": True,
    "padding": False,
    "truncation": False,
    "max_length": None,
    "return_tensors": None,
    "return_dict": False,
    "return_assistant_tokens_mask": False,
    "tokenizer_kwargs": None,
}


def render(
    source: Any,
    messages: Sequence[Mapping[str, Any]],
    /,
    *,
    tools: Sequence[Any] | None = None,
    add_generation_prompt: bool = False,
    chat_template: str | None = None,
    normalize: bool = False,
    **template_kwargs: Any,
) -> str:
    """The text whose ids, without BOS or EOS, are those of `apply_chat_template`."""
    with _explained(normalize):
        chat = _Chat(
            source,
            messages,
            tools=tools,
            add_generation_prompt=add_generation_prompt,
            chat_template=chat_template,
            normalize=normalize,
            **template_kwargs,
        )
        if not chat.sanitized:
            return chat.text()
        from transformers.utils import chat_template_utils as stock

        text = chat.marked_text()
        if stock._CONTROL_TOKEN_START in text or stock._CONTROL_TOKEN_END in text:
            raise InvalidInput(
                "sanitize_control_tokens is on and a message holds a control token, so no one "
                "text has the right ids. Use encode_chat, or pass sanitize_control_tokens=False."
            )
        return text


def encode(
    source: Any,
    messages: Sequence[Mapping[str, Any]],
    encode_text: Callable[[str], TokenIds],
    /,
    **options: Any,
) -> TokenIds:
    """The ids of `apply_chat_template`. `encode_text` must add no BOS or EOS."""
    with _explained(options.get("normalize", False)):
        chat = _Chat(source, messages, **options)
        if _has_own_chat(chat.tokenizer):
            return TokenIds(chat.apply(tokenize=True, return_dict=False))
        if chat.sanitized:
            from transformers.utils.chat_template_utils import encode_marked_chat

            ids: TokenIds = encode_marked_chat(_StandIn(source, encode_text), chat.marked_text())
            return ids
        text = chat.text()
    return encode_text(text)


class _Chat:
    """The checked arguments of one call."""

    def __init__(
        self, source: Any, messages: Any, /, *, normalize: bool = False, **options: Any
    ) -> None:
        check_messages(messages)
        for name, neutral in _NEUTRAL.items():
            if name in options and options.pop(name) not in (neutral, {}):
                raise InvalidInput(
                    f"{name} is not supported here: the result is all the ids of one conversation. "
                    "Shorten it with fit_chat, or call apply_chat_template on "
                    "tokseam.accelerate(tokenizer), which takes every option."
                )
        native = hasattr(source, "apply_chat_template")
        self.tokenizer = source if native else blank_tokenizer()
        sanitize = options.pop("sanitize_control_tokens", None)
        default = getattr(self.tokenizer, "sanitize_control_tokens", False)
        self.sanitized = bool(default if sanitize is None else sanitize)
        if self.sanitized and not native:
            raise InvalidInput("sanitize_control_tokens needs a transformers tokenizer.")
        if self.sanitized or default:
            options["sanitize_control_tokens"] = self.sanitized
        if normalize:
            options["tools"] = options.get("tools") or None
        tools, template = options.get("tools"), options.pop("chat_template", None)
        if template is not None or getattr(self.tokenizer, "chat_template", None):
            template = quickened(self.tokenizer.get_chat_template(template, tools))
            options["chat_template"] = template
            if normalize:
                dialect = dialect_of(template, tools is not None)
                messages = normalize_messages(messages, dialect)
                options["tools"] = tools and normalize_tools(tools, dialect)
        elif not _has_own_chat(self.tokenizer):  # Mistral's reads OpenAI's format with no template.
            raise InvalidInput(
                f"This {type(source).__name__} has no chat template. "
                "Pass the model's Jinja template as chat_template."
            )
        self._messages = messages if isinstance(messages, list) else list(messages)
        self._options = options

    def apply(self, **options: Any) -> Any:
        return self.tokenizer.apply_chat_template(self._messages, **self._options, **options)

    def text(self) -> str:
        return str(self.apply(tokenize=False))

    def marked_text(self) -> str:
        """The text with markers around the control tokens that came from the messages.

        transformers returns it to nobody, so a stand-in catches it on its way to the tokenizer.
        """
        from transformers import PreTrainedTokenizerBase

        return str(
            PreTrainedTokenizerBase.apply_chat_template(
                _StandIn(self.tokenizer, str), self._messages, return_dict=False, **self._options
            )
        )


class _StandIn:
    """A transformers tokenizer in everything but encoding, which goes to `encode_text`."""

    def __init__(self, tokenizer: Any, encode_text: Callable[[str], Any]) -> None:
        self._real, self._encode_text = tokenizer, encode_text

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __call__(self, text: str, **options: Any) -> dict[str, Any]:
        return {"input_ids": self._encode_text(text)}

    def encode(self, text: str, **options: Any) -> Any:
        return self._encode_text(text)


def check_messages(messages: object) -> None:
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
        raise InvalidType(f"messages must be a list of messages, not {type(messages).__name__}.")
    if not messages:
        raise InvalidInput("messages is empty. A chat template needs at least one message.")
    if isinstance(messages[0], list | tuple) or hasattr(messages[0], "messages"):
        raise InvalidType(
            f"messages[0] must be a dict with a role and content, not {type(messages[0]).__name__}."
            " Pass one conversation at a time."
        )


def _has_own_chat(tokenizer: Any) -> bool:
    """Whether its class replaces `apply_chat_template`, and so may not encode what it renders."""
    owners = (c.__module__ for c in type(tokenizer).__mro__ if "apply_chat_template" in vars(c))
    stock = ("transformers.tokenization_utils_base", "tokseam.")
    return any(not owner.startswith(stock) for owner in owners)


@contextmanager
def _explained(normalized: bool) -> Iterator[None]:
    try:
        yield
    except (TokseamError, MemoryError, ImportError):
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        kind = InvalidType if isinstance(error, TypeError) else InvalidInput
        hint = "" if normalized else " For messages in OpenAI's format, pass normalize=True."
        raise kind(
            f"The chat template cannot render this conversation ({type(error).__name__}: "
            f"{error!s:.500}).{hint}"
        ) from error
