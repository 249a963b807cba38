"""No thread or pool of ours is something that an app trips over, at exit or across a fork."""

import pytest

from tests.support.programs import UNDER_TOKSEAM, python

SETUP = """
import atexit, os, signal, sys, threading, time
from tests.support import corpus, zoo

def count(tokenizer, seed):
    history = corpus.prose(0, 120_000)
    for size in (1000, 1000, 1000, 150_000, 1000):
        history += corpus.prose(seed + size, size)
        print(sum(tokenizer.encode(history)), flush=True)
"""
LATE = """
encoding = zoo.tiktoken("cl100k_base")
atexit.register(count, encoding, 1)

def outlive():
    threading.main_thread().join()
    count(encoding, 2)

threading.Thread(target=outlive).start()
"""
FORK = """
tokenizer = zoo.transformers("smollm2")
count(tokenizer, 1)
if (child := os.fork()) == 0:
    signal.alarm(60)
    count(tokenizer, 2)
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""


@pytest.mark.parametrize("stored", [False, True])
def test_work_after_the_main_thread_has_ended(tmp_path, stored):
    launcher = (*UNDER_TOKSEAM, *["--store", tmp_path] * stored)
    expected = python(SETUP + LATE)
    assert python(SETUP + LATE, launcher=launcher) == expected and len(expected.split()) == 10


@pytest.mark.parametrize(
    ("parallelism", "engine"), [("true", "reference"), ("true", "fast"), (None, "reference")]
)
def test_a_forked_worker_encodes_new_text(monkeypatch, parallelism, engine):
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    if parallelism:
        monkeypatch.setenv("TOKENIZERS_PARALLELISM", parallelism)
    printed = python(SETUP + FORK, launcher=(*UNDER_TOKSEAM, "--engine", engine)).split()
    assert len(printed) == 11 and printed[-1] == "0"


def test_no_thread_waits_idle_for_an_app_to_join(tmp_path):
    code = """
sleeps, sleep = [], time.sleep
time.sleep = lambda seconds: seconds < 9 and sleeps.append(seconds) or sleep(seconds)
zoo.tiktoken("cl100k_base").encode(corpus.prose(0, 9000))
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join()
print(sum(sleeps) < 0.2, threading.active_count())
"""
    launcher = (*UNDER_TOKSEAM, "--store", tmp_path, "--report-every", "100000")
    assert python(SETUP + code, launcher=launcher).split() == ["True", "1"]
