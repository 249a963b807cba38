"""A completions server that answers from a script, and tokenizers for three model families."""

import json
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import zoo
from tests.support.servers import HOST
from tokseam import StatefulTokenizer

HARMONY = ["<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|constrain|>", "<|call|>"]


@cache
def reference(family):
    """The family's real vocabulary and chat template."""
    if family == "smollm2":
        return zoo.transformers(family)
    tokenizer = zoo.transformers({"qwen3": "qwen", "llama3_1": "llama3", "gptoss": "o200k"}[family])
    file = zoo.package("trl") / "chat_templates" / f"{family}.jinja"
    tokenizer.chat_template = file.read_text(encoding="utf-8")
    if family == "gptoss":
        tokenizer.add_special_tokens({"eos_token": "<|return|>", "extra_special_tokens": HARMONY})
    return tokenizer


@cache
def stateful(family):
    return StatefulTokenizer(reference(family))


def piece(text, reason=None):
    return {"choices": [{"index": 0, "text": text, "finish_reason": reason}]}


class Scripted(ThreadingHTTPServer):
    """Each request takes the next of `script`: events, a status with a body, or a function."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}/v1"
        self.script, self.requests, self.keys, self.headers = [], [], [], []
        self.cards = None
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *error):
        self.released.set()
        self.shutdown()
        self.server_close()

    def say(self, text, family="smollm2", reason="stop"):
        """Token by token as vLLM does, which hides special tokens unless it is told not to."""

        def events(body):
            tokenizer, skip = reference(family), body.get("skip_special_tokens", True)
            ids = tokenizer.encode(text, add_special_tokens=False)
            pieces = [piece(tokenizer.decode([id_], skip_special_tokens=skip)) for id_ in ids]
            usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": len(ids)}
            return [*pieces, piece("", reason), {"choices": [], "usage": usage}]

        self.script.append(events)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.headers.append(str(self.headers))
        cards = self.server.cards
        self.send(*((200, json.dumps({"data": cards})) if cards else (404, "{}")))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.headers.append(str(self.headers))
        self.server.keys.append(self.headers["Authorization"])
        answer = self.server.script.pop(0) if self.path == "/v1/completions" else (404, "{}")
        answer = answer(body) if callable(answer) else answer
        if isinstance(answer, list):
            lines = [*map(json.dumps, answer), "[DONE]"]
            self.send(200, "".join(f"data: {line}\n\n" for line in lines), kind="text/event-stream")
        else:
            self.send(*answer)

    def send(self, status, text, unsent=0, kind="application/json"):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode()) + unsent))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(text.encode())
        self.close_connection |= bool(unsent)

    def log_message(self, *arguments):
        pass
