"""What the routes' JSON has in common, and messages as text."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tokseam import InputTooLarge, InvalidInput, StatefulTokenizer, TokenIds
from tokseam.extension import InvalidMessage, NoSuchText, exact_chat_text, read
from tokseam_server import _vllm
from tokseam_server._errors import ApiError
from tokseam_server._settings import ServiceSettings

# Arguments of the rendering itself, which a template's variables must not override.
_RESERVED = frozenset(
    {"messages", "conversation", "chat_template", "normalize", "return_assistant_tokens_mask"}
)
_OVERRIDDEN = ("tokenize", "add_generation_prompt", "continue_final_message")  # As in vLLM.
T = TypeVar("T")
U = TypeVar("U")


def whole_characters(text: str) -> str:
    """JSON can spell half of a surrogate pair, as when JavaScript slices an emoji."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"character {error.start} is half of a surrogate pair") from None
    return text


Text = Annotated[str, AfterValidator(whole_characters)]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="ignore")


class Chat(Body):
    """vLLM's fields for messages, with its defaults."""

    messages: Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    documents: Any = None

    def text_or_messages(
        self, text: str | None, field: str, tok: StatefulTokenizer, settings: ServiceSettings
    ) -> str:
        """The text that was sent, or the one that has the messages' ids. Raises `NoSuchText`."""
        if (text is None) == (self.messages is None):
            raise ApiError(400, f"send either {field} or messages.", field)
        if text is not None:
            return text
        with _template_errors():
            return whole_characters(self._through(partial(exact_chat_text, tok), tok, settings))

    def ids(self, tok: StatefulTokenizer, settings: ServiceSettings) -> TokenIds:
        """The messages' ids, for a tokenizer under which no text has them."""
        with _template_errors():
            return self._through(tok.encode_chat, tok, settings)

    def _through(
        self, render: Callable[..., T], tok: StatefulTokenizer, settings: ServiceSettings
    ) -> T:
        """vLLM's way. Where vLLM would refuse, or lose text, the messages are adapted instead."""
        options, messages = self._options(settings), self.messages or []
        template = options["chat_template"] or getattr(tok.reference, "chat_template", None)

        def adapted(render: Callable[..., U]) -> U:
            return render(read(messages, text_only=True).chat, **options, normalize=True)

        if not all("function" in tool for tool in self.tools or ()):
            return adapted(render)
        try:
            chat = _vllm.conversation(messages, str(template))
            plain = {**options, "tools": _vllm.tools_of(self.tools)} if self.tools else options
            result = render(chat, **plain)
            text = result if isinstance(result, str) else tok.render_chat(chat, **plain)
        except (NoSuchText, InputTooLarge):
            raise
        except Exception:  # A template raises whatever its author chose.
            return adapted(render)
        # If adapting fails, the request still gets vLLM's answer.
        try:
            if _vllm.drops_extra_text(messages):
                return adapted(render)
        except (NoSuchText, InputTooLarge):
            raise
        except InvalidInput:
            logging.getLogger("tokseam").warning(
                "Text in an extra field of a part or a call was left out, as vLLM leaves it out."
            )
        if lost := _vllm.lost_from(text, chat):
            with suppress(Exception):
                if any(map(adapted(tok.render_chat).__contains__, lost)):
                    return adapted(render)
        return result

    def _options(self, settings: ServiceSettings) -> dict[str, Any]:
        given = self.chat_template_kwargs or {}
        options = {name: value for name, value in given.items() if name not in _OVERRIDDEN}
        template = self.chat_template
        if settings.trust_request_chat_template:
            template = options.pop("chat_template", None) or template
        elif template is not None:
            why = "a template is a program, and runs only under --trust-request-chat-template."
            raise ApiError(400, why, "chat_template")
        if taken := _RESERVED & options.keys():
            raise ApiError(400, f"{min(taken)} cannot be set here.", "chat_template_kwargs")
        if self.continue_final_message:
            if self.add_generation_prompt:
                why = "it needs add_generation_prompt to be false."
                raise ApiError(400, why, "continue_final_message")
            options["continue_final_message"] = True
        if self.documents is not None:
            options["documents"] = self.documents
        if self.reasoning_effort is not None:
            options["reasoning_effort"] = self.reasoning_effort
            options.setdefault("enable_thinking", self.reasoning_effort != "none")
        return {
            **options,
            "tools": options.get("tools") if self.tools is None else self.tools,
            "add_generation_prompt": self.add_generation_prompt,
            "chat_template": template or settings.chat_template,
        }


@contextmanager
def _template_errors() -> Iterator[None]:
    try:
        yield
    except (ApiError, NoSuchText, InputTooLarge):
        raise
    except InvalidMessage as error:
        raise ApiError(400, str(error), error.field) from None
    except Exception as error:  # A template raises whatever its author chose.
        raise ApiError(400, f"{error!s:.1000}", "messages") from None


def check_model(asked: str | None, names: Sequence[str]) -> None:
    """Our answer for another model would look right, and be wrong."""
    if asked and asked not in names:
        raise ApiError(404, f"this route serves {', '.join(names)}, not {asked!r:.200}.", "model")


def reply(body: BaseModel) -> Response:
    """Written in the route's own thread: FastAPI would take every id through the event loop."""
    return Response(body.model_dump_json(), media_type="application/json")
