"""vLLM's front end, stock and under `tokseam run`. It needs no GPU. `scripts/bench-vllm` runs it.

    python -m benchmarks.vllm_front_end FOLDER     # the bin folder that has vllm and tokseam

Both servers get the same requests in turn, and must give the same ids.
"""

import json
import os
import sys
import tempfile
import urllib.request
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


def row(servers: list[Server], number: int) -> list[Any]:
    route, at_once, past, turns = CASES[number]
    seeds = iter(range(number * 1000, 10**6))
    chats = [[m for _ in range(past) for m in exchange(next(seeds))][1:] for _ in range(at_once)]
    spent: list[list[float]] = []
    for _ in range(turns + 2):
        chats = [chat + exchange(next(seeds)) for chat in chats]
        seconds, (expected, ids) = zip(*(s.turn(route, chats) for s in servers), strict=True)
        if ids != expected:
            raise SystemExit("The ids differ from stock's.")
        spent.append(list(seconds))
    stock, ours = (sum(side) for side in zip(*spent[2:], strict=True))
    overall = sum(each[0] for each in spent) / sum(each[1] for each in spent)
    ms = 1000 / turns / at_once
    return [route, at_once, f"{len(ids[0]):,}", stock * ms, ours * ms, stock / ours, overall]


def main(folder: str) -> None:
    os.environ["PATH"] = f"{os.path.abspath(folder)}{os.pathsep}{os.environ['PATH']}"
    with ExitStack() as stack:
        template = Path(stack.enter_context(tempfile.TemporaryDirectory()), "chat.jinja")
        template.write_text(templates.template("qwen3"))
        options = ["--max-model-len", "1000000", "--chat-template", str(template)]
        commands = ["vllm"], ["tokseam", "run", "vllm"]
        servers = [Server(command, options, template, stack) for command in commands]
        for server in servers:
            server.wait()
        header = ["Route", "At once", "Tokens", "Stock, ms", "tokseam, ms", "Less by", "With first"]
        table("Mean CPU of a turn", header, (row(servers, n) for n in range(len(CASES))))


if __name__ == "__main__":
    main(sys.argv[1])
