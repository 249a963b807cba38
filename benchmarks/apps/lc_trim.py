"""Only LangChain's trim_messages, from 100K tokens to 80K. It runs on every supported version."""

from langchain_core.messages import HumanMessage, convert_to_messages, trim_messages
from langchain_openai import ChatOpenAI

from benchmarks.apps.setting import App, chat, question


def build() -> App:
    model = ChatOpenAI(model="gpt-4o", base_url="http://127.0.0.1:9/v1", api_key="unused")
    history = convert_to_messages(chat(200))

    def ask(turn: int) -> int:
        history.append(HumanMessage(question(turn)))
        return len(trim_messages(history, max_tokens=80_000, token_counter=model))

    return App(ask)
