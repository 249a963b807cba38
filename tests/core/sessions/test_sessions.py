"""Sessions: patches, forks, snapshots, and what a save or a resume costs."""

import math
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from tests.support import corpus, hostile, internals, zoo
from tests.support.hostile import stock
from tests.support.stock_work import encoded_by
from tokseam import (
    InputTooLarge,
    InvalidInput,
    SessionConflict,
    SessionNotFound,
    StatefulTokenizer,
    StoreError,
    TokseamError,
)
from tokseam._sessions.records import to_snapshot
from tokseam._stores.logs import SessionLogs

FORMATS = Path(__file__).parents[2] / "data/formats"


@pytest.fixture
def stored(cl100k, tmp_path):
    with StatefulTokenizer(cl100k, store=tmp_path) as tok:
        yield tok


@pytest.fixture
def written(monkeypatch):
    """The size of each record that is saved."""
    sizes, write = [], SessionLogs.write

    def counted(self, name, base, record, **options):
        sizes.append(len(record))
        return write(self, name, base, record, **options)

    monkeypatch.setattr(SessionLogs, "write", counted)
    return sizes


def test_a_patch_by_hand(tok):
    session = tok.session()
    assert session and len(session) == 0
    assert session.append("hello wor") == (0, [15339, 4191])
    assert session.append("ld") == (1, [1917])
    assert session.update("hello world") == session.append("") == (2, [])
    assert session.replace(0, 11, "") == (0, [])


@pytest.mark.reuse
def test_each_edit_costs_its_change(tok, cl100k):
    session, text = tok.session(), corpus.transcript(1, 200_000)
    session.append(text)
    internals.empty_memory(tok)
    assert encoded_by(session.append, " and more") < 60
    assert encoded_by(session.replace, 90_000, 90_010, "x") < 9000
    text = session.text[30_000:] + " the end"
    assert encoded_by(session.update, text) < 9000
    assert session.ids == stock(cl100k, text)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda s: s.append(None), "must be a str"),
        (lambda s: s.update(b"x"), "must be a str"),
        (lambda s: s.replace(3, 2, ""), "from 3 to 2"),
        (lambda s: s.replace(-1, 2, ""), "from -1 to 2"),
        (lambda s: s.replace(0, 99, ""), "5 characters"),
        (lambda s: s.replace(0.5, 1, ""), "integers"),
        (lambda s: s.append("x" * 16), "21 characters"),
        (lambda s: s.fork(7), "name must be a str"),
    ],
)
def test_bad_input_leaves_the_session_as_it_was(cl100k, edit, cause):
    session = StatefulTokenizer(cl100k, max_chars=20).session()
    session.append("hello")
    with pytest.raises(InvalidInput, match=cause):
        edit(session)
    assert (session.text, session.ids) == ("hello", [15339])


@pytest.mark.full_run
def test_an_error_of_the_reference_leaves_it_too(gpt2):
    session = StatefulTokenizer(gpt2).session()
    session.append("hello")
    with pytest.raises(TypeError):
        session.append(" \ud800")
    assert (session.text, session.ids) == ("hello", [31373])


def test_forks_and_earlier_results_are_independent(tok, cl100k):
    session, text = tok.session(), corpus.prose(1, 5000)
    patch = session.append(text)
    ids, fork = session.ids, session.fork()
    session.replace(10, 4000, "a")
    fork.append("b")
    assert ids == patch.ids == stock(cl100k, text)
    assert fork.ids == stock(cl100k, text + "b")


def test_saving_needs_a_store_and_a_name(tok, stored):
    with pytest.raises(StoreError, match="store="):
        tok.session("a").save()
    with pytest.raises(InvalidInput, match="anonymous"):
        stored.session().save()
    for tokenizer in (tok, stored):
        with pytest.raises(SessionNotFound, match="'a'"):
            tokenizer.session("a", create=False)


def test_with_saves_on_a_clean_exit_only(stored):
    with stored.session("a") as session:
        session.append("kept")
    with pytest.raises(KeyError), stored.session("a") as session:
        session.append(" lost")
        raise KeyError
    assert (stored.sessions(), stored.session("a").text) == (["a"], "kept")
    assert stored.delete_session("a") and not stored.delete_session("a")
    assert stored.session("a").text == ""


def test_a_reader_makes_no_writer_lose_and_a_fork_overwrites_nothing(stored):
    with stored.session("a") as writer:
        writer.append("one")
    with stored.session("a") as reader:
        pass
    writer.append(" two")
    writer.save()
    for loser in (reader, writer.fork("a"), stored.restore(writer.snapshot(), name="a")):
        with pytest.raises(SessionConflict):
            loser.save()


def test_a_ttl_is_kept_until_it_is_changed(stored):
    stored.session("a", ttl=500).save()
    assert stored.session("a").ttl == 500
    stored.session("a", ttl=math.inf).save()
    assert stored.session("a").ttl is None
    with pytest.raises(InvalidInput, match="ttl"):
        stored.session("a", ttl=0)


def test_split_special_tokens_stays_with_the_session(stored, cl100k):
    text = "a <|endoftext|> b"
    with stored.session("a", split_special_tokens=True) as session:
        session.append(text)
    split = cl100k.encode_ordinary(text)
    assert stored.session("a").ids == stored.restore(session.snapshot()).ids == split
    assert stored.session("a", split_special_tokens=False).ids == stock(cl100k, text) != split
    assert stored.session("a").ids == split


def test_a_save_writes_its_change(stored, written):
    session = stored.session("a")
    session.append(corpus.transcript(1, 500_000))
    session.save()
    for edit in (
        lambda: session.append(corpus.prose(2, 1400)),
        lambda: session.replace(250_000, 250_100, "x"),
        lambda: session.update(session.text[100_000:] + "more"),
        lambda: session.update(session.text[:-50_000]),
    ):
        edit()
        session.save()
    assert written[0] > 500_000
    assert written[1] < 4000 and max(written[1:]) < 12_000


def test_a_new_process_resumes_without_encoding(stored, tmp_path, pytestconfig):
    session = stored.session("a")
    for seed in range(20):
        session.append(corpus.transcript(seed, 1400))
        session.save()
    code = (
        "import sys, tokseam; from tests.support import zoo;"
        "tok = tokseam.StatefulTokenizer(zoo.tiktoken('cl100k_base'), store=sys.argv[1]);"
        "print(sum(tok.session('a').ids), tok.stats().chars_encoded)"
    )
    out = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=pytestconfig.rootpath)
    assert out.split() == [b"%d" % sum(session.ids), b"0"]


def test_two_tokenizers_share_a_session_and_each_pays_for_new_text_only(tmp_path, written):
    references, text = [zoo.tiktoken("cl100k_base"), zoo.tiktoken("o200k_base")], ""
    for turn in range(6):
        reference, new = references[turn % 2], corpus.transcript(turn, 1000 if turn else 50_000)
        for again in (False, True):
            with StatefulTokenizer(reference, store=tmp_path) as tok:
                session = tok.session("a")
                assert session.ids == stock(reference, text)
                allowed = 0 if again else len(text) if turn == 1 else 1100
                assert tok.stats().chars_encoded <= allowed
                if again:
                    text += new
                    session.append(new)
                    session.save()
    assert max(written[2:]) < 6000


def test_any_history_of_edits_saves_and_tokenizers_replays(tmp_path, tiny):
    references = [zoo.tiktoken("cl100k_base"), zoo.tiktoken("r50k_base")]
    workers = [(StatefulTokenizer(r, store=tmp_path), r) for r in references * 2]
    random, text = Random(0), ""
    for _ in range(700):
        tok, reference = random.choice(workers)
        if random.random() < 0.1:
            internals.empty_memory(tok)
        session = tok.session("a")
        assert (session.text, session.ids) == (text, stock(reference, text))
        for _ in range(random.randrange(3)):
            start = random.choice([0, len(text), random.randint(0, len(text))])
            end = min(start + random.choice([0, 5, 60]), len(text))
            new = random.choice([hostile.text(random, hostile.ATOMS, 5), text[:30], ""])
            session.replace(start, end, new)
            text = text[:start] + new + text[end:]
        if random.random() < 0.9:
            session.save()
        else:
            text = tok.session("a").text


@pytest.mark.reuse
def test_a_snapshot_is_re_encoded_by_another_tokenizer_only(tok, cl100k, gpt2):
    session, text = tok.session(), corpus.transcript(1, 9000)
    session.append(text)
    same, other = StatefulTokenizer(cl100k), StatefulTokenizer(gpt2)
    assert encoded_by(same.restore, session.snapshot()) == 0
    assert other.restore(session.snapshot()).ids == stock(gpt2, text)
    with pytest.raises(InputTooLarge):
        StatefulTokenizer(cl100k, max_chars=100).restore(session.snapshot())


def test_damaged_snapshots_are_refused(tok):
    session = tok.session()
    session.append("héllo wörld, again")
    good = session.snapshot()
    flipped = [good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :] for i in range(len(good))]
    for bad in [*flipped, *(good[:i] for i in range(len(good))), good + b"\0"]:
        with pytest.raises(StoreError, match="snapshot cannot be restored"):
            tok.restore(bad)
    with pytest.raises(InvalidInput, match="bytes, not str"):
        tok.restore("text")


@pytest.mark.full_run
def test_fuzzed_records_with_a_good_checksum_raise_only_our_errors(cl100k, tmp_path, tiny):
    tok, random = StatefulTokenizer(cl100k, store=tmp_path, memory_limit=0), Random(0)
    session = tok.session("seed")
    for start, new in [(0, corpus.prose(1, 90)), (30, "héllo wörld"), (0, "你好，")]:
        session.replace(start, start, new)
        session.save()
    good = internals.store_of(tok).sessions.read("seed").records
    outcomes = set()
    for _ in range(6000):
        records = [bytearray(record) for record in good]
        victim = random.choice(records)
        for _ in range(random.randint(1, 3)):
            at = random.randrange(32, len(victim))
            fill = random.choice([random.randbytes(1), b"\0", b"\xff" * 8, b"\xff" * 7 + b"\x7f"])
            victim[at : at + len(fill) + (random.random() < 0.05)] = fill
        log = internals.store_of(tok).sessions.read("seed")
        log.records[:] = map(bytes, records)
        try:
            tok._sessions.catch_up(None, log, None)
            tok.restore(to_snapshot(log.records[0])).append(" x")
            outcomes.add("opened")
        except TokseamError as error:
            outcomes.add(str(error).split(": ")[-1].rstrip("."))
    assert {"opened", "a record points outside its text", "a record's text is not UTF-8"} < outcomes


@pytest.mark.parametrize("version", sorted(path.name for path in FORMATS.iterdir()))
def test_every_released_format_opens_whole(version, cl100k, tmp_path):
    folder = shutil.copytree(FORMATS / version, tmp_path / "copy")
    text = (folder / "text.txt").read_bytes().decode()
    for reference in (cl100k, zoo.tiktoken("o200k_base"), zoo.tiktoken("r50k_base")):
        with StatefulTokenizer(reference, store=folder / "store") as tok:
            assert tok.sessions() == ["../chat/ünï", "empty", "untrusted"]
            restored = tok.restore((folder / "snapshot.bin").read_bytes())
            for session in (tok.session("../chat/ünï"), restored):
                assert (session.text, session.ids) == (text, stock(reference, text))
            assert tok.session("empty", create=False).text == ""
            assert tok.session("untrusted").ids == stock(reference, "<|endoftext|>", split=True)
            with tok.session("../chat/ünï") as session:
                session.append("!")
                session.save()
                session.update(text)
