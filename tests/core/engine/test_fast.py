"""The fast engine serves only what it is shown to encode as the reference does."""

import json
from functools import cache
from itertools import pairwise, product
from random import Random

import fastokens
import pytest
from tokenizers import Regex, Tokenizer, models
from tokenizers import pre_tokenizers as p

from tests.support import corpus, zoo
from tests.support.hostile import stock
from tokseam import StatefulTokenizer
from tokseam._engine import fast, fast_patterns

TEXT = corpus.transcript(1, 3000)
BYTES = p.ByteLevel(add_prefix_space=False, use_regex=False)
# One of each class that a pattern tells apart, and those whose case folds to a contraction's.
CHARACTERS = "aSsl1٣ \n\r\t.'/$é中ァǅʰ\u0301\u00a0\x85ſßﬆ"


@cache
def texts():
    random = Random(0)
    short = ["".join(chars) for size in (1, 2, 3) for chars in product(CHARACTERS, repeat=size)]
    atoms = [*CHARACTERS, "'re", "'LL", "'Ve", "'t", "'M", "'d", "\r\n"]
    runs = [random.choices(atoms, k=4) for _ in range(3000)]
    long = ["".join(atom * random.choice([1, 1, 2, 5]) for atom in run) for run in runs]
    return [text for text in short + long if fast._verified().fullmatch(text)]


@cache
def revealing_model():
    """Every stretch of every text is one token, so the ids show each boundary of the split."""
    parts = {t[i:j] for t in texts() for i in range(len(t)) for j in range(i + 1, len(t) + 1)}
    spelled = {BYTES.pre_tokenize_str(part)[0][0] for part in parts} | {*p.ByteLevel.alphabet()}
    return models.BPE({t: id for id, t in enumerate(sorted(spelled))}, [], ignore_merges=True)


def disagreements(*steps):
    reference = Tokenizer(revealing_model())
    reference.pre_tokenizer = p.Sequence(list(steps))
    ids, offsets = fastokens.Tokenizer.from_json_str(reference.to_str()).encode_batch_flat(texts())
    ids, edges = memoryview(ids).cast("I"), pairwise(memoryview(offsets).cast("Q"))
    rows = zip(texts(), reference.encode_batch_fast(texts()), edges, strict=True)
    return [text for text, right, (a, b) in rows if right.ids != ids[a:b].tolist()]


@pytest.mark.parametrize("name", fast_patterns.PATTERNS)
def test_the_two_split_alike_under_each_admitted_pattern(name):
    pattern = Regex(fast_patterns.PATTERNS[name])
    assert disagreements(p.Split(pattern, "isolated"), BYTES) == []
    assert disagreements(p.Split(pattern, "removed", invert=True), BYTES) == []


@pytest.mark.parametrize("steps", [[], [p.Digits()], [p.Digits(individual_digits=True)]])
def test_and_under_the_steps_that_have_no_pattern(steps):
    assert disagreements(*steps, p.ByteLevel(add_prefix_space=False)) == []


@pytest.mark.parametrize("pattern", [r"\p{N}{1,3}+|\s+", r"\s+$|\s"])
def test_a_pattern_that_they_read_differently_shows_there_and_is_declined(pattern):
    split = p.Split(Regex(pattern), "isolated")
    assert disagreements(split, BYTES)
    assert not fast_patterns.is_admitted(json.loads(split.__getstate__()))


def test_cl100k_as_transformers_converts_it_gets_the_references_digits():
    reference = zoo.load("cl100k")
    assert "{1,3}+" in reference.pre_tokenizer.__getstate__().decode()
    with pytest.warns(RuntimeWarning, match="not one on which the two are known to agree"):
        tok = StatefulTokenizer(reference, engine="fast")
    orders = [f"Order {number}" for number in range(1000, 3000)]
    assert tok.encode_batch(orders) == [e.ids for e in reference.encode_batch(orders)]


def test_a_pattern_admitted_by_mistake_is_caught_at_load(monkeypatch):
    monkeypatch.setattr(fast_patterns, "is_admitted", lambda step: True)
    with pytest.warns(RuntimeWarning, match="other ids than the reference"):
        assert StatefulTokenizer(zoo.load("cl100k"), engine="fast").engine == "reference"


@pytest.mark.parametrize("name", ["cl100k_base", "bert", "mistral_v1", "x_prefix"])
def test_the_fast_engine_declines_with_one_warning(name):
    reference = zoo.tiktoken(name) if name in zoo.TIKTOKEN else zoo.load(name)
    with pytest.warns(RuntimeWarning, match="so the reference will") as caught:
        tok = StatefulTokenizer(reference, engine="fast")
        assert tok.encode(TEXT, add_special_tokens=False) == stock(reference, TEXT)
    assert (len(caught), tok.engine) == (1, "reference")


def test_the_fast_engines_guard_passes_ordinary_text_and_nothing_doubtful():
    reference = zoo.load("x_flags")
    tok = StatefulTokenizer(reference, engine="fast")
    ordinary = ["plain text", "你好，世界。", "naïve Привет 😀👍🏽 ❤️", "<|endoftext|>"]
    doubtful = ["\u088f's", "a\u180e b", "cafe\u0301", "a <L>", "WORDs", "<a><b>", "x" * 20_000]
    doubtful += ["it'ſa"]
    for text in ordinary + doubtful:
        before = tok.stats().fallbacks
        assert tok.encode(text) == reference.encode(text).ids
        assert tok.stats().fallbacks - before == (text in doubtful), ascii(text[:20])
    mixed = [f"{text}!" for text in doubtful + ordinary + doubtful[::-1]]
    assert tok.encode_batch(mixed) == [reference.encode(text).ids for text in mixed]
