"""A stand-in for OpenAI's chat completions on 127.0.0.1, for tests, examples and benchmarks.

Given tools, it calls the first one after each user message and then answers. Replies depend on the
request alone. `GET /v1/last` returns the last request's body. Use `serve()` in a test, or run this
file, which prints its base URL, where the server's CPU time must stay out of a measurement.
"""

import json
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

ANSWER = "Here is the answer."
JSON_ANSWER = '{"answer": "ok"}'


def _arguments(schema: dict[str, Any], seed: int) -> dict[str, Any]:
    """A value of the right type for each of a tool's parameters."""
    values = {"integer": seed, "number": seed, "boolean": True, "array": [], "object": {}}
    properties = schema.get("properties", {})
    return {name: values.get(str(spec.get("type")), "ok") for name, spec in properties.items()}


def _reply(request: dict[str, Any], size: int) -> dict[str, Any]:
    if request.get("response_format"):
        return {"role": "assistant", "content": JSON_ANSWER}
    if not request.get("tools") or request["messages"][-1]["role"] != "user":
        return {"role": "assistant", "content": ANSWER}
    tool = request["tools"][0]["function"]
    arguments = _arguments(tool.get("parameters", {}), seed=size % 9973)
    call = {
        "index": 0,
        "id": f"call_{len(request['messages'])}_{size}",
        "type": "function",
        "function": {"name": tool["name"], "arguments": json.dumps(arguments)},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _deltas(message: dict[str, Any]) -> list[dict[str, Any]]:
    if "tool_calls" in message:
        return [message]
    text = message["content"]
    return [{"role": "assistant", "content": text[at : at + 5]} for at in range(0, len(text), 5)]


class _Server(ThreadingHTTPServer):
    last_request = b"{}"


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        self._send(self.server.last_request)

    def do_POST(self) -> None:
        body = self.server.last_request = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(body)
        message = _reply(request, len(body))
        finish = "tool_calls" if "tool_calls" in message else "stop"
        # LangGraph merges messages that share an id, so each reply needs its own.
        head = {"id": f"c-{uuid.uuid4().hex}", "created": 1, "model": request["model"]}
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            self._send(json.dumps({**head, "object": "chat.completion", "choices": [choice]}))
            return
        choices = [{"index": 0, "delta": d, "finish_reason": None} for d in _deltas(message)]
        choices.append({"index": 0, "delta": {}, "finish_reason": finish})
        chunks = [{**head, "object": "chat.completion.chunk", "choices": [c]} for c in choices]
        events = [*map(json.dumps, chunks), "[DONE]"]
        self._send("".join(f"data: {event}\n\n" for event in events), "text/event-stream")

    def _send(self, body: str | bytes, content_type: str = "application/json") -> None:
        data = body.encode() if isinstance(body, str) else body
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep requests off stderr."""


@contextmanager
def serve() -> Iterator[str]:
    """Serve from a thread on a free port, and yield the base URL."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


if __name__ == "__main__":
    with serve() as url:
        print(url, flush=True)
        sys.stdin.read()  # Ends when the parent closes the pipe, or dies.
