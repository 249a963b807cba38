import pytest
from transformers.utils import chat_template_utils

from tests.support import zoo
from tests.support.rendering import StillClock
from tokseam import StatefulTokenizer
from tokseam._render import intercept


@pytest.fixture(scope="package")
def stock():
    return zoo.transformers("smollm2")


@pytest.fixture(scope="package")
def tok(stock):
    return StatefulTokenizer(stock)


@pytest.fixture(autouse=True)
def _light_templates_are_resumed(monkeypatch):
    """Many templates here are so light that under transformers 4 they would not reach our code."""
    monkeypatch.setattr(intercept, "hands_messages_over_as_they_are", lambda: False)


@pytest.fixture
def still_clock(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", StillClock)
