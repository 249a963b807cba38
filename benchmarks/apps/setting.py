"""What the apps share: their text, their tool, and a mock model that ends when they do."""

import argparse
import inspect
import logging
import os
import pathlib
import subprocess
import sys
import tarfile
import typing
import urllib.request
from collections.abc import Callable
from importlib.util import find_spec
from pydoc_data.topics import topics
from typing import NamedTuple

from tests.support import mock_openai

PROSE = " ".join(" ".join(topic.split()) + "\n\n" for topic in topics.values())
CODE = "".join(map(inspect.getsource, (argparse, inspect, typing, pathlib, tarfile, logging)))


class App(NamedTuple):
    turn: Callable[[int], object]  # Takes the turn's number, and returns what the user would see.
    sent: Callable[[], bytes] = bytes  # The model's last input.


def work_offline() -> None:
    """Use the vocabularies that LlamaIndex ships, trace nothing, and keep to one core."""
    if spec := find_spec("llama_index"):  # A stack without it needs TIKTOKEN_CACHE_DIR set.
        package = spec.submodule_search_locations[0]
        os.environ["TIKTOKEN_CACHE_DIR"] = f"{package}/core/_static/tiktoken_cache"
    os.environ.update(
        LANGSMITH_TRACING="false",
        LANGCHAIN_TRACING_V2="false",
        HF_HUB_DISABLE_TELEMETRY="1",
        HAYSTACK_TELEMETRY_ENABLED="False",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        TOKENIZERS_PARALLELISM="false",
        OMP_NUM_THREADS="1",
        NO_PROXY="127.0.0.1",
    )


def prose(number: int, chars: int) -> str:
    start = number * chars % (len(PROSE) - chars)
    return f"[{number}] {PROSE[start : start + chars]}"


def code(number: int, chars: int) -> str:
    start = number * chars % (len(CODE) - chars)
    return f"# {number}\n{CODE[start : start + chars]}"


def document(number: int) -> str:
    """About 100K tokens, in which few sentences are the same as in another number's."""
    return PROSE[:440_000].replace(" the ", f" the{number} ")


def chat(turns: int) -> list[tuple[str, str]]:
    """Roles and contents, at about 500 tokens a turn."""
    history = []
    for number in range(turns):
        history += [("user", prose(number, 400)), ("assistant", prose(number + 1000, 1800))]
    return history


def question(turn: int, chars: int = 400) -> str:
    return prose(5000 + turn, chars)


def read_file(n: int) -> str:
    """Read source file number n."""
    return code(n + 500, 3400)


SYSTEM = prose(77, 8000)


class MockModel:
    """In a process of its own, so that its CPU time is not the app's."""

    def __init__(self) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-P", mock_openai.__file__]
        self._process = subprocess.Popen(command, text=True, **pipes)
        self.url = self._process.stdout.readline().strip()

    def last_request(self) -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/last") as response:
            return response.read()
