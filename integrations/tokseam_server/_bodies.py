"""Holds what the routes' requests and replies have in common, and renders a request's messages.

Messages can reach the template in two forms. In *vLLM's form* they give vLLM's ids, so that one is
preferred. In the *adapted* form, tokseam's reader has converted them from any known format and
fitted them to the template. That is used where vLLM would refuse them, or would lose some text.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tokseam import InputTooLarge, InvalidInput, StatefulTokenizer, TokenIds
from tokseam.extension import InvalidMessage, NoSuchText, exact_chat_text, read, shows_tools, warn
from tokseam_server import _vllm
from tokseam_server._errors import ApiError
from tokseam_server._settings import ServiceSettings

# `chat_template_kwargs` shares its names with the arguments of the rendering itself. These it must
# not set, and a request that tries is refused.
_REFUSED_VARIABLES = frozenset(
    {"messages", "conversation", "chat_template", "normalize", "return_assistant_tokens_mask"}
)
# These are dropped without a word, since vLLM overrides them too.
_IGNORED_VARIABLES = ("tokenize", "add_generation_prompt", "continue_final_message")
_Rendered = TypeVar("_Rendered", str, TokenIds)


def check_whole_characters(text: str) -> str:
    """Returns the text, or raises `ValueError` if it holds half of a surrogate pair.

    JSON can carry such a half, as when JavaScript slices an emoji, but UTF-8 cannot.
    """
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"character {error.start} is half of a surrogate pair") from None
    return text


Text = Annotated[str, AfterValidator(check_whole_characters)]


class Body(BaseModel):
    """The base of every request. It takes exact JSON types, and ignores unknown fields."""

    model_config = ConfigDict(strict=True, extra="ignore")


class Chat(Body):
    """A request that may have messages. The fields and their defaults are vLLM's."""

    # `fail_fast` stops at the first bad item, so a huge list does not make as many errors.
    messages: Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    documents: Any = None

    def given_or_rendered_text(
        self, text: str | None, field: str, tok: StatefulTokenizer, settings: ServiceSettings
    ) -> str:
        """Returns the text that was sent, or else the text that has the messages' ids.

        Args:
            text: The value of the request's own field for a text, whose name is `field`.

        Raises:
            NoSuchText: The tokenizer's own chat code gives ids that no text has.
        """
        if (text is None) == (self.messages is None):
            raise ApiError(400, f"send either {field} or messages.", field)
        if text is not None:
            return text
        with _template_errors():
            chat = self._for_rendering(tok, settings)
            return check_whole_characters(chat.render_with(partial(exact_chat_text, tok)))

    def ids(self, tok: StatefulTokenizer, settings: ServiceSettings) -> TokenIds:
        """Returns the messages' ids, for a tokenizer under which no text has them."""
        with _template_errors():
            return self._for_rendering(tok, settings).render_with(tok.encode_chat)

    def _for_rendering(self, tok: StatefulTokenizer, settings: ServiceSettings) -> "_RequestedChat":
        options = self._render_options(settings)
        return _RequestedChat(tok, self.messages or [], self.tools, options)

    def _render_options(self, settings: ServiceSettings) -> dict[str, Any]:
        """Returns the keyword arguments for rendering, or refuses fields that may not be set."""
        given = self.chat_template_kwargs or {}
        options = {name: value for name, value in given.items() if name not in _IGNORED_VARIABLES}
        template = self.chat_template
        if settings.trust_request_chat_template:
            template = options.pop("chat_template", None) or template
        elif template is not None:
            reason = "a template is a program, and runs only under --trust-request-chat-template."
            raise ApiError(400, reason, "chat_template")
        refused = _REFUSED_VARIABLES & options.keys()
        if refused:
            raise ApiError(400, f"{min(refused)} cannot be set here.", "chat_template_kwargs")

        if self.continue_final_message:
            if self.add_generation_prompt:
                reason = "it needs add_generation_prompt to be false."
                raise ApiError(400, reason, "continue_final_message")
            options["continue_final_message"] = True
        if self.documents is not None:
            options["documents"] = self.documents
        if self.reasoning_effort is not None:
            options["reasoning_effort"] = self.reasoning_effort
            # Some templates, such as Qwen3's, know only this switch.
            options.setdefault("enable_thinking", self.reasoning_effort != "none")
        if self.tools is None:
            options.setdefault("tools", None)  # They may have come among the variables.
        else:
            options["tools"] = self.tools
        options["add_generation_prompt"] = self.add_generation_prompt
        options["chat_template"] = template or settings.chat_template
        return options


@dataclass
class _RequestedChat:
    """A request's messages with all that is needed to render them, in either form."""

    tok: StatefulTokenizer
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    options: dict[str, Any]  # The keyword arguments for rendering, with the tools as they came.

    def render_with(self, render: Callable[..., _Rendered]) -> _Rendered:
        """Renders the messages in vLLM's form, unless that fails or loses text.

        Args:
            render: Takes messages and `options`, and returns their text or their ids.
        """
        if not all("function" in tool for tool in self.tools or ()):  # vLLM takes only OpenAI's.
            return self._render_adapted(render)

        own_template = getattr(self.tok.reference, "chat_template", None)
        template = self.options["chat_template"] or own_template
        try:
            chat = _vllm.conversation(self.messages, str(template))
            options = self._vllm_options()
            vllm_result = render(chat, **options)
            if isinstance(vllm_result, str):
                vllm_text = vllm_result
            else:
                vllm_text = self.tok.render_chat(chat, **options)
        except (NoSuchText, InputTooLarge):  # Adapting would not help with these.
            raise
        except Exception:  # A template raises whatever its author chose.
            return self._render_adapted(render)

        # vLLM would answer. So if adapting fails from here on, the request still gets that answer.
        try:
            if _vllm.drops_extra_text(self.messages):
                return self._render_adapted(render)
        except (NoSuchText, InputTooLarge):
            raise
        except InvalidInput:
            logging.getLogger("tokseam").warning(
                "Text in an extra field of a part or a call was left out, as vLLM leaves it out."
            )

        # The template itself may have left text out. Adapt only if that brings some of it back.
        lost_words = _vllm.lost_from(vllm_text, chat)
        if lost_words:
            with suppress(Exception):
                adapted_text = self._render_adapted(self.tok.render_chat)
                if any(words in adapted_text for words in lost_words):
                    return self._render_adapted(render)
        self._warn_of_lost_tools()
        return vllm_result

    def _warn_of_lost_tools(self) -> None:
        """Gives the warning that adapting would. vLLM's form drops the tools without one."""
        if not self.options["tools"]:
            return
        with suppress(Exception):  # A template that cannot be probed has still rendered this chat.
            if not shows_tools(self.tok.reference, self.options["chat_template"]):
                warn("The chat template has no place for tools, so the prompt lacks that.")

    def _vllm_options(self) -> dict[str, Any]:
        if not self.tools:
            return self.options
        return {**self.options, "tools": _vllm.tools_of(self.tools)}

    def _render_adapted(self, render: Callable[..., _Rendered]) -> _Rendered:
        return render(read(self.messages, text_only=True).chat, **self.options, normalize=True)


@contextmanager
def _template_errors() -> Iterator[None]:
    """Turns a failure to read or render the messages into a 400."""
    try:
        yield
    except (ApiError, NoSuchText, InputTooLarge):
        raise
    except InvalidMessage as error:
        raise ApiError(400, str(error), error.field) from None
    except Exception as error:  # A template raises whatever its author chose, of any length.
        raise ApiError(400, f"{error!s:.1000}", "messages") from None


def check_model(asked: str | None, names: Sequence[str]) -> None:
    """Refuses a request for another model, for which our answer would look right and be wrong."""
    if asked and asked not in names:
        raise ApiError(404, f"this route serves {', '.join(names)}, not {asked!r:.200}.", "model")


def reply(body: BaseModel) -> Response:
    """Serializes a reply in the caller's thread.

    If a route returned the model itself, FastAPI would take every id through the event loop.
    """
    return Response(body.model_dump_json(), media_type="application/json")
