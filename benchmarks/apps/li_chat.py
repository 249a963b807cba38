"""A LlamaIndex chat engine over 100K tokens. Arguments: buffer or memory, and a limit."""

from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.llms.openai import OpenAI

from benchmarks.apps.setting import SYSTEM, App, MockModel, chat, question


def build(kind: str = "buffer", limit: str = "80000") -> App:
    model = MockModel()
    history = [ChatMessage(role=role, content=content) for role, content in chat(200)]
    memory_class = {"buffer": ChatMemoryBuffer, "memory": Memory}[kind]
    engine = SimpleChatEngine.from_defaults(
        llm=OpenAI("gpt-4o", api_base=model.url, api_key="unused"),
        memory=memory_class.from_defaults(chat_history=history, token_limit=int(limit)),
        system_prompt=SYSTEM,
    )
    return App(lambda turn: str(engine.chat(question(turn))), model.last_request)
