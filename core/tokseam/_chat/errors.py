"""Raises an error that names the cause when a conversation cannot be rendered or encoded."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tokseam._errors import InvalidInput, InvalidType, TokseamError


def check_messages(messages: object) -> None:
    """Refuses what is not one conversation, such as a batch, which transformers would take."""
    if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
        raise InvalidType(f"messages must be a list of messages, not {type(messages).__name__}.")
    if not messages:
        raise InvalidInput("messages is empty. A chat template needs at least one message.")
    first = messages[0]
    if isinstance(first, str):
        raise InvalidType("The messages should be dicts with a role and content, not strings.")
    if isinstance(first, list | tuple) or hasattr(first, "messages"):
        raise InvalidType(
            f"messages[0] must be a dict with a role and content, not {type(first).__name__}."
            " Pass one conversation at a time."
        )


@contextmanager
def surrogates_explained(text: str) -> Iterator[None]:
    """Names the cause if a tokenizer fails on half of a surrogate pair in the text.

    The text is not checked beforehand, since tiktoken does encode such a text.
    """
    try:
        yield
    except (TypeError, UnicodeError) as error:
        if not re.search("[\ud800-\udfff]", text):
            raise
        raise InvalidType(
            "The conversation holds half of a surrogate pair, which this tokenizer cannot encode. "
            'Replace it first, as text.encode(errors="replace").decode() does.'
        ) from error


@contextmanager
def template_errors_explained(options: Mapping[str, object]) -> Iterator[None]:
    """Turns a template's error into one of ours, which suggests `normalize` if that was off."""
    try:
        yield
    except (TokseamError, MemoryError, ImportError):
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        message = (
            f"The chat template cannot render this conversation ({type(error).__name__}: "
            f"{error!s:.500})."
        )
        if not options.get("normalize"):
            message += " For messages in a provider's format, pass normalize=True."
        if isinstance(error, TypeError):
            raise InvalidType(message) from error
        raise InvalidInput(message) from error
