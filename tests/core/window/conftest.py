import pytest

from tests.support import zoo
from tokseam import StatefulTokenizer


@pytest.fixture(scope="package")
def stock():
    return zoo.transformers("smollm2")


@pytest.fixture(scope="package")
def tok(stock):
    return StatefulTokenizer(stock)
