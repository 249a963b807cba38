"""A tokenizers 1.0 `Tokenizer` as the reference.

transformers does not admit that version, so these run in an environment of their own, after the
main suite has built the tokenizer files: pytest tests/tokenizers1 --noconftest
"""

import os
import pickle
from pathlib import Path
from random import Random

import pytest
import tokenizers

from tests.support import corpus, hostile
from tokseam import StatefulTokenizer

if tokenizers.__version__.startswith("0."):
    pytest.skip("needs tokenizers 1.0, in an environment of its own", allow_module_level=True)

ZOO = Path(
    os.environ.get("TOKSEAM_TEST_CACHE") or Path(__file__).parents[2] / ".cache/tests", "zoo"
)
FILES = sorted(ZOO.glob("*.json"))


def test_the_zoo_is_there():
    assert len(FILES) == 21


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_is_exact_and_incremental(file):
    reference = tokenizers.Tokenizer.from_file(str(file))
    compiled, random, text = reference.compile(), Random(0), ""
    atoms = hostile.atoms_for(compiled)

    def bare(text, split=False):
        options = {"truncation": None, "padding": None, "encode_special_tokens": split}
        return compiled.encode(text, add_special_tokens=False, **options).ids

    with hostile.tiny_segments():
        tok = StatefulTokenizer(reference)
        assert tok.incremental, tok.route
        for number in range(500):
            noise, split = hostile.text(random, atoms, 20), number % 4 == 0
            parts = tok.encode_stream(noise, split_special_tokens=split)
            assert [id for ids in parts for id in ids] == bare(noise, split), ascii(noise)
        session = tok.session()
        for _ in range(100):
            text = text[random.choice([0, 0, 20]) :] + hostile.text(random, atoms, 4)
            session.update(text)
            assert session.ids == bare(text)
            assert tok.encode(text) == compiled.encode(text).ids
    assert tok.decode(session.ids) == compiled.decode(bare(text), skip_special_tokens=False)


def test_the_fast_engine_declines_for_the_librarys_version():
    reference, text = tokenizers.Tokenizer.from_file(str(ZOO / "gpt2.json")), corpus.prose(1, 2000)
    with pytest.warns(RuntimeWarning, match="with tokenizers before version 1.0"):
        tok = StatefulTokenizer(reference, engine="fast")
    assert tok.engine == "reference"
    assert tok.encode(text) == reference.compile().encode(text).ids


def test_pickles_and_keeps_its_snapshot():
    reference, text = tokenizers.Tokenizer.from_file(str(ZOO / "bert.json")), corpus.prose(1, 2000)
    expected, tok = reference.compile().encode(text).ids, StatefulTokenizer(reference)
    reference.add_tokens(["of the"])
    assert tok.encode(text) == pickle.loads(pickle.dumps(tok)).encode(text) == expected
