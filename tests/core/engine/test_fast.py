"""The fast engine serves only what it is shown to encode as the reference does."""

import json
from functools import cache
from itertools import pairwise, product
from random import Random

import fastokens
import pytest
import tiktoken
from tokenizers import Regex, Tokenizer, models
from tokenizers import pre_tokenizers as p

from tests.released import samples
from tests.support import corpus, quick, zoo
from tests.support.hostile import stock
from tests.support.stock_work import encoded_by
from tokseam import StatefulTokenizer, accelerate
from tokseam._engine.fast import engine as fast
from tokseam._engine.fast import guard
from tokseam._engine.fast import patterns as fast_patterns
from tokseam._references.base import Ranks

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
    return [text for text in short + long if guard._verified().fullmatch(text)]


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


@pytest.mark.full_run
@pytest.mark.parametrize("name", fast_patterns.PATTERNS)
def test_the_two_split_alike_under_each_admitted_pattern(name):
    pattern = Regex(fast_patterns.PATTERNS[name])
    assert disagreements(p.Split(pattern, "isolated"), BYTES) == []
    assert disagreements(p.Split(pattern, "removed", invert=True), BYTES) == []


@pytest.mark.full_run
@pytest.mark.parametrize("steps", [[], [p.Digits()], [p.Digits(individual_digits=True)]])
def test_and_under_the_steps_that_have_no_pattern(steps):
    assert disagreements(*steps, p.ByteLevel(add_prefix_space=False)) == []


@pytest.mark.full_run
@pytest.mark.parametrize("pattern", [r"\p{N}{1,3}+|\s+", r"\s+$|\s"])
def test_a_pattern_that_they_read_differently_shows_there_and_is_declined(pattern):
    split = p.Split(Regex(pattern), "isolated")
    assert disagreements(split, BYTES)
    assert not fast_patterns.is_admitted(json.loads(split.__getstate__()))


@pytest.mark.full_run
def test_cl100k_as_transformers_converts_it_gets_the_references_digits():
    reference = zoo.load("cl100k")
    assert "{1,3}+" in reference.pre_tokenizer.__getstate__().decode()
    with pytest.warns(RuntimeWarning, match="not one on which the two are known to agree"):
        tok = StatefulTokenizer(reference, engine="fast")
    orders = [f"Order {number}" for number in range(1000, 3000)]
    assert tok.encode_batch(orders) == [e.ids for e in reference.encode_batch(orders)]


@pytest.mark.full_run
def test_a_pattern_admitted_by_mistake_is_caught_at_load(monkeypatch):
    monkeypatch.setattr(fast_patterns, "is_admitted", lambda step: True)
    with pytest.warns(RuntimeWarning, match="other ids than the reference"):
        assert StatefulTokenizer(zoo.load("cl100k"), engine="fast").engine == "reference"


@pytest.mark.parametrize(
    "name",
    quick.sample(
        ["a pattern of its own", "bert", "mistral_v1", "x_prefix"],
        quick=["a pattern of its own", "x_prefix"],
    ),
)
def test_the_fast_engine_declines_with_one_warning(name):
    reference = zoo.load(name) if name in zoo.NAMES else samples.encoding()
    with pytest.warns(RuntimeWarning, match="so the reference will") as caught:
        tok = StatefulTokenizer(reference, engine="fast")
        assert tok.encode(TEXT, add_special_tokens=False) == stock(reference, TEXT)
    assert (len(caught), tok.engine) == (1, "reference")


@pytest.mark.full_run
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
    for number, text in enumerate(doubtful):  # Among long pieces, which are checked together.
        long = f"é{corpus.prose(number, 50_000)} {text} {corpus.prose(number + 50, 50_000)}"
        before = tok.stats().fallbacks
        assert tok.encode(long) == reference.encode(long).ids
        assert tok.stats().fallbacks - before == 1, ascii(text[:20])
    mixed = [f"{text}!" for text in doubtful + ordinary + doubtful[::-1]]
    assert tok.encode_batch(mixed) == [reference.encode(text).ids for text in mixed]


def test_a_sliding_history_does_not_wake_fastokens_threads(monkeypatch):
    tok = StatefulTokenizer(zoo.load("gpt2"), engine="fast")
    history = corpus.transcript(1, 60_000)
    tok.encode(history)
    sizes, native = [], fastokens.Tokenizer.encode_batch_flat

    def counting(self, texts, *options):
        sizes.append(len(texts))
        return native(self, texts, *options)

    monkeypatch.setattr(fastokens.Tokenizer, "encode_batch_flat", counting)
    for turn in range(12):
        history = history[:200] + history[1600:] + corpus.transcript(turn + 2, 1400)
        tok.encode(history)
    assert set(sizes) == {1}


def tiktoken_and_fast(pattern, tokens):
    ranks = {bytes([byte]): byte for byte in range(256)}
    ranks |= {token: 256 + at for at, token in enumerate(dict.fromkeys(tokens))}
    encoding = tiktoken.Encoding("made", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return encoding, fast._from_ranks(fastokens.Tokenizer, Ranks(pattern, ranks.items(), {}))


def differ(encoding, other, texts):
    ids, offsets = other.encode_batch_flat(texts)
    ids, edges = memoryview(ids).cast("I"), pairwise(memoryview(offsets).cast("Q"))
    rows = zip(texts, edges, strict=True)
    return [text for text, (a, b) in rows if encoding.encode_ordinary(text) != ids[a:b].tolist()]


@pytest.mark.full_run
@pytest.mark.parametrize("name", fast_patterns.TIKTOKEN)
def test_it_splits_as_tiktoken_does_under_each_admitted_pattern(name):
    """Every stretch of bytes is a token here too, so the ids are the matches."""
    some = [text for text in texts() if len(text) < 9]
    data = [text.encode() for text in some]
    parts = {t[i:j] for t in data for i in range(len(t)) for j in range(i + 2, len(t) + 1)}
    pair = tiktoken_and_fast(fast_patterns.TIKTOKEN[name], sorted(parts, key=lambda t: (len(t), t)))
    assert differ(*pair, some) == []


@pytest.mark.full_run
@pytest.mark.parametrize("name", ["cl100k", "o200k", "r50k"])
def test_and_knows_every_character_that_the_guard_passes_as_tiktoken_does(name):
    """A character's byte merges with its ASCII neighbour only if one match holds both."""
    pairs = [(x, y) for x in b"aA1.' \n" for y in range(0x80, 0x100)]
    pair = tiktoken_and_fast(
        fast_patterns.TIKTOKEN[name], [*map(bytes, pairs), *(bytes([y, x]) for x, y in pairs)]
    )

    def around(characters):
        return [f"a{c} A{c} 1{c} .{c} '{c}a {c}A\n{c}1 {c}.{c}\n" for c in characters]

    characters = filter(guard._verified().fullmatch, map(chr, range(0x80, 0x30000)))
    assert differ(*pair, around(characters)) == []


def test_it_merges_as_tiktoken_does_whatever_the_order_of_the_ranks():
    loaded, pattern = 0, fast_patterns.TIKTOKEN["cl100k"]
    for random in map(Random, range(200)):
        tokens = [b"ab", b"bc", b"ca", b"aa", b"abc", b"bca", b"aab", b"caa", b"abca", b"aaaa"]
        random.shuffle(tokens)
        try:
            pair = tiktoken_and_fast(pattern, tokens[: random.randint(5, 10)])
        except ValueError:  # A token that no merge leads to, for which the engine declines.
            continue
        words = ["".join(random.choices("abc", k=random.randint(2, 40))) for _ in range(300)]
        assert differ(*pair, words) == []
        loaded += 1
    assert loaded > 10


def test_through_a_drop_in_it_spares_tiktoken_all_but_doubtful_text(cold, monkeypatch):
    encoding = zoo.tiktoken("cl100k_base")
    drop_in = accelerate(encoding, engine="fast")
    drop_in.encode("Load it.")
    texts = [corpus.transcript(7, size) + "<|endoftext|>" for size in (900, 3000, 50_000)]
    doubtful = [text + odd + text for text in texts for odd in ("\ud83d", "it'ſa", "\u088f's")]
    for text in doubtful:
        for options in {"allowed_special": "all"}, {"disallowed_special": ()}:
            assert drop_in.encode(text, **options) == encoding.encode(text, **options)
    with pytest.raises(ValueError, match="disallowed special token"):
        drop_in.encode(texts[0])
    new = [corpus.transcript(8, size) for size in (900, 3000, 50_000)]
    expected = list(map(encoding.encode, new))
    monkeypatch.setattr(type(encoding._core_bpe), "encode_to_tiktoken_buffer", None)
    assert list(map(drop_in.encode, new)) == expected


@pytest.mark.reuse
def test_it_too_encodes_only_what_is_new():
    reference = zoo.load("gpt2")
    tok = StatefulTokenizer(reference, engine="fast")
    text = corpus.transcript(1, 300_000)
    tok.encode(text)
    session = tok.session()
    session.append(text)
    for seed in range(2, 30):
        turn = corpus.transcript(seed, 1400 if seed % 2 else 5)
        text += turn
        assert encoded_by(tok.encode, text) < len(turn) + 60
        assert encoded_by(session.append, turn) < len(turn) + 60
    assert session.ids == tok.encode(text) == stock(reference, text)
    edited = text[9000:50_000] + "[cleared]" + text[70_000:150_000] + "[cleared]" + text[160_000:]
    assert encoded_by(tok.encode, edited) < 6 * 4200
    assert tok.encode(edited) == stock(reference, edited)
