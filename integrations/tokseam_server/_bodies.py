"""What the routes' JSON has in common, and messages as text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tokseam import StatefulTokenizer, TokenIds
from tokseam.extension import NoSuchText, Unreadable, exact_chat_text, read
from tokseam_server._errors import ApiError
from tokseam_server._settings import Settings

# Arguments of the rendering itself, which a template's variables must not override.
_RESERVED = frozenset(
    {"messages", "conversation", "tools", "chat_template", "normalize", "tokenize"}
    | {"add_generation_prompt", "continue_final_message", "return_assistant_tokens_mask"}
)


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

    def text_or_messages(
        self, text: str | None, field: str, tok: StatefulTokenizer, settings: Settings
    ) -> str:
        """The text that was sent, or the one that has the messages' ids. Raises `NoSuchText`."""
        if (text is None) == (self.messages is None):
            raise ApiError(400, f"send either {field} or messages.", field)
        if text is not None:
            return text
        options = self._options(settings)
        with _template_errors():
            return whole_characters(exact_chat_text(tok, self._read(), **options))

    def ids(self, tok: StatefulTokenizer, settings: Settings) -> TokenIds:
        """The messages' ids, for a tokenizer under which no text has them."""
        options = self._options(settings)
        with _template_errors():
            return tok.encode_chat(self._read(), **options)

    def _read(self) -> list[dict[str, Any]]:
        return read(self.messages or [], text_only=True).chat

    def _options(self, settings: Settings) -> dict[str, Any]:
        options = dict(self.chat_template_kwargs or {})
        if taken := _RESERVED & options.keys():
            raise ApiError(400, f"{min(taken)} cannot be set here.", "chat_template_kwargs")
        if self.chat_template is not None and not settings.trust_request_chat_template:
            why = "a template is a program, and runs only under --trust-request-chat-template."
            raise ApiError(400, why, "chat_template")
        if self.continue_final_message:
            if self.add_generation_prompt:
                why = "it needs add_generation_prompt to be false."
                raise ApiError(400, why, "continue_final_message")
            options["continue_final_message"] = True
        return {
            **options,
            "tools": self.tools,
            "add_generation_prompt": self.add_generation_prompt,
            "chat_template": self.chat_template or settings.chat_template,
            "normalize": True,
        }


@contextmanager
def _template_errors() -> Iterator[None]:
    try:
        yield
    except NoSuchText:
        raise
    except Unreadable as error:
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
