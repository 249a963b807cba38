"""vLLM's front end, stock and under `tokseam run`. It needs no GPU. `scripts/bench-vllm` runs it.

    python -m benchmarks.vllm_front_end FOLDER         # the bin folder that has vllm
    python -m benchmarks.vllm_front_end FOLDER turn    # only the first case

vLLM runs with its default tokenizer and with fastokens, each with and without tokseam. The four
servers get the same requests in turn, and must give the same ids. The folder's Python must find
tokseam, as an installed package or on `PYTHONPATH`.
"""

import json
import os
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.apps import setting
from benchmarks.harness import table
from tests.support import templates, zoo
from tests.support.vllm_front_end import FrontEnd

RENDER = "/v1/chat/completions/render"
# A route, conversations at once, past turns in each, and turns that are timed.
CASES = [(RENDER, 1, 100, 14), (RENDER, 8, 40, 4), ("/tokenize", 1, 100, 14)]
# `VLLM_USE_FASTOKENS` makes this same call, but needs fastokens 0.3.6, and we measure with 0.3.5.
WITH_FASTOKENS = """
import fastokens
from vllm.entrypoints.cli.main import main
fastokens.patch_transformers()
main()
"""
BACKENDS = {"default": ["vllm"], "fastokens": ["python", "-c", WITH_FASTOKENS]}


class Server(FrontEnd):
    def turn(self, route: str, chats: list[Any]) -> tuple[float, list[Any]]:
        """The server's CPU seconds for these requests at once, and their ids."""
        before = self._cpu()
        with ThreadPoolExecutor(len(chats)) as pool:
            ids = list(pool.map(lambda chat: self._ids(route, chat), chats))
        return self._cpu() - before, ids

    def _ids(self, route: str, chat: Any) -> list[int]:
        body = {"model": zoo.SMOL, "messages": chat} | (
            {"max_tokens": 8} if route == RENDER else {}
        )
        url, headers = f"http://127.0.0.1:{self.port}{route}", {"Content-Type": "application/json"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as answer:
            return json.load(answer)["token_ids" if route == RENDER else "tokens"]

    def _cpu(self) -> float:
        after_name = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1]
        return sum(map(int, after_name.split()[11:13])) / os.sysconf("SC_CLK_TCK")


def exchange(seed: int) -> list[dict[str, str]]:
    """The number is all through the text, so conversations share none of it."""
    texts = setting.code(seed, 4000), setting.prose(seed, 400)
    return [
        {"role": role, "content": text.replace(" the ", f" {seed} ").replace("self", f"s{seed}")}
        for role, text in zip(("assistant", "user"), texts, strict=True)
    ]


def rows(servers: list[Server], number: int) -> Iterator[list[Any]]:
    """A row for each backend. The servers are a stock one and then ours, for each in turn."""
    route, at_once, past, turns = CASES[number]
    seeds = iter(range(number * 1000, 10**6))
    chats = [[m for _ in range(past) for m in exchange(next(seeds))][1:] for _ in range(at_once)]
    spent: list[list[float]] = []
    for _ in range(turns + 2):
        chats = [chat + exchange(next(seeds)) for chat in chats]
        seconds, (expected, *others) = zip(*(s.turn(route, chats) for s in servers), strict=True)
        if any(ids != expected for ids in others):
            raise SystemExit("The ids differ from stock's.")
        spent.append(list(seconds))
    sides = list(zip(*spent, strict=True))
    for backend, stock, ours in zip(BACKENDS, sides[::2], sides[1::2], strict=True):
        stock_ms, our_ms = (sum(side[2:]) * 1000 / turns / at_once for side in (stock, ours))
        case = [route, at_once, f"{len(expected[0]):,}", backend]
        yield [*case, stock_ms, our_ms, stock_ms / our_ms, sum(stock) / sum(ours)]


def main(folder: str, cases: range) -> None:
    os.environ["PATH"] = f"{os.path.abspath(folder)}{os.pathsep}{os.environ['PATH']}"
    with ExitStack() as stack:
        template = Path(stack.enter_context(tempfile.TemporaryDirectory()), "chat.jinja")
        template.write_text(templates.template("qwen3"))
        options = ["--max-model-len", "1000000", "--chat-template", str(template)]
        servers = [
            Server([*launcher, *command], options, template, stack)
            for command in BACKENDS.values()
            for launcher in ([], ["python", "-m", "tokseam", "run"])
        ]
        for server in servers:
            server.wait()
        header = ["Route", "At once", "Tokens", "vLLM's tokenizer"]
        header += ["Stock, ms", "tokseam, ms", "Less by", "With first"]
        table("Mean CPU of a turn", header, (row for n in cases for row in rows(servers, n)))


if __name__ == "__main__":
    main(sys.argv[1], range(1 if sys.argv[2:] == ["turn"] else len(CASES)))
