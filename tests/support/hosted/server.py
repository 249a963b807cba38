"""The HTTP server, which routes each request to its API and records it.

`GET /ledger` returns the records. `POST /reset` and `POST /advance`, with `{"seconds": 60}`, do
what the provider's methods do.
"""

import contextlib
import json
import re
import socket
import threading
import traceback
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.hosted.anthropic import Messages
from tests.support.hosted.caches import Cache, Clock
from tests.support.hosted.gemini import GenerateContent
from tests.support.hosted.ledger import Call, Refusal
from tests.support.hosted.model import Model
from tests.support.hosted.openai import ChatCompletions
from tests.support.hosted.openai_responses import Responses
from tests.support.hosted.options import Options

# A route is the end of a path, with the name of its API and whether it only counts.
ROUTES = {
    "/chat/completions": ("chat", False),
    "/responses": ("responses", False),
    "/responses/input_tokens": ("responses", True),
    "/messages": ("anthropic", False),
    "/messages/count_tokens": ("anthropic", True),
    ":generateContent": ("gemini", False),
    ":streamGenerateContent": ("gemini", False),
    ":countTokens": ("gemini", True),
}
LONGEST_HOLD = 30  # A test that never sets `hold` gets the rest after this many seconds.


class Provider:
    """The running stand-in, as a test sees it.

    `calls` has a record of each model call and `counts` one of each count request, whether or not
    it was refused. `refusals` has the refused ones of both kinds.
    """

    def __init__(self, url: str, options: Options) -> None:
        self.url = url
        self.options = options
        self.clock = Clock()
        self.calls: list[Call] = []
        self.counts: list[Call] = []
        self.refusals: list[Call] = []
        self._model = Model(options)
        self._lock = threading.Lock()
        self.reset()

    def advance(self, seconds: float) -> None:
        self.clock.advance(seconds)

    def reset(self) -> None:
        """Empties the records and the caches. Thinking that was signed earlier stays valid."""
        with self._lock:
            for records in (self.calls, self.counts, self.refusals):
                records.clear()
            kinds = (ChatCompletions, Responses, Messages, GenerateContent)
            self._apis = {
                kind.name: kind(self._model, Cache(self.options, self.clock)) for kind in kinds
            }

    def ledger(self) -> dict[str, list[dict]]:
        with self._lock:
            return {
                name: [vars(call) for call in getattr(self, name)]
                for name in ("calls", "counts", "refusals")
            }

    def answer(self, path: str, body: dict) -> tuple[int, dict | Iterator[str]]:
        """Returns the status, and either a reply or the events of a stream."""
        route = next((route for route in ROUTES if path.endswith(route)), None)
        if route is None:
            return 404, {"error": {"message": f"The stand-in has no route {path}."}}
        name, only_counts = ROUTES[route]
        in_path = re.search(r"/models/(.+):", path)
        model = in_path[1] if in_path else body.get("model", "")
        stream = bool(body.get("stream")) or route == ":streamGenerateContent"
        call = Call(name, model, body, stream)
        with self._lock:
            api = self._apis[name]
            try:
                reply = api.count(call) if only_counts else api.reply(call)
            except Refusal as refusal:
                call.status, call.error = 400, str(refusal)
            except Exception:
                # The request is malformed or the stand-in has a fault. Either must fail a test.
                call.status, call.error = 500, traceback.format_exc()
            if not self.options.keep_bodies:
                call.body = None
            (self.counts if only_counts else self.calls).append(call)
            if call.error:
                self.refusals.append(call)
                return call.status, api.error(call.error)
        return 200, api.events(body, reply) if stream else reply


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def log_message(self, *arguments: object) -> None:
        pass

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        # A client may hang up in the middle of a stream.
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self) -> None:
        if self.path == "/ledger":
            self._send(200, self.server.provider.ledger())
        else:
            self._send(404, {"error": {"message": f"The stand-in has no route {self.path}."}})

    def do_POST(self) -> None:
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        status, reply = 200, {}
        if self.path == "/reset":
            provider.reset()
        elif self.path == "/advance":
            provider.advance(body["seconds"])
        else:
            status, reply = provider.answer(self.path.partition("?")[0], body)
        if isinstance(reply, dict):
            self._send(status, reply)
        else:
            self._stream(reply, provider.options.hold)

    def _send(self, status: int, reply: dict) -> None:
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events: Iterator[str], hold: threading.Event | None) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for number, event in enumerate(events):
            data = f"{event}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            if number == 0 and hold is not None:
                hold.wait(LONGEST_HOLD)
        self.wfile.write(b"0\r\n\r\n")


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, options: Options) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.provider = Provider(f"http://127.0.0.1:{self.server_port}", options)
        self.connections: set[socket.socket] = set()

    def server_close(self) -> None:
        """Also ends the connections that clients keep alive, and with them their threads."""
        super().server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def serve(**options: object) -> Iterator[Provider]:
    """Runs the stand-in in a thread, on a loopback port. The keywords are those of `Options`."""
    with Server(Options(**options)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield server.provider
        finally:
            server.shutdown()
            thread.join()
