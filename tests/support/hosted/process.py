"""The stand-in in a process of its own, so that a benchmark does not measure its work."""

import contextlib
import http.client
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tests.support.hosted.ledger import Call


class Process:
    """Offers the records and methods of a `Provider` over HTTP."""

    def __init__(self, url: str) -> None:
        self.url = url

    @property
    def calls(self) -> list[Call]:
        return self._records("calls")

    @property
    def counts(self) -> list[Call]:
        return self._records("counts")

    @property
    def refusals(self) -> list[Call]:
        return self._records("refusals")

    def advance(self, seconds: float) -> None:
        self._request("POST", "/advance", json.dumps({"seconds": seconds}))

    def reset(self) -> None:
        self._request("POST", "/reset")

    def _records(self, name: str) -> list[Call]:
        return [Call(**fields) for fields in self._request("GET", "/ledger")[name]]

    def _request(self, method: str, path: str, body: str | None = None) -> dict:
        address = self.url.removeprefix("http://")
        with contextlib.closing(http.client.HTTPConnection(address)) as connection:
            connection.request(method, path, body)
            return json.load(connection.getresponse())


@contextlib.contextmanager
def spawn(**options: object) -> Iterator[Process]:
    """Works as `serve` does, but has no `hold`, and keeps no bodies without `keep_bodies=True`."""
    command = [sys.executable, "-m", __package__, json.dumps(options)]
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as child:
        try:
            url = child.stdout.readline().strip()
            if not url:
                raise RuntimeError("The stand-in did not start. Its error is on stderr.")
            yield Process(url)
        finally:
            child.terminate()
