"""The service inside the test's own process, over SmolLM2's tokenizer."""

from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from tests.support import zoo
from tokseam import StatefulTokenizer
from tokseam_server._app import build
from tokseam_server._settings import ServiceSettings


@pytest.fixture(scope="package")
def stock():
    return zoo.transformers("smollm2")


@pytest.fixture(scope="package")
def tok(stock):
    return StatefulTokenizer(stock)


@pytest.fixture
def serve(tok):
    with ExitStack() as stack:

        def start(tok=tok, **settings):
            return stack.enter_context(
                TestClient(build(tok, ServiceSettings(["smol"], **settings)))
            )

        yield start


@pytest.fixture
def client(serve):
    return serve()
