"""Stores of both kinds, closed after each test."""

from contextlib import ExitStack

import pytest

from tests.support import small
from tokseam import StatefulTokenizer
from tokseam._stores import open_store


@pytest.fixture(params=["disk", pytest.param("redis", marks=pytest.mark.full_run)])
def location(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "store")
    return request.getfixturevalue("redis_url")


@pytest.fixture
def opener():
    stores = []

    def open_one(location):
        stores.append(open_store(location))
        return stores[-1]

    yield open_one
    for store in stores:
        store.close()


@pytest.fixture
def store(location, opener):
    return opener(location)


@pytest.fixture
def warnings(caplog):
    """A function that gives tokseam's warnings so far."""
    return lambda: [record.getMessage() for record in caplog.records if record.name == "tokseam"]


@pytest.fixture
def worker():
    """A function that makes a tokenizer with nothing in memory, as a new process would have."""
    with ExitStack() as stack:
        yield lambda store, **options: stack.enter_context(
            StatefulTokenizer(small.encoding(), store=store, **options)
        )
