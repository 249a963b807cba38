import pytest
from transformers.utils import chat_template_utils

from tests.support import zoo
from tests.support.rendering import StillClock
from tokseam import StatefulTokenizer


@pytest.fixture(scope="package")
def stock():
    return zoo.transformers("smollm2")


@pytest.fixture(scope="package")
def tok(stock):
    return StatefulTokenizer(stock)


@pytest.fixture
def still_clock(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", StillClock)
