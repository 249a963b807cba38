"""Every error as a status and a body in OpenAI's form, which vLLM's clients read too."""

import json
import logging
from collections.abc import Iterator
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
    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        super().__init__(status, f"{field}: {message}" if field else message)
        self.field = field


def answer(error: HTTPException) -> Response:
    status = error.status_code
    body = {
        "message": error.detail,
        "type": HTTPStatus(status).phrase.replace(" ", "") + "Error",
        "param": error.field if isinstance(error, ApiError) else None,
        "code": status,
    }
    return Response(json.dumps({"error": body}), status, error.headers, "application/json")


@contextmanager
def errors_as(field: str) -> Iterator[None]:
    """Tell the library's complaints about an argument under the name that the request gave it."""
    try:
        yield
    except InvalidInput as error:
        raise ApiError(
            413 if isinstance(error, InputTooLarge) else 400, str(error), field
        ) from None
    except BaseException as error:
        # tiktoken gives up on a million spaces, in one of these ways by its version.
        if type(error).__name__ != "PanicException" and not str(error).startswith("Regex error"):
            raise
        raise ApiError(400, "the tokenizer's own library cannot encode it.", field) from None


def install(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        if error.status_code == 400 and not isinstance(error, ApiError):  # FastAPI's, from parsing.
            error = ApiError(400, "not JSON in UTF-8, or nested too deeply.", "body")
        return answer(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return answer(_first_fault(error))

    @app.exception_handler(TokseamError)
    async def failed(request: Request, error: TokseamError) -> Response:
        if isinstance(error, SessionNotFound):
            return answer(ApiError(404, "there is no session of this name.", "session"))
        if isinstance(error, SessionConflict):
            return answer(ApiError(409, "other requests keep changing it. Try again.", "session"))
        if isinstance(error, InvalidInput):
            return answer(ApiError(413 if isinstance(error, InputTooLarge) else 400, str(error)))
        logging.getLogger("tokseam").error("%s", error)
        return answer(ApiError(503 if isinstance(error, StoreError) else 500, str(error)))


def _first_fault(error: RequestValidationError) -> ApiError:
    """FastAPI's own answer would repeat the input, which may be a whole conversation."""
    fault = error.errors()[0]
    path = fault["loc"][1:]
    if fault["type"] == "json_invalid":
        return ApiError(400, f"not JSON at character {path[0]}: {fault['ctx']['error']}.", "body")
    if not path:
        return ApiError(400, "send a JSON object, with Content-Type: application/json.", "body")
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.80}" for part in path)
    message = fault["msg"].removeprefix("Value error, ")
    return ApiError(400, f"{message[:1].lower()}{message[1:]}.", field[1:])
