"""A scripted server, and chat models in front of it."""

import pytest

from tests.langchain.models.scripted import Scripted, stateful
from tokseam_langchain import ChatTokseam


@pytest.fixture
def server():
    with Scripted() as scripted:
        yield scripted


@pytest.fixture
def chat(server):
    def build(family="smollm2", **options):
        options = {"model": "served", "base_url": server.url, "max_retries": 0, **options}
        return ChatTokseam(tokenizer=stateful(family), **options)

    return build
