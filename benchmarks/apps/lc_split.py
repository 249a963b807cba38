"""LangChain splits a new document of 100K tokens each turn, measuring it with tiktoken."""

from langchain_text_splitters import RecursiveCharacterTextSplitter

from benchmarks.apps.setting import App, document


def build() -> App:
    splitter = RecursiveCharacterTextSplitter.from_tiktoken_encoder(
        "cl100k_base", chunk_size=512, chunk_overlap=50
    )
    return App(lambda turn: splitter.split_text(document(turn)))
