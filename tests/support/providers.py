"""A loopback mock of Gemini's and Claude's counting routes, and their real clients."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI


class Counting(BaseHTTPRequestHandler):
    """Every byte of a request changes its count."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked.append(body)
        count = len(body) + len(self.path) + self.server.extra
        key = "totalTokens" if "countTokens" in self.path else "input_tokens"
        answer = json.dumps({key: count}).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Counting) as server:
        server.asked, server.extra, server.status = [], 0, 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def gemini(url, model="gemini-2.5-flash", cls=ChatGoogleGenerativeAI):
    return cls(model=model, api_key="none", base_url=url, vertexai=False)


def claude(url, model="claude-sonnet-4-5", **options):
    return ChatAnthropic(model=model, api_key="none", base_url=url, max_retries=0, **options)
