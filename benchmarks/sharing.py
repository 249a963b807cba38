"""Shared engines: a pool of copies, a tokenizer for each request, and the one memory limit.

    python -m benchmarks.sharing [pool] [requests] [memory]

Each case runs in a process of its own, as `install` and the shared engines belong to the process.
"""

import copy
import multiprocessing
import sys
import time
from collections.abc import Callable
from statistics import mean, median
from typing import Any

import tiktoken

import tokseam
from benchmarks.harness import resident, table
from tests.support import corpus, zoo
from tokseam._hooks.stock import stock_of

MIB = 2**20
TURNS = 14


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as worker:
        return worker.apply(function, arguments)


def cpu(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.process_time()
    result = call(*arguments)
    return time.process_time() - started, result


def pool_of_copies(name: str, copied: str) -> list[Any]:
    """Five deep copies take turns on a history of 400K characters, as in vLLM."""
    stock, text = zoo.transformers(name), corpus.transcript(1, 400_000)
    stock.model_max_length = 10**9
    if copied == "after install":
        tokseam.install()
    copies = [copy.deepcopy(stock) for _ in range(5)]
    tokseam.install()
    stock._encode_plus = stock_of(type(stock)._encode_plus).__get__(stock)
    theirs, ours = [], []
    for turn in range(TURNS):
        text += corpus.transcript(turn + 2, 1400)
        seconds, expected = cpu(stock.encode, text)
        theirs.append(seconds)
        seconds, ids = cpu(copies[turn % 5].encode, (text + " ")[:-1])
        ours.append(seconds)
        if ids != expected:
            raise SystemExit("The ids differ from stock's.")
    usual = median(theirs)
    return [
        name,
        copied,
        usual * 1000,
        usual / mean(ours),
        usual / mean(ours[2:]),
        max(ours) / usual,
    ]


def pool() -> None:
    cases = [
        (name, when) for name in ("smollm2", "qwen") for when in ("after install", "before install")
    ]
    header = [
        "Tokenizer",
        "Copied",
        "Stock, ms",
        "Mean, faster by",
        "From the third call",
        "Slowest call",
    ]
    table(
        f"A pool of five copies, CPU time of {TURNS} turns",
        header,
        (apart(pool_of_copies, *c) for c in cases),
    )


def one_for_each_request(kind: str, chars: int) -> list[Any]:
    """Requests with and without `install` take turns. The engine stays, as the cache keeps it."""
    state, history = dict(vars(zoo.tiktoken("cl100k_base"))), corpus.prose(1, chars)

    def load(*, accelerated: bool) -> Any:
        if kind == "transformers":
            return zoo.transformers("smollm2")
        encoding, build = object.__new__(tiktoken.Encoding), tiktoken.Encoding.__init__
        parts = {"pat_str": state["_pat_str"], "mergeable_ranks": state["_mergeable_ranks"]}
        (build if accelerated else stock_of(build))(encoding, "mine", special_tokens={}, **parts)
        return encoding

    def handle(number: int, *, accelerated: bool) -> list[int]:
        tokenizer, text = load(accelerated=accelerated), f"{history} Question {number}?"
        if not accelerated:
            name = "_encode_plus" if kind == "transformers" else "encode"
            vars(tokenizer)[name] = stock_of(getattr(type(tokenizer), name)).__get__(tokenizer)
        ids = tokenizer.encode(text, **({"verbose": False} if kind == "transformers" else {}))
        vars(tokenizer).clear()  # Both sides pay for freeing it.
        return ids

    handle(0, accelerated=False)
    tokseam.install()
    ratios = []
    for number in range(21):
        order = (False, True) if number % 2 else (True, False)
        results = {each: cpu(lambda a=each, n=number: handle(n, accelerated=a)) for each in order}
        if results[True][1] != results[False][1]:
            raise SystemExit("The ids differ from stock's.")
        ratios.append(results[True][0] / results[False][0])
    return [kind, f"{chars:,}", median(ratios), tokseam.stats().bytes_held / MIB]


def requests() -> None:
    cases = [
        (kind, chars) for kind in ("tiktoken", "transformers") for chars in (30, 25_000, 400_000)
    ]
    header = ["Loaded for each request", "Characters", "CPU over stock's", "Held, MiB"]
    table(
        "A new tokenizer for each request", header, (apart(one_for_each_request, *c) for c in cases)
    )


def growth(mix: str, limit: int | None) -> float:
    """MiB by which the process peaks over its size with the tokenizers loaded. None is stock."""
    tokenizers = [zoo.tiktoken("cl100k_base"), zoo.tiktoken("o200k_base")]
    bodies = corpus.chinese(0, 50_000), corpus.prose(0, 50_000)
    if "transformers" in mix:
        tokenizers.append(zoo.transformers("smollm2"))
        tokenizers[-1].model_max_length = 10**9
    for tokenizer in tokenizers:
        tokenizer.encode("A first call.")
    before = peak = resident()
    if limit is not None:
        tokseam.install(memory_limit=limit)
    work = {
        "words": (300_000, lambda n: [f" word{n}"]),
        "messages": (4000, lambda n: [f"{n} \U0001f600 {bodies[n % 2][:4000]}"]),
        "histories": (
            300,
            lambda n: [f"{n} \U0001f600 {bodies[n % 2][:size]}" for size in (5000, 50_000)],
        ),
    }
    for kind in mix.removesuffix(", with transformers").split(", "):
        count, texts = work[kind]
        for number in range(count):
            # Words never reach an engine under transformers, and would only take time.
            takers = tokenizers[:2] if kind == "words" else tokenizers
            for text in texts(number):
                takers[number // 2 % len(takers)].encode(text)
            if number % (count // 100) == 0:
                peak = max(peak, resident())
    return (peak - before) / MIB


def memory() -> None:
    mixes = [
        "words, messages, histories",
        "histories, messages, words",
        "messages, words, histories, with transformers",
    ]
    rows = ([mix, apart(growth, mix, None), apart(growth, mix, 32 * MIB)] for mix in mixes)
    table("Growth of the process, MiB", ["In this order", "Stock", "memory_limit=32 MiB"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pool, requests, memory)}
    for name in sys.argv[1:] or parts:
        parts[name]()
