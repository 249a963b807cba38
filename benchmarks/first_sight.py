"""What the drop-ins cost on text that they see only once, after their engines are built."""

import time
from collections.abc import Callable
from itertools import count
from statistics import median

import tokseam
from benchmarks.harness import table
from tests.support import corpus, zoo
from tokseam_llama_index import TokseamTokenizer

ROUNDS = 9
CHARS = 120_000  # In each round.
SIZES = (30, 300, 3_000, 30_000, CHARS)


def ratio(stock: Callable, ours: Callable, size: int, seed: int) -> float:
    """Our CPU time over stock's: the median of rounds in which each goes first by turns."""
    ratios = []
    for number in range(ROUNDS):
        text = corpus.prose(seed * 1000 + number, min(CHARS, size * 600))
        texts = [f"{number}.{at} {text[at : at + size]}" for at in range(0, len(text), size)]
        seconds, results = {}, []
        for encode in (stock, ours) if number % 2 else (ours, stock):
            started = time.process_time()
            results.append([encode(text) for text in texts])
            seconds[encode] = time.process_time() - started
        if results[0] != results[1]:
            raise SystemExit("The ids differ from stock's.")
        ratios.append(seconds[ours] / seconds[stock])
    return median(ratios)


def main() -> None:
    encoding, pretrained = zoo.tiktoken("cl100k_base"), zoo.transformers("smollm2")
    pretrained.model_max_length = 10**9
    pairs = {
        "accelerate(tiktoken)": (encoding.encode, tokseam.accelerate(encoding).encode),
        "accelerate(transformers)": (pretrained.encode, tokseam.accelerate(pretrained).encode),
        "TokseamTokenizer()": (
            lambda text: encoding.encode(text, allowed_special="all"),
            TokseamTokenizer().encode,
        ),
    }
    seeds = count()  # They share engines, so none may get a text that another has seen.
    rows = [
        [name, *(ratio(stock, ours, size, next(seeds)) for size in SIZES)]
        for name, (stock, ours) in pairs.items()
    ]
    header = ["Characters a call", *(f"{size:,}" for size in SIZES)]
    table("CPU time on new text, as a share of stock's (target: at most 1.05)", header, rows)


if __name__ == "__main__":
    main()
