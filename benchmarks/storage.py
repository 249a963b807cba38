"""Saving, memory under many sessions, and batches on two cores.

python -m benchmarks.storage [save] [batch] [memory]
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from random import Random
from statistics import mean, median

from benchmarks.harness import median_ms, table, timed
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
    """A process for each number of cores, since a pool of threads takes its size only once."""
    cores, rows = sorted(os.sched_getaffinity(0))[:2], []
    for name in ("deepseek", "o200k_base"):
        runs = {1: [], 2: []}
        for count in (1, 2, 2, 1):
            output = subprocess.check_output(
                [sys.executable, "-c", f"import benchmarks.storage as s; s.time_batches({name!r})"],
                preexec_fn=lambda count=count: os.sched_setaffinity(0, cores[:count]),
            )
            runs[count].append(json.loads(output))
        for shape in runs[1][0]:
            one, two = (median_ms(s for run in runs[n] for s in run[shape]) for n in (1, 2))
            rows.append([name, shape, one, two, one / two])
    header = ["tokenizer", "texts", "one core, ms", "two cores, ms", "speed-up"]
    table("encode_batch on 1M new characters (median; target: 1.5)", header, rows)


def time_batches(name: str) -> None:
    is_tiktoken = name in zoo.TIKTOKEN
    reference = zoo.tiktoken(name) if is_tiktoken else zoo.load(name)
    tok, seeds, seconds = StatefulTokenizer(reference), iter(range(10**6)), {}
    tok.encode(corpus.transcript(-1, 200_000))
    for count, chars in ((50, 20_000), (2500, 400)):
        for _ in range(4):
            texts = [corpus.transcript(next(seeds), chars) for _ in range(count)]
            took, results = timed(tok.encode_batch, texts)
            seconds.setdefault(f"{count:,} of {chars:,} characters", []).append(took)
        stock = map(reference.encode, texts)
        assert results == [ids if is_tiktoken else ids.ids for ids in stock]
    print(json.dumps(seconds))


def memory() -> None:
    """No text is kept here, so that the growth of the process is the tokenizer's own."""
    reference, random = zoo.tiktoken("cl100k_base"), Random(0)

    def part(number: int, turn: int) -> str:
        return corpus.transcript(3 * number + turn, TURN if turn else 100_000)

    with (
        tempfile.TemporaryDirectory() as store,
        StatefulTokenizer(reference, store=store, memory_limit=LIMIT) as tok,
    ):
        tok.encode(part(-1, 0))
        before, held, wrong, turns = resident(), 0, 0, []
        for turn in range(3):
            for number in random.sample(range(SESSIONS), SESSIONS):
                opening, session = timed(tok.session, str(number))
                patching = timed(session.append, part(number, turn))[0]
                turns.append(opening + patching + timed(session.save)[0])
                text = "".join(part(number, earlier) for earlier in range(turn + 1))
                wrong += session.ids != reference.encode(text, allowed_special="all")
                held = max(held, tok.stats().bytes_held)
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    header = ["memory_limit, MiB", "most held, MiB", "process grew, MiB", "wrong", "a turn, ms"]
    row = [LIMIT / 2**20, held / 2**20, grown / 2**20, wrong, median(turns[SESSIONS:]) * 1000]
    table(f"{SESSIONS:,} interleaved sessions of 100K characters, three saves each", header, [row])
    assert held <= LIMIT and not wrong


def resident() -> int:
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize()


if __name__ == "__main__":
    # Memory goes first: the system reports only the peak of the whole process.
    for measure in (memory, save, batch):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
