import pytest

from tests.core.install.test_run import RUN, run

pytestmark = pytest.mark.full_run

TRIMMING = """
import os, tokseam
from langchain_core.messages import trim_messages

def trim():
    for length in range(15, 24):
        trim_messages([f"Message {n}." for n in range(length)], max_tokens=16, token_counter=len)
    trim_messages(["Too long."], max_tokens=0, token_counter=len)

trim()
if os.fork() == 0:
    trim()
    print(tokseam.stats().window_calls, flush=True)
    os._exit(0)
os.wait()
"""


def test_workers_give_one_report_of_the_window_in_an_app_that_never_tokenizes(tmp_path):
    _, printed, report = run(RUN, "--stable-window", "--report", "-c", TRIMMING, cwd=tmp_path)
    assert printed == "10\n"
    assert report.splitlines() == [
        "tokseam: this app never tokenizes, so it has no tokens to reuse.",
        "tokseam: run it with --prompts to see whether it misses its provider's prompt cache.",
        "tokseam: the window moved 5 times in 20 calls.",
        "tokseam: on average a call left out 4.1 messages.",
        "tokseam: the window could not serve 2 calls, which were trimmed as without tokseam.",
    ]
