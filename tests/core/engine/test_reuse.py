"""The cost follows what is new, counted in characters encoded."""

import gc
import sys
import tracemalloc
from functools import cache
from random import Random
from types import SimpleNamespace

import pytest

from tests.support import corpus, quick, zoo
from tests.support.hostile import stock
from tests.support.stock_work import encoded_by
from tokseam import StatefulTokenizer
from tokseam._cuts import rule
from tokseam._engine import matching, moved_text
from tokseam._engine.pieces import PieceEncoder

KINDS = [corpus.transcript, corpus.chinese, corpus.minified_json, corpus.base64]
SEGMENTS = 9000  # Two of the longest segments, with room to reach their cuts.


@cache
def family(name):
    return StatefulTokenizer(zoo.load(name))


@pytest.fixture
def hashed(monkeypatch):
    """Characters that were looked up by digest, and so not matched to a recent text."""
    seen, key = [], PieceEncoder._key
    monkeypatch.setattr(PieceEncoder, "_key", lambda s, p: seen.append(len(p.text)) or key(s, p))
    return seen


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        (lambda old, new: old + new, 1000 + 60),
        (lambda old, new: old[:-30_000], SEGMENTS // 2),
        (lambda old, new: old[:-20] + new, 1000 + SEGMENTS // 2),
        (lambda old, new: old[12_345:] + new, 1000 + SEGMENTS),
        (lambda old, new: old[:5000] + old[20_000:] + new, 1000 + SEGMENTS),
        (lambda old, new: old[:50_000] + new + old[50_300:], 1000 + SEGMENTS),
        (lambda old, new: old[:50_000] + "#" + old[50_001:], SEGMENTS),
        (lambda old, new: old, 0),
    ],
    ids=["grown", "cut", "end", "dropped", "dropped-after-prompt", "edited", "one-char", "same"],
)
@pytest.mark.reuse
def test_a_changed_text_costs_its_change(tok, cl100k, hashed, kind, change, allowed):
    old = kind(1, 100_000)
    text = change(old, kind(2, 1000))
    tok.encode(old)
    hashed.clear()
    assert encoded_by(tok.encode, text) <= allowed
    assert sum(hashed) <= 1000 + SEGMENTS
    assert tok.encode(text) == stock(cl100k, text)


@pytest.mark.parametrize("prompt", ["", "\nassistant:"])
@pytest.mark.reuse
def test_a_sliding_history_is_found_with_no_index(tok, cl100k, monkeypatch, prompt):
    searched, hints = [], moved_text.boundary_hints
    monkeypatch.setattr(moved_text, "boundary_hints", lambda *a: searched.append(a) or hints(*a))
    history = corpus.transcript(1, 60_000)
    tok.encode(history + prompt)
    for turn in range(5):
        history = history[:200] + history[1600:] + corpus.transcript(turn + 2, 1400)
        assert encoded_by(tok.encode, history + prompt) < 1400 + SEGMENTS
        assert tok.encode(history + prompt) == stock(cl100k, history + prompt)
    assert not searched

    # The index has waited, and still finds the history's middle when a text needs it.
    quoted = corpus.code(1, 1000) + history[10_000:40_000]
    assert encoded_by(tok.encode, quoted) < 1000 + SEGMENTS
    assert tok.encode(quoted) == stock(cl100k, quoted)
    assert searched


@pytest.mark.parametrize("name", quick.sample(["gpt2", "mistral_v1", "bert"], quick=["gpt2"]))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.reuse
def test_each_family_cuts_text_without_spaces(name, kind):
    tok = family(name)
    tok.encode(kind(1, 20_000))
    assert encoded_by(tok.encode, kind(1, 20_000) + kind(2, 500)) < 800


@pytest.mark.reuse
def test_a_document_is_shared_between_conversations(tok, cl100k):
    document = corpus.prose(1, 60_000)
    tok.encode(corpus.code(1, 7000) + document + corpus.code(2, 90_000))
    text = corpus.code(3, 2000) + document + corpus.code(4, 2000)
    assert encoded_by(tok.encode, text) < 4000 + SEGMENTS
    assert tok.encode(text) == stock(cl100k, text)


@pytest.mark.reuse
def test_a_hundred_conversations_interleave_behind_one_prompt(tok, cl100k, hashed):
    texts = [corpus.prose(0, 8000) + corpus.transcript(i, 3000) for i in range(100)]
    assert encoded_by(lambda: list(map(tok.encode, texts))) < 8000 + 100 * (3000 + 2000)
    for turn in range(3):
        hashed.clear()
        texts = [text + corpus.prose(1000 * turn + i + 1, 400) for i, text in enumerate(texts)]
        assert encoded_by(lambda texts=texts: list(map(tok.encode, texts))) < 100 * 440
        assert sum(hashed) < 100 * 1000
    assert tok.encode_batch(texts) == [stock(cl100k, text) for text in texts]


@pytest.mark.reuse
def test_short_texts_are_encoded_once(tok):
    assert encoded_by(tok.encode_batch, ["one two", "three", "one two"]) == 12
    assert encoded_by(tok.count, "three") == 0


def test_a_stream_encodes_each_character_once(tok, cl100k):
    text = corpus.transcript(1, 20_000)
    ids = []
    chunks = (text[i : i + 700] for i in range(0, len(text), 700))
    assert encoded_by(lambda: ids.extend(tok.encode_stream(chunks))) == len(text)
    assert len(ids) == 30
    assert sum(ids, []) == stock(cl100k, text)  # noqa: RUF017


def test_memory_stays_under_its_limit_and_drops_the_oldest(cl100k):
    tok = StatefulTokenizer(cl100k, memory_limit=1_000_000)
    texts = [corpus.transcript(seed, 30_000) for seed in range(60)]
    tok.encode("warm")
    tracemalloc.start()
    for text in texts:
        tok.encode((text + " ")[:-1])  # A copy, which only the tokenizer holds.
        tok.encode(texts[0])
        for word in text[:600].split():
            tok.encode(word)
        assert tok.stats().bytes_held <= 1_000_000
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 500_000 < held < 1_050_000
    assert encoded_by(tok.encode, texts[0]) == encoded_by(tok.encode, texts[-1]) == 0
    assert encoded_by(tok.encode, texts[1]) == 30_000


def test_a_conversation_holds_little_more_than_its_text_and_ids(tok):
    text = corpus.transcript(1, 2000)
    for turn in range(200):
        text += corpus.transcript(turn + 2, 1400)
        ids = tok.encode(text)
    assert tok.stats().bytes_held <= 1.5 * (sys.getsizeof(text) + 4 * len(ids))


@pytest.mark.reuse
def test_preloads_outlast_everything_else(cl100k):
    tok = StatefulTokenizer(cl100k, memory_limit=100_000)
    prompt = corpus.prose(1, 200_000)
    tok.preload([prompt, "You are terse."])
    for seed in range(20):
        tok.encode(corpus.code(seed, 10_000))
    assert encoded_by(tok.encode, "You are terse.") == encoded_by(tok.encode, prompt) == 0
    assert encoded_by(tok.encode, prompt + " Hello") < 50
    assert encoded_by(tok.encode, "<system>" + prompt + corpus.code(99, 100)) < SEGMENTS
    assert tok.encode(prompt + " Hello") == stock(cl100k, prompt + " Hello")


def test_no_memory_at_all_is_still_exact(cl100k):
    tok = StatefulTokenizer(cl100k, memory_limit=0)
    text = corpus.transcript(1, 9000)
    assert tok.encode(text) == tok.encode(text) == stock(cl100k, text)
    assert tok.stats().bytes_held == 0


@pytest.mark.reuse
def test_a_restarted_app_encodes_nothing_that_it_has_seen(cl100k, tmp_path):
    text = corpus.transcript(1, 50_000)
    with StatefulTokenizer(cl100k, store=tmp_path) as tok:
        tok.encode(text[:-900])
        tok.encode(text)
    with StatefulTokenizer(cl100k, store=tmp_path) as tok:
        assert encoded_by(tok.encode, text) == 0
        assert tok.encode(text) == stock(cl100k, text)
        assert encoded_by(tok.encode, text, split_special_tokens=True) == len(text)
    other = zoo.tiktoken("o200k_base")
    with StatefulTokenizer(other, store=tmp_path) as tok:
        assert tok.encode(text) == stock(other, text)


def test_stats_account_for_every_character(tok):
    text = corpus.prose(1, 5000)
    tok.encode(text)
    tok.count(text)
    stats = tok.stats()
    assert (stats.calls, stats.chars_encoded, stats.chars_reused) == (2, 5000, 5000)
    assert (stats.fallbacks, stats.mismatches) == (0, 0)
    assert stats.seconds > 0


@pytest.mark.parametrize("unit", ["a", " ", "7", "a ", "ab,", "\n"])
def test_monotonous_text(gpt2, unit):
    tok = StatefulTokenizer(gpt2)
    for text in (unit * 9000, unit * 9001, unit * 5000, "x" + unit * 9000):
        assert tok.encode(text) == stock(gpt2, text)


@pytest.mark.reuse
@pytest.mark.parametrize("units", [["✅ ", "❌ ", "⭐ ", "❤️ "], ["วัน", "นี้", "ดีมาก", "ที่", "สวน"]])
def test_lists_of_emoji_and_thai_have_cuts(tok, cl100k, units):
    text = "".join(Random(0).choices(units, k=10_000))
    session = tok.session()
    session.append(text)
    tok.encode(text)
    assert encoded_by(tok.encode, text + units[0]) < 50 > encoded_by(session.append, units[0])
    assert session.ids == tok.encode(text + units[0]) == stock(cl100k, text + units[0])


@pytest.mark.reuse
def test_a_thousand_conversations_behind_one_prompt_are_not_compared_in_turn(tok, monkeypatch):
    compared, forward = [], matching.common_prefix_length
    monkeypatch.setattr(
        matching, "common_prefix_length", lambda *args: compared.append(1) or forward(*args)
    )
    texts = [corpus.prose(0, 1000) + corpus.prose(i + 1, 700) for i in range(1000)]
    assert encoded_by(lambda: list(map(tok.encode, texts))) < 1000 * 900
    assert encoded_by(lambda: [tok.encode(text + " Go on.") for text in texts]) < 1000 * 50
    assert len(compared) <= 1000


@pytest.mark.reuse
def test_a_history_that_grew_by_turns_is_found_between_two_edits(tok, cl100k):
    text = ""
    for seed in range(150):
        text += corpus.transcript(seed, 1400)
        tok.encode(text)
    for _ in range(3):
        text = text[:20_000] + "[cleared]" + text[25_000:90_000] + "[cleared]" + text[95_000:]
        assert encoded_by(tok.encode, text) < 2 * SEGMENTS
        assert tok.encode(text) == stock(cl100k, text)


@pytest.mark.parametrize("unit", ["7", "я", "∑ ", " "])
def test_text_with_no_cuts_is_only_sampled_for_them(tok, monkeypatch, unit):
    searched, candidate = [], rule.CANDIDATE

    def search(text, start, end):
        found = candidate.search(text, start, end)
        searched.append((found.end() if found else end) - start)
        return found

    monkeypatch.setattr(rule, "CANDIDATE", SimpleNamespace(search=search, match=candidate.match))
    tok.encode(unit * 50_000)
    assert 0 < sum(searched) < 5000


@pytest.mark.parametrize("verify", [0, 1])
def test_a_stream_may_be_longer_than_max_chars(cl100k, verify):
    tok = StatefulTokenizer(cl100k, verify=verify, max_chars=1000)
    parts = tok.encode_stream(["hello world "] * 200)
    assert [id for part in parts for id in part] == stock(cl100k, "hello world " * 200)
