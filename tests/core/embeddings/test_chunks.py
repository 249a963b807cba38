"""Chunks fit by the reference's own count, lose no text, and stay put when the text changes."""

from functools import cache
from random import Random
from statistics import median

import pytest
from tokenizers import Regex, normalizers

from tests.support import corpus, quick, zoo
from tests.support.stock_work import encoded_by
from tokseam import InvalidInput, StatefulTokenizer
from tokseam._embeddings.chunks import Chunker

NATURAL = {
    kind.__name__: kind(1, 6000)
    for kind in (corpus.prose, corpus.code, corpus.chinese, corpus.minified_json, corpus.base64)
}
HOSTILE = {
    "one letter": "a" * 5000,
    "digits": "1234567890" * 300,
    "spaces": "a" + " " * 5000 + "b",
    "lines": "a\n" * 1000,
    "lines without tokens": "word " * 100 + "\x00\n" * 1000 + "word " * 100,
    "emoji": "\U0001f469\u200d\U0001f52c" * 300,
    "marks": "e" + "\u0301" * 1000,
    "expanding": "\ufdfa" * 200,
    "special tokens": "[SEP]<|endoftext|></s>" * 150,
    # Less the lone surrogates, which the tokenizers library refuses.
    "seams": "".join("".join(s["parts"]) for s in corpus.SEAMS).encode(errors="ignore").decode(),
}


@cache
def pair(name):
    """A StatefulTokenizer, and its reference's own way to the ids."""
    if name == "cl100k_base":
        encoding = zoo.tiktoken(name)
        return StatefulTokenizer(encoding), lambda t, _: encoding.encode(t, allowed_special="all")
    reference = zoo.load("gpt2" if name == "no cuts" else name)
    if name == "no cuts":
        reference.normalizer = normalizers.Replace(Regex(r"e\s+t"), "eeee tttt")
    tok = StatefulTokenizer(reference)
    assert tok.incremental == (name != "no cuts")
    reference.no_truncation()
    reference.no_padding()
    return tok, lambda text, framed: reference.encode(text, add_special_tokens=framed).ids


@pytest.mark.parametrize(("max_tokens", "prefix"), [(128, "passage: "), (40, "")])
@pytest.mark.parametrize(
    "name",
    quick.sample(["minilm", "roberta", "t5", "cl100k_base", "no cuts"], quick=["cl100k_base"]),
)
def test_chunks_fit_and_join_to_the_text(name, max_tokens, prefix):
    tok, encode = pair(name)
    chunker = Chunker(tok, max_tokens, prefix)
    for kind, text in (NATURAL | HOSTILE).items():
        chunks = list(chunker.split(text))
        assert "".join(chunks) == text and all(chunks), kind
        assert max(len(encode(prefix + chunk, True)) for chunk in chunks) <= max_tokens, kind
        if kind in NATURAL:
            assert len(chunks) <= 2 * len(encode(text, False)) / max_tokens + 2, kind


@pytest.mark.parametrize(
    "name", quick.sample(["minilm", "roberta", "cl100k_base"], quick=["cl100k_base"])
)
def test_the_chunks_ids_are_the_texts_where_it_has_safe_cuts(name):
    tok, encode = pair(name)
    for text in NATURAL.values():
        chunks = Chunker(tok, 256, "").split(text)
        assert [i for chunk in chunks for i in encode(chunk, False)] == encode(text, False)


@pytest.mark.full_run
def test_chunks_end_with_a_paragraph_if_they_can():
    text = "\n\n".join(f"Part {n} opens. It goes on a while. It ends here." for n in range(100))
    chunks = list(Chunker(pair("minilm")[0], 64, "").split(text))
    assert len(chunks) > 20 and all(chunk.endswith("ends here.") for chunk in chunks)


@pytest.mark.full_run
@pytest.mark.parametrize("kind", NATURAL)
@pytest.mark.parametrize("name", ["minilm", "roberta"])
def test_an_append_makes_at_most_two_new_chunks(name, kind):
    chunker, text = Chunker(pair(name)[0], 256, ""), NATURAL[kind]
    old = set(chunker.split(text[:1500]))
    for end in range(1500, 3500, 23):
        new = set(chunker.split(text[:end]))
        assert len(new - old) <= 2
        old = new


@pytest.mark.full_run
@pytest.mark.parametrize("kind", NATURAL)
def test_an_edit_typically_makes_at_most_three(kind):
    chunker, random = Chunker(pair("minilm")[0], 256, ""), Random(kind)
    text = getattr(corpus, kind)(2, 10_000)
    old, counts = set(chunker.split(text)), []
    for seed in range(20):
        at = random.randrange(500, 3000)
        edited = text[:at] + getattr(corpus, kind)(seed, 30) + text[at + random.randrange(30) :]
        counts.append(len(set(chunker.split(edited)) - old))
    assert median(counts) <= 2 and sum(count <= 3 for count in counts) >= 15


@pytest.mark.parametrize("unit", ["a", " ", "7", "a\n", "word "])
def test_each_character_is_encoded_a_few_times_at_most(unit):
    tok = StatefulTokenizer(zoo.tiktoken("cl100k_base"), memory_limit=0)
    list(Chunker(tok, 64, "").split(unit * (50_000 // len(unit))))
    assert tok.stats().chars_encoded <= 8 * 50_000


@pytest.mark.full_run
def test_a_window_with_no_room_is_refused():
    with pytest.raises(InvalidInput, match=r"max_tokens is 4, .* take 4"):
        Chunker(pair("minilm")[0], 4, "passage: ")
    with pytest.raises(InvalidInput, match="one character"):
        list(Chunker(pair("roberta")[0], 3, "").split("a \U0001f52c"))


def sentences(count):
    random = Random(count)
    return "".join(f"It is {random.randrange(10**6)}. " for _ in range(count))


@pytest.mark.reuse
def test_an_append_is_cheap_where_the_sentences_would_not_all_fit_in_memory():
    encoding, text = zoo.tiktoken("cl100k_base"), sentences(20_000)
    chunker = Chunker(StatefulTokenizer(encoding, memory_limit=8 * 2**20), 256, "")
    list(chunker.split(text))
    assert encoded_by(lambda: list(chunker.split(text + "And more."))) < len(text) // 2


def test_remembered_counts_give_the_chunks_of_a_new_chunker():
    tok, text = pair("cl100k_base")[0], sentences(3000)
    chunker = Chunker(tok, 64, "")
    for edited in (text, text + "More.", "First. " + text, text.replace("is 1", "is:;", 200)):
        assert list(chunker.split(edited)) == list(Chunker(tok, 64, "").split(edited))
