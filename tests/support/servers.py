"""Real servers, private to one test run, each on a free loopback port."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest

from tests.support import quick
from tests.support.cache import built

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def program(name: str) -> str:
    """The program's path. Without it a test is skipped, or fails under TOKSEAM_REQUIRE_SERVERS."""
    quick.refuse(name)
    path = shutil.which(name)
    if path is None:
        give_up = pytest.fail if os.environ.get("TOKSEAM_REQUIRE_SERVERS") else pytest.skip
        give_up(f"{name} is not on PATH")
    return path


class Server:
    """A child process. `with` starts and stops it; it can start again on the same port."""

    def __init__(self) -> None:
        self.port = free_port()
        self._process: subprocess.Popen[bytes] | None = None

    def command(self) -> list[str]:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Ask the server; an `OSError` means not yet."""
        raise NotImplementedError

    def start(self) -> None:
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(self.command(), stdout=log, stderr=log)
            deadline = time.monotonic() + 120
            while self._process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    if self.is_ready():
                        return
                time.sleep(0.02)
            self.kill()
            log.seek(0)
            raise RuntimeError(f"The server did not start:\n{log.read().decode(errors='replace')}")

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            self.kill()

    def kill(self) -> None:
        """End it as a crash would."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


class Redis(Server):
    """redis-server with further `options`. Its data outlives a restart only if given a `folder`."""

    def __init__(self, *options: str, folder: Path | None = None) -> None:
        super().__init__()
        self.url = f"redis://{HOST}:{self.port}/0"
        durable = ["--dir", str(folder), "--appendonly", "yes", "--appendfsync", "always"]
        self._options = ["--save", "", *(durable if folder else []), *options]

    def command(self) -> list[str]:
        return [program("redis-server"), "--bind", HOST, "--port", str(self.port), *self._options]

    def is_ready(self) -> bool:
        with socket.create_connection((HOST, self.port), timeout=5) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))


class Llama(Server):
    """llama.cpp's server with SmolLM2-135M-Instruct. `url` is an OpenAI base URL, ending in /v1."""

    def __init__(self, context: int = 4096) -> None:
        super().__init__()
        self._context = context
        self.url = f"http://{HOST}:{self.port}/v1"

    def command(self) -> list[str]:
        address = ["--host", HOST, "--port", str(self.port)]
        # One thread: its workers spin, and crawl when they share cores with other tests.
        size = ["--ctx-size", str(self._context), "--threads", "1"]
        return [program("llama-server"), "--model", str(smol_gguf()), *address, *size]

    def is_ready(self) -> bool:
        with urllib.request.urlopen(f"http://{HOST}:{self.port}/health", timeout=5) as response:
            return response.status == 200


def smol_gguf() -> Path:
    def build(file: Path) -> None:
        from tests.support import smol_gguf

        smol_gguf.write(file)

    return built("smollm2.gguf", build)
