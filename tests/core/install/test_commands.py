"""`tokseam run` with a command on PATH, such as a web server."""

import os
import socket
import subprocess
import sys
import urllib.request

import pytest

from tests.support import corpus, zoo
from tests.support.cache import ROOT

pytestmark = pytest.mark.full_run

RUN = [sys.executable, "-m", "tokseam", "run"]
APP = """
import tiktoken
from tests.support import corpus
from tests.support.stock_work import watching

encoding, history = tiktoken.get_encoding("cl100k_base"), corpus.prose(1, 120_000)
for _ in range(3):
    encoding.encode(history)

def answer():
    with watching() as sizes:
        ids = encoding.encode(history + " More.")
    return b"%d %d" % (sum(ids), sum(sizes))

def wsgi(environ, start):
    start("200 OK", [])
    return [answer()]

async def asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer()})
"""


def run(folder, *arguments):
    environment = {**os.environ, "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        [*RUN, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


def command(folder, text):
    (folder / "bin").mkdir()
    (folder / "bin/serve").write_text(text)
    (folder / "bin/serve").chmod(0o755)


@pytest.mark.reuse
@pytest.mark.parametrize(
    "line",
    [
        "uvicorn app:asgi --lifespan off --fd {}",
        "gunicorn app:wsgi --preload --workers 2 --bind fd://{}",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_real_server_is_accelerated_and_stops_cleanly(tmp_path, line):
    (tmp_path / "app.py").write_text(APP)
    expected = sum(zoo.tiktoken("cl100k_base").encode(corpus.prose(1, 120_000) + " More."))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(
            [*RUN, "--store", "store", *line.format(listener.fileno()).split()],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT), "HOME": str(tmp_path)},
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            answers = [direct.open(url, timeout=120).read().split() for _ in range(6)]
        finally:
            server.terminate()
            log = server.communicate(timeout=25)[1]
    assert all(int(total) == expected and int(work) < 5000 for total, work in answers)
    assert "Traceback" not in log and server.returncode in (0, -15)


def test_a_command_gets_its_arguments_and_a_script_of_its_name_comes_first(tmp_path):
    command(tmp_path, '#!/bin/sh\nprintf "%s|" "$@"; exit 4')
    (tmp_path / "serve").mkdir()
    done = run(tmp_path, "serve", "-I", "two words", "--report")
    assert (done.returncode, done.stdout) == (4, "-I|two words|--report|")
    (tmp_path / "serve/__main__.py").write_text("print('the script')")
    assert run(tmp_path, "serve").stdout == "the script\n"


@pytest.mark.parametrize(
    ("first_line", "words"),
    [
        (f"#!{sys.executable} -E", "-E would keep tokseam from loading"),
        ("#!/no/such/interpreter", "cannot be run"),
        (f"#!{sys._base_executable}", "tokseam: not installed for"),
    ],
    ids=["isolated", "broken", "another environment"],
)
def test_a_command_that_tokseam_cannot_reach_is_not_passed_over(
    tmp_path, monkeypatch, first_line, words
):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # It could show tokseam to every Python.
    command(tmp_path, f"{first_line}\n")
    error = run(tmp_path, "serve").stderr
    assert words in error and "Traceback" not in error
