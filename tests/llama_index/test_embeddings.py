"""LongTextEmbedding in LlamaIndex's indexes and pipelines."""

import copy
import pickle

import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.ingestion.pipeline import get_transformation_hash
from llama_index.core.schema import TextNode

from tests.support import corpus, zoo
from tests.support.embedding import Toy, pooled
from tokseam import InputTooLarge, InvalidInput, StatefulTokenizer
from tokseam_llama_index import LongTextEmbedding

PARTS = [" cat" * 40 + ".", " dog" * 40 + "."]
TEXT = "".join(PARTS)


class Model(BaseEmbedding):
    sent: list[str] = []  # noqa: RUF012 (pydantic copies the default)

    def _get_text_embedding(self, text):
        self.sent.append(text)
        return Toy().vector(text)

    def _get_query_embedding(self, query):
        return Toy().vector("query " + query)

    async def _aget_query_embedding(self, query):
        return self._get_query_embedding(query)


@pytest.fixture(scope="module")
def tok():
    return StatefulTokenizer(zoo.load("minilm"))


async def test_every_method_pools_the_matching_method_of_the_model(tok):
    def fresh():
        return LongTextEmbedding(
            Model(), tokenizer=tok, max_tokens=64, prefix="p: ", query_prefix="q: "
        )

    text = pytest.approx(pooled(Toy()([f"p: {part}" for part in PARTS]), [1, 1]))
    query = pytest.approx(pooled(Toy()([f"query q: {part}" for part in PARTS]), [1, 1]))
    batch = [Toy().vector("p: short"), text]
    assert fresh().get_text_embedding(TEXT) == text == await fresh().aget_text_embedding(TEXT)
    assert fresh().get_query_embedding(TEXT) == query == await fresh().aget_query_embedding(TEXT)
    assert fresh().get_text_embedding_batch(["short", TEXT]) == batch
    assert await fresh().aget_text_embedding_batch(["short", TEXT]) == batch


def test_an_index_embeds_whole_documents_and_an_update_costs_two_chunks_at_most(tok):
    model, text = Model(), corpus.prose(1, 8000)
    long = LongTextEmbedding(model, tokenizer=tok, max_tokens=128)
    index = VectorStoreIndex([Document(text=text, id_="notes")], embed_model=long)
    assert "".join(model.sent) == text.strip()
    model.sent.clear()
    index.insert_nodes([Document(text=text + " One more line.", id_="notes")])
    assert 1 <= len(model.sent) <= 2
    assert index.as_retriever().retrieve("anything")[0].get_content().endswith("One more line.")


def test_too_long_a_text_late_in_a_batch_is_refused_before_any_call(tok):
    model = Model()
    with pytest.raises(InputTooLarge):
        long = LongTextEmbedding(model, tokenizer=tok, max_embed_len=50)
        long.get_text_embedding_batch(["short"] * 100 + [TEXT])
    assert not model.sent


def test_a_pipelines_cache_tells_settings_and_models_apart(tok):
    def key(name="a", **options):
        long = LongTextEmbedding(Model(model_name=name), tokenizer=tok, **options)
        return get_transformation_hash([TextNode(text="text")], long)

    assert key() == key(show_progress=True)
    assert len({key(), key("b"), key(max_tokens=64), key(prefix="p: ")}) == 4


def test_it_can_be_copied_and_pickled_but_not_changed(tok):
    long = LongTextEmbedding(Model(), tokenizer=tok, max_tokens=64)
    vector = long.get_text_embedding(TEXT)
    assert copy.deepcopy(long).get_text_embedding(TEXT) == vector
    assert pickle.loads(pickle.dumps(long)).get_text_embedding(TEXT) == vector
    with pytest.raises(ValueError, match="frozen"):
        long.max_tokens = 32


def test_what_is_no_model_is_refused(tok):
    with pytest.raises(InvalidInput, match="BaseEmbedding, not str"):
        LongTextEmbedding("a name", tokenizer=tok)
