"""The first trim of 100K tokens in a new process, with tiktoken and a store that is filled.

    python -m benchmarks.restart [APP ...]

Loading the vocabulary, which a first short count does, is timed apart. Redis is reached through a
relay that holds each request back for 2 ms.
"""

import gc
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from statistics import median
from typing import Any
from urllib.parse import urlsplit

import tokseam
from benchmarks.apps import setting
from benchmarks.harness import table
from benchmarks.sharing import apart
from tests.support import servers

ROUNDS = 5


def prepared(app: str, door: str, store: str | None, turn: int) -> tuple[Callable[[], Any], ...]:
    """A first short count, and the trim. The history has one message that is new."""
    history = [*setting.chat(200), ("user", setting.question(turn))]
    if app == "trim_messages":
        from langchain_core.messages import convert_to_messages, trim_messages
        from langchain_openai import ChatOpenAI

        from tokseam_langchain import wrap

        model = ChatOpenAI(model="gpt-4o", api_key="unused", base_url="http://127.0.0.1:9/v1")
        model = wrap(model, store=store) if door == "explicit" else model
        messages = convert_to_messages(history)
        return (
            lambda: model.get_num_tokens_from_messages(convert_to_messages(["Hi"])),
            lambda: len(trim_messages(messages, max_tokens=80_000, token_counter=model)),
        )
    from llama_index.core import Settings, memory
    from llama_index.core.llms import ChatMessage

    from tokseam_llama_index import TokseamTokenizer

    kept = getattr(memory, app).from_defaults(token_limit=200_000, tokenizer_fn=str.split)
    kept.set([ChatMessage(role=role, content=text) for role, text in history])
    kept.get()
    kept.token_limit = 80_000 if app == "ChatMemoryBuffer" else 200_000

    def load() -> None:
        is_ours = door == "explicit"
        kept.tokenizer_fn = TokseamTokenizer(store=store) if is_ours else Settings.tokenizer
        kept.tokenizer_fn("Hi")

    return load, lambda: len(kept.get())


def restarted(app: str, door: str, store: str | None, turn: int) -> tuple[float, float, int]:
    setting.work_offline()
    if door == "install":
        tokseam.install(store=store)
    load, trim = prepared(app, door, store, turn)
    gc.collect()  # A full collection of the frameworks' objects would outweigh the trim.
    started = time.perf_counter()
    load()
    loaded = time.perf_counter()
    result = trim()
    ended = time.perf_counter()
    time.sleep(0 if turn else 1)  # For the store's writer, as the pool kills its worker.
    return (loaded - started) * 1000, (ended - loaded) * 1000, result


def distant(url: str) -> str:
    def relay(source: socket.socket, sink: socket.socket, delay: float) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(2**20):
                time.sleep(delay)
                sink.sendall(data)

    def accept() -> None:
        while True:
            near = listener.accept()[0]
            far = socket.create_connection(("127.0.0.1", urlsplit(url).port))
            for arguments in ((near, far, 0.002), (far, near, 0)):
                threading.Thread(target=relay, args=arguments, daemon=True).start()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=accept, daemon=True).start()
    return f"redis://127.0.0.1:{listener.getsockname()[1]}"


def row(app: str, folder: str, redis: str) -> list[Any]:
    ways = [("stock", None), ("explicit", folder), ("install", folder), ("explicit", redis)]
    ways.append(("explicit", None))
    for store in (folder, redis):
        apart(restarted, app, "explicit", store, 0)
    rounds = [
        [apart(restarted, app, *way, turn * len(ways) + at + 1) for at, way in enumerate(ways)]
        for turn in range(ROUNDS)
    ]
    if len({result for each in rounds for *_, result in each}) > 1:
        raise SystemExit(f"{app} kept other messages with a store.")
    loads, trims = (
        [median(each[at][part] for each in rounds) for at in range(len(ways))] for part in (0, 1)
    )
    return [app, trims[0], *(trims[0] / ms for ms in trims[1:]), *loads[:3]]


def main(apps: list[str]) -> None:
    header = ["First trim", "Stock, ms", "Folder", "Folder, install", "Redis", "No store"]
    header += ["Load: stock, ms", "Folder", "Folder, install"]
    with tempfile.TemporaryDirectory() as folder, servers.Redis() as server:
        url = distant(server.url)
        table("After a restart, faster by", header, (row(app, folder, url) for app in apps))


if __name__ == "__main__":
    main(sys.argv[1:] or ["trim_messages", "ChatMemoryBuffer", "Memory"])
