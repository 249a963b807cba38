"""What a request must pass before its body is read: the API key, and the limit on its size."""

import hmac

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokseam_server._errors import ApiError, answer


class AuthAndSizeMiddleware:
    def __init__(self, app: ASGIApp, api_key: str | None, max_body: int) -> None:
        self._app, self._api_key, self._max_body = app, api_key, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if scope["path"] != "/health" and not self._has_key(headers):
            error = ApiError(401, "send the API key as a Bearer token.", "Authorization")
            error.headers = {"WWW-Authenticate": "Bearer"}
            return await answer(error)(scope, receive, send)
        if int(headers.get("content-length", 0)) > self._max_body:
            return await answer(self._too_large())(scope, receive, send)
        size = 0

        async def counted() -> Message:
            """A chunked body does not say its size."""
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self._max_body:
                raise self._too_large()
            return message

        await self._app(scope, counted, send)

    def _has_key(self, headers: Headers) -> bool:
        if self._api_key is None:
            return True
        scheme, _, key = headers.get("authorization", "").partition(" ")
        same = hmac.compare_digest(key.strip().encode(), self._api_key.encode())
        return same and scheme.lower() == "bearer"

    def _too_large(self) -> ApiError:
        message = f"it is over the limit of {self._max_body:,} bytes, which --max-body sets."
        return ApiError(413, message, "body")
