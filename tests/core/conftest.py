import pytest

from tests.support import hostile, zoo
from tokseam import StatefulTokenizer


@pytest.fixture(scope="session")
def gpt2():
    return zoo.load("gpt2")


@pytest.fixture(scope="session")
def cl100k():
    return zoo.tiktoken("cl100k_base")


@pytest.fixture
def tok(cl100k):
    return StatefulTokenizer(cl100k)


@pytest.fixture
def tiny():
    with hostile.tiny_segments():
        yield
