"""LlamaIndex splits a new document of 100K tokens each turn. Argument: sentence or token."""

from llama_index.core import Document
from llama_index.core.node_parser import SentenceSplitter, TokenTextSplitter

from benchmarks.apps.setting import App, document


def build(kind: str = "sentence") -> App:
    splitter = {"sentence": SentenceSplitter, "token": TokenTextSplitter}[kind]()

    def split(turn: int) -> list[str]:
        nodes = splitter.get_nodes_from_documents([Document(text=document(turn))])
        return [node.text for node in nodes]

    return App(split)
