"""langchain-tests' unit suite, on the classes of wrapped models."""

import pytest
from langchain_core.load import dumpd
from langchain_openai import ChatOpenAI
from langchain_tests.unit_tests import ChatModelUnitTests

from tokseam_langchain import wrap


class TestWrapped(ChatModelUnitTests):
    tokenizer = None

    @property
    def chat_model_class(self):
        return type(wrap(ChatOpenAI(**self.chat_model_params), self.tokenizer))

    @property
    def chat_model_params(self):
        return {"model": "gpt-4o", "api_key": "none"}

    @property
    def init_from_env_params(self):
        env = {"OPENAI_API_KEY": "none", "OPENAI_ORG_ID": "org"}
        return env, {}, {"openai_api_key": "none", "openai_organization": "org"}

    @pytest.fixture
    def snapshot(self):
        """A wrapped model must serialize as the stock one does, whatever LangChain's version."""
        stock = dumpd(ChatOpenAI(**{**self.standard_chat_model_params, **self.chat_model_params}))
        return lambda name: stock

    @pytest.fixture
    def benchmark(self, benchmark):
        """The suite's timing test only builds models here."""
        benchmark.disabled = True
        return benchmark

    @pytest.fixture(autouse=True)
    def same_organization(self, monkeypatch):
        monkeypatch.setenv("OPENAI_ORG_ID", "org")


class TestWrappedWithTrueCounts(TestWrapped):
    @pytest.fixture(autouse=True)
    def with_tokenizer(self, tok):
        self.tokenizer = tok
