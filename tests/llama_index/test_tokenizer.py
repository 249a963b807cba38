import copy
import pickle
import re
from functools import partial

import llama_index.core
import pytest
from llama_index.core import PromptHelper, PromptTemplate, Settings
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import ChatMessage, MessageRole, MockLLM
from llama_index.core.memory import ChatMemoryBuffer, ChatSummaryMemoryBuffer, Memory
from llama_index.core.node_parser import SentenceSplitter, TokenTextSplitter
from llama_index.core.utils import get_tokenizer

import tokseam
from tests.support import corpus, internals, zoo
from tests.support.stock_work import encoded_by
from tokseam_llama_index import TokseamTokenizer

TEXT = corpus.prose(1, 20_000) + "<|endoftext|>"


def history(count=60):
    roles = ["user", "assistant"] * count
    return [ChatMessage(role=roles[n], content=corpus.prose(n, 900)) for n in range(count)]


def kept(memory_class):
    memory = memory_class.from_defaults(chat_history=history(), token_limit=6000)
    return [message.content for message in memory.get()]


def counted():
    handler = TokenCountingHandler()
    llm = MockLLM(callback_manager=CallbackManager([handler]))
    llm.chat(history(9))
    return handler.prompt_llm_token_count, handler.completion_llm_token_count


USES = {
    "buffer": partial(kept, ChatMemoryBuffer),
    "summary": partial(kept, ChatSummaryMemoryBuffer),
    "memory": partial(kept, Memory),
    "sentences": lambda: SentenceSplitter(
        chunk_size=300, chunking_tokenizer_fn=re.compile(r"(?<=\. )").split
    ).split_text(TEXT),
    "tokens": lambda: TokenTextSplitter(chunk_size=300).split_text(TEXT),
    "repack": lambda: PromptHelper(1000).repack(PromptTemplate("From {context_str}"), [TEXT]),
    "counting": counted,
}


@pytest.fixture(autouse=True)
def _default_tokenizer(monkeypatch):
    monkeypatch.setattr(llama_index.core, "global_tokenizer", None)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_llama_index_behaves_as_with_its_own_tokenizer(use):
    expected = use()
    assert len(expected) > 1
    tokseam.install()
    assert use() == expected
    tokseam.uninstall()
    Settings.tokenizer = TokseamTokenizer()
    assert use() == expected


def test_ids_are_the_default_tokenizers(monkeypatch):
    stock = get_tokenizer()
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR")
    ours = TokseamTokenizer()
    for text in ["", "word", "<|endoftext|>", "\ud83d", MessageRole.USER, TEXT[:900], TEXT] * 2:
        assert ours(text) == ours.encode(text) == stock(text)
    assert ours.decode(ours(TEXT)) == TEXT


def test_a_transformers_tokenizer_counts_as_settings_would_have_it():
    Settings.tokenizer = stock = zoo.transformers("bert")
    assert TokseamTokenizer(stock)(TEXT) == Settings.tokenizer(TEXT)


def test_a_stateful_tokenizer_is_used_as_it_is():
    engine = tokseam.StatefulTokenizer.from_tiktoken("o200k_base")
    assert TokseamTokenizer(engine)(TEXT) == engine.encode(TEXT)
    assert engine.stats().chars_reused >= len(TEXT) - 100


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("installed", [False, True])
def test_a_memory_survives_copying(clone, installed):
    if installed:
        tokseam.install()
    else:
        Settings.tokenizer = TokseamTokenizer()
    memory = ChatMemoryBuffer.from_defaults(chat_history=history(), token_limit=6000)
    assert clone(memory).get() == memory.get()


@pytest.mark.reuse
def test_a_store_resumes_warm(tmp_path):
    def restarted():
        tokenizer = TokseamTokenizer(store=tmp_path)
        internals.empty_memory(tokenizer._tokenizer)
        spent = encoded_by(tokenizer, TEXT) + encoded_by(tokenizer, corpus.code(1, 3000))
        tokenizer._tokenizer.close()
        return spent

    assert restarted() > len(TEXT)
    assert restarted() < 200


@pytest.mark.reuse
def test_install_reaches_a_tokenizer_and_a_buffer_that_came_before_it(cold):
    memory = ChatMemoryBuffer.from_defaults(chat_history=history(), token_limit=6000)
    expected, stock = memory.get(), Settings.tokenizer
    tokseam.install()
    assert memory.get() == expected
    assert encoded_by(memory.get) < 60 * 900
    assert [encoded_by(Settings.tokenizer, "a word") for _ in range(2)] == [6, 0]
    assert type(Settings.tokenizer(TEXT)) is list
    tokseam.uninstall()
    assert Settings.tokenizer.func == stock.func and Settings.tokenizer.keywords == stock.keywords


def test_install_leaves_a_custom_tokenizer_and_its_errors_alone():
    tokseam.install()
    messages = [ChatMessage(content=TEXT)]
    words = ChatMemoryBuffer.from_defaults(tokenizer_fn=str.split)
    assert words._token_count_for_messages(messages) == len(TEXT.split())
    strict = zoo.tiktoken("cl100k_base").encode
    with pytest.raises(ValueError, match="disallowed special token"):
        ChatMemoryBuffer.from_defaults(chat_history=messages, tokenizer_fn=strict).get()


def test_a_method_in_place_of_a_tokenizer_is_refused():
    with pytest.raises(TypeError, match="not its encode method"):
        TokseamTokenizer(zoo.tiktoken("cl100k_base").encode)
