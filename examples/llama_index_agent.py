"""A LlamaIndex agent whose memory encodes only what each turn adds, even after a restart.

    python examples/llama_index_agent.py FOLDER "What does the with statement do?" ...

It needs llama-index-llms-openai and OPENAI_API_KEY. OPENAI_BASE_URL may name another server.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from pydoc_data.topics import topics

from llama_index.core import Settings
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.llms.openai import OpenAI

from tokseam_llama_index import TokseamTokenizer


def read_manual(topic: str) -> str:
    """Read Python's manual on a topic, such as "with" or "class"."""
    return topics.get(topic) or f"There is no such topic. Try one of: {', '.join(topics)}."


async def main(folder: Path, questions: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Set it first: a memory keeps the tokenizer that it finds when it is built.
    Settings.tokenizer = TokseamTokenizer(store=folder / "tokens")

    # The store holds ids. Keeping the conversation itself is still the app's job.
    log = folder / "chat.jsonl"
    lines = log.read_text().splitlines() if log.exists() else []
    history = [ChatMessage(**json.loads(line)) for line in lines]
    memory = ChatMemoryBuffer.from_defaults(chat_history=history, token_limit=80_000)
    llm = OpenAI("gpt-4o", api_base=os.environ.get("OPENAI_BASE_URL"))
    agent = FunctionAgent(llm=llm, tools=[read_manual], system_prompt="Answer from the manual.")
    for question in questions:
        answer = await agent.run(question, memory=memory)
        with log.open("a") as file:
            for role, content in (("user", question), ("assistant", str(answer))):
                print(json.dumps({"role": role, "content": content}), file=file)
        print(f"{answer} ({len(memory.get())} messages in memory)")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
