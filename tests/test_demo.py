"""The demo, on a short history."""

import os
import re
import subprocess
import sys

from tests.support.cache import ROOT


def test_the_demo_matches_stock_and_resumes_without_encoding(tmp_path):
    unset = ("OPENAI_API_KEY", "TIKTOKEN_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    command = [sys.executable, ROOT / "examples/demo.py", "--turns", "20"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    kept = [int(count) for count in re.findall(r"same (\d+) messages kept", output)]
    assert len(kept) == 2 and all(0 < count < 80 for count in kept)
    assert re.search(r"same [\d,]+ ids, 0 encoded anew", output)
    trimmed, stable = re.findall(
        r"^(?:trim_messages|StableWindow\w+) +[\d,]+ +([\d,]+)$", output, re.M
    )
    assert int(stable.replace(",", "")) < int(trimmed.replace(",", ""))
