"""/v1/embeddings, through `tokseam serve` and the openai client, against the model itself."""

from base64 import b64decode

import numpy as np
import openai
import pytest

from tests.server.service import Service, refusal
from tests.support import corpus, zoo

NAME, KEY, PREFIX = zoo.HUB["minilm"], "a-key-for-tests", "passage: "
SHORT = ["The cat sat on the mat.", "", "你好，世界"]


@pytest.fixture(scope="module")
def api():
    options = ["--embedding-model", NAME, "--embedding-prefix", PREFIX]
    with (
        Service(zoo.path("gpt2"), *options, key=KEY) as service,
        openai.OpenAI(base_url=f"{service.url}/v1", api_key=KEY, max_retries=0) as api,
    ):
        yield api


@pytest.fixture(scope="module")
def model():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(NAME)


def vectors(api, texts, **options):
    return [
        item.embedding for item in api.embeddings.create(model=NAME, input=texts, **options).data
    ]


def test_short_texts_get_the_models_own_vectors_in_every_format(api, model):
    expected = model.encode([PREFIX + text for text in SHORT])
    packed = vectors(api, SHORT, encoding_format="base64")
    for found in (
        vectors(api, SHORT),  # The client asks for base64, and decodes it.
        vectors(api, SHORT, encoding_format="float", dimensions=384),
        [np.frombuffer(b64decode(text), "<f4") for text in packed],
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_end_of_a_long_text_counts(api, model):
    start = corpus.prose(1, 2000)
    texts = [start + " Penguins huddle on the Antarctic ice." * 40, "Penguins in Antarctica", start]
    answer = api.embeddings.create(model=NAME, input=texts)
    with_end, query, without = (np.array(item.embedding) for item in answer.data)
    truncated = model.encode([PREFIX + texts[0], PREFIX + start])
    np.testing.assert_allclose(*truncated, atol=1e-5)
    assert with_end @ query > without @ query + 0.2
    assert np.linalg.norm(with_end) == pytest.approx(1, abs=1e-4)
    assert [item.index for item in answer.data] == [0, 1, 2]
    assert answer.usage.prompt_tokens == sum(len(model.tokenizer.encode(text)) for text in texts)
    np.testing.assert_allclose(vectors(api, texts[0])[0], with_end, atol=1e-6)


@pytest.mark.parametrize(
    ("fields", "status", "field"),
    [
        ({"input": [[1, 2]]}, 400, "input"),
        ({"input": []}, 400, "input"),
        ({"input": ["a"] * 2049}, 400, "input"),
        ({"dimensions": 64}, 400, "dimensions"),
        ({"encoding_format": "hex"}, 400, "encoding_format"),
        ({"model": "text-embedding-3-small"}, 404, "model"),
    ],
)
def test_the_client_is_told_which_field_is_wrong(api, fields, status, field):
    with pytest.raises(openai.APIStatusError) as raised:
        api.embeddings.create(**{"model": NAME, "input": "a", **fields})
    assert (raised.value.status_code, raised.value.param) == (status, field)


def test_without_a_model_the_option_is_named(client):
    answer = client.post("/v1/embeddings", json={"input": "a"})
    assert refusal(answer) == (404, "model")
    assert "--embedding-model" in answer.text
