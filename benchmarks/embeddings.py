"""Our own time and memory for long texts, over a trivial model: python -m benchmarks.embeddings"""

import subprocess
import sys
from random import Random
from statistics import median

import numpy as np

from benchmarks.harness import table, timed
from tests.support import corpus, zoo
from tokseam import StatefulTokenizer
from tokseam._embeddings import Embedder

WINDOW = 512
LIMIT = 8 * 2**20  # For each of the two caches, which otherwise fill to their default limits.
CHARS_PER_TOKEN = 4.2


class Trivial:
    def __init__(self, size=384):
        self.vector, self.chunks, self.chars = np.full(size, 0.5, np.float32), 0, 0

    def __call__(self, texts):
        self.chunks += len(texts)
        self.chars += sum(map(len, texts))
        return [self.vector] * len(texts)


def text_of(seed, tokens):
    return corpus.prose(seed, int(tokens * CHARS_PER_TOKEN))


def time_row(tokens):
    text, tok = text_of(tokens, tokens), StatefulTokenizer(zoo.load("minilm"))
    model, embedder = Trivial(), Embedder(tok, max_tokens=WINDOW, max_embed_len=2 * tokens)
    first, (vector,) = timed(embedder.embed, [text], model)
    assert vector == model.vector.tolist() and model.chars == len(text)
    chunks, tokens = model.chunks, tok.count(text)
    again, _ = timed(embedder.embed, [text + " " + corpus.prose(0, 200)], model)
    return [f"{tokens:,}", chunks, first, first / tokens * 1e6, again, model.chunks - chunks]


def peak(size):
    """Run in a process of its own: prints the vectors made and the peak of resident bytes."""
    import resource

    model, tok = Trivial(size), StatefulTokenizer(zoo.load("minilm"), memory_limit=LIMIT)
    Embedder(tok, max_tokens=64, cache_limit=LIMIT).embed([text_of(1, 300_000)], model)
    unit = 1 if sys.platform == "darwin" else 1024
    print(model.chunks, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)


def memory_row(size):
    call = [sys.executable, "-c", f"from benchmarks.embeddings import peak; peak({size})"]
    vectors, used = map(int, subprocess.check_output(call).split())
    return [vectors, size, vectors * size * 4 / 2**20, used / 2**20]


def edit_row(chars):
    text, model, random, counts = text_of(1, 10_000), Trivial(), Random(chars), []
    embedder = Embedder(zoo.load("minilm"), max_tokens=WINDOW)
    embedder.embed([text], model)
    for seed in range(100):
        at, model.chunks = random.randrange(len(text)), 0
        embedder.embed([text[:at] + corpus.prose(seed + 2, chars) + text[at:]], model)
        counts.append(model.chunks)
    return [chars, median(counts), f"{sum(count <= 3 for count in counts)}%", max(counts)]


def main():
    # First, since a child's peak is at least what its parent held when it started.
    table(
        "Memory for 300K tokens in a window of 64, with both caches limited to 8 MiB",
        ["vectors", "numbers in each", "MiB of vectors", "peak MiB of the process"],
        map(memory_row, (8, 8192)),
    )
    table(
        f"Time without the model, in a window of {WINDOW}",
        ["tokens", "chunks", "seconds", "µs a token", "seconds after an append", "chunks again"],
        map(time_row, (30_000, 300_000, 3_000_000)),
    )
    table(
        "Chunks embedded again after each of 100 insertions into 10K tokens",
        ["characters inserted", "median", "at most 3", "most"],
        map(edit_row, (30, 300)),
    )


if __name__ == "__main__":
    main()
