"""langchain-tests' standard unit suite. It sends no request."""

from langchain_tests.unit_tests import ChatModelUnitTests

from tests.langchain.models.scripted import stateful
from tests.support.servers import HOST, free_port
from tokseam_langchain import ChatTokseam


class TestChatTokseam(ChatModelUnitTests):
    @property
    def chat_model_class(self):
        return ChatTokseam

    @property
    def chat_model_params(self):
        url = f"http://{HOST}:{free_port()}/v1"
        return {"model": "served", "base_url": url, "tokenizer": stateful("qwen3")}
