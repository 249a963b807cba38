"""Every place at which old pieces can meet new text, under a tokenizer that is hard to please."""

import pytest
from tokenizers import pre_tokenizers

from tests.support import corpus, hostile, internals, zoo
from tests.support.hostile import stock
from tests.support.revealing import revealing, revealing_encoding
from tokseam import StatefulTokenizer
from tokseam._sessions import content

TEXT = "ab,cd 12.ef;gh ij,kl.mn1 op-qr,st uv.wx ab,cd;yz 34,ab.cd ef,gh.ij kl;mn,op qr.st,uv wx.y,a"
TEXT += TEXT.upper()


@pytest.fixture(scope="module")
def reference():
    """A cut before punctuation needs an anchor here, and any wrong cut changes an id."""
    return revealing(None, pre_tokenizers.ByteLevel(add_prefix_space=True))


@pytest.fixture(scope="module")
def tok(reference):
    with hostile.tiny_segments():
        return StatefulTokenizer(reference)


def changes():
    for at in range(len(TEXT) + 1):
        for start, end in ((at, at), (at, at + 1), (0, at), (at, len(TEXT))):
            for new in ("", "x", " x,", "x" * 40):
                yield start, min(end, len(TEXT)), new


@pytest.mark.full_run
def test_a_recent_text_changed_anywhere(tok, reference):
    for start, end, new in changes():
        internals.empty_memory(tok)
        old = TEXT[: start + 2] if end == len(TEXT) else TEXT
        for text in (old, TEXT[:start] + new + TEXT[end:]):
            assert tok.encode(text) == stock(reference, text), (start, end, new)


@pytest.mark.full_run
def test_a_session_changed_anywhere(tok, reference):
    whole = tok.session()
    whole.append(TEXT)
    for start, end, new in changes():
        text, replaced, updated = TEXT[:start] + new + TEXT[end:], whole.fork(), whole.fork()
        replaced.replace(start, end, new)
        updated.update(text)
        assert replaced.ids == updated.ids == stock(reference, text), (start, end, new)
        updated.update(text[:-1] + "x")
        assert updated.ids == stock(reference, text[:-1] + "x"), (start, end, new)


def test_a_session_changed_anywhere_beside_a_shared_front(tok, reference, monkeypatch):
    monkeypatch.setattr(content, "_MOST_COPIED", 1)
    for at in range(0, len(TEXT), 7):
        whole = tok.session()
        whole.append(TEXT)
        whole.replace(at, at, "")
        for start in range(max(at - 20, 0), min(at + 20, len(TEXT))):
            for new in ("", "x", " x,"):
                session = whole.fork()
                session.replace(start, start + 1, new)
                text = TEXT[:start] + new + TEXT[start + 1 :]
                assert (session.text, session.ids) == (text, stock(reference, text)), (at, start)


def test_a_first_piece_that_is_first_no_longer(tok, reference):
    for start in range(len(TEXT)):
        session = tok.session()
        session.append(TEXT[start:])
        session.update(TEXT)
        assert session.ids == stock(reference, TEXT), start


def test_growth_by_single_characters_in_the_first_segment(reference):
    session = StatefulTokenizer(reference).session()
    for end, char in enumerate(TEXT, 1):
        session.append(char)
        assert session.ids == stock(reference, TEXT[:end])


@pytest.mark.full_run
@pytest.mark.parametrize("engine", ["reference", "fast"])
def test_the_stride_layout_with_a_text_changed_anywhere(engine):
    reference = revealing_encoding(zoo.tiktoken("r50k_base")._pat_str, set(TEXT))
    with hostile.tiny_segments():
        tok = StatefulTokenizer(reference, engine=engine)
    assert tok.engine == engine
    for start, end, new in changes():
        internals.empty_memory(tok)
        old = TEXT[: start + 2] if end == len(TEXT) else TEXT
        for text in (old, TEXT[:start] + new + TEXT[end:]):
            assert tok.encode(text) == stock(reference, text), (start, end, new)
    session = tok.session()
    for end, char in enumerate(TEXT, 1):
        session.append(char)
        assert session.ids == tok.encode(TEXT[:end]) == stock(reference, TEXT[:end])


def test_the_stride_layout_joins_the_words_of_a_text_that_grows_by_them(cl100k):
    tok, text = StatefulTokenizer(cl100k), corpus.prose(1, 5000)
    for word in corpus.prose(2, 3000).split():
        text += f" {word}"
        ids = tok.encode(text)
        assert ids == stock(cl100k, text)
    assert len(ids._buffers) < 20
