"""Saved sessions in both stores: conflicts, names, expiry, compaction, memory and deletion."""

import gc
import math
import stat
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.support import corpus, small
from tokseam import SessionConflict, SessionNotFound


def save(tok, name, text, **options):
    with tok.session(name, **options) as session:
        session.append(text)
    return session


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("start", ["", "Shared. "], ids=["new", "saved"])
def test_the_later_of_two_saves_conflicts_and_keeps_its_text(location, worker, start):
    one, two = worker(location), worker(location)
    if start:
        save(one, "chat", start)
    winner, loser = one.session("chat"), two.session("chat")
    winner.append("First")
    loser.append("Second")
    winner.save()
    for _ in range(2):
        with pytest.raises(SessionConflict, match="another handle"):
            loser.save()
    assert (loser.text, loser.ids) == (start + "Second", small.ids(start + "Second"))
    assert worker(location).session("chat").text == start + "First"
    with two.session("chat") as again:
        again.update(loser.text)
    assert one.session("chat").ids == loser.ids


def test_a_name_deleted_and_used_again_is_another_session(location, worker):
    one, two = worker(location), worker(location)
    old = save(one, "chat", "Old text")
    two.delete_session("chat")
    save(two, "chat", "New text")
    old.append("!")
    with pytest.raises(SessionConflict):
        old.save()
    assert one.session("chat").ids == small.ids("New text")


def test_workers_that_retry_lose_no_turn(location, worker):
    def add_lines(number, tok):
        for turn in range(15):
            while True:
                try:
                    save(tok, "chat", f"{number} {turn}\n")
                    break
                except SessionConflict:
                    pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_lines, range(4), [worker(location) for _ in range(4)]))
    session = worker(location).session("chat")
    assert sorted(session.text.splitlines()) == sorted(
        f"{number} {turn}" for number in range(4) for turn in range(15)
    )
    assert session.ids == small.ids(session.text)


def test_any_string_names_a_session_of_its_own(location, worker, tmp_path):
    names = ["", "a", "A", "../../up", "/", "*", "a\0b", "caf\u00e9", "cafe\u0301", "\ud800"]
    names += ["x" * 10**6, "x" * 10**6 + "y"]
    tok = worker(location)
    for number, name in enumerate(names):
        save(tok, name, f"Text {number}")
    later = worker(location)
    assert later.sessions() == sorted(names)
    assert [later.session(name).text for name in names] == [f"Text {n}" for n in range(len(names))]
    assert {path.name for path in tmp_path.iterdir()} <= {"store"}


def test_a_session_expires_even_for_a_worker_that_remembers_it(location, worker):
    tok = worker(location)
    brief = save(tok, "brief", "text", ttl=0.05)
    save(tok, "long", "text", ttl=1000)
    time.sleep(0.1)
    assert tok.sessions() == ["long"]
    with pytest.raises(SessionNotFound):
        tok.session("brief", create=False)
    with pytest.raises(SessionConflict, match="expired"):
        brief.save()
    assert save(tok, "brief", "anew").text == "anew"


def test_a_ttl_stays_until_it_is_changed(location, worker):
    save(worker(location), "chat", "a", ttl=1000)
    save(worker(location), "chat", "b")
    assert worker(location).session("chat").ttl == 1000
    save(worker(location), "chat", "", ttl=math.inf)
    assert worker(location).session("chat").ttl is None


@pytest.mark.full_run
@pytest.mark.parametrize("edit", ["slide", "rewrite", "nudge"])
def test_a_long_history_of_edits_is_compacted(location, worker, store, edit):
    random, tok = Random(0), worker(location)
    session = save(tok, "chat", corpus.prose(0, 20_000))
    for turn in range(1, 600 if edit == "nudge" else 150):
        if edit == "slide":
            session.update(session.text[4000:] + corpus.prose(turn, 4000))
        else:
            size = 1 if edit == "nudge" else 5000
            at = random.randrange(20_000 - size)
            session.replace(at, at + size, corpus.prose(turn, size))
        session.save()
    records = store.sessions.read("chat").records
    assert len(records) < turn * 0.6
    assert sum(map(len, records)) < 4 * len(session.snapshot()) + 2**16
    assert store.usage().session_bytes < 2**20
    resumed = worker(location)
    assert resumed.session("chat").ids == small.ids(session.text)
    assert resumed.stats().chars_encoded == 0


def test_a_session_that_shrinks_gives_its_space_back(location, worker, store):
    session = save(worker(location), "chat", corpus.prose(0, 500_000))
    before = store.usage().session_bytes
    session.update("A summary.")
    session.save()
    assert store.usage().session_bytes < before / 10


def test_a_save_writes_only_the_turn(location, worker, store):
    session = save(worker(location), "chat", corpus.transcript(0, 500_000))
    session.append(corpus.transcript(1, 1400))
    session.save()
    assert len(store.sessions.read("chat").records[-1]) < 6000


@pytest.mark.full_run
def test_idle_sessions_leave_memory(location, worker, monkeypatch):
    monkeypatch.setenv("TOKSEAM_CACHE_LIMIT", "0")
    tok, limit = worker(location, memory_limit=300_000), 300_000
    save(tok, "warm-up", corpus.prose(99, 20_000))
    tracemalloc.start()
    try:
        for number in range(40):
            save(tok, str(number), corpus.prose(number, 20_000))
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert tok.stats().bytes_held <= limit
    assert held < 1.25 * limit
    assert tok.session("0").ids == small.ids(corpus.prose(0, 20_000))


def test_deleting_leaves_no_text_on_disk_and_clearing_no_ids(tmp_path, worker, opener):
    tok = worker(tmp_path)
    for turn in range(30):
        save(tok, "other", corpus.prose(turn, 300))
        save(tok, "doomed-name", f"Confidential {turn}. " * (1 + turn * 7))
    ids = tok.session("doomed-name").ids
    packed = b"".join(id.to_bytes(4, "little") for id in ids[-300:-290])
    tok.close()
    assert b"Confidential" in everything_in(tmp_path)
    assert tok.delete_session("doomed-name")
    assert b"Confidential" not in everything_in(tmp_path)
    assert b"doomed-name" not in everything_in(tmp_path)
    assert packed in everything_in(tmp_path / "segments")
    opener(tmp_path).segments.clear()
    assert packed not in everything_in(tmp_path)
    assert (tok.sessions(), tok.session("doomed-name").text) == (["other"], "")


def test_expired_text_leaves_the_disk_when_sessions_are_listed(tmp_path, worker):
    tok = worker(tmp_path)
    save(tok, "brief", "Confidential. " * 500, ttl=0.05)
    time.sleep(0.1)
    assert tok.sessions() == []
    assert b"Confidential" not in everything_in(tmp_path)


def test_a_fork_holds_no_text_that_was_edited_out(tmp_path, worker):
    tok = worker(tmp_path)
    session = save(tok, "chat", "Confidential. " + corpus.prose(0, 5000))
    session.replace(0, 14, "")
    session.save()
    assert b"Confidential" in everything_in(tmp_path)
    tok.delete_session("chat")
    session.fork("chat").save()
    assert b"Confidential" not in everything_in(tmp_path)


def test_only_the_owner_can_read_a_store(tmp_path, worker):
    save(worker(tmp_path / "store"), "chat", "text")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_cache_whose_files_cannot_be_removed_is_emptied(tmp_path, opener, monkeypatch):
    segments = opener(tmp_path).segments
    segments.put([(b"key", b"a secret value")])
    segments.flush()

    def in_use(path, missing_ok):
        raise PermissionError(13, "The file is being used by another process")

    monkeypatch.setattr("pathlib.Path.unlink", in_use)
    segments.clear()
    assert segments.get([b"key"]) == [None]
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "segments").iterdir())


def test_a_save_asks_macos_for_a_full_sync(tmp_path, opener):
    connection = opener(tmp_path)._sessions.table._writer
    assert connection.run(lambda sql: sql.execute("PRAGMA fullfsync").fetchone()) == (1,)
