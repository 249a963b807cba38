"""The service, `tokseam run` and the store's commands, on a Cluster and behind Sentinel."""

import subprocess
import sys

import pytest

from tests.server.service import Follower, Service
from tests.support import corpus, zoo

pytestmark = pytest.mark.full_run

APP = """
import tiktoken
text = " ".join(f"This is line {number}." for number in range(5000))
tiktoken.get_encoding("cl100k_base").encode(text)
"""


@pytest.mark.parametrize("kind", ["cluster", "sentinel"])
def test_the_commands_share_a_store(kind, request, opener):
    url = request.getfixturevalue(kind).url
    url += ("&" if "?" in url else "?") + "cache_timeout=30"

    def tokseam(*arguments):
        command = [sys.executable, "-m", "tokseam", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "secret" not in result.stdout + result.stderr
        return result.stdout

    tokseam("run", "--report", "--store", url, "python", "-c", APP)
    assert opener(url).usage().segments > 0
    text = corpus.transcript(0, 20_000)
    with Service(zoo.path("gpt2"), "--store", url) as service, service.client() as client:
        Follower(client, "chat").send("append", text=text)
        assert "secret" not in client.get("/health").text + client.get("/metrics").text
    assert tokseam("sessions", "export", "chat", "--text", "--store", url) == text
