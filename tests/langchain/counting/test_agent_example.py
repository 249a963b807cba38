"""The LangGraph example is killed, and resumes with its messages and its tokens."""

import os
import re
import subprocess
import sys

from tests.support.cache import ROOT


def test_the_agent_resumes_warm_after_a_kill(url, tmp_path):
    command = [sys.executable, ROOT / "examples/langgraph_agent.py", tmp_path]
    env = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as first:
        try:
            first.stdin.write("".join(f"What shipped on day {day}?\n" for day in range(6)))
            first.stdin.flush()
            assert "24 messages so far\n" in iter(first.stdout)
        finally:
            first.kill()

    second = subprocess.run(command, env=env, text=True, input="And then?\n", capture_output=True)
    assert "28 messages so far" in second.stdout, second.stderr
    assert 5000 < int(re.search(r"Resuming with (\d+)", second.stdout)[1]) < 9000
    tokens, reused, encoded = map(
        int, re.search(r"of (\d+) \D+(\d+)\D+(\d+)", second.stdout).groups()
    )
    assert tokens < 9000  # The budget is 8,000 by OpenAI's count. Untrimmed, there are 11,000.
    assert reused > 5 * encoded
