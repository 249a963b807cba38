"""Has transformers render a conversation, under options that our ids can honour."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tokseam._base.checks import check_text
from tokseam._chat.capabilities import blank_tokenizer, capabilities_of
from tokseam._chat.fitting import SURROGATE
from tokseam._chat.normalizing import Normalized, Sources, normalized
from tokseam._chat.omissions import OTHER_FIELDS
from tokseam._counters import Counters
from tokseam._engine.handle import EngineHandle
from tokseam._errors import InvalidInput, InvalidType, TokseamError
from tokseam._hooks import transformers as hooks
from tokseam._hooks.stock import stock_of, warn
from tokseam._ids import TokenIds
from tokseam._monitor.verify import Verifier
from tokseam._render.intercept import interceptor_of
from tokseam._render.renderer import ChatCall, Renderer

if TYPE_CHECKING:
    from tokseam._render.sandbox import Sandbox

Messages = Sequence[Mapping[str, Any]]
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


class NoSuchText(InvalidInput):
    """The conversation's ids are not those of any one text."""


class RenderedChat(NamedTuple):
    text: str
    ids: TokenIds
    sandbox: "Sandbox | None"  # None if transformers' own code does not render it.
    variables: dict[str, Any]
    sources: list[Sources] | None  # With `normalize`, for each message that the template sees.


def render(handle: EngineHandle, messages: Messages, /, **options: Any) -> str:
    """The text of `apply_chat_template`."""
    with _explained(options):
        return _ChatArguments(handle, messages, **options).text()


def encode(handle: EngineHandle, messages: Messages, /, **options: Any) -> TokenIds:
    """The ids of `apply_chat_template`."""
    source = handle.reference.source
    with _explained(options):
        chat = _ChatArguments(handle, messages, **options)
        if hooks.overrides_chat_template(chat.tokenizer):
            return chat.own_ids()
        if chat.sanitized:
            from transformers.utils.chat_template_utils import encode_marked_chat

            stand_in = _EncodeProxy(source, partial(_encode_text, handle))
            ids: TokenIds = encode_marked_chat(stand_in, chat.marked_text())
            return ids
        text = chat.text()
    return _encode_text(handle, text)


def exact_text(handle: EngineHandle, messages: Messages, /, **options: Any) -> str:
    """The text whose ids, without BOS or EOS, are those of `encode`. Raises `NoSuchText`."""
    with _explained(options):
        return _exact_text(handle, _ChatArguments(handle, messages, **options))


def nearest_text(handle: EngineHandle, messages: Messages, /, **options: Any) -> str:
    """`exact_text`, but with a warning and the rendered text if the tokenizer's own chat code
    gives other ids than that text has. Released programs keep sessions of such tokenizers."""
    with _explained(options):
        chat = _ChatArguments(handle, messages, **options)
        try:
            return _exact_text(handle, chat)
        except NoSuchText as error:
            if not hooks.overrides_chat_template(chat.tokenizer):
                raise
            warn(f"{error} The text's own ids are used here.")
            return chat.text()


def render_for_map(handle: EngineHandle, messages: Messages, /, **options: Any) -> RenderedChat:
    with _explained(options):
        chat = _ChatArguments(handle, messages, **options)
        text = _exact_text(handle, chat)
        sandbox, variables = chat.sandbox_and_variables()
    return RenderedChat(text, _encode_text(handle, text), sandbox, variables, chat.sources)


def rendering_route(handle: EngineHandle, template: str | None) -> tuple[str, str] | None:
    """How much of this template, or else the tokenizer's own, a turn runs. None without one."""
    source = handle.reference.source
    if template is None and not getattr(source, "chat_template", None):
        return None
    from tokseam._render.diagnose import template_route

    tokenizer = _able_to_render(source)
    if hooks.overrides_chat_template(tokenizer):
        return "in full", f"{type(tokenizer).__name__} has its own apply_chat_template"
    if not handle.engine.reuses:
        return "in full", handle.engine.route.reason
    ends = {f"{name}_token": getattr(tokenizer, f"{name}_token") or "" for name in ("bos", "eos")}
    apply = partial(_stock_apply, tokenizer, **ends)
    with _explained({"normalize": True}):
        return template_route(apply, tokenizer.get_chat_template(template, [{}]))


def shows_tools(source: Any, template: str | None) -> bool:
    """Whether this template, or else the tokenizer's own, has a place for tools."""
    tokenizer = _able_to_render(source)
    if template is None and not getattr(tokenizer, "chat_template", None):
        return hooks.overrides_chat_template(tokenizer)
    capabilities = capabilities_of(tokenizer.get_chat_template(template, [{}]), with_tools=True)
    return not capabilities.lacks_tools


def _able_to_render(source: Any) -> Any:
    return source if hasattr(source, "apply_chat_template") else blank_tokenizer()


def _exact_text(handle: EngineHandle, chat: "_ChatArguments") -> str:
    if hooks.overrides_chat_template(chat.tokenizer):
        text = chat.text()
        if chat.own_ids() != _encode_text(handle, text):
            raise NoSuchText(
                f"{type(chat.tokenizer).__name__} has its own apply_chat_template, whose ids "
                "are not those of its text. Use encode_chat."
            )
        return text
    if not chat.sanitized:
        return chat.text()
    text = chat.marked_text()
    if any(marker in text for marker in hooks.control_markers()):
        raise NoSuchText(
            "sanitize_control_tokens is on and a message holds a control token, so no one "
            "text has the right ids. Use encode_chat, or pass sanitize_control_tokens=False."
        )
    return text


def _stock_apply(tokenizer: Any, messages: Any, /, **options: Any) -> Any:
    """transformers' own method, even under `install`."""
    return stock_of(type(tokenizer).apply_chat_template)(tokenizer, messages, **options)


def _encode_text(handle: EngineHandle, text: str) -> TokenIds:
    with surrogates_explained(text):
        return handle.encoder().encode(check_text(text, handle.max_chars))


class _ChatArguments:
    """The checked arguments of one call."""

    def __init__(
        self, handle: EngineHandle, messages: Any, /, *, normalize: bool = False, **options: Any
    ) -> None:
        check_messages(messages)
        self._handle, source = handle, handle.reference.source
        self.sources: list[Sources] | None = None
        for name, neutral in _NEUTRAL.items():
            if name in options and options.pop(name) not in (neutral, {}):
                raise InvalidInput(
                    f"{name} is not supported here: the result is all the ids of one conversation. "
                    "Shorten it with fit_chat, or call apply_chat_template on "
                    "tokseam.accelerate(tokenizer), which takes every option."
                )
        native = hasattr(source, "apply_chat_template")
        self.tokenizer = _able_to_render(source)
        self._stock = partial(_stock_apply, self.tokenizer)
        sanitize = options.pop("sanitize_control_tokens", None)
        default = getattr(self.tokenizer, "sanitize_control_tokens", False)
        self.sanitized = bool(default if sanitize is None else sanitize)
        if self.sanitized and not native:
            raise InvalidInput("sanitize_control_tokens needs a transformers tokenizer.")
        if self.sanitized:
            hooks.require_support("sanitize_control_tokens")
        self._sanitizing = (
            {"sanitize_control_tokens": self.sanitized} if self.sanitized or default else {}
        )
        if normalize:
            options["tools"] = options.get("tools") or None
        tools, template = options.get("tools"), options.pop("chat_template", None)
        adapted = None
        if template is not None or getattr(self.tokenizer, "chat_template", None):
            template = self.tokenizer.get_chat_template(template, tools)
            options["chat_template"] = template
            if normalize:
                capabilities = capabilities_of(template, with_tools=tools is not None)
                adapted = normalized(messages, tools, capabilities)
                messages, options["tools"] = adapted.messages, adapted.tools
                self.sources = adapted.sources
        elif not hooks.overrides_chat_template(self.tokenizer):  # Mistral's needs no template.
            raise InvalidInput(
                f"This {type(source).__name__} has no chat template. "
                "Pass the model's Jinja template as chat_template."
            )
        self._messages = messages if isinstance(messages, list) else list(messages)
        self._options = options
        if adapted is not None:
            self._warn_of_losses(adapted)

    def text(self) -> str:
        """The plain text. Sanitizing changes only how a text is encoded."""
        return self._text_of(self._messages, self._handle.verifier, self._handle.counters)

    def _text_of(self, messages: list[Any], verifier: Verifier, counters: Counters) -> str:
        engine, tokenizer = self._handle.engine, self.tokenizer
        options = {**self._options, "tokenize": False}
        if hooks.overrides_chat_template(tokenizer):
            return str(tokenizer.apply_chat_template(messages, **options))
        if not engine.reuses:
            return str(self._stock(messages, **options))
        renderer = Renderer.of(engine.cache)
        if self._handle.lease is not None:
            self._handle.lease.using(renderer)
        call = ChatCall(tokenizer, self._stock, messages, options)
        return str(renderer.apply(call, verifier, counters))

    def _warn_of_losses(self, adapted: Normalized) -> None:
        """Warns of what the template never writes, and then of what it leaves out this time."""
        for kind in adapted.losses:
            warn(f"The chat template has no place for {kind}, so the prompt lacks that.")
        # The copy is no call of the user's, so it is neither verified nor counted.
        unused = Counters()
        render_copy = partial(self._text_of, verifier=Verifier(0, unused), counters=unused)
        try:
            rendered = render_copy(adapted.marked.messages)
        except Exception:  # If the template refuses the real messages too, their render says why.
            return
        for kind in adapted.marked.kinds_missing_from(rendered):
            if kind not in adapted.losses:
                warn(
                    f"The chat template has no place for {kind} at some position in this "
                    "conversation, so the prompt lacks that."
                )
        if adapted.marked.loses_a_field(rendered, self._options["chat_template"], render_copy):
            warn(f"The chat template has no place for {OTHER_FIELDS}, so the prompt lacks that.")

    def sandbox_and_variables(self) -> "tuple[Sandbox | None, dict[str, Any]]":
        """The template, and what transformers hands it."""
        interceptor = (
            None
            if hooks.overrides_chat_template(self.tokenizer)
            else interceptor_of(self._options["chat_template"])
        )
        options = {**self._options, "tokenize": False}
        variables = interceptor and interceptor.variables(self._stock, self._messages, options)
        return (
            (interceptor.template.sandbox, variables) if interceptor and variables else (None, {})
        )

    def own_ids(self) -> TokenIds:
        """The ids from the tokenizer's own `apply_chat_template`."""
        return TokenIds(self._apply(tokenize=True, return_dict=False, **self._sanitizing))

    def marked_text(self) -> str:
        """The text with markers around the control tokens that came from the messages.

        transformers returns it to nobody, so a stand-in catches it on its way to the tokenizer.
        """
        from transformers import PreTrainedTokenizerBase

        return str(
            PreTrainedTokenizerBase.apply_chat_template(
                _EncodeProxy(self.tokenizer, str),
                self._messages,
                return_dict=False,
                **self._options,
                **self._sanitizing,
            )
        )

    def _apply(self, **options: Any) -> Any:
        return self.tokenizer.apply_chat_template(self._messages, **self._options, **options)


class _EncodeProxy:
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
    if isinstance(messages[0], str):
        raise InvalidType("The messages should be dicts with a role and content, not strings.")
    if isinstance(messages[0], list | tuple) or hasattr(messages[0], "messages"):
        raise InvalidType(
            f"messages[0] must be a dict with a role and content, not {type(messages[0]).__name__}."
            " Pass one conversation at a time."
        )


@contextmanager
def surrogates_explained(text: str) -> Iterator[None]:
    """Names the cause if a tokenizer fails on a lone surrogate. tiktoken encodes one."""
    try:
        yield
    except (TypeError, UnicodeError) as error:
        if not SURROGATE.search(text):
            raise
        raise InvalidType(
            "The conversation holds half of a surrogate pair, which this tokenizer cannot encode. "
            'Replace it first, as text.encode(errors="replace").decode() does.'
        ) from error


@contextmanager
def _explained(options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except (TokseamError, MemoryError, ImportError):
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        kind = InvalidType if isinstance(error, TypeError) else InvalidInput
        hint = (
            ""
            if options.get("normalize")
            else " For messages in a provider's format, pass normalize=True."
        )
        raise kind(
            f"The chat template cannot render this conversation ({type(error).__name__}: "
            f"{error!s:.500}).{hint}"
        ) from error
