"""A failure as both tokseam's error and LangChain's, on which middleware retries or trims."""

from collections.abc import Iterator
from contextlib import contextmanager

from langchain_core import exceptions as lc

from tokseam import InputTooLarge, ModelError
from tokseam_langchain._models.contract import Failure


class ContextOverflow(ModelError, InputTooLarge, lc.ContextOverflowError):
    """The prompt and its reply do not fit the model's context."""


class ServerUnreachable(ModelError, lc.ModelConnectionError):
    """No connection could be made or kept."""


class ServerTimeout(ModelError, lc.ModelTimeoutError):
    """The server was silent for too long."""


class ReplyIncomplete(ModelError, lc.IncompleteStreamError):
    """The stream ended with no finish reason."""


class Unauthenticated(ModelError, lc.ModelAuthenticationError):
    """HTTP 401."""


class Forbidden(ModelError, lc.ModelPermissionDeniedError):
    """HTTP 403."""


class NotFound(ModelError, lc.ModelNotFoundError):
    """HTTP 404."""


class RateLimited(ModelError, lc.ModelRateLimitError):
    """HTTP 429."""


class RequestRefused(ModelError, lc.ModelInvalidRequestError):
    """Any other status below 500."""


class ServerFailed(ModelError, lc.ModelAPIError):
    """A status from 500 up, or an error inside the stream."""


class ModelFailed(ModelError, lc.ModelError):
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
def sorted_for_langchain() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        cause = failure.cause
        other = ServerFailed if isinstance(cause, int) and cause >= 500 else RequestRefused
        raise _CLASSES.get(cause, other)(str(failure)) from failure.__cause__
