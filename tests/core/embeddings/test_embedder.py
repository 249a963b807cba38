"""Pooling, batching and the cache, with a model that records what it is sent."""

import asyncio
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import corpus, zoo
from tests.support.embedding import Toy, pooled
from tokseam import InputTooLarge, InvalidInput, ModelError, StatefulTokenizer
from tokseam._embeddings import Embedder, embedder

pytestmark = pytest.mark.full_run

LONG, OTHER = corpus.prose(1, 6000), corpus.code(2, 4000)


@pytest.fixture(scope="module")
def reference():
    return zoo.transformers("minilm")


@pytest.fixture(scope="module")
def tok(reference):
    return StatefulTokenizer(reference)


def test_texts_that_fit_go_through_untouched_and_in_one_call(tok):
    model, texts = Toy(unit=False), ["", "word " * 62, " ", "short", "short"]
    assert Embedder(tok, max_tokens=64).embed(texts, model) == list(map(model.vector, texts))
    assert model.calls == [texts]


def test_one_token_more_is_chunked(tok):
    model = Toy()
    Embedder(tok, max_tokens=64).embed(["word " * 62 + "more"], model)
    assert len(model.take()) == 2


def test_no_texts_means_no_call(tok):
    model = Toy()
    assert Embedder(tok, max_tokens=64).embed([], model) == [] == model.calls


@pytest.mark.parametrize("unit", [True, False])
def test_the_result_is_the_token_weighted_mean(tok, reference, unit):
    model = Toy(unit=unit)
    (vector,) = Embedder(tok, max_tokens=64, prefix="passage: ").embed([LONG], model)
    sent = model.take()
    chunks = [text.removeprefix("passage: ") for text in sent]
    assert sent == [f"passage: {chunk}" for chunk in chunks] and "".join(chunks) == LONG
    weights = [len(reference.tokenize(chunk)) for chunk in chunks]
    assert vector == pytest.approx(pooled([*map(model.vector, sent)], weights, unit=unit))


@pytest.mark.parametrize(("second", "mean"), [([0, 1], [0.5**0.5] * 2), ([-1, 0], [0, 0])])
def test_two_unit_vectors_give_a_unit_vector_unless_they_cancel(tok, second, mean):
    text = "cat " * 39 + "cat." + " dog" * 40 + "."
    (vector,) = Embedder(tok, max_tokens=64).embed([text], lambda chunks: [[1, 0], second])
    assert vector == pytest.approx(mean)


def test_a_repeated_chunk_is_sent_once_and_counted_each_time(tok):
    model, parts = Toy(), [" cat" * 40 + ".", " dog" * 40 + "."]
    (vector,) = Embedder(tok, max_tokens=64).embed([parts[0] * 3 + parts[1]], model)
    assert model.take() == parts
    assert vector == pytest.approx(pooled([*map(model.vector, parts)], [3, 1]))


def test_a_prefix_that_the_model_adds_is_only_counted(tok):
    ours, theirs = Toy(), Toy()
    options = {"max_tokens": 64, "prefix": "a rather long instruction: "}
    Embedder(tok, **options).embed([LONG, "short"], ours)
    Embedder(tok, **options, add_prefix=False).embed([LONG, "short"], theirs)
    assert ours.take() == [options["prefix"] + text for text in theirs.take()]


def test_a_mixed_batch_has_no_cross_talk(tok):
    texts, model = [LONG, "a", OTHER, "", LONG, "b", OTHER + LONG], Toy()
    alone = [Embedder(tok, max_tokens=64).embed([text], Toy())[0] for text in texts]
    assert Embedder(tok, max_tokens=64, batch_size=5).embed(texts, model) == alone
    assert max(map(len, model.calls)) == 5


@pytest.mark.parametrize("cache_limit", [0, 3000, 2**20])
def test_the_vector_does_not_depend_on_what_was_cached(tok, cache_limit):
    used = Embedder(tok, max_tokens=64, cache_limit=cache_limit)
    for text in LONG[:3000], LONG, LONG[500:], LONG[:2000] + "edit" + LONG[2000:], LONG:
        assert used.embed([text], Toy()) == Embedder(tok, max_tokens=64).embed([text], Toy())


def test_only_new_chunks_are_embedded_and_queries_have_their_own(tok):
    model, long = Toy(), Embedder(tok, max_tokens=64)
    long.embed([LONG], model)
    first = model.take()
    long.embed([LONG], model)
    assert model.take() == []
    long.embed([LONG + " One more sentence."], model)
    assert 1 <= len(model.take()) <= 2
    long.embed([LONG], model, query=True)
    assert model.take() == first


@pytest.mark.parametrize(
    ("first", "second", "shared"), [("m", "m", True), ("m", "n", False), (None, None, False)]
)
def test_the_store_shares_vectors_under_one_model_id(reference, tmp_path, first, second, shared):
    results = []
    for model_id in first, second:
        with StatefulTokenizer(reference, store=tmp_path) as tok:
            model = Toy()
            results.append(Embedder(tok, max_tokens=64, model_id=model_id).embed([LONG], model))
    assert results[0] == results[1] and (not model.calls) == shared


@pytest.mark.parametrize("add_prefix", [True, False])
@pytest.mark.parametrize("name", ["prefix", "query_prefix"])
def test_vectors_made_under_another_prefix_are_not_used(reference, tmp_path, name, add_prefix):
    for prefix in "passage: ", "query: ":
        with StatefulTokenizer(reference, store=tmp_path) as tok:
            model, options = Toy(), {name: prefix, "add_prefix": add_prefix, "model_id": "m"}
            Embedder(tok, max_tokens=64, **options).embed([LONG], model, query=name != "prefix")
        assert "".join(text.removeprefix(prefix) for text in model.take()) == LONG


def test_a_failed_call_keeps_the_chunks_that_were_done(tok):
    model, long = Toy(), Embedder(tok, max_tokens=64, batch_size=4)

    def flaky(texts):
        if len(model.calls) == 2:
            raise TimeoutError
        return model(texts)

    with pytest.raises(TimeoutError):
        long.embed([LONG], flaky)
    done = model.take()
    assert long.embed([LONG], model) == Embedder(tok, max_tokens=64).embed([LONG], Toy())
    assert len(done) == 8 and not set(done) & set(model.take())


def test_a_vector_that_is_not_finite_is_not_kept(tok):
    long = Embedder(tok, max_tokens=64)
    assert np.isnan(long.embed([LONG], lambda texts: [[np.nan] * 16] * len(texts))).all()
    assert np.isfinite(long.embed([LONG], Toy())).all()


def test_too_long_a_text_is_refused_before_any_call(tok):
    model, long = Toy(), Embedder(tok, max_tokens=64, max_embed_len=100)
    with pytest.raises(InputTooLarge, match="Text 1 has 101 tokens and max_embed_len is 100"):
        long.embed(["short", "word " * 101], model)
    assert not model.calls and long.embed(["word " * 100], model)


def test_a_huge_text_is_refused_on_its_head(reference, monkeypatch):
    monkeypatch.setattr(embedder, "_MIN_HEAD_CHARS", 1000)
    tok = StatefulTokenizer(reference)
    with pytest.raises(InputTooLarge, match=r"at least \d+ tokens and max_embed_len is 100"):
        Embedder(tok, max_tokens=64, max_embed_len=100).embed([corpus.prose(1, 100_000)], Toy())
    assert tok.stats().chars_encoded < 1100


@pytest.mark.parametrize(
    "option",
    [{"max_tokens": 0}, {"max_tokens": 1.5}, {"batch_size": 0}, {"prefix": None}, {"model_id": ""}],
)
def test_a_bad_option_is_named(tok, option):
    with pytest.raises(InvalidInput, match=next(iter(option))):
        Embedder(tok, **{"max_tokens": 64, **option})


@pytest.mark.parametrize("texts", ["one text", [None], [b"bytes"]])
def test_what_is_not_a_list_of_texts_is_refused(tok, texts):
    with pytest.raises(InvalidInput, match="texts"):
        Embedder(tok, max_tokens=64).embed(texts, Toy())


@pytest.mark.parametrize(
    "model",
    [
        lambda texts: [[1.0]],
        lambda texts: [[[1.0]] for _ in texts],
        lambda texts: [[1.0] * (1 + number) for number in range(len(texts))],
    ],
)
def test_a_malformed_answer_is_the_models_error(tok, model):
    with pytest.raises(ModelError):
        Embedder(tok, max_tokens=64).embed([LONG], model)


async def test_async_gives_the_same_and_tokenizes_off_the_loop(reference, monkeypatch):
    async def model(texts):
        await asyncio.sleep(0)
        return Toy()(texts)

    tok, threads = StatefulTokenizer(reference), set()
    long, texts, count = Embedder(tok, max_tokens=64), [LONG, "short", OTHER], tok.count
    monkeypatch.setattr(
        tok, "count", lambda *a, **k: threads.add(threading.get_ident()) or count(*a, **k)
    )
    results = await asyncio.gather(*(long.aembed([text], model) for text in texts))
    assert threads and threading.get_ident() not in threads
    assert [r[0] for r in results] == Embedder(tok, max_tokens=64).embed(texts, Toy())


def test_threads_share_an_embedder(tok):
    texts = [LONG[at:] for at in range(0, 4000, 250)]
    long = Embedder(tok, max_tokens=64, cache_limit=5000)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda text: long.embed([text], Toy())[0], texts))
    assert results == Embedder(tok, max_tokens=64).embed(texts, Toy())


def test_progress_is_drawn_on_request_only(tok, capsys):
    Embedder(tok, max_tokens=64).embed([LONG], Toy())
    assert capsys.readouterr() == ("", "")
    Embedder(tok, max_tokens=64, prefix="p: ", show_progress=True).embed([LONG, "short"], Toy())
    out, err = capsys.readouterr()
    assert "100%" in err and not out


def test_vectors_are_not_piled_up(tok):
    sent, vector = [], [0.5] * 20_000
    long = Embedder(tok, max_tokens=32, batch_size=2, cache_limit=2**20)
    text = corpus.prose(3, 30_000)
    tracemalloc.start()
    try:
        long.embed([text], lambda texts: sent.extend(texts) or [vector] * len(texts))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(sent) * len(vector) * 4 / 3
