"""Checks a request's API key and its size, before its body is read into memory."""

import hmac

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokseam_server._errors import ApiError, answer


class AuthAndSizeMiddleware:
    """Answers 401 if the API key is wrong, and 413 if the body is over `max_body` bytes.

    `/health` needs no key, so that a load balancer can ask it.
    """

    def __init__(self, app: ASGIApp, api_key: str | None, max_body: int) -> None:
        self._app = app
        self._api_key = api_key
        self._max_body = max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        refusal = self._refusal_by_headers(scope)
        if refusal is not None:
            # The app's error handlers lie inside this middleware, so it must answer by itself.
            response = answer(refusal)
            await response(scope, receive, send)
            return

        received_bytes = 0

        async def receive_within_limit() -> Message:
            """Counts the bytes as they arrive, since a chunked body does not state its size."""
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > self._max_body:
                raise self._too_large()
            return message

        await self._app(scope, receive_within_limit, send)

    def _refusal_by_headers(self, scope: Scope) -> ApiError | None:
        """Returns the error to answer with, if the headers are enough to refuse the request."""
        headers = Headers(scope=scope)
        if scope["path"] != "/health" and not self._is_authorized(headers):
            error = ApiError(401, "send the API key as a Bearer token.", "Authorization")
            error.headers = {"WWW-Authenticate": "Bearer"}
            return error
        if int(headers.get("content-length", 0)) > self._max_body:
            return self._too_large()
        return None

    def _is_authorized(self, headers: Headers) -> bool:
        if self._api_key is None:
            return True
        scheme, _, key = headers.get("authorization", "").partition(" ")
        # The time that this takes does not show how much of the key was right.
        is_right_key = hmac.compare_digest(key.strip().encode(), self._api_key.encode())
        return is_right_key and scheme.lower() == "bearer"

    def _too_large(self) -> ApiError:
        message = f"it is over the limit of {self._max_body:,} bytes, which --max-body sets."
        return ApiError(413, message, "body")
