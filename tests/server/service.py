"""`tokseam serve` as a child process, and a client that follows a session by its patches."""

import contextlib
import os
import signal
import sys
import urllib.request

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support import servers


class Service(servers.Server):
    def __init__(self, model, *options, key=None):
        super().__init__()
        self.url = f"http://{servers.HOST}:{self.port}"
        self._arguments = [str(part) for part in (model, *options)]
        self._arguments += ["--api-key", key] if key else []
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    def command(self):
        return [sys.executable, "-m", "tokseam", "serve", *self._arguments, f"--port={self.port}"]

    def is_ready(self):
        with urllib.request.urlopen(f"{self.url}/health", timeout=5) as response:
            return response.status == 200

    def client(self, **options):
        return httpx.Client(base_url=self.url, headers=self._headers, timeout=60, **options)

    def kill_a_worker(self):
        """Linux only. The other child is multiprocessing's resource tracker."""
        pid = self._process.pid
        with open(f"/proc/{pid}/task/{pid}/children") as children:
            for child in children.read().split():
                with contextlib.suppress(OSError), open(f"/proc/{child}/cmdline") as line:
                    if "spawn_main" in line.read():
                        return os.kill(int(child), signal.SIGKILL)
        raise AssertionError("The service has no worker.")


class Follower:
    def __init__(self, client, name):
        self.client, self.name, self.ids, self.version = client, name, [], ""

    def send(self, route, **fields):
        body = {"session": self.name, "version": self.version, **fields}
        patch = self.client.post(f"/sessions/{route}", json=body).raise_for_status().json()
        self.ids[patch["keep"] :] = patch["tokens"]
        self.version = patch["version"]
        assert len(self.ids) == patch["count"]
        return patch


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    assert samples, f"There is no metric {name}."
    return sum(s.value for s in samples if labels.items() <= s.labels.items())


def refusal(response):
    error = response.json()["error"]
    assert error["code"] == response.status_code
    assert error["param"] is None or error["message"].startswith(error["param"])
    return response.status_code, error["param"]
