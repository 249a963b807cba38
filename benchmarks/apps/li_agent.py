"""A LlamaIndex agent over 100K tokens of history. A turn is two model calls and a tool call.

Argument: default, for the buffer that the agent would build itself, or memory.
"""

import asyncio

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI

from benchmarks.apps.setting import SYSTEM, App, MockModel, chat, question, read_file


def build(kind: str = "default") -> App:
    model = MockModel()
    llm = OpenAI("gpt-4o", api_base=model.url, api_key="unused")
    agent = FunctionAgent(llm=llm, tools=[read_file], system_prompt=SYSTEM)
    context, loop = Context(agent), asyncio.new_event_loop()
    memory = {
        "default": lambda: ChatMemoryBuffer.from_defaults(llm=llm),
        "memory": lambda: Memory.from_defaults(token_limit=200_000),
    }[kind]()

    async def ask(text: str, **options: object) -> str:
        return str(await agent.run(text, ctx=context, memory=memory, **options))

    history = [ChatMessage(role=role, content=content) for role, content in chat(200)]
    loop.run_until_complete(ask("go", chat_history=history))
    return App(lambda turn: loop.run_until_complete(ask(question(turn))), model.last_request)
