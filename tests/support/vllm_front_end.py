"""Starts vLLM's front end, which renders and tokenizes requests and needs no GPU."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support import zoo

# They hold vLLM to this machine, and switch off its usage reports.
QUIET = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1",
}


class FrontEnd:
    """A child process on a free loopback port. It ends when `stack` closes."""

    def __init__(self, command: list[str], options: list[str], log: Path, stack: ExitStack) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        options = [*options, "--host", "127.0.0.1", "--port", str(self.port)]
        self.log = log.with_name(f"{self.port}.log")
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                [*command, "launch", "render", zoo.SMOL, *options],
                env=os.environ | QUIET,
                stdout=output,
                stderr=output,
            )
        stack.callback(self.process.wait)
        stack.callback(self.process.terminate)

    def wait(self) -> None:
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.5)
        raise SystemExit(self.log.read_text()[-3000:])
