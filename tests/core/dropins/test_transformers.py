import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, models, normalizers
from transformers import AutoTokenizer, ByT5Tokenizer

import tokseam
from tests.released import samples
from tests.support import corpus, quick, zoo
from tests.support.outcomes import outcome
from tests.support.stock_work import encoded_by
from tests.support.versions import needs

LONG = corpus.transcript(1, 12_000)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "add_special_tokens": st.booleans(),
        "split_special_tokens": st.booleans(),
        "padding": st.sampled_from([True, False, "max_length"]),
        "padding_side": st.sampled_from(["left", "right"]),
        "pad_to_multiple_of": st.sampled_from([1, 8]),
        "truncation": st.sampled_from([True, False, "only_first"]),
        "max_length": st.sampled_from([0, 1, 2, 3, 64, 200, 1500]),
        "return_tensors": st.sampled_from(["np", "pt"]),
        "return_token_type_ids": st.booleans(),
        "return_attention_mask": st.booleans(),
        "return_special_tokens_mask": st.booleans(),
        "return_length": st.booleans(),
    },
)


PAIRS = {}


def pair(name):
    if name not in PAIRS:
        stock = zoo.transformers(name)
        PAIRS[name] = stock, tokseam.accelerate(stock)
    return PAIRS[name]


@pytest.fixture(autouse=True)
def _sides():
    yield
    for tokenizers in PAIRS.values():
        for tokenizer in tokenizers:
            tokenizer.truncation_side = "right"


@pytest.mark.full_run
@pytest.mark.filterwarnings("ignore:`max_length` is ignored")
@pytest.mark.parametrize("name", ["smollm2", "bert", "roberta"])
@settings(max_examples=40)
@given(options=OPTIONS, shape=st.integers(0, 4), side=st.sampled_from(["left", "right"]))
def test_calls_match_in_values_types_and_errors(name, options, shape, side):
    stock, dropin = pair(name)
    stock.truncation_side = dropin.truncation_side = side
    text = LONG[:700] + stock.pad_token
    texts = [text, LONG[:5000], [text], [LONG[:5000], "", text], (text, text)][shape]
    assert outcome(dropin, texts, **options) == outcome(stock, texts, **options)
    assert outcome(dropin.encode, text, **options) == outcome(stock.encode, text, **options)
    assert dropin.backend_tokenizer.truncation == stock.backend_tokenizer.truncation


@pytest.mark.full_run
@pytest.mark.parametrize(
    ("args", "options"),
    [
        ((LONG, "a pair"), {}),
        ((LONG,), {"return_offsets_mapping": True}),
        ((LONG,), {"max_length": 99, "stride": 9, "return_overflowing_tokens": True}),
        ((LONG,), {"max_length": 99, "stride": 9}),
        ((LONG,), {"max_length": 99, "stride": 500}),
        ((LONG,), {"max_length": 99, "truncation": "only_second"}),
        ((LONG,), {"max_length": -1}),
        ((LONG,), {"return_tensors": "nonsense"}),
        ((LONG,), {"padding": True, "padding_side": "up"}),
        ((LONG,), {"add_special_tokens": None}),
        ((LONG,), {"text_target": LONG[:800]}),
        ((LONG.split(),), {"is_split_into_words": True}),
        ((LONG + "\ud800",), {}),
        (([LONG, 3],), {}),
        (([[LONG, "a pair"]],), {}),
        (([],), {}),
        ((3,), {}),
        ((" " * 500,), {"add_special_tokens": False, "return_tensors": "pt"}),
    ],
)
def test_unusual_arguments_get_the_references_answer(args, options):
    stock, dropin = pair("bert")
    assert outcome(dropin, *args, **options) == outcome(stock, *args, **options)


@pytest.mark.parametrize(
    "name", quick.sample(["smollm2", "bert", "roberta", "t5"], quick=["smollm2"])
)
def test_tokenize_spells_tokens_as_stock_does(name):
    stock, dropin = pair(name)[0], copy.deepcopy(pair(name)[1])
    for text in (LONG, corpus.prose(1, 12_000), LONG + " 世界 \U0001f9a9  <mask> [MASK] </s>"):
        assert dropin.tokenize(text) == stock.tokenize(text)
    options = {"add_special_tokens": True}
    assert dropin.tokenize(LONG, **options) == stock.tokenize(LONG, **options)


@pytest.mark.full_run
@pytest.mark.reuse
def test_a_growing_chat_costs_only_what_is_new(cold):
    stock, dropin = pair("smollm2")
    chat = [{"role": "user", "content": corpus.prose(n, 1000)} for n in range(40)]
    options = {"return_tensors": "pt", "add_generation_prompt": True}
    dropin.apply_chat_template(chat[:-1], **options)
    assert encoded_by(dropin.apply_chat_template, chat, **options) < 3000
    for more in ({}, {"sanitize_control_tokens": True}, {"return_dict": False}):
        expected = outcome(stock.apply_chat_template, chat, **options, **more)
        assert outcome(dropin.apply_chat_template, chat, **options, **more) == expected


@pytest.mark.full_run
def test_offsets_and_words_are_there_for_those_who_look():
    stock = pair("bert")[0]
    dropin = copy.deepcopy(pair("bert")[1])
    options = {"max_length": 50, "truncation": True, "padding": "max_length"}
    dropin(LONG)
    ours, expected = dropin([LONG, "few"], **options), stock([LONG, "few"], **options)
    dropin.add_tokens(["user:"])
    assert ours.is_fast and ours.n_sequences == 1 and isinstance(ours.encodings, list)
    for batch in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert batch.word_ids(1) == expected.word_ids(1) and batch.tokens() == expected.tokens()
        assert batch[0].offsets == expected[0].offsets and type(batch[:1]) is list


@pytest.mark.full_run
def test_an_app_that_always_looks_at_words_does_not_encode_twice(cold):
    dropin = copy.deepcopy(pair("bert")[1])
    texts = [corpus.prose(100 + n, 1600) for n in range(100)]
    assert encoded_by(lambda: [dropin(text).word_ids() for text in texts]) <= 1600 * 108


def lowercase(tokenizer):
    tokenizer.backend_tokenizer.normalizer = normalizers.Lowercase()


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.add_tokens(["assistant: read"]),
        lambda t: t.add_special_tokens({"sep_token": "self"}),
        lambda t: t.add_tokens([AddedToken("<|im_end|>", lstrip=True, special=True)]),
        lambda t: t.backend_tokenizer.add_tokens(["ing"]),
        pytest.param(lambda t: setattr(t, "add_bos_token", True), marks=needs("transformers", "5")),
        lambda t: setattr(t, "split_special_tokens", True),
        lowercase,
        lambda t: copy.copy(t).add_tokens([AddedToken("<|im_end|>", lstrip=True, special=True)]),
        lambda t: t.backend_tokenizer.add_special_tokens([AddedToken("<|im_end|>", lstrip=True)]),
        lambda t: setattr(t.backend_tokenizer.model, "dropout", 1.0),
    ],
)
@pytest.mark.reuse
def test_it_follows_its_own_changes(change):
    stock, dropin = map(copy.deepcopy, pair("smollm2"))
    text = LONG + "  <|im_end|>"
    before = dropin.encode(text)
    assert encoded_by(dropin.encode, text) == 0
    change(stock), change(dropin)
    assert dropin.encode(text) == stock.encode(text) != before
    assert pair("smollm2")[1].encode(text) == before


@pytest.mark.reuse
def test_reuse_returns_after_a_change():
    stock, dropin = map(copy.deepcopy, pair("smollm2"))
    stock.add_tokens(["self."]), dropin.add_tokens(["self."])
    for _ in range(11):
        assert dropin.encode(LONG) == stock.encode(LONG)
    assert encoded_by(dropin.encode, LONG) == 0


@pytest.mark.full_run
def test_threads_with_mixed_arguments_get_their_own_answers():
    stock, dropin = pair("bert")
    calls = [
        (text, options)
        for text in ("short [SEP] text", LONG[:3000] + "[SEP]")
        for options in (
            {},
            {"truncation": True, "max_length": 5},
            {"padding": "max_length", "max_length": 999},
            {"split_special_tokens": True, "return_offsets_mapping": True},
        )
    ]
    expected = [dict(stock(text, **options)) for text, options in calls]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call: dict(dropin(call[0], **call[1])), calls * 60))
    assert results == expected * 60


def test_it_pickles_and_saves_as_its_own_class(tmp_path):
    stock, dropin = pair("smollm2")
    assert isinstance(dropin, type(stock)) and repr(dropin) == repr(stock)
    for twin in (pickle.loads(pickle.dumps(dropin)), copy.copy(dropin)):
        assert type(twin) is type(dropin) and twin.encode(LONG) == stock.encode(LONG)
    dropin.save_pretrained(tmp_path)
    assert type(AutoTokenizer.from_pretrained(tmp_path)) is type(stock)
    assert type(type(dropin).from_pretrained(tmp_path)) is type(stock)


def test_the_engine_takes_a_dropin_as_its_reference():
    stock, dropin = pair("smollm2")
    tokenizer = tokseam.StatefulTokenizer(dropin)
    assert tokenizer.incremental and tokenizer.encode(LONG) == stock.encode(LONG)


@pytest.mark.full_run
def test_tensors_follow_the_default_device_and_can_be_resized():
    import torch

    stock, dropin = pair("smollm2")
    ids = dropin(LONG, return_tensors="pt").input_ids
    assert ids.resize_(1, ids.shape[1] + 9).shape[1] == len(stock.encode(LONG)) + 9
    with torch.device("meta"):
        batch = dropin(LONG, return_tensors="pt", return_length=True)
    assert {tensor.device.type for tensor in batch.values()} == {"meta"}


def test_verify_asks_the_live_tokenizer_and_so_sees_what_no_signature_shows(caplog):
    stock = samples.pretrained()
    stock.add_tokens(["only this test"])  # A mismatch ends reuse for the whole fingerprint.
    dropin, text = tokseam.accelerate(stock, verify=1), samples.TEXT * 3
    assert dropin.encode(text) == stock.encode(text) and dropin.tokenize(text) == stock.tokenize(
        text
    )
    vocabulary, before = stock.backend_tokenizer.get_vocab(False), tokseam.stats().mismatches
    for tokenizer in (stock, dropin):
        tokenizer.backend_tokenizer.model = models.BPE(vocabulary, [])
    assert dropin.encode(text) == stock.encode(text)
    assert tokseam.stats().mismatches == before + 1 and "shelf" not in caplog.text


def test_a_tokenizer_written_in_python_is_copied_with_a_warning():
    stock = ByT5Tokenizer()
    with pytest.warns(RuntimeWarning, match="only copied"):
        dropin = tokseam.accelerate(stock)
    assert dropin is not stock and dropin.encode("text") == stock.encode("text")
