"""What is taken from the user's tokenizer, and what happens when it is an odd one."""

import copy
import functools
import inspect
import json
import pickle

import pytest
import tiktoken
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import ByT5Tokenizer, PreTrainedTokenizerFast
from transformers.tokenization_utils_base import TruncationStrategy

import tokseam
from tests.released import samples
from tests.support import corpus, zoo
from tests.support.hostile import stock
from tests.support.stock_work import encoded_by
from tests.support.versions import needs
from tokseam import InvalidInput, StatefulTokenizer, accelerate
from tokseam_llama_index import TokseamTokenizer

TEXT = corpus.transcript(1, 3000)


@pytest.mark.full_run
def test_later_changes_are_not_seen_and_the_reference_is_not_touched():
    reference = zoo.load("minilm")
    described, expected = reference.to_str(), reference.encode("a newword").ids
    tok = StatefulTokenizer(reference)
    tok.count(TEXT, split_special_tokens=True)
    assert (reference.to_str(), reference.encode_special_tokens) == (described, False)
    reference.add_tokens(["newword"])
    assert tok.encode("a newword") == expected != reference.encode("a newword").ids


@pytest.mark.full_run
def test_tokens_added_and_settings_made_before_are_seen():
    reference = zoo.transformers("bert")
    reference.add_tokens(["of the"])
    reference.split_special_tokens = True
    text = TEXT + " end of the [SEP] day"
    assert StatefulTokenizer(reference).encode(text) == reference.encode(text)
    backend = zoo.load("bert")
    backend.encode_special_tokens = True
    assert StatefulTokenizer(backend).encode(text) == backend.encode(text).ids


@pytest.mark.full_run
def test_a_transformers_tokenizer_does_not_keep_its_last_calls_truncation():
    reference = zoo.transformers("minilm")
    reference("a", truncation=True, max_length=8, padding="max_length")
    assert StatefulTokenizer(reference).encode(TEXT) == reference.encode(TEXT)


@pytest.mark.full_run
@pytest.mark.parametrize(
    ("truncation", "padding"),
    [
        ({"max_length": 128}, {"length": 128}),
        ({"max_length": 40, "direction": "left", "stride": 3}, None),
        ({"max_length": 2}, None),
        ({"max_length": 50, "strategy": "only_first"}, {"length": 20}),
        (None, {"direction": "left", "pad_to_multiple_of": 8, "pad_id": 7}),
    ],
)
def test_stored_truncation_and_padding_apply_to_encode_alone(truncation, padding):
    reference, texts = zoo.load("bert"), ["", "one two", TEXT]
    full = reference.encode(TEXT).ids
    if truncation:
        reference.enable_truncation(**truncation)
    if padding:
        reference.enable_padding(**padding)
    tok = StatefulTokenizer(reference)
    for special in (True, False):
        batch = reference.encode_batch(texts, add_special_tokens=special)
        assert tok.encode_batch(texts, add_special_tokens=special) == [e.ids for e in batch]
        for text in texts:
            expected = stock(reference, text, special=special)
            assert tok.encode(text, add_special_tokens=special) == expected
    assert tok.count(TEXT) == len(full)
    assert tok.session().append(TEXT).ids == full[1:-1]


@pytest.mark.full_run
@pytest.mark.parametrize(
    ("part", "value", "blamed"),
    [
        ("normalizer", normalizers.Replace(Regex(r"\w+ the"), "x"), "Replace normalizer"),
        ("pre_tokenizer", pre_tokenizers.Split(Regex(r"\s+|\w[\s\S]{5}"), "isolated"), "WordPiece"),
        ("pre_tokenizer", pre_tokenizers.Split(Regex(r"\s+|(\w)\1"), "isolated"), "Split"),
        ("pre_tokenizer", pre_tokenizers.FixedLength(7), "FixedLength pre-tokenizer"),
        ("pre_tokenizer", None, "WordPiece model"),
    ],
)
def test_an_unknown_pipeline_gets_whole_text_reuse_and_says_why(part, value, blamed):
    reference = zoo.load("bert")
    setattr(reference, part, value)
    tok = StatefulTokenizer(reference)
    assert tok.route.startswith("whole-text reuse") and blamed in tok.route
    assert encoded_by(tok.encode, TEXT) == len(TEXT)
    assert encoded_by(tok.encode, TEXT) == 0
    session = tok.session()
    for text in (TEXT, TEXT + " the end", TEXT[900:]):
        session.update(text)
        assert tok.encode(text) == reference.encode(text).ids
        assert tok.restore(session.snapshot()).ids == stock(reference, text)
    assert list(tok.encode_stream([TEXT[:99], TEXT[99:]])) == [stock(reference, TEXT)]
    assert tok.stats().fallbacks


def test_a_rule_that_fails_the_probe_is_not_used(monkeypatch):
    monkeypatch.setattr("tokseam._cuts.splitters.treats_start_specially", lambda spec: False)
    assert "probe" in StatefulTokenizer(zoo.load("x_prefix")).route


@pytest.mark.full_run
def test_a_template_that_repeats_the_text_is_left_to_the_reference():
    reference = zoo.load("bert")
    reference.post_processor = processors.TemplateProcessing(
        single="$A [SEP] $A", special_tokens=[("[SEP]", 102)]
    )
    assert StatefulTokenizer(reference).encode(TEXT) == reference.encode(TEXT).ids


@pytest.mark.full_run
def test_a_class_with_encoding_code_of_its_own_is_called_as_it_is():
    class Shouting(PreTrainedTokenizerFast):
        def _encode_plus(self, text, **options):
            return super()._encode_plus(text.upper(), **options)

    for reference in (Shouting(tokenizer_object=zoo.load("mistral_v1")), ByT5Tokenizer()):
        tok = StatefulTokenizer(reference)
        assert type(reference).__name__ in tok.route
        assert tok.encode(TEXT) == reference.encode(TEXT)
        assert encoded_by(tok.encode, TEXT) == 0
        assert tok.session().append(TEXT).ids == stock(reference, TEXT)


@pytest.mark.full_run
def test_a_step_written_in_python_is_called_every_time():
    class Reverse:
        def normalize(self, normalized):
            normalized.replace("e", "a")

    reference = zoo.load("bert")
    reference.normalizer = normalizers.Normalizer.custom(Reverse())
    tok = StatefulTokenizer(reference)
    assert "Python" in tok.route
    assert tok.encode(TEXT) == reference.encode(TEXT).ids
    with pytest.raises(InvalidInput, match="split_special_tokens"):
        tok.encode(TEXT, split_special_tokens=True)


@pytest.mark.full_run
def test_a_normalizer_changed_in_place_after_tokens_were_added():
    reference, text = zoo.load("minilm"), "a FooBar foobar"
    reference.add_tokens(["FooBar"])
    assert StatefulTokenizer(reference).incremental
    reference.normalizer.lowercase = False
    assert StatefulTokenizer(reference).encode(text) == reference.encode(text).ids


@pytest.mark.full_run
@needs("transformers", "5")  # Version 4 reads the scores from JSON in the first place.
def test_unigram_scores_keep_their_last_bit_in_every_copy():
    reference, text = zoo.transformers("t5"), "use Java---- " * 1000
    expected = reference.encode(text)
    assert copy.deepcopy(reference).encode(text) != expected  # The library's own copy loses it.
    tok, dropin = StatefulTokenizer(reference), accelerate(reference)
    assert tok.incremental
    for twin in (tok, pickle.loads(pickle.dumps(tok)), dropin, copy.deepcopy(dropin)):
        assert twin.encode(text) == expected
        assert twin.encode(text[:12]) == reference.encode(text[:12])
    assert dropin(text).encodings[0].ids == expected


@pytest.mark.full_run
def test_sampled_ids_are_never_reused():
    spec = json.loads(zoo.path("mistral_v1").read_bytes())
    spec["model"]["dropout"] = 0.5
    tok = StatefulTokenizer(Tokenizer.from_str(json.dumps(spec)))
    assert "random" in tok.route
    assert tok.encode(TEXT) != tok.encode(TEXT)


def test_unknown_characters_that_vanish_or_fuse_allow_no_cut(tiny):
    vocabulary = {"q": 0, " ": 1, "qq": 2, "q,": 3, ",": 4, "?": 5}
    for options in ({}, {"unk_token": "?", "fuse_unk": True}):
        reference = Tokenizer(models.BPE(vocabulary, [("q", "q"), ("q", ",")], **options))
        tok, text = StatefulTokenizer(reference), "q q, qx, qx1q x;x q"
        assert tok.incremental
        assert [id for ids in tok.encode_stream(text) for id in ids] == stock(reference, text)


class Shouting(tiktoken.Encoding):
    def encode(self, text, **options):
        return super().encode(text.upper(), **options)


def shouting_encodings():
    plain, patched = samples.encoding(), samples.encoding()
    patched.encode = lambda text, **options: plain.encode(text.upper(), **options)
    return Shouting(**plain.__getstate__()), patched


@pytest.mark.parametrize("encoding", shouting_encodings(), ids=["subclass", "attribute"])
def test_an_encoding_with_its_own_encode_is_called_as_it_is(encoding):
    tok, expected = StatefulTokenizer(encoding), encoding.encode(samples.TEXT)
    assert "has its own encode()" in tok.route and not tok.incremental
    assert tok.encode(samples.TEXT) == tok.session().append(samples.TEXT).ids == expected
    assert TokseamTokenizer(encoding)(samples.TEXT) == expected
    assert accelerate(encoding).encode(samples.TEXT) == expected


def truncating(method):
    """A class that cuts every text to five ids, by overriding one method."""
    cut = {"truncation_strategy": TruncationStrategy.LONGEST_FIRST, "max_length": 5}
    stock_method = getattr(PreTrainedTokenizerFast, method)

    @functools.wraps(stock_method)  # Which must not pass it off as the library's.
    def override(self, *args, **options):
        if method == "set_truncation_and_padding":
            names = inspect.signature(stock_method).bind(self, *args, **options).arguments
            return stock_method(**names | cut)
        return stock_method(self, *args, **options | {"truncation": True, "max_length": 5})

    return type("Truncating", (PreTrainedTokenizerFast,), {method: override})


@pytest.mark.parametrize(
    "method", ["set_truncation_and_padding", "_get_padding_truncation_strategies", "encode"]
)
def test_a_class_that_overrides_truncation_is_honoured(method):
    reference = samples.pretrained(truncating(method))
    tok, expected = StatefulTokenizer(reference), reference.encode(samples.TEXT)
    assert len(expected) == 5 and method in tok.route
    assert tok.encode(samples.TEXT) == accelerate(reference).encode(samples.TEXT) == expected


def test_a_backend_that_was_given_an_encode_is_called_as_it_is():
    reference, plain = samples.backend(), samples.backend()
    reference.encode = lambda text, **options: plain.encode(text.upper(), **options)
    assert StatefulTokenizer(reference).encode("the") == plain.encode("THE").ids


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize("make", [samples.encoding, samples.backend, samples.pretrained])
def test_verify_asks_the_method_that_the_user_calls(make, installed, monkeypatch):
    reference = make()
    tok, encode = StatefulTokenizer(reference, verify=1), type(reference).encode
    if installed:
        tokseam.install()
    assert tok.encode(samples.TEXT) == stock(reference, samples.TEXT)
    with monkeypatch.context() as patch:
        patch.setattr(type(reference), "encode", lambda s, text, **k: encode(s, text.upper(), **k))
        assert tok.encode("the") == stock(reference, "the") != [257]
    assert tok.stats().mismatches == 1


def test_verify_is_not_answered_by_an_installed_engine():
    tok, text = StatefulTokenizer(samples.pretrained(), verify=1), samples.TEXT * 10
    tokseam.install(preload=text)
    tok.encode(text)
    assert encoded_by(tok.encode, text) == len(text)


@pytest.mark.parametrize("door", [StatefulTokenizer, TokseamTokenizer])
def test_encode_special_tokens_survives_a_pickle(door):
    reference, text = samples.backend(), "a <|im_end|>"
    reference.encode_special_tokens = True
    assert pickle.loads(pickle.dumps(door(reference))).encode(text) == reference.encode(text).ids


@pytest.mark.reuse
@pytest.mark.parametrize("text", ["Short.", samples.TEXT], ids=["short", "long"])
def test_a_preload_serves_a_class_with_its_own_code(text):
    tok = StatefulTokenizer(ByT5Tokenizer(), memory_limit=0, preload=text)
    calls = []
    tok.reference.encode = lambda *args, **options: calls.append(args) or []
    assert tok.encode(text) == ByT5Tokenizer().encode(text) and not calls


@pytest.mark.parametrize("part", ["_special_tokens", "_mergeable_ranks", "fewer ranks"])
def test_an_encoding_whose_dicts_were_changed_to_build_another_is_not_taken_for_it(part):
    first, text = samples.encoding(), "the <|new|> she"
    first.encode("")
    if part == "fewer ranks":
        del first._mergeable_ranks[b"the"]
    else:
        getattr(first, part)["<|new|>" if part == "_special_tokens" else b"she"] = 259
    second = tiktoken.Encoding(**first.__getstate__())
    expected = [stock(each, text) for each in (first, second)]
    assert expected[0] != expected[1]
    assert [TokseamTokenizer(each)(text) for each in (first, second)] == expected


def test_tokens_that_share_an_id_are_not_lost_in_a_copy():
    reference = Tokenizer(models.WordLevel({"a": 0, "b": 0, "?": 1}, unk_token="?"))
    reference.pre_tokenizer = pre_tokenizers.Whitespace()
    for door in (StatefulTokenizer, TokseamTokenizer):
        assert door(reference).encode("a b c") == [0, 0, 1]
