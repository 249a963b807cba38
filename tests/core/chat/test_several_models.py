"""One stored conversation serves several tokenizers."""

import re
import runpy

import pytest

from tests.support import corpus, zoo
from tests.support.cache import ROOT
from tokseam import StatefulTokenizer


def test_two_tokenizers_take_turns_and_each_encodes_only_what_is_new(stock, tmp_path):
    encoding = zoo.tiktoken("r50k_base")
    text = corpus.transcript(1, 100_000)
    with (
        StatefulTokenizer(stock, store=tmp_path) as first,
        StatefulTokenizer(encoding, store=tmp_path) as second,
    ):
        with first.session("shared") as session:
            session.append(text)
        second.session("shared")
        for turn in range(6):
            tok, oracle = [(first, stock.encode), (second, encoding.encode)][turn % 2]
            before, new = tok.stats().chars_encoded, corpus.transcript(10 + turn, 1000)
            with tok.session("shared") as session:
                session.append(new)
            text += new
            assert session.ids == oracle(text)
            assert tok.stats().chars_encoded - before < 10_000
        converted = second.encode(first.decode(first.session("shared").ids))
        assert converted == encoding.encode(text)
        assert first.restore(session.snapshot()).ids == stock.encode(text)


@pytest.mark.full_run
def test_the_example_stays_incremental_across_a_restart(tmp_path, capsys):
    main = runpy.run_path(str(ROOT / "examples/several_models.py"))["main"]
    main(str(tmp_path))
    capsys.readouterr()
    main(str(tmp_path))
    turns = re.findall(r"(\d+) of (\d+) encoded", capsys.readouterr().out)
    assert len(turns) == 6
    assert all(int(encoded) < int(chars) / 2 for encoded, chars in turns), turns
