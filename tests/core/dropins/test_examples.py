import os
import re
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from tests.support import mock_openai, zoo
from tests.support.cache import ROOT

pytestmark = pytest.mark.full_run

EXAMPLES = ROOT / "examples"


def python(*arguments, **environment):
    command, env = [sys.executable, *map(str, arguments)], {**os.environ, **environment}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done


def test_the_untouched_script_prints_the_same_and_reuses_its_history():
    script = EXAMPLES / "untouched_script.py"
    ours = python("-m", "tokseam", "run", "--report", script, 60)
    assert ours.stdout == python(script, 60).stdout and "turn 60" in ours.stdout
    assert float(re.search(r"reused ([\d.]+)%", ours.stderr)[1]) > 85


def test_the_llama_index_agent_resumes_its_conversation(tmp_path):
    script = EXAMPLES / "llama_index_agent.py"
    with mock_openai.serve() as url:
        settings = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused"}
        printed = [python(script, tmp_path, "What is with?", **settings).stdout for _ in range(2)]
    assert printed == [f"{mock_openai.ANSWER} ({n} messages in memory)\n" for n in (4, 6)]


def test_the_web_app_keeps_each_users_session_across_a_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN_STORE", str(tmp_path))
    create_app = runpy.run_path(str(EXAMPLES / "web_sessions.py"))["create_app"]
    text = "Hello <|endoftext|>"

    def expected(messages):
        ids = zoo.tiktoken("o200k_base").encode_ordinary(f"user: {text}\n" * messages)
        return {"tokens": len(ids)}

    with TestClient(create_app()) as client, ThreadPoolExecutor(4) as pool:

        def send(user, text=text):
            return client.post(f"/users/{user}/messages", json={"text": text}).status_code

        assert set(pool.map(send, ["u1"] * 8 + ["u2"])) == {200}
        assert send("u2", "word " * 100_000) == 413
    with TestClient(create_app()) as client:
        assert client.get("/users/u1").json() == expected(8)
        assert client.get("/users/u2").json() == expected(1)
        assert client.get("/users/u3").status_code == 404
