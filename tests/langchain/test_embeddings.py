"""LongTextEmbeddings over real models, and under LangChain's standard tests."""

import copy
import pickle
import runpy

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import EmbeddingsIntegrationTests

from tests.support import corpus, zoo
from tests.support.cache import ROOT
from tests.support.embedding import Toy, pooled
from tokseam import InvalidInput, StatefulTokenizer
from tokseam_langchain import LongTextEmbeddings

FACT = "The lighthouse keeper feeds the puffins with herring every morning at dawn."
ANSWERS = {
    "What does the lighthouse keeper give the puffins?": FACT,
    "When does the night train to Vienna leave?": "The sleeper to Vienna departs at ten sharp.",
    "How long should rye bread bake?": "A loaf of rye needs an hour in a hot oven.",
}


class Recorder(Embeddings):
    def __init__(self, model):
        self.model, self.sent = model, []

    def embed_documents(self, texts):
        self.sent += texts
        return self.model.embed_documents(texts)

    def embed_query(self, text):
        return self.model.embed_query(text)


class AsyncOnly(Embeddings):
    embed_documents = embed_query = None

    async def aembed_documents(self, texts):
        return Toy()(texts)

    async def aembed_query(self, text):
        return Toy().vector("query " + text)


@pytest.fixture(scope="module")
def tok():
    return StatefulTokenizer(zoo.load("minilm"))


@pytest.fixture(
    scope="module", params=[("minilm", 256, "", ""), ("e5", 512, "passage: ", "query: ")]
)
def real(request):
    """A model, and the options that suit it."""
    from langchain_huggingface import HuggingFaceEmbeddings

    name, *values = request.param
    options = dict(zip(("max_tokens", "prefix", "query_prefix"), values, strict=True))
    model = HuggingFaceEmbeddings(model_name=zoo.HUB[name])
    return model, {"tokenizer": zoo.transformers(name), **options}


def test_a_real_model_gives_what_a_plain_implementation_does(real):
    model, options = real
    reference, prefix, text = options["tokenizer"], options["prefix"], corpus.prose(1, 5000)
    recorder = Recorder(model)
    long, short = LongTextEmbeddings(recorder, **options).embed_documents([text, FACT])
    assert short == model.embed_documents([prefix + FACT])[0]
    sent = recorder.sent[1:]
    chunks = [chunk.removeprefix(prefix) for chunk in sent]
    assert "".join(chunks) == text and len(chunks) > 2
    assert max(len(reference.encode(chunk)) for chunk in sent) <= model._client.max_seq_length
    vectors = [model.embed_documents([chunk])[0] for chunk in sent]
    weights = [len(reference.tokenize(chunk)) for chunk in chunks]
    assert long == pytest.approx(pooled(vectors, weights), abs=1e-5)


def test_a_fact_at_the_end_is_retrieved_where_truncation_misses_it(real):
    model, options = real
    # The documents open alike, so that only their ends can tell them apart.
    documents = [f"{corpus.prose(0, 2600)}\n\n{fact}" for fact in ANSWERS.values()]
    first, *others = model.embed_documents([options["prefix"] + text for text in documents])
    assert others == [pytest.approx(first, abs=1e-5)] * 2
    store = InMemoryVectorStore.from_texts(documents, LongTextEmbeddings(model, **options))
    for question, fact in ANSWERS.items():
        assert store.similarity_search(question, k=1)[0].page_content.endswith(fact)


def test_a_sentence_transformers_own_window_is_the_default_and_a_larger_one_warns(real):
    model, options = real
    window, tokenizer = options["max_tokens"], options["tokenizer"]
    recorder = Recorder(DeterministicFakeEmbedding(size=4))
    recorder._client = model._client
    texts = ["word " * (window - 2), "word " * (window - 1)]
    LongTextEmbeddings(recorder, tokenizer=tokenizer).embed_documents(texts)
    assert texts[0] in recorder.sent and texts[1] not in recorder.sent
    with pytest.warns(RuntimeWarning, match=f"truncates its input at {window}"):
        LongTextEmbeddings(model, tokenizer=tokenizer, max_tokens=window + 1)


async def test_async_calls_use_the_models_async_methods_and_queries_its_query_method(tok):
    long = LongTextEmbeddings(AsyncOnly(), tokenizer=tok, max_tokens=64, query_prefix="q: ")
    parts = [" cat" * 40 + ".", " dog" * 40 + "."]
    (document,) = await long.aembed_documents(["".join(parts)])
    assert document == pytest.approx(pooled(Toy()(parts), [1, 1]))
    queries = Toy()([f"query q: {part}" for part in parts])
    assert await long.aembed_query("".join(parts)) == pytest.approx(pooled(queries, [1, 1]))


def test_it_can_be_copied_and_pickled(tok):
    long = LongTextEmbeddings(DeterministicFakeEmbedding(size=8), tokenizer=tok, max_tokens=16)
    vector = long.embed_query(FACT)
    assert copy.deepcopy(long).embed_query(FACT) == vector
    assert pickle.loads(pickle.dumps(long)).embed_query(FACT) == vector


def test_what_is_no_model_or_no_tokenizer_is_refused(tok):
    with pytest.raises(InvalidInput, match="Embeddings, not str"):
        LongTextEmbeddings("a name", tokenizer=tok)
    with pytest.raises(InvalidInput, match="from_pretrained"):
        LongTextEmbeddings(AsyncOnly(), tokenizer="a name")


def test_the_example_finds_what_stock_misses():
    example = runpy.run_path(str(ROOT / "examples/long_embeddings.py"))
    assert example["found"] == {"stock": "pantry", "tokseam": "logbook"}


class TestStandard(EmbeddingsIntegrationTests):
    @property
    def embeddings_class(self):
        return LongTextEmbeddings

    @property
    def embedding_model_params(self):
        model = DeterministicFakeEmbedding(size=8)
        return {"embeddings": model, "tokenizer": zoo.load("minilm"), "max_tokens": 16}
