import pytest

from tests.core.install.test_run import RUN, run

pytestmark = pytest.mark.full_run

TRIMMING = """
import os, tokseam
from tokseam._engine.registry import window_counters
from tokseam._monitor import meter

def trim():
    window_counters.window_calls += 10
    window_counters.window_moves += 1
    window_counters.window_fallbacks += 2
    window_counters.messages_left_out += 125
    window_counters.thinking_left_out += 30
    meter.flush()

trim()
if os.fork() == 0:
    trim()
    print(tokseam.stats().window_calls, flush=True)
    os._exit(0)
os.wait()
"""


def test_workers_give_one_report_of_the_window_in_an_app_that_never_tokenizes(tmp_path):
    _, printed, report = run(RUN, "--report", "-c", TRIMMING, cwd=tmp_path)
    assert printed == "10\n"
    assert report.splitlines() == [
        "tokseam: this app never tokenizes, so it has no tokens to reuse.",
        "tokseam: the window moved 2 times in 20 calls.",
        "tokseam: on average a call left out 12.5 messages and the thinking of 3.0 replies.",
        "tokseam: the window could not serve 4 calls, which were trimmed as without tokseam.",
    ]
