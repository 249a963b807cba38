"""The table in `choose_strategy`'s docstring, and that real tokenizers get its rows."""

import math

import pytest

from tests.support import zoo
from tokseam import StatefulTokenizer
from tokseam._engine.layout import Layout
from tokseam._engine.strategy import Speed, choose_strategy

LOOKUP_CHARS = 2000
LAYOUTS = {"content": Layout.BY_CONTENT, "stride": Layout.BY_STRIDE, "one piece": Layout.ONE_PIECE}
TABLE = [line.split("|")[1:-1] for line in choose_strategy.__doc__.splitlines() if "|" in line]
ROWS = [[cell.strip() for cell in row] for row in TABLE[2:]]


def strategy_for(speed, store, **facts):
    facts = {"needs_anchor": False, "has_preloads": False, **facts}
    lookup = LOOKUP_CHARS if store == "yes" else None
    return choose_strategy(Speed[speed], short_chars=512, store_lookup_chars=lookup, **facts)


def test_the_table_has_every_case():
    cases = {(speed.name, store) for speed in Speed for store in ("no", "yes")}
    assert {(speed, store) for speed, store, *_ in ROWS} == cases


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0]}-{row[1]}")
def test_a_row_of_the_table(row):
    speed, store, layout, short, direct, message, appends, search = row
    strategy = strategy_for(speed, store)
    assert strategy.layout is LAYOUTS[layout]
    assert f"{strategy.max_short_chars:,}" == short
    assert (
        strategy.max_direct_chars == {"all": math.inf, "lookup": LOOKUP_CHARS, "512": 512}[direct]
    )
    assert not message or strategy.whole_text_layout is LAYOUTS[message]
    assert strategy.fast_text_appends == ("texts" in appends)
    assert strategy.fast_session_appends == ("sessions" in appends)
    assert strategy.searches_everywhere == (search == "everywhere")


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0]}-{row[1]}")
def test_the_exceptions_below_the_table(row):
    anchored = strategy_for(*row[:2], needs_anchor=True)
    assert anchored.layout is Layout.BY_CONTENT
    assert not anchored.fast_text_appends and not anchored.fast_session_appends
    preloaded = strategy_for(*row[:2], has_preloads=True)
    assert preloaded.layout is preloaded.whole_text_layout is Layout.BY_CONTENT
    assert preloaded.max_short_chars == preloaded.max_direct_chars == 512


@pytest.mark.parametrize(("engine", "speed"), [("reference", "QUICK"), ("fast", "FASTEST")])
def test_a_tokenizer_gets_its_row_until_it_preloads(engine, speed):
    tok = StatefulTokenizer(zoo.tiktoken("cl100k_base"), engine=engine)
    cached = tok._handle.encoder().cached
    assert cached.strategy == strategy_for(speed, "no")
    tok.preload("You are terse.")
    assert cached.strategy == strategy_for(speed, "no", has_preloads=True)
