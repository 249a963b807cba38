"""Our own time and memory for long texts, over a trivial model.

python -m benchmarks.embeddings
python -m benchmarks.embeddings release FOLDER   # an append, against the release unpacked there
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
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
APPENDS = 3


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


def serve_appends():
    """Run in a process of its own: for each line of input, appends to a text and embeds it.

    It answers with the CPU seconds, the tokens, and a digest of what the model was given.
    """
    text, tok = text_of(3_000_000, 3_000_000), StatefulTokenizer(zoo.load("minilm"))
    model, embedder = Trivial(), Embedder(tok, max_tokens=WINDOW, max_embed_len=6_000_000)
    given = sha256()

    def recording(texts):
        given.update("\0".join(texts).encode())
        return model(texts)

    for seed, _ in enumerate(sys.stdin):
        started = time.process_time()
        embedder.embed([text], recording)
        print(time.process_time() - started, tok.count(text), given.hexdigest(), flush=True)
        text += " " + corpus.prose(seed, 200)


def start_side(folder, stack):
    """Starts `serve_appends` over the tokseam in this folder, with this checkout's workload."""
    here = Path(__file__).parent.parent
    path = os.pathsep.join([str(Path(folder, "core").resolve(strict=True)), str(here)])
    code = "from benchmarks.embeddings import serve_appends; serve_appends()"
    side = subprocess.Popen(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    return stack.enter_context(side)


def next_turn(side):
    print(file=side.stdin, flush=True)
    seconds, tokens, given = side.stdout.readline().split()
    return float(seconds), int(tokens), given


def against_release(folder):
    with ExitStack() as stack:
        sides = [start_side(each, stack) for each in (folder, Path(__file__).parent.parent)]
        turns = [[next_turn(side) for side in sides] for _ in range(1 + APPENDS)]
    if any(theirs[1:] != ours[1:] for theirs, ours in turns):
        raise SystemExit("The model was given other chunks than under the release.")

    def row(name, chosen):
        theirs, ours = (median(turn[at][0] for turn in chosen) for at in (0, 1))
        return [name, f"{chosen[0][0][1]:,}", theirs, ours, theirs / ours]

    table(
        "CPU seconds without the model",
        ["Work", "Tokens", "The release", "Now", "Faster by"],
        [row("The first call", turns[:1]), row(f"An append, median of {APPENDS}", turns[1:])],
    )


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
    if sys.argv[1:2] == ["release"]:
        against_release(sys.argv[2])
    else:
        main()
