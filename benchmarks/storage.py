"""Saving, memory under many sessions, and batches on two cores.

python -m benchmarks.storage [save] [batch] [memory]
"""

import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from multiprocessing import get_context
from random import Random
from statistics import mean

from benchmarks.harness import median_ms, resident, table, timed
from tests.support import corpus, servers, zoo
from tokseam import StatefulTokenizer

TURN = 1400
SESSIONS, LIMIT = 1000, 64 * 2**20


def save() -> None:
    """The two sizes take turns, so that both meet the same disk."""
    reference, rows = zoo.load("deepseek"), []
    for kind in ("folder", "Redis, appendfsync always"):
        with ExitStack() as stack:
            store = stack.enter_context(tempfile.TemporaryDirectory())
            if kind != "folder":
                store = stack.enter_context(servers.Redis(folder=store)).url
            tok = stack.enter_context(StatefulTokenizer(reference, store=store))
            sessions, seconds = [], ([], [])
            for chars in (100_000, 4_000_000):
                with tok.session(str(chars)) as session:
                    session.append(corpus.transcript(chars, chars))
                sessions.append(session)
            tok.close()  # Or the first saves would compete with the segment cache's writer.
            for turn in range(120):
                sessions[turn % 2].append(corpus.transcript(turn, TURN))
                seconds[turn % 2].append(timed(sessions[turn % 2].save)[0])
            with StatefulTokenizer(reference, store=store) as other:
                for session in sessions:
                    expected = reference.encode(session.text, add_special_tokens=False).ids
                    assert other.session(session.name).ids == expected
        short, long = map(median_ms, seconds)
        rows.append([kind, short, long, long / short, mean(seconds[1]) / mean(seconds[0])])
    header = ["store", "100K, ms", "4M, ms", "ratio", "ratio of means"]
    table("A save after one turn (median; target: a ratio of at most 2)", header, rows)


def batch() -> None:
    """A process for each number of cores, as a pool of threads is sized once. They take turns."""
    cores, rows, seeds = sorted(os.sched_getaffinity(0))[:2], [], iter(range(10**6))
    for name in ("deepseek", "o200k_base"):
        with ExitStack() as stack:
            pools = [
                stack.enter_context(
                    ProcessPoolExecutor(1, get_context("spawn"), os.sched_setaffinity, (0, some))
                )
                for some in (cores[:1], cores)
            ]
            for count, chars in ((50, 20_000), (2500, 400)):
                seconds = ([], [])
                for round in range(6):
                    texts = [corpus.transcript(next(seeds), chars) for _ in range(count)]
                    for pool, times in zip(pools, seconds, strict=True):
                        times.append(pool.submit(time_batch, name, texts, not round).result())
                one, two = (median_ms(times[1:]) for times in seconds)
                rows.append([name, f"{count:,} of {chars:,} characters", one, two, one / two])
    header = ["tokenizer", "texts", "one core, ms", "two cores, ms", "speed-up"]
    table("encode_batch on 1M new characters (median; target: 1.5)", header, rows)


@cache
def loaded(name: str):
    reference = zoo.tiktoken(name) if name in zoo.TIKTOKEN else zoo.load(name)
    return reference, StatefulTokenizer(reference)


def time_batch(name: str, texts: list[str], check: bool) -> float:
    reference, tok = loaded(name)
    seconds, results = timed(tok.encode_batch, texts)
    if check:
        assert results == [getattr(ids, "ids", ids) for ids in reference.encode_batch(texts)]
    return seconds


def memory() -> None:
    """No text is kept here, so that the growth of the process is the tokenizer's own."""
    reference, random = zoo.tiktoken("cl100k_base"), Random(0)

    def part(number: int, turn: int) -> str:
        return corpus.transcript(2 * number + turn, TURN if turn else 100_000)

    with (
        tempfile.TemporaryDirectory() as store,
        StatefulTokenizer(reference, store=store, memory_limit=LIMIT) as tok,
    ):
        tok.encode(part(-1, 0))
        before, held, wrong = resident(), 0, 0
        for turn in range(2):
            for number in random.sample(range(SESSIONS), SESSIONS):
                with tok.session(str(number)) as session:
                    session.append(part(number, turn))
                if turn:
                    text = part(number, 0) + part(number, 1)
                    wrong += session.ids != reference.encode(text, allowed_special="all")
                held = max(held, tok.stats().bytes_held)
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    header = ["memory_limit, MiB", "most held, MiB", "process grew, MiB", "wrong"]
    row = [LIMIT / 2**20, held / 2**20, grown / 2**20, wrong]
    table(f"{SESSIONS:,} sessions of 100K characters, saved and then resumed", header, [row])
    assert held <= LIMIT and not wrong


if __name__ == "__main__":
    # Memory goes first: the system reports only the peak of the whole process.
    for measure in (memory, save, batch):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
