"""The service's session routes beside a stateless endpoint, with eight long conversations.

python -m benchmarks.service [--workers N]
python -m benchmarks.service shards [--workers N]    # On a Cluster of one shard, and of three.
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
from fastapi import FastAPI, Response
from pydantic import BaseModel
from pydantic_core import to_json

from benchmarks.harness import table, timed
from tests.server.service import Service
from tests.support import corpus, servers, zoo

TOKENIZER, CLIENTS, HISTORY, TURN = "deepseek", 8, 500_000, 1400


class Prompt(BaseModel):
    prompt: str


def stateless_app() -> FastAPI:
    """As quick as tokenizers allows: no offsets, the GIL released, and JSON written in Rust."""
    app, reference = FastAPI(), zoo.load(TOKENIZER)
    app.get("/health")(lambda: "ok")

    @app.post("/tokenize")
    def tokenize(body: Prompt) -> Response:
        (encoding,) = reference.encode_batch_fast([body.prompt], add_special_tokens=False)
        return Response(to_json({"tokens": encoding.ids}), media_type="application/json")

    return app


class Stateless(Service):
    def command(self) -> list[str]:
        listen = [f"--host={servers.HOST}", f"--port={self.port}", "--no-access-log"]
        app = ["--factory", "benchmarks.service:stateless_app"]
        return [sys.executable, "-m", "uvicorn", *app, *listen, *self._arguments[1:]]


class Client:
    """One conversation on one connection. After each turn it holds all the ids."""

    def __init__(self, port: int, number: int, turns: int, by_session: bool) -> None:
        self.connection = HTTPConnection(servers.HOST, port, timeout=120)
        self.name, self.by_session = str(number), by_session
        self.turns = [corpus.transcript(1000 * number + n, TURN) for n in range(1, turns + 1)]
        self.parts, self.ids, self.version = [], [], ""
        self.history = corpus.transcript(1000 * number, HISTORY)

    def send(self, text: str) -> None:
        self.parts.append(text)
        if self.by_session:
            patch = self.post(
                "/sessions/append", session=self.name, version=self.version, text=text
            )
            self.ids[patch["keep"] :], self.version = patch["tokens"], patch["version"]
        else:
            whole = "".join(self.parts)
            self.ids = self.post("/tokenize", prompt=whole, add_special_tokens=False)["tokens"]

    def post(self, path: str, **body: object) -> dict:
        self.connection.request(
            "POST", path, json.dumps(body), {"Content-Type": "application/json"}
        )
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        return json.loads(response.read())

    def begin(self) -> None:
        self.send(self.history)
        self.connection.close()  # The server would, while this waits for the other clients.

    def converse(self) -> list[float]:
        return [timed(self.send, turn)[0] for turn in self.turns]


def measure(server: Service, turns: int, by_session: bool, reference) -> list[float]:
    clients = [Client(server.port, number, turns, by_session) for number in range(CLIENTS)]
    with server, ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(Client.begin, clients))
        time.sleep(1)  # For the other workers to finish starting, and the cache's first writes.
        took, waits = timed(lambda: list(pool.map(Client.converse, clients)))
    texts = ["".join(client.parts) for client in clients]
    expected = reference.encode_batch_fast(texts, add_special_tokens=False)
    assert [client.ids for client in clients] == [encoding.ids for encoding in expected]
    return [CLIENTS * turns / took, *(np.percentile(waits, [50, 99]) * 1000).tolist()]


def shards(options: list, reference) -> None:
    """All the shards share this machine, so this shows a Cluster's cost and spread, not a gain."""
    rows, turns = [], 60
    for count in (1, 3):
        with servers.RedisCluster(count, is_durable=True) as cluster:
            figures = measure(Service(*options, "--store", cluster.url), turns, True, reference)
            keys = [cluster.ask(shard, "DBSIZE") for shard in cluster.shards]
        rows.append([str(count), *figures, " + ".join(map(str, keys))])
    table(
        f"/sessions/append on a Cluster: {CLIENTS} clients, {HISTORY:,} characters each",
        ["shards", "requests a second", "p50, ms", "p99, ms", "keys on each shard"],
        rows,
    )


def routes(options: list, reference) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory() as redis_folder,
        servers.Redis(folder=redis_folder) as redis,
    ):
        runs = {
            "stateless tokenizers": (Stateless(*options), 8, False),
            "/tokenize, whole text": (Service(*options), 40, False),
            "/sessions/append, folder": (Service(*options, "--store", folder), 100, True),
            "/sessions/append, Redis": (Service(*options, "--store", redis.url), 100, True),
        }
        results = {name: measure(*run, reference) for name, run in runs.items()}
    base = results["stateless tokenizers"][0]
    table(
        f"{CLIENTS} clients, {HISTORY:,} characters each (target: 20 times for sessions)",
        ["route", "requests a second", "p50, ms", "p99, ms", "times"],
        [[name, *figures, figures[0] / base] for name, figures in results.items()],
    )


def main() -> None:
    parts = {"routes": routes, "shards": shards}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts, default="routes")
    parser.add_argument("--workers", default="2")
    given = parser.parse_args()
    parts[given.part]([zoo.path(TOKENIZER), "--workers", given.workers], zoo.load(TOKENIZER))


if __name__ == "__main__":
    main()
