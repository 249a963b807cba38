"""Turns every error into a status and a body in OpenAI's form, which vLLM's clients read too."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from tokseam import (
    InputTooLarge,
    InvalidInput,
    SessionConflict,
    SessionNotFound,
    StoreError,
    TokseamError,
)


class ApiError(HTTPException):
    """A refusal of a request. If one `field` is at fault, the message begins with its name."""

    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        if field:
            message = f"{field}: {message}"
        super().__init__(status, message)
        self.field = field


def answer(error: HTTPException) -> Response:
    """Returns the response for an error. Its `type` is made from the status: "NotFoundError"."""
    status = error.status_code
    field = error.field if isinstance(error, ApiError) else None
    body = {
        "message": error.detail,
        "type": HTTPStatus(status).phrase.replace(" ", "") + "Error",
        "param": field,
        "code": status,
    }
    return Response(json.dumps({"error": body}), status, error.headers, "application/json")


@contextmanager
def errors_as(field: str) -> Iterator[None]:
    """Reports a complaint about an argument under the name that the request gave to it."""
    try:
        yield
    except InvalidInput as error:
        raise ApiError(_status_of_bad_input(error), str(error), field) from None
    except BaseException as error:
        # tiktoken gives up on a million spaces, in one of these ways by its version. A Rust panic
        # is no `Exception`, and its class cannot be imported.
        is_panic = type(error).__name__ == "PanicException"
        if is_panic or str(error).startswith("Regex error"):
            raise ApiError(400, "the tokenizer's own library cannot encode it.", field) from None
        raise


def install(app: FastAPI) -> None:
    """Has the app answer FastAPI's, pydantic's and tokseam's errors in the one form."""

    @app.exception_handler(HTTPException)
    async def on_refusal(request: Request, error: HTTPException) -> Response:
        # The only 400 that is not ours is FastAPI's, for a body that it could not parse.
        if error.status_code == 400 and not isinstance(error, ApiError):
            error = ApiError(400, "not JSON in UTF-8, or nested too deeply.", "body")
        return answer(error)

    @app.exception_handler(RequestValidationError)
    async def on_invalid_body(request: Request, error: RequestValidationError) -> Response:
        return answer(_from_validation_error(error))

    @app.exception_handler(TokseamError)
    async def on_tokseam_error(request: Request, error: TokseamError) -> Response:
        return answer(_from_tokseam_error(error))


def _from_tokseam_error(error: TokseamError) -> ApiError:
    """Chooses the status for an error of the core, and logs it if the request is not to blame."""
    if isinstance(error, SessionNotFound):
        return ApiError(404, "there is no session of this name.", "session")
    if isinstance(error, SessionConflict):
        return ApiError(409, "other requests keep changing it. Try again.", "session")
    if isinstance(error, InvalidInput):
        return ApiError(_status_of_bad_input(error), str(error))
    logging.getLogger("tokseam").error("%s", error)
    status = 503 if isinstance(error, StoreError) else 500
    return ApiError(status, str(error))


def _status_of_bad_input(error: InvalidInput) -> int:
    return 413 if isinstance(error, InputTooLarge) else 400


def _from_validation_error(error: RequestValidationError) -> ApiError:
    """Describes the first thing that is wrong with a body.

    FastAPI's own answer would repeat the input, which may be a whole conversation.
    """
    problem = error.errors()[0]
    path = problem["loc"][1:]  # It begins with "body".
    if problem["type"] == "json_invalid":
        reason = problem["ctx"]["error"]
        return ApiError(400, f"not JSON at character {path[0]}: {reason}.", "body")
    if not path:
        return ApiError(400, "send a JSON object, with Content-Type: application/json.", "body")
    message = problem["msg"].removeprefix("Value error, ")
    return ApiError(400, f"{message[:1].lower()}{message[1:]}.", _field_name(path))


def _field_name(path: Sequence[str | int]) -> str:
    """Returns the name of a nested field. A key may be the caller's own, so it is cut short.

    >>> _field_name(["messages", 2, "role"])
    'messages[2].role'
    """
    name = ""
    for step in path:
        if isinstance(step, int):
            name += f"[{step}]"
        else:
            name += f".{step:.80}"
    return name[1:]
