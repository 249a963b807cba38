"""Raises a backend's failure as an error that is both tokseam's and LangChain's.

LangChain's middleware goes by the class of an error to decide whether to retry or to trim.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tokseam import InputTooLarge, ModelError
from tokseam_langchain._hooks import error_class
from tokseam_langchain._models.contract import Failure


class ContextOverflow(ModelError, InputTooLarge, error_class("ContextOverflowError")):  # type: ignore[misc]
    """The prompt and its reply do not fit the model's context."""


class ServerUnreachable(ModelError, error_class("ModelConnectionError")):  # type: ignore[misc]
    """No connection could be made or kept."""


class ServerTimeout(ModelError, error_class("ModelTimeoutError")):  # type: ignore[misc]
    """The server was silent for too long."""


class ReplyIncomplete(ModelError, error_class("IncompleteStreamError")):  # type: ignore[misc]
    """The stream ended with no finish reason."""


class Unauthenticated(ModelError, error_class("ModelAuthenticationError")):  # type: ignore[misc]
    """HTTP 401."""


class Forbidden(ModelError, error_class("ModelPermissionDeniedError")):  # type: ignore[misc]
    """HTTP 403."""


class NotFound(ModelError, error_class("ModelNotFoundError")):  # type: ignore[misc]
    """HTTP 404."""


class RateLimited(ModelError, error_class("ModelRateLimitError")):  # type: ignore[misc]
    """HTTP 429."""


class RequestRefused(ModelError, error_class("ModelInvalidRequestError")):  # type: ignore[misc]
    """Any other status below 500."""


class ServerFailed(ModelError, error_class("ModelAPIError")):  # type: ignore[misc]
    """A status from 500 up, or an error inside the stream."""


class ModelFailed(ModelError, error_class("ModelError")):  # type: ignore[misc]
    """A local model raised, or a reply could not be read."""


_CLASSES: dict[str | int, type[ModelError]] = {
    "overflow": ContextOverflow,
    "connection": ServerUnreachable,
    "timeout": ServerTimeout,
    "incomplete": ReplyIncomplete,
    "model": ModelFailed,
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    429: RateLimited,
}


@contextmanager
def as_langchain_errors() -> Iterator[None]:
    """Turns each `Failure` into the error class for its cause."""
    try:
        yield
    except Failure as failure:
        raise _class_for(failure.cause)(str(failure)) from failure.__cause__


def _class_for(cause: str | int) -> type[ModelError]:
    if cause in _CLASSES:
        return _CLASSES[cause]
    if isinstance(cause, int) and cause >= 500:
        return ServerFailed
    return RequestRefused
