"""After a restart, a store spares the first trim its work, in a few round trips."""

import pytest
import redis
from langchain_core.messages import AIMessage, HumanMessage, trim_messages
from langchain_openai import ChatOpenAI
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, Memory

import tokseam
from tests.support import corpus, internals, zoo
from tests.support.stock_work import encoded_by
from tokseam_langchain import wrap
from tokseam_llama_index import TokseamTokenizer

TEXTS = [corpus.prose(9000 + n, (600, 1500, 5000)[n % 3]) for n in range(90)]
HISTORY = [(HumanMessage, AIMessage)[n % 2](text) for n, text in enumerate(TEXTS)]


def chat_model(name="gpt-4o"):
    return ChatOpenAI(model=name, api_key="none", base_url="http://127.0.0.1:9/v1")


def trim(model):
    return trim_messages(HISTORY, max_tokens=20_000, token_counter=model)


def restart(store):
    internals.shared_store(store).segments.flush()
    internals.empty_shared_memory()


def lookups(url):
    with redis.Redis.from_url(url) as client:
        return client.info("commandstats").get("cmdstat_hmget", {"calls": 0})["calls"] // 2


@pytest.mark.reuse
@pytest.mark.parametrize("door", ["wrap", "install"])
def test_a_first_trim_reads_its_counts_in_one_round_trip(cold, redis_url, door):
    expected = trim(chat_model())
    if door == "install":
        tokseam.install(store=redis_url)
    model = wrap(chat_model(), store=redis_url) if door == "wrap" else chat_model()
    before = lookups(redis_url)
    assert trim(model) == expected
    restart(redis_url)
    assert encoded_by(trim, model) == 0
    assert trim(model) == expected
    assert lookups(redis_url) - before <= 3


def test_a_stored_count_is_not_another_models(cold, tmp_path):
    for name in ("gpt-4o", "gpt-4", "gpt-3.5-turbo-0301", "gpt-4o"):
        model, stock = wrap(chat_model(name), store=tmp_path), chat_model(name)
        for history in (HISTORY, [m.model_copy(update={"name": "Ann Lee"}) for m in HISTORY]):
            count = model.get_num_tokens_from_messages(history)
            assert count == stock.get_num_tokens_from_messages(history)
        restart(tmp_path)


def read(kind, tokenizer):
    memory = kind.from_defaults(token_limit=200_000, tokenizer_fn=tokenizer)
    memory.set([ChatMessage(content=text) for text in TEXTS])
    return memory.get()


@pytest.mark.reuse
@pytest.mark.parametrize("kind", [ChatMemoryBuffer, Memory])
def test_a_memory_resumes_from_a_folder(cold, tmp_path, kind):
    tokenizer, stock = TokseamTokenizer(store=tmp_path), zoo.tiktoken("cl100k_base")
    read(kind, tokenizer)
    restart(tmp_path)
    assert encoded_by(read, kind, tokenizer) < 1000
    restart(tmp_path)
    assert [tokenizer(text) for text in TEXTS] == list(map(stock.encode, TEXTS))


def test_redis_is_not_asked_for_what_tiktoken_encodes_sooner(cold, redis_url):
    tokenizer = TokseamTokenizer(store=redis_url)
    before = lookups(redis_url)
    read(Memory, tokenizer)
    assert lookups(redis_url) == before
    history = " ".join(TEXTS)
    for turn in range(5):
        history += corpus.prose(turn, 1400)
        tokenizer(history)
    assert lookups(redis_url) == before + 1
