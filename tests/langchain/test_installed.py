import pickle

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage, convert_to_messages, trim_messages
from langchain_openai.chat_models import base
from langchain_text_splitters import RecursiveCharacterTextSplitter, TokenTextSplitter

import tokseam
from tests.support import corpus

MESSAGES = convert_to_messages(corpus.messages(7, 41))


@pytest.fixture
def model():
    return init_chat_model("openai:gpt-4o", api_key="unused")


def test_counts_and_trimming_are_stocks_and_no_message_is_converted_twice(model, monkeypatch):
    def trimmed():
        kept = trim_messages(MESSAGES, max_tokens=1500, token_counter=model, allow_partial=True)
        return kept, model.get_num_tokens_from_messages(messages=MESSAGES)

    expected = trimmed()
    tokseam.install()
    assert trimmed() == expected
    monkeypatch.setattr(base, "_convert_message_to_dict", None)
    assert trimmed() == expected
    tokseam.uninstall()
    with pytest.raises(TypeError):
        trimmed()


def test_errors_and_warnings_are_stocks(model):
    tokseam.install()
    for _ in range(2):
        with pytest.raises(ValueError, match="disallowed special token"):
            model.get_num_tokens_from_messages([HumanMessage("<|endoftext|>")])
        with pytest.warns(UserWarning, match="Ignoring tools") as caught:
            model.get_num_tokens_from_messages(MESSAGES, corpus.TOOLS)
        assert len(caught) == 1


def test_a_model_with_its_own_counter_is_asked_each_time():
    asked = []
    model = FakeListChatModel(responses=[""], custom_get_token_ids=lambda t: asked.append(t) or [1])
    tokseam.install()
    assert [model.get_num_tokens_from_messages(MESSAGES) for _ in range(2)] == [41, 41]
    assert len(asked) == 82


def test_a_model_pickles_without_a_trace_of_us():
    tokseam.install()
    assert b"tokseam" not in pickle.dumps(FakeListChatModel(responses=[""]))


@pytest.mark.parametrize("splitter", [RecursiveCharacterTextSplitter, TokenTextSplitter])
def test_splitters_cut_at_the_same_places(splitter):
    text = corpus.transcript(3, 30_000)
    split = splitter.from_tiktoken_encoder("cl100k_base", chunk_size=200, chunk_overlap=20)
    expected = split.split_text(text)
    tokseam.install()
    assert split.split_text(text) == split.split_text(text) == expected
