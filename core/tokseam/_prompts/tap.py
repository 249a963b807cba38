"""Sees the calls to models at the HTTP clients that the SDKs use, and changes nothing about them.

`Client.send` is the public method through which every request of httpx and httpx2 goes. Nothing is
parsed until a reply has ended. A stream is passed on chunk by chunk as the app asks for it, and
only its two ends are kept: the first has the reply's start, and the last has the usage.
"""

import re
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache, partial, wraps
from typing import Any, NamedTuple

from tokseam._base.threads import ProcessLock
from tokseam._hooks.stock import Method
from tokseam._install.import_hook import Patcher, PatchPoint

_LIBRARIES = ("httpx", "httpx2")
# Gemini, Vertex AI and Azure name the model in the path. Assistants' threads have messages too.
_MODEL_CALL = re.compile(
    r"(/deployments/(?P<deployment>[^/]+))?/chat/completions$|/v1/messages$"
    r"|(^|/v\d\w*|/openai|/api|/codex)/responses$"
    r"|/models/(?P<model>[^/:]+):((stream)?generateContent|(stream)?rawPredict)$",
    re.IGNORECASE,
)
_HEAD_BYTES = 64 * 1024
_TAIL_BYTES = 1024 * 1024  # The Responses API repeats the whole reply in the event with its usage.


class Exchange(NamedTuple):
    """One call as it crossed the wire."""

    body: bytes
    model: str  # If the path names one.
    started: float
    ended: float
    ends_of_reply: Callable[[], tuple[bytes, bytes]]  # Decodes the two ends, which may be one.


Listener = Callable[[Exchange | None], None]  # None stands for a call that we failed to see.
_listeners: tuple[Listener, ...] = ()
_patcher: Patcher | None = None
_lock = ProcessLock()


def listen(listener: Listener) -> None:
    """Tells the listener of each call from now on. The clients are patched while there is one."""
    global _listeners, _patcher
    with _lock():
        _listeners += (listener,)
        if _patcher is None:
            wrappers = {"Client.send": _tapped, "AsyncClient.send": _tapped_async}
            _patcher = Patcher(
                PatchPoint(library, method, None, partial(wrap, library), is_watched=False)
                for library in _LIBRARIES
                for method, wrap in wrappers.items()
            )
            _patcher.start()


def stop_listening(listener: Listener) -> None:
    global _listeners, _patcher
    with _lock():
        _listeners = tuple(each for each in _listeners if each != listener)
        if not _listeners and _patcher is not None:
            _patcher.stop()
            _patcher = None


def _tapped(library: str, stock: Method) -> Method:
    patcher = _patcher

    @wraps(stock)
    def send(client: object, request: Any, *args: Any, **options: Any) -> Any:
        started = time.time()
        response = stock(client, request, *args, **options)
        if patcher is _patcher:  # Under someone else's patch, an old one of ours stays in place.
            _observe(library, request, response, started)
        return response

    return send


def _tapped_async(library: str, stock: Method) -> Method:
    patcher = _patcher

    @wraps(stock)
    async def send(client: object, request: Any, *args: Any, **options: Any) -> Any:
        started = time.time()
        response = await stock(client, request, *args, **options)
        if patcher is _patcher:
            _observe(library, request, response, started)
        return response

    return send


def _observe(library: str, request: Any, response: Any, started: float) -> None:
    """Tells the listeners of a call that has ended, or has its stream do so when it ends."""
    listeners = _listeners
    try:
        path = request.method == "POST" and _MODEL_CALL.search(request.url.path)
        # A refused request is not billed, and leaves nothing in the cache.
        if not path or response.status_code != 200:
            return
        model = path["model"] or path["deployment"] or ""
        report = partial(_report, listeners, request.content, model, started)
        if response.is_closed:
            content = response.content
            report(lambda: (content, content))
        else:
            encoding = response.headers.get("content-encoding")
            response.stream = _stream_class(library)(
                response.stream, _Ends(library, encoding), report
            )
    except Exception:  # Whatever went wrong, the app must get its reply.
        for listener in listeners:
            listener(None)


def _report(
    listeners: tuple[Listener, ...],
    body: bytes,
    model: str,
    started: float,
    ends_of_reply: Callable[[], tuple[bytes, bytes]],
) -> None:
    exchange = Exchange(body, model, started, time.time(), ends_of_reply)
    for listener in listeners:
        listener(exchange)


class _Ends:
    """Keeps the first and the last bytes of a stream."""

    def __init__(self, library: str, encoding: str | None) -> None:
        self._library = library
        self._encoding = encoding
        self._head = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_bytes = 0
        self._is_whole = True  # Whether the tail is all of the stream.

    def add(self, chunk: bytes) -> None:
        if len(self._head) < _HEAD_BYTES:
            self._head += chunk[:_HEAD_BYTES]
        self._tail.append(chunk)
        self._tail_bytes += len(chunk)
        while self._tail_bytes - len(self._tail[0]) >= _TAIL_BYTES:
            self._tail_bytes -= len(self._tail.popleft())
            self._is_whole = False

    def decoded(self) -> tuple[bytes, bytes]:
        """Returns the two ends. Compressed ones can be read only if nothing between was dropped."""
        tail = b"".join(self._tail)
        if not self._encoding:
            return tail if self._is_whole else bytes(self._head), tail
        library = sys.modules[self._library]
        if self._is_whole:
            headers = {"content-encoding": self._encoding}
            try:
                content = library.Response(200, headers=headers, content=tail).content
            except library.DecodingError:  # The app did not read it to its end.
                return b"", b""
            return content, content
        return b"", b""


@cache
def _stream_class(library: str) -> type:
    """Returns a stream for one library, which accepts only subclasses of its own."""
    module: Any = sys.modules[library]

    class TappedStream(module.SyncByteStream, module.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, stream: Any, ends: _Ends, report: Callable[..., None]) -> None:
            self._stream = stream
            self._ends = ends
            self._reports = [report]  # It is taken out when it is used, so that it is used once.

        def __getattr__(self, name: str) -> Any:
            return getattr(object.__getattribute__(self, "_stream"), name)

        def __iter__(self) -> Iterator[bytes]:
            for chunk in self._stream:
                self._ends.add(chunk)
                yield chunk

        async def __aiter__(self) -> AsyncIterator[bytes]:
            async for chunk in self._stream:
                self._ends.add(chunk)
                yield chunk

        def close(self) -> None:
            try:
                self._stream.close()
            finally:
                self._end()

        async def aclose(self) -> None:
            try:
                await self._stream.aclose()
            finally:
                self._end()

        def _end(self) -> None:
            while self._reports:
                self._reports.pop()(self._ends.decoded)

        def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
            if not is_finalizing():  # An app may drop a stream without closing it.
                self._end()

    return TappedStream
