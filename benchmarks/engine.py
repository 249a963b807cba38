"""The engine beside its peers, on an agent transcript of 1M characters with 1,400-character turns.

python -m benchmarks.engine [PART ...], of: headline whole short real tiktoken batch limit append
resume memory linear

`headline` needs the environment that scripts/test-tokenizers1 makes, or another by --tokenizers1.
`batch` needs --release, the folder of an earlier release.
"""

import argparse
import contextlib
import gc
import json
import multiprocessing
import sys
import tempfile
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import accumulate, count
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import tokseam
from benchmarks import child, peers
from benchmarks.harness import median_ms, table, timed
from tests.support import corpus, zoo
from tokseam import StatefulTokenizer

SIZE, TURN = 1_000_000, 1400
ENGINES = ("reference", "fast")
QUICK = ("gigatoken", "fastokens", "snaptokens", "tokseam, fast")
TIKTOKEN, OVER_TIKTOKEN = "tiktoken (o200k_base)", "tokseam over tiktoken (o200k_base)"
TOKENIZERS1, OVER_TOKENIZERS1 = "tokenizers 1.x", "tokseam over tokenizers 1.x"
SEEDS, ORDER = count(1), Random(0)
SCRATCH = tempfile.TemporaryDirectory()
stock = cache(peers.stock)
toktier = cache(lambda: peers.toktier(Path(SCRATCH.name, "toktier")))


def turn() -> str:
    """New text, with the markers of a chat template."""
    text = corpus.transcript(next(SEEDS), TURN - 30).replace("\nassistant: ", "<｜Assistant｜>")
    return f"<｜User｜>{text}<｜end▁of▁sentence｜>"


def history(chars: int, *, emoji: bool = False) -> str:
    """The markers make Python hold two bytes a character, and any emoji makes it four."""
    rounds = range(chars // TURN + 1)
    return "".join(turn() + "🙂" * (emoji and i % 25 == 0) for i in rounds)[:chars]


@cache
def ours(engine: str) -> StatefulTokenizer:
    return StatefulTokenizer(zoo.load(peers.MODEL), engine=engine)


@cache
def contenders() -> dict[str, Callable[[str], Any]]:
    return {
        "tokenizers": stock(),
        TIKTOKEN: zoo.tiktoken("o200k_base").encode_ordinary,
        "gigatoken": peers.gigatoken(),
        "fastokens": peers.fastokens(),
        "snaptokens": peers.snaptokens(),
        "TokTier": lambda text: toktier().encode(text).ids,
        **{f"tokseam, {e}": partial(ours(e).encode, add_special_tokens=False) for e in ENGINES},
    }


@cache
def warmed_up() -> dict[str, Callable[[str], Any]]:
    """The quick contenders remember words, so each has seen other text of the kind."""
    text = history(SIZE)
    for encode in contenders().values():
        encode(text)
    return contenders()


def time_series(encode: Callable[[str], Any], series: list[str]) -> list[tuple[float, Any]]:
    """The seconds and the ids for each text, which is passed as a fresh string."""
    return [timed(encode, (text + " ")[:-1]) for text in series]


def run_timers(timers: dict[str, Callable[..., Any]], series: list[str]) -> dict[str, list[float]]:
    """Each contender takes the texts in turn. Those of one vocabulary must give the same ids."""
    names = list(timers)
    ORDER.shuffle(names)  # A library's threads spin on for a while, and slow whoever comes next.
    expected, seconds = {}, {}
    for name in names:
        calls = timers[name](series)
        seconds[name] = [took for took, _ in calls]
        results = [np.asarray(ids) for _, ids in calls]
        if not all(map(np.array_equal, results, expected.setdefault(TIKTOKEN in name, results))):
            raise SystemExit(f"{name} gave other ids than those before it in {names}.")
    return {name: seconds[name] for name in timers}


def seconds_of(series: list[str], *, quick: bool = False) -> dict[str, list[float]]:
    names = QUICK if quick else warmed_up()
    return run_timers({name: partial(time_series, warmed_up()[name]) for name in names}, series)


def race(texts: Iterator[str], *, warm: bool) -> dict[str, float]:
    """Median milliseconds, without the first call if that only makes the others `warm`."""
    return {name: median_ms(each[warm:]) for name, each in seconds_of(list(texts)).items()}


def against_peers(row: dict[str, float]) -> float:
    return min(ms for name, ms in row.items() if "tokseam" not in name) / row["tokseam, fast"]


def turns(chars: int, rounds: int, drop: int = 0, *, emoji: bool = False) -> Iterator[str]:
    text = history(chars, emoji=emoji)
    for _ in range(rounds + 1):
        yield text
        text = text[:200] + text[200 + drop :] + turn()


def headline(python: Path) -> None:
    """Each library beside tokseam over it, and the fast engine beside the fastest of them all."""
    timers = {name: partial(time_series, encode) for name, encode in contenders().items()}
    over_tiktoken = StatefulTokenizer(zoo.tiktoken("o200k_base"))
    timers[OVER_TIKTOKEN] = partial(time_series, over_tiktoken.encode)
    in_child = partial(child.Child(python).run, child.time_tokenizers1, str(zoo.path(peers.MODEL)))
    timers[TOKENIZERS1] = lambda series: in_child(series, False)
    timers[OVER_TOKENIZERS1] = lambda series: in_child(series, True)
    run_timers(timers, [history(SIZE)])  # The quick contenders remember words.

    def medians(chars: int, rounds: int, drop: int, *, emoji: bool = False) -> dict[str, float]:
        conversations = 3 if chars < SIZE else 1
        series = (list(turns(chars, rounds, drop, emoji=emoji)) for _ in range(conversations))
        runs = [run_timers(timers, each) for each in series]
        return {name: median_ms(s for run in runs for s in run[name][1:]) for name in timers}

    columns = {
        "Next turn, 100K": medians(SIZE // 10, 11, 0),
        "Next turn, 1M": medians(SIZE, 11, 0),
        "Front dropped, 100K": medians(SIZE // 10, 9, TURN),
        "Front dropped, 1M": medians(SIZE, 9, TURN),
        "Front dropped, 1M, emoji": medians(SIZE, 9, TURN, emoji=True),
    }
    lines = [[name, *(column[name] for column in columns.values())] for name in timers]
    table("Whole text passed, median ms", ["", *columns], lines)
    pairs = {
        "tokseam, reference": "tokenizers",
        OVER_TOKENIZERS1: TOKENIZERS1,
        OVER_TIKTOKEN: TIKTOKEN,
    }
    ratios = [
        [f"{name} : {base}", *(column[base] / column[name] for column in columns.values())]
        for name, base in pairs.items()
    ]
    ratios.append(["tokseam, fast : fastest peer", *map(against_peers, columns.values())])
    table("Times faster", ["", *columns], ratios)


def whole() -> None:
    rows = {
        "Next turn": race(turns(SIZE, 11), warm=True),
        "Front dropped": race(turns(SIZE, 9, TURN), warm=True),
        "Next turn, emoji": race(turns(SIZE, 11, emoji=True), warm=True),
        "Front dropped, emoji": race(turns(SIZE, 9, TURN, emoji=True), warm=True),
        "First sight": race((history(SIZE) for _ in range(5)), warm=False),
    }
    lines = [[name, *(row[name] for row in rows.values())] for name in contenders()]
    table("Whole text passed, median ms", ["", *rows], lines)
    ratios = []
    for work, row in rows.items():
        slow, fast = (row[f"tokseam, {engine}"] for engine in ENGINES)
        ratios.append(
            [work, row["tokenizers"] / slow, row["tokenizers"] / fast, against_peers(row)]
        )
    header = ["", "reference : tokenizers", "fast : tokenizers", "fast : fastest peer"]
    table("Times faster", header, ratios)


def short() -> None:
    """Shorter histories, which a few turns would outgrow, so many conversations pass each size."""
    rows = []
    for chars, rounds in ((8_000, 5), (32_000, 11), (128_000, 11)):
        start = chars - TURN * (rounds + 1) // 2
        runs = [seconds_of(list(turns(start, rounds)), quick=True) for _ in range(40)]
        row = {name: median_ms(s for run in runs for s in run[name][1:]) for name in QUICK}
        rows.append([f"{chars:,}", *row.values(), against_peers(row)])
    table("Next turn, median ms", ["History", *QUICK, "fast : fastest peer"], rows)


def real() -> None:
    """The transcripts in TOKSEAM_TRANSCRIPTS, each passed whole after each of its messages."""
    totals: Counter[str] = Counter()
    for transcript in corpus.real_transcripts():
        said = (json.dumps(each, ensure_ascii=False) for each in transcript["messages"])
        series = list(accumulate(f"<｜User｜>{each}<｜end▁of▁sentence｜>" for each in said))
        totals.update({name: sum(each) * 1000 for name, each in seconds_of(series).items()})
    if totals:
        rows = [*totals.items(), ["fast : fastest peer", against_peers(totals)]]
        table("Real transcripts from their first message on, total ms", ["", "ms"], rows)


def tiktoken() -> None:
    rows = []
    for name in ("cl100k_base", "o200k_base"):
        encoding = zoo.tiktoken(name)
        calls = [encoding.encode, *(StatefulTokenizer(encoding, engine=e).encode for e in ENGINES)]
        calls.append(tokseam.accelerate(encoding, engine="fast").encode)
        for work, texts in ("First sight", map(history, [SIZE] * 8)), ("Next turn", turns(SIZE, 9)):
            runs = [[timed(call, (text + " ")[:-1]) for call in calls] for text in texts]
            if any(ids != run[0][1] for run in runs for _, ids in run):
                raise SystemExit("The ids differ from those of tiktoken.")
            base, *others = (median_ms(s for s, _ in each[1:]) for each in zip(*runs, strict=True))
            rows.append([name, work, base, *(base / ms for ms in others)])
    header = ["", "", "tiktoken, ms", "reference", "fast", "fast, through accelerate"]
    table("Times faster than tiktoken", header, rows)


def batch(release: Path) -> None:
    """`encode_batch` of new texts over tiktoken, here and in an earlier release, in turns."""
    rows = []
    for number, chars in (200, 5_000), (50, 20_000), (10, 100_000):
        sides = [child.Child(folder=release), child.Child()]
        runs: dict[child.Child, list[Any]] = {side: [] for side in sides}
        for _ in range(16):
            texts = [corpus.transcript(next(SEEDS), chars) for _ in range(number)]
            expected = zoo.tiktoken("o200k_base").encode_ordinary_batch(texts)
            for side in ORDER.sample(sides, 2):
                *seconds, ids = side.run(child.time_batch, "o200k_base", texts)
                if not all(map(np.array_equal, ids, expected)):
                    raise SystemExit("The ids differ from those of tiktoken.")
                runs[side].append(seconds)
        (then, cpu_then), (now, cpu_now) = (
            map(median_ms, zip(*runs[side][1:], strict=True)) for side in sides
        )
        rows.append([f"{number} of {chars:,}", then, now, then / now, cpu_then / cpu_now])
    header = ["texts and characters", "release, ms", "now, ms", "times faster", "by CPU time"]
    table("encode_batch of 1M new characters over o200k_base, median", header, rows)


def limit() -> None:
    """How far a whole-text turn is from one memcmp plus encoding the new text."""
    rows = []
    for engine in ENGINES:
        tok, text = ours(engine), history(SIZE)
        bare = tok._handle.encoder()._uncached.encode
        tok.encode(text)
        floors, turns = [], []
        for _ in range(200):
            other = turn()
            floors.append(timed((text + other).startswith, text)[0] + timed(bare, [other])[0])
            text += turn()
            text = (text + " ")[:-1]
            turns.append(timed(tok.encode, text)[0])
        check(tok.encode(text), text)
        floor, took = median_ms(floors), median_ms(turns)
        rows.append([engine, floor, took, took / floor])
    table("A turn and its limit, median ms", ["engine", "limit", "turn", "ratio"], rows)


def append() -> None:
    rows: list[list[Any]] = []
    sizes = (SIZE // 10, SIZE, 4 * SIZE)
    for engine in ENGINES:
        sessions = [ours(engine).session() for _ in range(3)]
        for session, chars in zip(sessions, sizes, strict=True):
            session.append(history(chars))
        rounds = [[timed(s.append, turn())[0] for s in sessions] for _ in range(100)]
        for session in sessions:
            check(session.ids, session.text)
        small, middle, large = map(median_ms, zip(*rounds, strict=True))
        rows.append([engine, small, middle, large, large / small])
    peer = []
    for chars in sizes:
        with toktier().session(session_id=str(chars)) as session:
            session.append(history(chars))
            peer.append(median_ms([timed(session.append_patch, turn())[0] for _ in range(20)]))
            check(session.ids, session.text)
    ratios = [theirs / fast for theirs, fast in zip(peer, rows[-1][1:], strict=False)]
    rows += [["TokTier", *peer, peer[-1] / peer[0]], ["TokTier : fast", *ratios, ""]]
    table("session.append, median ms", ["", "100K", "1M", "4M", "4M : 100K"], rows)


def resume() -> None:
    rows = []
    for engine in ENGINES:
        store = str(Path(SCRATCH.name, engine))
        with StatefulTokenizer(zoo.load(peers.MODEL), store=store) as tok:
            session = tok.session("chat")
            session.append(history(SIZE - 200 * TURN))
            for _ in range(200):
                session.append(turn())
                session.save()
        resumes, stocks = [], []
        for _ in range(11):
            new = turn()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, ids = process.submit(resume_once, store, engine, new).result()
            resumes.append(seconds)
            stocks.append(check(ids, session.text + new))
        took, again = median_ms(resumes), median_ms(stocks)
        rows.append([engine, took, again, again / took])
    header = ["engine", "resume", "tokenizers", "times faster"]
    table("A new process after 200 saves: open, one turn, ids as an array, median ms", header, rows)


def resume_once(store: str, engine: Any, new: str) -> tuple[float, Any]:
    tok = StatefulTokenizer(zoo.load(peers.MODEL), store=store, engine=engine)

    def work() -> Any:
        session = tok.session("chat", create=False)
        session.append(new)
        return np.asarray(session.ids)

    return timed(work)


def memory() -> None:
    rows = []
    for engine in ENGINES:
        for kind, narrow in (("with markers", str), ("ASCII", lambda t: ascii(t)[1:-1])):
            tok = StatefulTokenizer(zoo.load(peers.MODEL), engine=engine)
            start, more = narrow(history(SIZE - 200 * TURN)), [narrow(turn()) for _ in range(200)]
            tracemalloc.start()
            for rounds in range(201):
                text = "".join([start, *more[:rounds]])
                tokens = tok.count(text)
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            base = sys.getsizeof(text) + 4 * tokens
            rows.append([engine, kind, held / base, tok.stats().bytes_held / base])
    header = ["engine", "text", "traced", "bytes_held"]
    table("Memory after 200 turns, as a multiple of the text plus 4 bytes a token", header, rows)


def linear() -> None:
    kinds = {"transcript": history, **{repr(c): c.__mul__ for c in "a 7"}}
    rows = [
        [name, *first_sight(make(SIZE)), *first_sight(make(10 * SIZE))]
        for name, make in kinds.items()
    ]
    header = ["text", "1M: ms", "1M: peak MiB", "10M: ms", "10M: peak MiB"]
    table("First sight at ten times the size, with Python's allocations traced", header, rows)


def first_sight(text: str) -> list[Any]:
    tok = ours("reference")
    tok._handle.engine.clear()
    tracemalloc.start()
    try:
        seconds, ids = timed(tok.encode, text)
        peak = tracemalloc.get_traced_memory()[1]
    except BaseException as error:  # A panic in Rust is no Exception.
        with contextlib.suppress(type(error)):
            stock()(text)
            raise SystemExit("tokenizers encodes this text, and we raised.") from error
        return ["tokenizers' own error", ""]
    finally:
        tracemalloc.stop()
    if len(text) == SIZE:
        check(ids, text)
    elif tok.decode(ids) != text:
        raise SystemExit("The ids do not spell the text.")
    return [seconds * 1000, peak / 2**20]


def check(ids: Any, text: str) -> float:
    """The seconds that tokenizers takes for the text, having given the same ids."""
    seconds, expected = timed(stock(), text)
    if not np.array_equal(ids, expected):
        raise SystemExit("The ids differ from those of tokenizers.")
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*")
    python1 = child.ROOT / ".venv-tokenizers1/bin/python"
    parser.add_argument("--tokenizers1", type=Path, default=python1, metavar="PYTHON")
    parser.add_argument("--release", type=Path, metavar="FOLDER")
    given = parser.parse_args()
    if "headline" in given.parts and not given.tokenizers1.exists():
        parser.error(f"{given.tokenizers1} is missing. Run scripts/test-tokenizers1 first.")
    if "batch" in given.parts and not (given.release and (given.release / "core").is_dir()):
        parser.error("batch needs --release, a folder with an earlier release's source.")

    usual = whole, short, real, tiktoken, limit, append, resume, memory, linear
    parts = {part.__name__: part for part in usual}
    parts["headline"] = partial(headline, given.tokenizers1)
    parts["batch"] = partial(batch, given.release)
    for name in given.parts or [part.__name__ for part in usual]:
        parts[name]()
