import pytest
from langchain_openai import ChatOpenAI

from tests.support import mock_openai, zoo
from tokseam import StatefulTokenizer


@pytest.fixture(scope="package")
def url():
    with mock_openai.serve() as base_url:
        yield base_url


@pytest.fixture
def model(url):
    return ChatOpenAI(model="gpt-4o", base_url=url, api_key="none")


@pytest.fixture(scope="package")
def smol():
    return zoo.transformers("smollm2")


@pytest.fixture(scope="package")
def tok(smol):
    return StatefulTokenizer(smol)


@pytest.fixture
def provider(cold):
    from tests.support import providers

    with providers.serve() as server:
        yield server
