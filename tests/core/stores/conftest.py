"""Stores of both kinds, closed after each test."""

import pytest

from tokseam._stores import open_store


@pytest.fixture(params=["disk", "redis"])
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
