"""The exactness campaign: python -m tests.campaign [--seed N] [--scale X] [TOKENIZER ...]

A check compares our ids for one text with those that the stock library gives for the whole of it.
"""

import argparse
import json
import os
import sys
import unicodedata
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from random import Random

from tests.support import corpus, hostile, zoo
from tests.support.hostile import stock
from tokseam import StatefulTokenizer, accelerate
from tokseam._engine.pieces import Piece
from tokseam._ids import pack

# The character stands before each kind of cut, then one step further out on both sides of each.
AT_CUTS = "x# y#\nz#,k#。#1 #a #1\n#. #b;#中，#2 #d3#ก#ั# ✅#"
IN_WORDS = "#'s a#b ## 1#2 #\n.#! A#a  # '#"


def edits(tok, reference, random, material, steps, size):
    """Grow, cut, drop and edit one text, through `encode`, a session and its patches."""
    text, patched, split = "", [], random.random() < 0.25
    session = tok.session(split_special_tokens=split)
    for _ in range(steps):
        new, move = material(), random.choice("gggcdee" if len(text) < size else "cdd")
        start, end = len(text), len(text)
        if move == "c":
            start, new = max(end - random.randint(1, size // 4), 0), ""
        elif move == "e":
            start = random.randint(0, end)
            end = min(start + random.randint(0, size // 10), end)
        front = random.randint(1, size // 4) if move == "d" else 0
        text = (text[:start] + new + text[end:])[front:]
        by_range = not front and random.random() < 0.7
        patch = session.replace(start, end, new) if by_range else session.update(text)
        patched[patch.keep :] = patch.ids
        ids = tok.encode(text, add_special_tokens=False, split_special_tokens=split)
        yield text, ids == session.ids == patched == stock(reference, text, split=split)


def at_every_cut(tok, reference, texts):
    encoder = tok._handle.encoder(split=False)
    cuts = encoder.cached.cuts
    for batch in batches(texts):
        edges = [[0, *cuts.between(text, 1, len(text)), len(text)] for text in batch]
        pieces = [
            Piece(text[start:end], not start)
            for text, own in zip(batch, edges, strict=True)
            for start, end in pairwise(own)
        ]
        chunks = iter(encoder.pieces.encode(pieces))
        for text, own in zip(batch, edges, strict=True):
            yield text, b"".join(islice(chunks, len(own) - 1)) == pack(stock(reference, text))


def through_the_guard(tok, reference, texts):
    for batch in batches(filter(tok._handle.engine.fast.guard.admits, texts)):
        for text, ids in zip(batch, tok.encode_batch(batch, add_special_tokens=False), strict=True):
            yield text, ids == stock(reference, text)


def through_a_drop_in(drop_in, reference, texts):
    for text in texts:
        splits = (False, True)
        yield (
            text,
            all(stock(drop_in, text, split=s) == stock(reference, text, split=s) for s in splits),
        )


def batches(items):
    items = iter(items)
    while batch := list(islice(items, 2000)):
        yield batch


def code_points(random, scale):
    """Planes 0 and 1, where all but Han characters lie, and a sample of the others."""
    points = [*range(0xD800), *range(0xE000, 0x20000), *range(0xE0000, 0xE0200)]
    points += random.sample(range(0x20000, 0x110000), 3000)
    # Unassigned blocks of plane 1 are sampled too, as they are all alike.
    known = [
        p for p in points if p >> 16 != 1 or unicodedata.category(chr(p)) != "Cn" or p % 8 == 0
    ]
    return list(map(chr, random.sample(known, int(len(known) * min(scale, 1)))))


def parts(name, seed, scale):
    if name in zoo.TIKTOKEN:
        reference = zoo.tiktoken(name)
    else:
        # transformers builds Unigram models from scores that no tokenizer.json gives exactly.
        unigram = name in ("t5", "xlmr")
        reference = zoo.transformers(name).backend_tokenizer if unigram else zoo.load(name)
        reference.no_truncation()
        reference.no_padding()
    random, atoms = Random(f"{name} {seed}"), hostile.atoms_for(reference)
    real = "".join(json.dumps(t["messages"], ensure_ascii=False) for t in corpus.real_transcripts())
    real += "".join(str(m.get("content")) for t in corpus.real_transcripts() for m in t["messages"])
    real = real or corpus.transcript(seed, 500_000)

    def excerpt():
        start = random.randrange(len(real))
        return real[start : start + random.randint(1, 3000)] + hostile.text(random, atoms, 2)

    def noise(count=6):
        return hostile.text(random, atoms, random.randint(1, count))

    characters = code_points(random, scale)
    for engine in ("reference", "fast"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tok = StatefulTokenizer(reference, engine=engine, memory_limit=20 * 2**20)
        if tok.engine != engine:
            continue
        for _ in range(max(int(4 * scale), 1)):
            yield "edits of transcripts", edits(tok, reference, random, excerpt, 50, 16_000)
        if name in zoo.TIKTOKEN:
            drop_in = accelerate(reference, engine=engine)
            growing = accumulate(excerpt() for _ in range(int(60 * scale)))
            texts = chain(growing, (noise(400) for _ in range(int(2000 * scale))))
            yield "tiktoken's drop-in", through_a_drop_in(drop_in, reference, texts)
        texts = (noise(20) for _ in range(int(8000 * scale)))
        yield "hostile text at every cut", at_every_cut(tok, reference, texts)
        if engine == "fast":
            texts = (IN_WORDS.replace("#", c) for c in characters)
            yield "Unicode through the guard", through_the_guard(tok, reference, texts)
        else:
            texts = (AT_CUTS.replace("#", c) for c in characters)
            yield "Unicode at every cut", at_every_cut(tok, reference, texts)
        with hostile.tiny_segments():
            tok = StatefulTokenizer(reference, engine=engine, memory_limit=20 * 2**20)
            for _ in range(max(int(40 * scale), 1)):
                yield "edits of hostile text", edits(tok, reference, random, noise, 100, 160)


def run(name, seed, scale):
    checks, wrong = Counter(), []
    for part, results in parts(name, seed, scale):
        for text, right in results:
            checks[part] += 1
            if not right:
                wrong.append(f"{name}, {part}: {text!a:.400}")
    print(
        f"{name}: {checks.total():,} checks, {len(wrong)} wrong", *wrong[:10], sep="\n", flush=True
    )
    return checks, len(wrong)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*zoo.NAMES, *zoo.TIKTOKEN])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of checks")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # There is a process for each core already.
    with ProcessPoolExecutor() as pool:
        results = list(
            pool.map(partial(run, seed=options.seed, scale=options.scale), options.names)
        )
    checks, wrong = sum((c for c, _ in results), Counter()), sum(w for _, w in results)
    for part, count in checks.items():
        print(f"{count:>12,}  {part}")
    print(f"{checks.total():>12,}  checks, {wrong} wrong")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
