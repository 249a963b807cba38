"""The demo, on a short history."""

import os
import re
import subprocess
import sys

from tests.support.cache import ROOT
from tests.support.pages import commands


def test_the_readmes_three_steps_keep_the_requests_and_then_lower_the_bill(tmp_path):
    unset = ("OPENAI_API_KEY", "TIKTOKEN_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    short = "--questions 14 --budget 20000"
    command = [sys.executable, ROOT / "examples/demo.py", *short.split()]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    steps = commands(ROOT / "README.md", "tokseam ")
    assert len(steps) == 3
    assert re.findall(r"^\$ (tokseam .*)", output, re.M) == [f"{step} {short}" for step in steps]
    assert float(re.search(r"reused ([\d.]+)% of the text", output)[1]) > 80
    assert "--stable-window" in output.partition("Tokens lost")[2].partition("2. Stop")[0]
    assert "sent the same 42 requests" in output
    bills = [int(bill.replace(",", "")) for bill in re.findall(r"billed ([\d,]+)", output)]
    plain, watched, reusing, stable = bills
    assert stable < plain == watched == reusing
