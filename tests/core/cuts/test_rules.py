"""Cut rules under a model that hides nothing.

A real vocabulary gives the same ids across many an unsafe cut, since it lacks the merge that would
show it. In this model a character's id tells whether it begins a piece, and whether it ends one.
"""

import json

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

from tests.support import internals, quick, zoo
from tests.support.revealing import check_cuts, revealing
from tokseam import StatefulTokenizer


def part_of(name, part):
    """One step of a real tokenizer, without the time that its vocabulary takes to load."""
    spec = json.loads(zoo.path(name).read_bytes())
    bare = json.loads(Tokenizer(models.BPE()).to_str()) | {part: spec[part]}
    return getattr(Tokenizer.from_str(json.dumps(bare)), part)


GPT2 = p.ByteLevel(add_prefix_space=False)
NORMALIZERS = {
    "NFC": n.NFC(),
    "NFD": n.NFD(),
    "NFKC": n.NFKC(),
    "NFKD": n.NFKD(),
    "accents": n.Sequence([n.NFD(), n.StripAccents(), n.Lowercase()]),
    "lowercase": n.Lowercase(),
    "bert": n.BertNormalizer(),
    "cased bert": n.BertNormalizer(clean_text=False, handle_chinese_chars=False, lowercase=False),
    "strip": n.Strip(),
    "strip right": n.Strip(left=False),
    "prepend": n.Prepend("▁"),
    "replace": n.Sequence([n.Replace("``", '"'), n.Replace("a,", "x"), n.Replace(".", "z")]),
    "squeeze": n.Replace(Regex(" {2,}"), "\n"),
}
PRE_TOKENIZERS = {
    "gpt2": GPT2,
    "prefix": p.ByteLevel(add_prefix_space=True),
    "digits, prefix": p.Sequence([p.Digits(), p.ByteLevel(add_prefix_space=True)]),
    "digits, whitespace": p.Sequence([p.Digits(individual_digits=True), p.WhitespaceSplit()]),
    "punctuation": p.Sequence([p.Punctuation("contiguous"), p.ByteLevel(add_prefix_space=True)]),
    "whitespace": p.Whitespace(),
    "bert": p.BertPreTokenizer(),
    "metaspace": p.Metaspace(),
    "metaspace first": p.Sequence([p.WhitespaceSplit(), p.Metaspace(prepend_scheme="first")]),
    "delimiter": p.Sequence([p.Split(",", "merged_with_previous"), p.Split(" ", "contiguous")]),
    "letter, prefix": p.Sequence([p.Split("a", "isolated"), p.ByteLevel(add_prefix_space=True)]),
    "gaps": p.Sequence([p.Split(Regex(r"\p{N}{1,3}"), "isolated"), p.Split(" ", "removed")]),
    "matches": p.Split(Regex(r" ?\p{L}+|\p{N}"), "removed", invert=True),
}


@pytest.mark.parametrize("name", quick.sample(NORMALIZERS, quick=["NFKC"]))
@pytest.mark.parametrize("pre_tokenizer", ["gpt2", "bert"])
def test_each_normalizer(name, pre_tokenizer):
    check_cuts(revealing(NORMALIZERS[name], PRE_TOKENIZERS[pre_tokenizer]))


@pytest.mark.full_run
def test_a_normalizer_with_two_outcomes_needs_both_to_be_safe():
    check_cuts(revealing(NORMALIZERS["squeeze"], part_of("llama3", "pre_tokenizer")))


@pytest.mark.parametrize(
    ("letter", "later"),
    [("Z", n.Lowercase()), ("Z", n.BertNormalizer()), ("\u11a8", n.NFC())],
    ids=["lowercase", "bert", "NFC"],
)
def test_a_normalizer_may_change_a_letter_that_an_earlier_one_put_after_the_cut(letter, later):
    normalizer = n.Sequence([n.Replace("#", letter), later])
    words = p.Split(Regex("[a-z]+|[가-힣]+|[A-Z]| |#|\u11a8"), "isolated")
    check_cuts(revealing(normalizer, words), [*"az가# ,"], least=2)


def test_no_cut_follows_a_letter_that_an_older_normalizer_or_regex_may_not_know():
    is_safe = internals.cut_rule_of(StatefulTokenizer(revealing(None, GPT2)))
    assert is_safe("\u0628 ")
    assert not any(map(is_safe, ["\u0750 ", "\u13a0 "]))  # New in Unicode 4.1; reclassified in 8.


@pytest.mark.full_run
def test_the_precompiled_normalizer():
    check_cuts(revealing(part_of("t5", "normalizer"), GPT2))


@pytest.mark.parametrize("name", quick.sample(PRE_TOKENIZERS, quick=["gpt2", "metaspace"]))
def test_each_pre_tokenizer(name):
    check_cuts(revealing(None, PRE_TOKENIZERS[name]))


@pytest.mark.parametrize(
    "name",
    quick.sample(["llama3", "qwen", "o200k", "tekken", "deepseek", "cl100k"], quick=["cl100k"]),
)
def test_each_real_pattern(name):
    check_cuts(revealing(None, part_of(name, "pre_tokenizer")))


@pytest.mark.parametrize(
    "flag", quick.sample(["special", "lstrip", "rstrip", "single_word"], quick=["lstrip"])
)
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer"),
    [
        (n.Sequence([n.NFKC(), n.Lowercase()]), GPT2),
        (n.BertNormalizer(), PRE_TOKENIZERS["prefix"]),
        (n.BertNormalizer(), p.Split(",", "isolated")),
    ],
)
def test_each_kind_of_added_token(flag, normalized, normalizer, pre_tokenizer):
    contents = ["Z,s", "<a>", "_é", "2 s", "\nx.", "각.", "ガ-"]
    contents += [",é"] if flag == "lstrip" else []
    added = [AddedToken(content, normalized=normalized, **{flag: True}) for content in contents]
    atoms = [*"aZzｚs12 ,，.-_\n\t中가\u11a8カﾞ", *contents]
    check_cuts(revealing(normalizer, pre_tokenizer, added), atoms)
