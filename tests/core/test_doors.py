"""Every way in takes the same options and tokenizers, and shares engines, budget and counters."""

import copy
import gc
import os
import pickle
import sys

import pytest
import tiktoken
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel
from langchain_openai import ChatOpenAI
from llama_index.core import MockEmbedding
from tokenizers import AddedToken, Tokenizer

import tokseam
from tests.released import samples
from tests.support import corpus, zoo
from tests.support.programs import python
from tests.support.stock_work import encoded_by
from tokseam import InvalidInput, StatefulTokenizer
from tokseam.extension import resolve
from tokseam_langchain import (
    ChatTokseam,
    LongTextEmbeddings,
    TokseamCallbackHandler,
    TokseamLLM,
    wrap,
)
from tokseam_llama_index import LongTextEmbedding, TokseamTokenizer

FAKE = FakeListChatModel(responses=["a"])
PROMPT = corpus.prose(71, 30_000)
pytestmark = [pytest.mark.full_run, pytest.mark.usefixtures("cold")]


def cl100k():
    return zoo.tiktoken("cl100k_base")


def installed(**options):
    tokseam.install(**options)
    return cl100k().encode


def openai(**options):
    return wrap(ChatOpenAI(model="gpt-4", api_key="none", base_url=samples.NOWHERE), **options)


# Each gives a function from a text to its ids under cl100k_base.
DOORS = {
    "accelerate": lambda **options: tokseam.accelerate(cl100k(), **options).encode,
    "install": installed,
    "wrap": lambda **options: openai(**options).get_token_ids,
    "wrap with a tokenizer": lambda **options: wrap(FAKE, cl100k(), **options).get_token_ids,
    "TokseamTokenizer": lambda **options: TokseamTokenizer(**options),
    "handler": lambda **options: TokseamCallbackHandler(cl100k(), **options).tokenizer.encode,
}
each_door = pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)


@pytest.fixture(autouse=True)
def _no_limit_lingers():
    yield
    tokseam.uninstall()
    gc.collect(), gc.collect()  # A wrapped model's class takes two passes.


@each_door
@pytest.mark.reuse
def test_a_preload_outlasts_a_limit_that_holds(door):
    encode = door(preload=[PROMPT, "Be brief."], memory_limit=400_000)
    for seed in range(30):
        text = corpus.code(seed, 20_000)
        encode(text), encode(text[:3000]), encode(text + "!")
        assert tokseam.stats().bytes_held <= 400_000
    assert encoded_by(encode, "Be brief.") == 0
    assert encoded_by(encode, f"system: {PROMPT}\nuser: Hi") < 6000


@each_door
@pytest.mark.parametrize("text", ["a word", PROMPT[:2000], PROMPT], ids=["word", "message", "long"])
def test_verify_samples_what_is_reused(door, text):
    expected, encode = cl100k().encode(text), door(verify=1)
    encode(text), encode(text)
    assert encoded_by(encode, text) == len(text) and encode(text) == expected


@each_door
@pytest.mark.reuse
def test_the_totals_are_what_the_library_saw(door, tmp_path):
    encode = door(store=tmp_path)
    encode("")
    texts = [*["a word", PROMPT[:2000], PROMPT] * 2, PROMPT + " More."]
    before = tokseam.stats()
    encoded = encoded_by(lambda: list(map(encode, texts)))
    after = tokseam.stats()
    assert after.calls - before.calls == len(texts) and after.seconds > before.seconds
    assert after.chars_encoded - before.chars_encoded == encoded < 33_000
    assert after.chars_reused - before.chars_reused == sum(map(len, texts)) - encoded
    assert after.bytes_held > len(PROMPT)


@each_door
@pytest.mark.parametrize(
    "option",
    [
        {"store": 3},
        {"store": "ftp://x"},
        {"engine": "turbo"},
        {"verify": 2},
        {"memory_limit": -1},
        {"preload": [1]},
    ],
    ids=lambda option: next(iter(option)),
)
def test_a_bad_option_is_named_at_once(door, option):
    with pytest.raises(InvalidInput, match=next(iter(option))):
        door(**option)


@pytest.mark.reuse
def test_what_one_door_has_seen_is_warm_behind_the_others():
    encoders = [door() for door in DOORS.values()]
    for text in ("a word", PROMPT):
        encoders[0](text), encoders[0](text)
        [encode("") for encode in encoders]
        assert [encoded_by(encode, text) for encode in encoders] == [0] * len(DOORS)
    assert encoded_by(StatefulTokenizer(cl100k()).encode, PROMPT) == len(PROMPT)


def test_store_hits_and_errors_are_counted(tmp_path):
    with StatefulTokenizer(cl100k(), store=tmp_path) as first:
        first.encode(PROMPT)
    before, handler = tokseam.stats(), TokseamCallbackHandler(cl100k(), store=tmp_path)
    handler.tokenizer.encode(PROMPT)
    assert tokseam.stats().store_hits - before.store_hits > 10
    os.unlink(tmp_path / "sessions/cache.db")
    with pytest.raises(tokseam.StoreError):
        handler.tokenizer.session("a")
    assert tokseam.stats().store_errors == before.store_errors + 1


def test_the_smallest_living_limit_is_the_budget():
    def held_after_filling():
        for seed in range(40):
            roomy.encode(corpus.code(seed, 4000))
        return tokseam.stats().bytes_held

    roomy = tokseam.accelerate(cl100k(), memory_limit=10**9)
    tight = tokseam.accelerate(samples.encoding(), memory_limit=100_000)
    assert held_after_filling() <= 100_000
    del tight
    gc.collect()
    assert held_after_filling() > 300_000


def test_totals_outlive_the_tokenizers_that_did_the_work():
    before = tokseam.stats().calls
    for _ in range(200):
        tokseam.accelerate(samples.encoding()).encode("a")
    assert tokseam.stats().calls == before + 200


SERVED = {"model": "m", "base_url": samples.NOWHERE}
TAKERS = {
    "wrap": lambda t: wrap(FAKE, t).get_token_ids,
    "handler": lambda t: TokseamCallbackHandler(t).tokenizer.encode,
    "TokseamTokenizer": TokseamTokenizer,
    "ChatTokseam": lambda t: ChatTokseam(tokenizer=t, **SERVED).get_token_ids,
    "TokseamLLM": lambda t: TokseamLLM(tokenizer=t, **SERVED).get_token_ids,
    "LongTextEmbeddings": lambda t: (
        LongTextEmbeddings(
            DeterministicFakeEmbedding(size=2), tokenizer=t
        )._embedder.tokenizer.encode
    ),
    "LongTextEmbedding": lambda t: (
        LongTextEmbedding(MockEmbedding(2), tokenizer=t).tokenizer.encode
    ),
}


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_every_tokenizer_argument_accepts_the_same_things(take, tmp_path):
    samples.pretrained().save_pretrained(tmp_path)
    file, ids = tmp_path / "tokenizer.json", samples.backend().encode("the end").ids
    for given in (
        tmp_path,
        str(tmp_path),
        file,
        str(file),
        samples.backend(),
        samples.pretrained(),
        StatefulTokenizer(samples.backend()),
    ):
        assert take(given)("the end") == ids
    for given in ("cl100k_base", "gpt-4", cl100k()):
        assert take(given)("the end") == cl100k().encode("the end")


def test_the_llama_index_tokenizer_warns_of_options_that_a_stateful_one_cannot_take(tmp_path):
    tok = StatefulTokenizer(samples.encoding())
    for name, value in {"store": tmp_path / "other", "engine": "fast", "verify": 1}.items():
        with pytest.warns(RuntimeWarning, match=f"its own {name}"):
            tokenizer = TokseamTokenizer(tok, **{name: value})
        assert tokenizer(samples.TEXT) == samples.encoding().encode(samples.TEXT)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("door", [lambda t, **o: wrap(FAKE, t, **o), TokseamCallbackHandler])
def test_options_that_a_stateful_tokenizer_cannot_take_are_refused(door, tmp_path):
    tok = StatefulTokenizer(samples.encoding(), store=tmp_path / "own", verify=0.5)
    door(tok, store=tmp_path / "own", verify=0.5)
    for name, value in {
        "store": tmp_path,
        "verify": 1,
        "memory_limit": 9,
        "engine": "fast",
    }.items():
        with pytest.raises(InvalidInput, match=f"its own {name}"):
            door(tok, **{name: value})


@pytest.mark.parametrize(
    "change",
    [
        lambda t: setattr(t, "sanitize_control_tokens", True),
        lambda t: setattr(t, "chat_template", "{{ messages[0].content }}"),
        lambda t: setattr(t, "split_special_tokens", True),
        lambda t: t.add_tokens(["user"]),
        lambda t: copy.copy(t).add_tokens([AddedToken("<|im_end|>", lstrip=True, special=True)]),
        lambda t: setattr(t, "apply_chat_template", lambda *args, **options: [1]),
    ],
)
def test_a_tokenizer_is_shared_as_it_stands_now(change):
    stock, chat = samples.pretrained(), [{"role": "user", "content": "a <|im_end|>"}]
    first = resolve(stock)
    assert resolve(stock) is first is resolve(copy.deepcopy(stock))
    change(stock)
    right = stock.apply_chat_template(chat, return_dict=False)
    assert resolve(stock).encode_chat(chat) == right != first.encode_chat(chat)


def test_a_vocabulary_changed_in_place_never_reaches_the_ids_of_a_copy():
    original, twin, text = samples.backend(), samples.backend(), samples.TEXT + "changed"
    borrower = TokseamTokenizer(original)
    original.model.dropout = 1.0
    assert borrower(text) == original.encode(text).ids != twin.encode(text).ids
    assert TokseamTokenizer(twin)(text) == twin.encode(text).ids


@pytest.mark.parametrize("door", [StatefulTokenizer, TokseamTokenizer, TokseamCallbackHandler])
def test_a_relative_store_stays_where_it_was_when_unpickled_elsewhere(door, tmp_path, monkeypatch):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")
    data = pickle.dumps(door(samples.encoding(), store="state"))
    monkeypatch.chdir(tmp_path / "there")
    pickle.loads(data)
    assert (os.listdir(tmp_path / "here"), os.listdir()) == (["state"], [])


@pytest.mark.reuse
@pytest.mark.parametrize("way", ["copied", "copied before install", "reloaded", "drop-ins"])
def test_a_pool_of_copies_is_warm_from_the_third_call_on(way):
    stock, text = zoo.transformers("smollm2"), corpus.transcript(72, 60_000)
    if way == "copied":
        tokseam.install()
    source = tokseam.accelerate(stock) if way == "drop-ins" else stock
    pool = [
        zoo.transformers("smollm2") if way == "reloaded" else copy.deepcopy(source)
        for _ in range(5)
    ]
    if way != "drop-ins":
        tokseam.install()
    for turn in range(8):
        text += corpus.transcript(turn, 500)
        assert encoded_by(pool[turn % 5].encode, text) < 1000 or turn < 2
    ids = pool[0].encode(text)
    tokseam.uninstall()
    assert ids == stock.encode(text)


def test_a_copy_made_under_install_is_fingerprinted_from_the_json_it_was_read_from(monkeypatch):
    stock = samples.pretrained()
    stock("a", truncation=True, max_length=9)
    expected = StatefulTokenizer(stock).fingerprint
    tokseam.install()
    twin, to_str = copy.deepcopy(stock), Tokenizer.to_str
    sizes = []
    monkeypatch.setattr(
        Tokenizer, "to_str", lambda s: sizes.append(s.get_vocab_size()) or to_str(s)
    )
    assert resolve(twin).fingerprint == expected and set(sizes) == {0}


@pytest.mark.reuse
def test_an_encoding_built_for_each_request_is_warm_and_is_not_kept_alive():
    tokseam.install()
    state, work = samples.encoding().__getstate__(), []
    for _ in range(3):
        encoding = tiktoken.Encoding(**state)
        work.append(encoded_by(encoding.encode, "Which request is this?"))
        core = encoding._core_bpe
        del encoding
        holders = sys.getrefcount(core)
        assert holders == 2  # Our variable, and the argument.
    assert work[1:] == [0, 0]


def test_the_limit_bounds_the_process():
    code = """if True:
        import sys, tokseam
        from tests.support import corpus, zoo

        def resident():
            with open("/proc/self/statm") as pages:
                return int(pages.read().split()[1]) * 4096 / 2**20

        encodings = zoo.tiktoken("cl100k_base"), zoo.tiktoken("o200k_base")
        text = "\\U0001f600" + corpus.chinese(0, 20_000)
        before = resident()
        tokseam.install(memory_limit=8 * 2**20)
        for number in range(2000):
            for encoding in encodings:
                [encoding.encode(f"{number} word {word}") for word in range(30)]
                encoding.encode(f"{number}{text[:1500]}")
                for _ in range(2 * (number % 10 == 0)):
                    encoding.encode(f"{number}{text}")
        print(resident() - before, tokseam.stats().bytes_held / 2**20)
    """
    grown, held = map(float, python(code).split())
    assert 4 < held <= 8 and grown < 8 + 32
