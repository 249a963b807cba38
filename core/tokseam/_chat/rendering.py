"""Has transformers render a conversation, and encodes the text with the engine.

The ids must be those of the reference's `apply_chat_template`. Usually they are the ids of the
rendered text, with no special ids added. There are two exceptions:

- The tokenizer's class has its own `apply_chat_template`, as Mistral's does. It is asked for the
  ids, since it may not encode what it renders.
- With `sanitize_control_tokens`, a control token inside a message is encoded as ordinary text,
  while the same token from the template is not.

So a conversation may have no one text with the right ids. `exact_text` serves the callers that
need such a text, as a session does, and raises `NoSuchText` if there is none.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tokseam._base.checks import check_text
from tokseam._base.thresholds import MIN_MESSAGES_TO_RESUME
from tokseam._chat.capabilities import Capabilities, blank_tokenizer, capabilities_of
from tokseam._chat.errors import check_messages, surrogates_explained, template_errors_explained
from tokseam._chat.normalized_turns import KeyedChat, NormalizedTurns
from tokseam._chat.normalizing import EMPTY_CHAT, Normalized, Sources, adapted_tools, parsed_tools
from tokseam._chat.omissions import OTHER_FIELDS
from tokseam._counters import Counters
from tokseam._engine.handle import EngineHandle
from tokseam._errors import InvalidInput
from tokseam._hooks import transformers as hooks
from tokseam._hooks.stock import stock_of, warn
from tokseam._hooks.transformers import PretrainedTokenizer
from tokseam._ids import TokenIds
from tokseam._monitor.verify import Verifier
from tokseam._render.intercept import interceptor_of
from tokseam._render.renderer import ChatCall, Renderer
from tokseam._render.values import MessageKey

if TYPE_CHECKING:
    from tokseam._render.rewrite import RewrittenTemplate

Messages = Sequence[Mapping[str, Any]]
# These options shape the ids after rendering, which we do not do. Each is accepted only with the
# value at which it does nothing.
_NEUTRAL_VALUES: dict[str, object] = {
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
    """A rendered conversation, with what `map_chat` needs to render it again in other ways."""

    text: str
    template: "RewrittenTemplate | None"  # None if transformers' own code does not run it.
    variables: dict[str, Any]  # What transformers hands the template.
    sources: list[Sources] | None  # With `normalize`, for each message that the template sees.


def render(handle: EngineHandle, messages: Messages, /, **options: Any) -> str:
    """Returns the text that `apply_chat_template` would."""
    with template_errors_explained(options):
        return _ChatArguments(handle, messages, **options).text()


def encode(handle: EngineHandle, messages: Messages, /, **options: Any) -> TokenIds:
    """Returns the ids that `apply_chat_template` would."""
    source = handle.reference.source
    with template_errors_explained(options):
        chat = _ChatArguments(handle, messages, **options)
        if hooks.overrides_chat_template(chat.tokenizer):
            return chat.ids_from_override()
        if chat.is_sanitized:
            from transformers.utils.chat_template_utils import encode_marked_chat

            # transformers encodes the text between the markers part by part, through our engine.
            proxy = _EncodeProxy(source, partial(encode_text, handle))
            ids: TokenIds = encode_marked_chat(proxy, chat.marked_text())
            return ids
        text = chat.text()
    return encode_text(handle, text)  # An error here is not the template's.


def exact_text(handle: EngineHandle, messages: Messages, /, **options: Any) -> str:
    """Returns the text whose ids, with no special ids added, are those of `encode`.

    It raises `NoSuchText` if there is none.
    """
    with template_errors_explained(options):
        return _exact_text(handle, _ChatArguments(handle, messages, **options))


def nearest_text(handle: EngineHandle, messages: Messages, /, **options: Any) -> str:
    """Returns `exact_text`, or else, for a tokenizer with its own chat code, the rendered text.

    In the second case it warns, and does not raise, since programs that were written for an earlier
    release keep sessions of such tokenizers.
    """
    with template_errors_explained(options):
        chat = _ChatArguments(handle, messages, **options)
        try:
            return _exact_text(handle, chat)
        except NoSuchText as error:
            if not hooks.overrides_chat_template(chat.tokenizer):
                raise
            warn(f"{error} The ids of the rendered text are used instead.")
            return chat.text()


def render_for_map(handle: EngineHandle, messages: Messages, /, **options: Any) -> RenderedChat:
    """Returns the exact text, with the template and the variables that gave it."""
    with template_errors_explained(options):
        chat = _ChatArguments(handle, messages, **options)
        text = _exact_text(handle, chat)
        template, variables = chat.template_and_variables()
    return RenderedChat(text, template, variables, chat.sources)


def prepare_for_map(handle: EngineHandle, messages: Messages, /, **options: Any) -> RenderedChat:
    """Does as `render_for_map`, but leaves the text empty unless it has to be checked."""
    with template_errors_explained(options):
        chat = _ChatArguments(handle, messages, **options)
        template, variables = chat.template_and_variables()
        text = ""
        if chat.is_sanitized or template is None:
            text = _exact_text(handle, chat)
    return RenderedChat(text, template, variables, chat.sources)


def able_to_render(source: object) -> PretrainedTokenizer:
    """Returns the reference, or a blank tokenizer for one that cannot render, like tiktoken's."""
    if hasattr(source, "apply_chat_template"):
        return cast("PretrainedTokenizer", source)
    return blank_tokenizer()


def _exact_text(handle: EngineHandle, chat: "_ChatArguments") -> str:
    """Returns the rendered text, unless own chat code or sanitizing gives the chat other ids."""
    if hooks.overrides_chat_template(chat.tokenizer):
        text = chat.text()
        if chat.ids_from_override() != encode_text(handle, text):
            raise NoSuchText(
                f"{type(chat.tokenizer).__name__} has its own apply_chat_template, whose ids "
                "are not those of its text. Use encode_chat."
            )
        return text
    if not chat.is_sanitized:
        return chat.text()
    text = chat.marked_text()
    if any(marker in text for marker in hooks.control_markers()):
        raise NoSuchText(
            "sanitize_control_tokens is on and a message holds a control token, so no one "
            "text has the right ids. Use encode_chat, or pass sanitize_control_tokens=False."
        )
    return text  # There was nothing to sanitize.


def stock_apply(tokenizer: PretrainedTokenizer, messages: object, /, **options: Any) -> Any:
    """Calls the stock `apply_chat_template`, even if `install` has replaced it."""
    return stock_of(type(tokenizer).apply_chat_template)(tokenizer, messages, **options)


def encode_text(handle: EngineHandle, text: str) -> TokenIds:
    """Returns the ids of a rendered text, with no special ids added."""
    with surrogates_explained(text):
        return handle.encoder().encode(check_text(text, handle.max_chars))


class _ChatArguments:
    """The checked arguments of one call, and the ways to render them.

    Attributes:
        tokenizer: The transformers tokenizer that renders them.
        is_sanitized: Whether `sanitize_control_tokens` is on, by an option or by default.
        sources: With `normalize`, the given messages from which each rendered one was made.
    """

    def __init__(
        self,
        handle: EngineHandle,
        messages: Messages,
        /,
        *,
        normalize: bool = False,
        **options: Any,
    ) -> None:
        # This runs on every turn, so the steps that every call takes are written out here.
        check_messages(messages)
        source = handle.reference.source
        self.tokenizer = able_to_render(source)
        self.sources: list[Sources] | None = None
        self._handle = handle
        self._stock = partial(stock_apply, self.tokenizer)
        self._messages: list[Any] = messages if isinstance(messages, list) else list(messages)
        self._keys: list[MessageKey] | None = None  # Only messages that are kept have them.
        self._options = options  # The steps below take out those that are not for rendering.

        for name, neutral in _NEUTRAL_VALUES.items():
            if name in options and options.pop(name) not in (neutral, {}):
                raise InvalidInput(
                    f"{name} is not supported here: the result is all the ids of one conversation. "
                    "Shorten it with fit_chat, or call apply_chat_template on "
                    "tokseam.accelerate(tokenizer), which takes every option."
                )

        sanitize = options.pop("sanitize_control_tokens", None)
        sanitizes_by_default = getattr(self.tokenizer, "sanitize_control_tokens", False)
        self.is_sanitized = bool(sanitizes_by_default if sanitize is None else sanitize)
        if self.is_sanitized:
            if self.tokenizer is not source:
                raise InvalidInput("sanitize_control_tokens needs a transformers tokenizer.")
            hooks.require_support("sanitize_control_tokens")
        # Older versions of transformers lack the option, so it is passed on only if it matters.
        self._sanitize_option: dict[str, bool] = {}
        if self.is_sanitized or sanitizes_by_default:
            self._sanitize_option["sanitize_control_tokens"] = self.is_sanitized

        if normalize:  # An empty list would choose the template for tools.
            options["tools"] = parsed_tools(options.get("tools")) or None
        template = options.pop("chat_template", None)
        if template is not None or getattr(self.tokenizer, "chat_template", None):
            template = self.tokenizer.get_chat_template(template, options.get("tools"))
            options["chat_template"] = template
            if normalize:
                self._normalize(template)
        elif not hooks.overrides_chat_template(self.tokenizer):  # Mistral's needs no template.
            raise InvalidInput(
                f"This {type(source).__name__} has no chat template. "
                "Pass the model's Jinja template as chat_template."
            )

    def text(self) -> str:
        """Returns the rendered text. Sanitizing changes only how a text is encoded."""
        return self._text_of(
            self._messages,
            self._keys,
            verifier=self._handle.verifier,
            counters=self._handle.counters,
        )

    def marked_text(self) -> str:
        """Returns the text with markers around the control tokens that came from the messages.

        transformers returns that text to nobody, so a proxy catches it on its way to the tokenizer.
        """
        from transformers import PreTrainedTokenizerBase

        return str(
            PreTrainedTokenizerBase.apply_chat_template(
                _EncodeProxy(self.tokenizer, str),
                self._messages,
                return_dict=False,
                **self._options,
                **self._sanitize_option,
            )
        )

    def ids_from_override(self) -> TokenIds:
        """Returns the ids from the `apply_chat_template` of the tokenizer's own class."""
        ids = self.tokenizer.apply_chat_template(
            self._messages,
            **self._options,
            tokenize=True,
            return_dict=False,
            **self._sanitize_option,
        )
        return TokenIds(ids)

    def template_and_variables(self) -> "tuple[RewrittenTemplate | None, dict[str, Any]]":
        """Returns the template and its variables, or `(None, {})` if we cannot see them."""
        if hooks.overrides_chat_template(self.tokenizer):
            return None, {}
        interceptor = interceptor_of(self._options["chat_template"])
        if interceptor is None:
            return None, {}
        options = {**self._options, "tokenize": False}
        call = ChatCall(self.tokenizer, self._stock, self._messages, options, self._keys)
        variables = interceptor.variables(self._stock, call.changeable_messages(), options)
        if not variables:
            return None, {}
        return interceptor.template, variables

    def _text_of(
        self,
        messages: list[Any],
        keys: list[MessageKey] | None,
        *,
        verifier: Verifier,
        counters: Counters,
    ) -> str:
        """Renders messages under this call's options, resuming an earlier render if it can."""
        engine = self._handle.engine
        options = {**self._options, "tokenize": False}
        if hooks.overrides_chat_template(self.tokenizer):
            return str(self.tokenizer.apply_chat_template(messages, **options))
        call = ChatCall(self.tokenizer, self._stock, messages, options, keys)
        if not engine.reuses:
            return str(call.run_stock())
        renderer = Renderer.of(engine.cache)
        if self._handle.lease is not None:
            self._handle.lease.using(renderer)
        return str(renderer.apply(call, verifier, counters))

    def _normalize(self, template: str) -> None:
        """Replaces the messages and tools by their form for this template."""
        tools = self._options["tools"]
        capabilities = capabilities_of(template, with_tools=tools is not None)
        offered = adapted_tools(tools, capabilities)
        scope = template, tools is not None
        known = self._adapted_if_known(capabilities, scope, has_tools=bool(offered))
        if known is None:
            chat = EMPTY_CHAT.extended(self._messages, capabilities, has_tools=bool(offered))
            marked_keys = None
        else:
            chat, self._keys, marked_keys = known.chat, known.keys, known.marked_keys
        adapted = chat.with_tools(offered, capabilities)
        self._messages = adapted.messages
        self._options["tools"] = adapted.tools
        self.sources = adapted.sources
        self._warn_of_losses(adapted, marked_keys)

    def _adapted_if_known(
        self, capabilities: Capabilities, scope: object, *, has_tools: bool
    ) -> KeyedChat | None:
        """Adapts only the end of a known conversation, if its messages will go to the renderer."""
        engine = self._handle.engine
        bypasses_renderer = self.is_sanitized or hooks.overrides_chat_template(self.tokenizer)
        if bypasses_renderer or not engine.reuses or len(self._messages) < MIN_MESSAGES_TO_RESUME:
            return None
        turns = engine.cache.singleton(NormalizedTurns)
        if self._handle.lease is not None:
            self._handle.lease.using(turns)
        return turns.adapted(self._messages, capabilities, scope, has_tools=has_tools)

    def _warn_of_losses(self, adapted: Normalized, marked_keys: list[MessageKey] | None) -> None:
        """Warns of what the template never writes, and then of what it leaves out this time."""
        for kind in adapted.losses:
            warn(f"The chat template has no place for {kind}, so the prompt lacks that.")
        # The marked copy is no call of the user's, so it is neither verified nor counted.
        unused = Counters()
        render_copy = partial(self._text_of, verifier=Verifier(0, unused), counters=unused)
        try:
            rendered = render_copy(adapted.marked.messages, marked_keys)
        except Exception:  # If the template refuses the real messages too, their render says why.
            return
        for kind in adapted.marked.kinds_missing_from(rendered):
            if kind not in adapted.losses:
                warn(
                    f"The chat template has no place for {kind} at some position in this "
                    "conversation, so the prompt lacks that."
                )
        if adapted.marked.loses_a_field(
            rendered, self._options["chat_template"], partial(render_copy, keys=None)
        ):
            warn(f"The chat template has no place for {OTHER_FIELDS}, so the prompt lacks that.")


class _EncodeProxy:
    """Acts as a transformers tokenizer in everything but encoding, which `encode_text` does."""

    def __init__(
        self, tokenizer: PretrainedTokenizer, encode_text: Callable[[str], object]
    ) -> None:
        self._real = tokenizer
        self._encode_text = encode_text

    def __getattr__(self, name: str) -> object:
        return getattr(self._real, name)

    def __call__(self, text: str, **options: object) -> dict[str, object]:
        return {"input_ids": self._encode_text(text)}

    def encode(self, text: str, **options: object) -> object:
        return self._encode_text(text)
