"""What the integrations export is forever, so adding a name has to be deliberate."""

import importlib

import pytest

EXPORTS = {
    "tokseam_langchain": [
        *("CallReport", "ChatTokseam", "LongTextEmbeddings"),
        *("StableWindowMiddleware", "TokseamCallbackHandler", "TokseamLLM", "wrap"),
    ],
    "tokseam_llama_index": ["LongTextEmbedding", "StableWindowMemory", "TokseamTokenizer"],
    "tokseam_server": [],
}


@pytest.mark.parametrize("name", EXPORTS)
def test_the_public_names(name):
    package = importlib.import_module(name)
    assert package.__all__ == EXPORTS[name]
    assert [getattr(package, export).__name__ for export in package.__all__] == EXPORTS[name]
