"""Shapes of work that could cost more with tokseam than without: python -m benchmarks.shapes [WORD]

Each figure is our CPU time over the stock library's, on the same texts and one core. None should
pass 1.5, nor rise with the size.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import accumulate, count
from random import Random
from resource import RUSAGE_CHILDREN, getrusage
from statistics import median
from typing import Any

from benchmarks.harness import table
from tests.support import corpus, zoo
from tokseam import StatefulTokenizer

SEEDS = count(1)
HAN = "的一是不了人我在有他这为之大来以个中上们到说国和地也子时道出而要于就下得可你年生"
THAI = ["วันนี้", "อากาศ", "ดีมาก", "เรา", "ไป", "เดินเล่น", "กัน", "ที่", "สวน", "ครับ"]


def prose(chars: int) -> str:
    return corpus.prose(next(SEEDS), chars)


def run_of(units: Iterable[str], chars: int) -> str:
    return "".join(Random(next(SEEDS)).choices(list(units), k=chars))[:chars]


def runs(units: Iterable[str], chars: int = 25_000) -> Callable[[int], list[str]]:
    return lambda scale: [run_of(units, chars * scale) for _ in range(2)]


def behind_a_prompt(scale: int, prompt: int, own: int) -> list[str]:
    system = prose(prompt)
    return [f"{system}\nuser: {prose(own)}" for _ in range(250 * scale)]


def with_a_stamp(scale: int) -> list[str]:
    body = prose(3000)
    return [f"It is {next(SEEDS):09}. {body}" for _ in range(100 * scale)]


def shuffled(scale: int) -> list[str]:
    parts, random = [prose(1500) for _ in range(40 * scale)], Random(scale)
    return ["\n\n".join(random.sample(parts, len(parts))) for _ in range(4)]


def excerpts(scale: int) -> list[str]:
    whole = prose(100_000 * scale)
    return [whole, *(whole[at : at + 5000] for at in range(100, len(whole), 4000))]


def typed(start: str, more: str) -> list[str]:
    return list(accumulate(more, initial=start))


# Each gives the texts of one round, at a scale of 1 or 4.
SHAPES: dict[str, Callable[[int], list[str]]] = {
    "New texts of 600 characters": lambda scale: [prose(600) for _ in range(250 * scale)],
    "New texts of 1,600": lambda scale: [prose(1600) for _ in range(100 * scale)],
    "New texts of 6,000": lambda scale: [prose(6000) for _ in range(40 * scale)],
    "One new long text": lambda scale: [prose(200_000 * scale)],
    "Short conversations behind one prompt": lambda scale: behind_a_prompt(scale, 1000, 200),
    "The time, then one prompt": with_a_stamp,
    "Passages in ever new orders": shuffled,
    "A document, then its excerpts": excerpts,
    "Lists of emoji": runs(["✅ ", "❌ ", "⭐ ", "❤️ "]),
    "Lists of other symbols": runs(["∑ ", "→ ", "± "]),
    "Digits": runs("0123456789"),
    "One word": runs("абвгдежзиклмнопрст"),
    "Punctuation": runs("-=*#"),
    "Spaces and newlines": runs(" \n"),
    "One word repeated": lambda scale: [f"{next(SEEDS)}" + " ha" * 20_000 * scale],
    "Thai": runs(THAI),
    "Han with no punctuation": runs(HAN),
    "Thai, a character at a time": lambda n: typed(run_of(THAI, 2000 * n), run_of(THAI, 40)),
    "Han, a character at a time": lambda n: typed(run_of(HAN, 2000 * n), run_of(HAN, 40)),
}


def share(
    stock: Callable[[str], Any], tok: StatefulTokenizer, rounds: int, make: Callable[[], Any]
) -> float:
    """The median of our time over stock's. The two of a round meet the machine at one speed."""
    shares = []
    for _ in range(rounds):
        texts, results, seconds = make(), [], []
        for encode in stock, tok.encode:
            fresh = [(text + " ")[:-1] for text in texts]
            started = time.process_time()
            results.append(list(map(encode, fresh)))
            seconds.append(time.process_time() - started)
        if results[1] != results[0]:
            raise SystemExit("The ids differ from stock's.")
        shares.append(seconds[1] / seconds[0])
    return median(shares)


def short_lived() -> None:
    app = "import tiktoken; tiktoken.get_encoding('o200k_base').encode('Tell me more. ' * 215)"

    def seconds(*before: str) -> float:
        started = getrusage(RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *before, "-c", app], check=True)
        return sum(getrusage(RUSAGE_CHILDREN)[:2]) - sum(started[:2])

    with tempfile.TemporaryDirectory() as store:
        ways = (), ("-m", "tokseam", "run"), ("-m", "tokseam", "run", "--store", store)
        stock, *ours = map(
            min, zip(*([seconds(*way) for way in ways] for _ in range(7)), strict=True)
        )
    header = ["`tokseam run`", "With a warm store"]
    table("A program that counts one prompt and ends", header, [[each / stock for each in ours]])


def main(word: str = "") -> None:
    os.sched_setaffinity(0, [0])  # Threads on two virtual cores slow each other, and blur CPU time.
    encoding, backend = zoo.tiktoken("o200k_base"), zoo.load("qwen")
    libraries = [(encoding, encoding.encode, 9), (backend, lambda t: backend.encode(t).ids, 3)]
    pairs = [
        (stock, StatefulTokenizer(reference, engine=engine), rounds)
        for reference, stock, rounds in libraries
        for engine in ("reference", "fast")
    ]
    rows = []
    for name, make in SHAPES.items():
        if word in name:
            shares = [[share(*pair, lambda n=n, f=make: f(n)) for n in (1, 4)] for pair in pairs]
            rows.append([name, *(f"{small:.2f}, {large:.2f}" for small, large in shares)])
    header = ["", "tiktoken", "tiktoken, fast", "tokenizers", "tokenizers, fast"]
    table("Our CPU time over stock's, and the same at four times the size", header, rows)
    short_lived()


if __name__ == "__main__":
    main(*sys.argv[1:])
