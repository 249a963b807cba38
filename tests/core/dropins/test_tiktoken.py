import copy
import pickle
from enum import Enum

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

import tokseam
from tests.released import samples
from tests.support import corpus, zoo
from tests.support.outcomes import outcome
from tests.support.stock_work import encoded_by
from tests.support.versions import needs

END, FIM = "<|endoftext|>", "<|fim_prefix|>"
LONG = corpus.transcript(1, 30_000)
ARGUMENTS = [
    {},
    {"allowed_special": "all"},
    {"disallowed_special": ()},
    {"allowed_special": {END}},
    {"allowed_special": {END}, "disallowed_special": ()},
    {"allowed_special": frozenset(), "disallowed_special": [FIM]},
    {"allowed_special": "all", "disallowed_special": {END}},
    {"allowed_special": "all", "disallowed_special": None},
    {"disallowed_special": {"the"}},
    {"disallowed_special": "e"},
    {"allowed_special": {"no such token"}},
    {"allowed_special": [END]},
    {"allowed_special": None},
    {"allowed_special": {1}, "disallowed_special": ()},
    {"disallowed_special": [[]]},
]


class Role(str, Enum):  # noqa: UP042 (its str() is not its text)
    USER = "user"


@pytest.fixture(scope="module")
def stock():
    return zoo.tiktoken("cl100k_base")


@pytest.fixture(scope="module")
def dropin(stock):
    return tokseam.accelerate(stock)


@pytest.mark.parametrize("arguments", ARGUMENTS, ids=str)
@pytest.mark.parametrize(
    "method", ["encode", pytest.param("encode_to_numpy", marks=needs("tiktoken", "0.9"))]
)
def test_values_and_errors_are_tiktokens(stock, dropin, method, arguments):
    tails = ["", END, FIM, "<|", "\ud83d", "\ud83d\ude00"]
    texts = [body + tail for body in ("", "the word", LONG[:900], LONG[:6000]) for tail in tails]
    for text in [*texts, *texts, Role.USER, None, b"bytes", ["list"]]:
        expected = outcome(getattr(stock, method), text, **arguments)
        assert outcome(getattr(dropin, method), text, **arguments) == expected


def test_ordinary_and_batch_calls_match(stock, dropin):
    texts = ["", "word", END, LONG[:900] + END, LONG + END, LONG + "\ud83d"] * 2
    assert dropin.encode_ordinary_batch(texts) == stock.encode_ordinary_batch(texts)
    for arguments in ARGUMENTS[:4]:
        expected = outcome(stock.encode_batch, texts, **arguments)
        assert outcome(dropin.encode_batch, texts, **arguments) == expected


@given(st.integers(0, 9000), st.integers(0, 9000), st.text(" \n\tab1'<|>.é世", max_size=12))
def test_any_edit_of_a_known_text_matches(stock, dropin, start, length, insert):
    text = LONG[start : start + length] + insert + LONG[start + length :]
    assert dropin.encode(text) == stock.encode(text)


@pytest.mark.reuse
def test_a_growing_or_sliding_text_costs_only_what_is_new(dropin):
    text = corpus.transcript(2, 200_000)
    dropin.encode(text[:150_000])
    dropin.encode(text[1000:151_000])
    assert encoded_by(dropin.encode, text[1000:152_000]) < 4000
    assert encoded_by(dropin.encode, text[20_000:153_000]) < 8000


@pytest.mark.reuse
def test_words_and_messages_are_encoded_once(dropin, cold):
    for text in ("a rare word", corpus.prose(3, 2000)):
        assert [encoded_by(dropin.encode, text) for _ in range(2)] == [len(text), 0]


def test_changing_a_result_does_not_change_the_next(stock, dropin):
    for text in ("word", LONG[:900], LONG, LONG):
        dropin.encode(text).clear()
        assert dropin.encode(text) == stock.encode(text)


def test_it_is_an_encoding_and_leaves_the_original_alone(stock, dropin):
    assert isinstance(dropin, tiktoken.Encoding) and repr(dropin) == repr(stock)
    assert dropin.decode(dropin.encode(LONG)) == LONG
    original = samples.encoding()
    original.encode("")
    attributes = dict(vars(original))
    tokseam.accelerate(original).encode(LONG)
    assert type(original) is tiktoken.Encoding and vars(original) == attributes
    assert [encoded_by(original.encode, "again") for _ in range(2)] == [5, 5]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, tokseam.accelerate, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.reuse
def test_copies_are_dropins(stock, dropin, clone):
    twin = clone(dropin)
    assert type(twin) is type(dropin) and twin.encode(LONG) == stock.encode(LONG)
    twin.encode(LONG)
    assert encoded_by(twin.encode, LONG) == 0


def test_a_pickle_names_a_registered_vocabulary(dropin):
    assert len(pickle.dumps(dropin)) < 500


@pytest.mark.parametrize("special", [{}, {"[A]": 256, "<b>": 257}])
def test_a_subclass_keeps_its_own_encode(special):
    class Shouting(tiktoken.Encoding):
        def encode(self, text, **arguments):
            return super().encode(text.upper(), **arguments)

    ranks = {bytes([byte]): byte for byte in range(256)}
    stock = Shouting("bytes", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens=special)
    dropin = tokseam.accelerate(stock)
    assert isinstance(dropin, Shouting)
    for text in ["a", "[a]", LONG, LONG, LONG + "[a]"]:
        for arguments in ARGUMENTS[:3]:
            expected = outcome(stock.encode, text, **arguments)
            assert outcome(dropin.encode, text, **arguments) == expected


def test_disabling_reuses_nothing(stock, monkeypatch):
    monkeypatch.setenv("TOKSEAM_DISABLE", "1")
    dropin = tokseam.accelerate(stock)
    assert [encoded_by(dropin.encode, "word") for _ in range(2)] == [4, 4]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"engine": "quick"}, "engine"), ({"store": 3}, "store"), ({"store": " "}, "blank")],
)
def test_bad_options_are_named(stock, options, words):
    with pytest.raises(tokseam.InvalidInput, match=words):
        tokseam.accelerate(stock, **options)


def test_other_objects_are_refused():
    with pytest.raises(TypeError, match="not str"):
        tokseam.accelerate("gpt-4o")
