"""The first trim of 100K tokens in a new process, with tiktoken and a store that is filled.

    python -m benchmarks.restart [APP ...]   # every way, against stock
    python -m benchmarks.restart store       # under `wrap`, a filled store against none
    python -m benchmarks.restart memory      # LlamaIndex's `Memory` where no store helps

tiktoken loads its vocabulary before the clock starts, as every side needs that. Our own set-up is
all that follows, up to the end of a first short count: making the wrapper, opening the store, and
building the engine. Redis is reached through a relay that holds each request back for 2 ms.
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
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import tokseam
from benchmarks.apps import setting
from benchmarks.harness import table, timed
from benchmarks.sharing import apart
from tests.support import servers

ROUNDS = 5


class Start(NamedTuple):
    """The milliseconds of a new process's first steps."""

    setup: float
    trim: float
    setup_cpu: float
    trim_cpu: float

    @property
    def total(self) -> float:
        return self.setup + self.trim

    @property
    def total_cpu(self) -> float:
        return self.setup_cpu + self.trim_cpu


def prepared(app: str, door: str, store: str | None, turn: int) -> tuple[Callable[[], Any], ...]:
    """The set-up, and the trim. The history has one message that is new."""
    history = [*setting.chat(200), ("user", setting.question(turn))]
    if app == "trim_messages":
        from langchain_core.messages import convert_to_messages, trim_messages
        from langchain_openai import ChatOpenAI

        from tokseam_langchain import wrap

        model = ChatOpenAI(model="gpt-4o", api_key="unused", base_url="http://127.0.0.1:9/v1")
        messages = convert_to_messages(history)

        def set_up() -> None:
            nonlocal model
            if door == "explicit":
                model = wrap(model, store=store)
            model.get_num_tokens_from_messages(convert_to_messages(["Hi"]))

        return set_up, lambda: len(trim_messages(messages, max_tokens=80_000, token_counter=model))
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


def spent(call: Callable[[], Any]) -> tuple[float, float, Any]:
    """A call's milliseconds on the clock and on the CPU, and its result."""
    before = time.process_time()
    seconds, result = timed(call)
    return seconds * 1000, (time.process_time() - before) * 1000, result


def restarted(app: str, door: str, store: str | None, turn: int) -> tuple[Start, int]:
    setting.work_offline()
    if door == "install":
        tokseam.install(store=store)
    set_up, trim = prepared(app, door, store, turn)
    import tiktoken

    tiktoken.get_encoding("o200k_base" if app == "trim_messages" else "cl100k_base")
    gc.collect()  # A full collection of the frameworks' objects would outweigh the trim.
    setup_ms, setup_cpu, _ = spent(set_up)
    trim_ms, trim_cpu, result = spent(trim)
    time.sleep(0 if turn else 1)  # For the store's writer, as the pool kills its worker.
    return Start(setup_ms, trim_ms, setup_cpu, trim_cpu), result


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


def compared(app: str, ways: list[tuple[str, str | None]]) -> list[Start]:
    """The medians for each door and store. The stores are filled first, and the ways take turns."""
    for store in {store for _, store in ways if store}:
        apart(restarted, app, "explicit", store, 0)
    rounds = [
        [apart(restarted, app, *way, turn * len(ways) + at + 1) for at, way in enumerate(ways)]
        for turn in range(ROUNDS)
    ]
    if len({result for each in rounds for _, result in each}) > 1:
        raise SystemExit(f"{app} kept other messages with a store.")
    by_way = ([each[at][0] for each in rounds] for at in range(len(ways)))
    return [Start(*map(median, zip(*starts, strict=True))) for starts in by_way]


def row(app: str, folder: str, redis: str) -> list[Any]:
    ways = [("stock", None), ("explicit", folder), ("install", folder), ("explicit", redis)]
    stock, *others = compared(app, [*ways, ("explicit", None)])
    setups = (each.setup for each in (stock, *others[:2]))
    return [app, stock.trim, *(stock.trim / each.trim for each in others), *setups]


def against_first(title: str, starts: dict[str, Start]) -> None:
    first = next(iter(starts.values()))

    def line(name: str, own: Start) -> list[Any]:
        alone = first.trim / own.trim, first.trim_cpu / own.trim_cpu
        with_setup = first.total / own.total, first.total_cpu / own.total_cpu
        return [name, own.setup, own.trim, *alone, *with_setup]

    header = ["Way", "Set-up, ms", "Trim, ms", "The trim", "By CPU", "With set-up", "By CPU"]
    table(title, header, map(line, starts, starts.values()))


def store_against_none(folder: str) -> None:
    none, filled = compared("trim_messages", [("explicit", None), ("explicit", folder)])
    starts = {"No store": none, "A filled folder": filled}
    against_first("The first trim under `wrap`, faster than with no store by", starts)


def memory_against_stock(redis: str) -> None:
    ways = {"Stock": ("stock", None), "No store": ("explicit", None), "Redis": ("explicit", redis)}
    starts = dict(zip(ways, compared("Memory", list(ways.values())), strict=True))
    against_first("The first `get` of a `Memory`, faster than stock by", starts)


def main(apps: list[str]) -> None:
    header = ["First trim", "Stock, ms", "Folder", "Folder, install", "Redis", "No store"]
    header += ["Set-up: stock, ms", "Folder", "Folder, install"]
    with tempfile.TemporaryDirectory() as folder, servers.Redis() as server:
        url = distant(server.url)
        if apps == ["store"]:
            store_against_none(folder)
        elif apps == ["memory"]:
            memory_against_stock(url)
        else:
            table("After a restart, faster by", header, (row(app, folder, url) for app in apps))


if __name__ == "__main__":
    main(sys.argv[1:] or ["trim_messages", "ChatMemoryBuffer", "Memory"])
