"""Times calls in a process of its own, for a library that cannot be imported beside ours.

The child times each call itself, so the pipe is no part of any figure. It imports little, as its
environment may hold only tokenizers 1.x and NumPy.
"""

import atexit
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[1]


class Child:
    """A process of `python`, which imports tokseam from the checkout or release in `folder`."""

    def __init__(self, python: str | Path = sys.executable, folder: Path = ROOT) -> None:
        self._process = subprocess.Popen(
            [python, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(folder / "core")},
        )
        atexit.register(self._process.communicate)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Returns what a function of this module returns in the child."""
        pickle.dump((function.__name__, args), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def time_tokenizers1(path: str, series: list[str], through_tokseam: bool) -> list[Any]:
    """Returns the seconds and the ids for each text, which is passed as a fresh string."""
    encode, calls = _tokenizers1(path, through_tokseam), []
    for text in series:
        fresh = (text + " ")[:-1]
        started = time.perf_counter()
        ids = encode(fresh)
        calls.append((time.perf_counter() - started, ids))
    return [(seconds, np.asarray(ids)) for seconds, ids in calls]


def time_batch(name: str, texts: list[str]) -> tuple[float, float, list[Any]]:
    """Returns the seconds, the CPU seconds and the ids of `encode_batch` over tiktoken."""
    tok = _over_tiktoken(name)
    started, cpu_started = time.perf_counter(), time.process_time()
    batch = tok.encode_batch(texts)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    return seconds, cpu_seconds, [np.asarray(ids) for ids in batch]


@cache
def _tokenizers1(path: str, through_tokseam: bool) -> Callable[[str], Any]:
    import tokenizers

    from tokseam import StatefulTokenizer

    tokenizer = tokenizers.Tokenizer.from_file(path)
    if through_tokseam:
        tok = StatefulTokenizer(tokenizer)
        return lambda text: tok.encode(text, add_special_tokens=False)
    compiled = tokenizer.compile()
    # DLPack is its cheapest form: it builds no Python object for each id.
    return lambda text: np.from_dlpack(compiled.encode(text, add_special_tokens=False).ids_dlpack)


@cache
def _over_tiktoken(name: str) -> Any:
    from tokseam import StatefulTokenizer

    return StatefulTokenizer.from_tiktoken(name)


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        name, args = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[name](*args), sys.stdout.buffer)
        sys.stdout.buffer.flush()
