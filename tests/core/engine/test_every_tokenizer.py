"""The promise, on every tokenizer of the zoo and both engines, with a cut every few characters."""

from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.support import corpus, hostile, quick, zoo
from tests.support.hostile import stock
from tokseam import StatefulTokenizer

FAST = (
    *("smollm2", "gpt2", "roberta", "deepseek", "o200k"),
    *("llama3", "llama4", "qwen", "tekken", "x_flags"),
    *zoo.TIKTOKEN,
)
MEMBERS = [
    *((name, "reference") for name in (*zoo.NAMES, *zoo.TIKTOKEN)),
    *((name, "fast") for name in FAST),
    *((name, "transformers") for name in ("smollm2", "roberta", "xlmr", "t5", "minilm")),
]
QUICK = [
    ("x_flags", "reference"),
    ("x_flags", "fast"),
    ("cl100k_base", "reference"),
    ("smollm2", "transformers"),
]


@pytest.fixture(
    scope="module",
    params=quick.sample(MEMBERS, quick=QUICK),
    ids="-".join,
)
def member(request):
    name, way = request.param
    if name in zoo.TIKTOKEN:
        reference = zoo.tiktoken(name)
    elif way == "transformers":
        reference = zoo.transformers(name)
    else:
        reference = zoo.load(name)
        reference.no_truncation()
        reference.no_padding()
    engine = "fast" if way == "fast" else "reference"
    atoms = hostile.atoms_for(getattr(reference, "backend_tokenizer", reference))
    with hostile.tiny_segments():
        tok = StatefulTokenizer(reference, engine=engine)
        yield SimpleNamespace(name=name, reference=reference, tok=tok, engine=engine, atoms=atoms)


def test_is_incremental_on_the_engine_asked_for(member):
    assert member.tok.incremental, member.tok.route
    assert member.tok.engine == member.engine


def test_seams_inside_long_text(member):
    tok, reference = member.tok, member.reference
    for number, seam in enumerate(corpus.SEAMS):
        text = corpus.prose(number, 120)
        session = tok.session()
        session.append(text)
        for part in [*seam["parts"], corpus.code(number, 40)]:
            text += part
            try:
                expected = stock(reference, text)
            except TypeError:  # tokenizers refuses surrogates, and so do we.
                with pytest.raises((TypeError, ValueError)):
                    tok.encode(text)
                break
            session.append(part)
            assert tok.encode(text, add_special_tokens=False) == expected, seam["name"]
            assert session.ids == expected, seam["name"]


@pytest.mark.parametrize("split", [False, True])
def test_a_stream_cut_at_every_safe_cut(member, split):
    random = Random(member.name)
    for _ in range(150):
        text = hostile.text(random, member.atoms, 24)
        parts = member.tok.encode_stream(text, split_special_tokens=split)
        assert [id for ids in parts for id in ids] == stock(member.reference, text, split=split)


def test_special_tokens_are_added_once(member):
    texts = ["", "a", corpus.transcript(1, 700), corpus.chinese(1, 200), corpus.base64(1, 300)]
    expected = [stock(member.reference, text, special=True) for text in texts]
    assert member.tok.encode_batch(texts) == expected
    assert [member.tok.count(text) for text in texts] == list(map(len, expected))


def test_any_sequence_of_edits(member):
    tok = member.tok
    texts = st.lists(st.sampled_from(member.atoms), min_size=1, max_size=20).map("".join)
    places = st.floats(0, 1)

    class Edits(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.text, self.session, self.patched = "", tok.session(), []

        def apply(self, text, patch):
            self.text, self.patched = text, self.patched[: patch.keep] + list(patch.ids)

        @rule(new=texts)
        def grow(self, new):
            self.apply(self.text + new, self.session.append(new))

        @rule(chars=st.integers(1, 30))
        def cut(self, chars):
            self.apply(self.text[:-chars], self.session.update(self.text[:-chars]))

        @rule(chars=st.integers(1, 30), new=texts)
        def drop(self, chars, new):
            self.apply(self.text[chars:] + new, self.session.update(self.text[chars:] + new))

        @rule(place=places, chars=st.integers(0, 12), new=texts | st.just(""))
        def edit(self, place, chars, new):
            start = int(place * len(self.text))
            end = min(start + chars, len(self.text))
            text = self.text[:start] + new + self.text[end:]
            self.apply(text, self.session.replace(start, end, new))

        @rule()
        def restore(self):
            self.session = tok.restore(self.session.snapshot())

        @invariant()
        def ids_are_the_references(self):
            expected = stock(member.reference, self.text)
            assert tok.encode(self.text, add_special_tokens=False) == expected
            assert self.session.ids == self.patched == expected
            assert self.session.text == self.text

    run_state_machine_as_test(Edits, settings=settings(max_examples=8, stateful_step_count=25))
