"""The rule that is derived from a split pattern, under models that show every boundary."""

import json
import string
import sys
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path
from random import Random

import pytest
import tiktoken
from tokenizers import Regex
from tokenizers import pre_tokenizers as p

from tests.support import corpus, internals, quick
from tests.support.revealing import check_cuts, revealing, revealing_encoding
from tests.support.stock_work import encoded_by
from tokseam import StatefulTokenizer
from tokseam._cuts import classes, patterns
from tokseam._cuts.characters import kind_of

REAL = json.loads((Path(__file__).parents[2] / "data/patterns.json").read_bytes())
CHARACTERS = "aZs1 .,'\n中\u0e01\u0e31✅"
CLASSES = [
    *("a", "s", "Z", "1", " ", ",", r"\.", r"\n", "'", ".", r"\s", r"\S", r"\d", r"\w", r"\W"),
    *(r"\p{L}", r"\p{Lu}", r"\p{N}", r"\P{L}", r"\p{P}", r"\p{Han}", r"\p{Thai}", r"\p{M}"),
    *("[a-z]", "[ ,]", r"[^\s\d]", r"[^\r\n\p{L}]", r"[\p{L}&&[^a-s]]", "(?i:S)", r"\p{S}"),
]
QUANTIFIERS = ["", "", "", "", "+", "+", "*", "?", "{2}", "{1,2}", "++", "?+", "*+", "+?", "{1,2}+"]


def split_by(sources, behavior="isolated"):
    return p.Sequence([p.Split(Regex(source), behavior) for source in sources])


def generated(random, depth=0):
    def part():
        roll = random.random()
        if roll < 0.07:
            return random.choice(["$", "^", r"\b", r"\B", r"\A", r"\z"])
        if roll < 0.14:
            behind = "".join(random.choices(CLASSES, k=random.choice([1, 1, 2])))
            return f"(?<{random.choice('=!')}{behind})"
        if roll < 0.24 and depth < 2:
            return f"(?{random.choice('=!')}{generated(random, depth + 1)})"
        if roll < 0.32 and depth < 2:
            group = f"({random.choice(['', '?:', '?>'])}{generated(random, depth + 1)})"
            return group + random.choice(QUANTIFIERS)
        return random.choice(CLASSES) + random.choice(QUANTIFIERS)

    sizes = [random.randint(1, 3) for _ in range(random.randint(1, 3))]
    return "|".join("".join(part() for _ in range(size)) for size in sizes)


def texts_around(random, a, b):
    def some():
        return "".join(random.choices(CHARACTERS, k=random.randint(0, 3)))

    near = [(c + a, b + some()) for c in CHARACTERS] + [(some() + a, b + c) for c in CHARACTERS]
    return [(a, b), *near, *((some() + a, b + some()) for _ in range(20))]


def oniguruma(source):
    split = p.Split(Regex(source), "removed", invert=True)
    return lambda text: [span for _, span in split.pre_tokenize_str(text)]


def rust(source):
    encoding = revealing_encoding(source, CHARACTERS)
    return encoding.encode_ordinary


def pairs_of(pattern):
    return [pair for pair in product(CHARACTERS, repeat=2) if not pattern.may_cross(*pair)]


def generated_cases(seed, engine, count):
    """Patterns that the engine compiles and that we read, with some pairs that each allows."""
    random = Random(seed)
    while count:
        source = generated(random)
        if pattern := patterns.read(source):
            try:
                run = engine(source)
            except Exception:  # The libraries raise nothing narrower.
                continue
            count -= 1
            allowed = pairs_of(pattern)
            for a, b in random.sample(allowed, min(len(allowed), 25)):
                yield source, pattern, run, texts_around(random, a, b)


@pytest.mark.parametrize("seed", quick.sample(range(4), quick=[0]))
def test_a_generated_pattern_matches_on_two_sides_as_on_the_whole(seed):
    checked = 0
    for source, pattern, spans, texts in generated_cases(seed, oniguruma, 100):
        for left, right in texts:
            whole, at = spans(left + right), len(left)
            assert whole == spans(left) + [(x + at, y + at) for x, y in spans(right)], source
            if pattern.surely_matches_at(right[0]):
                assert any(start == at for start, _ in whole), source
            if not pattern.may_end_with(left[-1]):
                assert all(end != at for _, end in whole), source
            checked += 1
    assert checked > 50_000


def test_and_under_tiktoken():
    checked = 0
    for source, _, ids, texts in generated_cases(9, rust, 60):
        for left, right in texts:
            assert ids(left + right) == ids(left) + ids(right), source
            checked += 1
    assert checked > 30_000


@pytest.mark.full_run
@pytest.mark.parametrize("seed", range(2))
def test_generated_pipelines(seed):
    random, incremental = Random(seed), 0
    ends = [p.ByteLevel(add_prefix_space=True), p.Metaspace(), p.WhitespaceSplit(), p.Digits()]
    while incremental < 15:
        try:
            sources = [generated(random) for _ in range(random.randint(1, 2))]
            steps = split_by(sources, random.choice(["isolated", "removed"]))
        except Exception:
            continue
        reference = revealing(None, p.Sequence([*steps, random.choice(ends)]))
        if StatefulTokenizer(reference).incremental:
            check_cuts(reference, CHARACTERS, least=0)
            incremental += 1


def test_an_anchor_does_not_stand_for_text_that_decides_where_a_match_ends():
    steps = [p.Split(Regex("'s"), "isolated"), p.ByteLevel(add_prefix_space=True)]
    check_cuts(revealing(None, p.Sequence(steps)), CHARACTERS)


@pytest.mark.full_run
@pytest.mark.reuse
@pytest.mark.parametrize("name", sorted(REAL.keys() - {"superbpe"}))
def test_a_real_pattern_is_incremental(name):
    reference = revealing(None, split_by(REAL[name]))
    tok, text = StatefulTokenizer(reference), corpus.transcript(1, 20_000)
    tok.encode(text)
    assert encoded_by(tok.encode, text + " And then some more.") < 100
    check_cuts(reference)


@pytest.mark.parametrize(
    "source",
    [
        *(REAL["superbpe"][1], r"\s*", r"(a)\1", r"\R", r"\X", r"a\Z", r"\Ga", r"a\Kb", r"\h+"),
        *("(?x) a", "(?m:.)", "a(?i)b", "(?i:ß)", r"(?i:\p{Lu})", "(?i:[^a])", "a{2}?", "a{3,1}"),
        *("[[:alpha:]]", "[a-z--b]", "[a~~b]", "[]a]", r"[\w-a]", r"\xe9", r"\<a", "(?<=^a)b"),
        *("a{٣}", "a{1,٣}", "(?<né>a)", r"\b{2}a", "^*a", r"\pL", r"\p{^L}", r"\p{sc=Han}"),
        *("(a", "a)", "[a", "a+*", "{", "\\", "(" * 2000 + "a" + ")" * 2000),
    ],
    ids=lambda source: ascii(source[:20]),
)
def test_what_cannot_be_decided_is_declined(source):
    assert patterns.read(source) is None


def test_a_match_that_takes_anything_but_a_newline_leaves_that_cut():
    reference = revealing(None, split_by([r"\s+|\p{L}+|\d.{5}"]))
    is_safe = internals.cut_rule_of(StatefulTokenizer(reference))
    assert [is_safe(pair) for pair in ("a ", "a,", "a\n")] == [False, False, True]
    check_cuts(reference)


def test_a_look_back_counts_behind_what_may_be_empty():
    source = r"1?(?<=a),\.|."
    assert patterns.read(source).may_cross("a", ",")
    check_cuts(revealing(None, split_by([source])), [*CHARACTERS, ",."])


def test_a_word_boundary_behind_what_may_be_empty_leaves_no_cut_after_a_word():
    source = r"\d*\b,\.|."
    assert patterns.read(source).may_cross("a", ",")
    assert not StatefulTokenizer(revealing(None, split_by([source]))).incremental


@pytest.mark.full_run
def test_words_that_run_across_spaces_are_cut_only_elsewhere():
    reference = revealing(None, split_by([r"\p{L}+(?: \p{L}+)*|\p{N}| ?[^\s\p{L}\p{N}]+|\s+"]))
    is_safe = internals.cut_rule_of(StatefulTokenizer(reference))
    assert [is_safe(pair) for pair in ("a ", "1 ", "a,")] == [False, True, True]
    check_cuts(reference)


@pytest.mark.full_run
@pytest.mark.parametrize(
    "source", [r"\w", r"\s", r"\d", r"\p{Han}", r"\p{Thai}", r"\p{Lo}", r"\p{S}", "(?i:[a-z])"]
)
def test_both_engines_agree_with_a_class_on_every_character_that_may_stand_at_a_cut(source):
    test, _ = classes.read(source.strip("(?i:)"), 0, ignore_case="?i" in source)
    known = [char for char in map(chr, range(min(sys.maxunicode, 0x20000))) if kind_of(char)]
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("one", pat_str=source, mergeable_ranks=ranks, special_tokens={})
    split = p.Split(Regex(source), "removed", invert=True)
    for answer in (classes.NO, classes.YES):
        text = "".join(char for char in known if test(char) == answer)
        expected = text if answer else ""
        assert encoding.decode(encoding.encode_ordinary(text)) == expected
        for start, end in pairwise([*range(0, len(text), 2000), len(text)]):
            matched = "".join(part for part, _ in split.pre_tokenize_str(text[start:end]))
            assert matched == expected[start:end]


def misread(source, characters):
    """The characters about which we are sure, and an engine that compiles the class disagrees."""
    try:
        test, end = classes.read(source, 0, ignore_case=False)
    except classes.UnsupportedSyntax:
        return None
    if end < len(source):
        return None
    ranks, matched = {bytes([byte]): byte for byte in range(256)}, []
    with suppress(Exception):  # The libraries raise nothing narrower.
        split = p.Split(Regex(source), "removed", invert=True)
        matched.append({char for char, _ in split.pre_tokenize_str(characters)})
    with suppress(Exception):
        one = tiktoken.Encoding("one", pat_str=source, mergeable_ranks=ranks, special_tokens={})
        matched.append(set(one.decode(one.encode_ordinary(characters))))
    if not matched:
        return None
    sure = {char: test(char) == classes.YES for char in characters if test(char) != classes.MAYBE}
    return [char for found in matched for char in sure if sure[char] != (char in found)]


def check_classes(sources, characters, least):
    results = {source: misread(source, characters) for source in sources}
    assert {source: wrong for source, wrong in results.items() if wrong} == {}
    assert sum(wrong is not None for wrong in results.values()) >= least


AT_A_CUT = "".join(filter(kind_of, map(chr, range(128)))) + "éßǅʰяΩ中あカ가\u0e01\u0e31。✅€"


def test_every_property_with_a_short_name_is_read_as_the_engines_read_it():
    names = map("".join, product(string.ascii_uppercase, ["", *string.ascii_letters]))
    check_classes([rf"\p{{{name}}}" for name in names], AT_A_CUT, least=70)


def test_and_every_escape():
    escapes = [f"\\{char}" for char in string.printable]
    check_classes([*escapes, *(f"[!{escape}z]" for escape in escapes)], AT_A_CUT, least=70)


@pytest.mark.full_run
def test_and_generated_brackets():
    parts = [*"[]^--&~:.=az, ", "&&", r"\-", r"\&", r"\]", r"\x5e", r"\W", r"\P{P}", r"\p{Sd}"]
    random = Random(0)
    insides = ("".join(random.choices(parts, k=random.randint(1, 5))) for _ in range(1500))
    check_classes({f"[{inside}]" for inside in insides}, AT_A_CUT, least=500)
