"""In a damaged folder the segment cache misses, with one warning, and a session raises."""

import os
import pickle
import shutil
import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

import pytest

from tests.support import corpus, small
from tokseam import StatefulTokenizer, StoreError
from tokseam._stores import disk

TURNS = [corpus.transcript(seed, 3000) for seed in range(5)]
TEXT = "".join(TURNS)
RECORD = "key >= x'72' AND key < x'73'"
NTH = f"rowid = (SELECT rowid FROM Cache WHERE {RECORD} ORDER BY key LIMIT 1 OFFSET %d)"
HEAD = "key >= x'68' AND key < x'69'"
PADDING = {"sessions": 1024, "segments": 0}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    with StatefulTokenizer(small.encoding(), store=folder) as tok:
        tok.encode(TEXT)
        for turn in TURNS:
            with tok.session("chat") as session:
                session.append(turn)
    return folder


@pytest.fixture
def folder(healthy, tmp_path):
    return shutil.copytree(healthy, tmp_path / "store")


def sql(folder, part, statement, *values):
    with closing(sqlite3.connect(folder / part / "cache.db")) as database, database:
        return database.execute(statement, values).fetchall()


def rewrite(folder, part, where, change):
    rows = sql(folder, part, f"SELECT rowid, value FROM Cache WHERE {where}")
    assert rows
    for rowid, value in rows:
        value = value[: PADDING[part]] + change(value[PADDING[part] :])
        sql(folder, part, "UPDATE Cache SET value = ? WHERE rowid = ?", value, rowid)


def flipped(data, at=-1, bit=1):
    changed = bytearray(data)
    changed[at] ^= bit
    return bytes(changed)


def newer(value):
    return value[:3] + b"\x02" + value[4:]


class Marker:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_the_healthy_store_serves_the_session_and_the_segments(folder, worker, warnings):
    tok = worker(folder)
    assert tok.encode(TEXT) == tok.session("chat").ids == small.ids(TEXT)
    assert (tok.stats().chars_encoded, warnings()) == (0, [])


@pytest.mark.parametrize("where", [HEAD, NTH % 0, NTH % 2, NTH % 4])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (flipped, "checksum"),
        (lambda value: value[:-4], "checksum"),
        (lambda value: b"", "header"),
        (newer, "format 2.*Upgrade"),
    ],
)
def test_a_damaged_value_raises_until_its_session_is_deleted(folder, worker, where, change, cause):
    rewrite(folder, "sessions", where, change)
    tok = worker(folder)
    with pytest.raises(StoreError, match=cause):
        tok.session("chat")
    assert tok.sessions() == ["chat"]
    assert tok.delete_session("chat")
    assert tok.session("chat").text == ""


@pytest.mark.parametrize("where", [HEAD, RECORD, NTH % 0, NTH % 2, NTH % 4])
def test_a_lost_row_never_opens_as_a_shorter_session(folder, worker, where):
    sql(folder, "sessions", f"DELETE FROM Cache WHERE {where}")
    with pytest.raises(StoreError, match="damaged"):
        worker(folder).session("chat")


def test_a_value_in_another_place_is_not_believed(folder, worker, warnings):
    for part, source, target in (("sessions", NTH % 1, NTH % 2), ("segments", "rowid = 1", "1")):
        copy = f"(SELECT value FROM Cache WHERE {source})"
        sql(folder, part, f"UPDATE Cache SET value = {copy} WHERE {target}")
    tok = worker(folder)
    with pytest.raises(StoreError, match="checksum"):
        tok.session("chat")
    assert (tok.encode(TEXT), len(warnings())) == (small.ids(TEXT), 1)


@pytest.mark.parametrize("change", [flipped, newer, lambda value: value[:-4]])
def test_damaged_segments_are_misses_and_get_mended(folder, worker, warnings, change):
    rewrite(folder, "segments", "1", change)
    for encoded in (len(TEXT), 0):
        with worker(folder) as tok:
            assert tok.encode(TEXT) == small.ids(TEXT)
            assert (tok.stats().chars_encoded, len(warnings())) == (encoded, 1)


def test_a_planted_pickle_is_never_loaded(folder, worker, warnings, tmp_path, opener):
    planted, innocent = pickle.dumps(Marker(tmp_path / "ran")), tmp_path / "innocent"
    innocent.write_text("A row may name any file as its own.")
    for part in PADDING:
        sql(folder, part, "UPDATE Cache SET mode=4, value=?, filename=?", planted, str(innocent))
        row = "INSERT INTO Cache (key, raw, mode, value, store_time) VALUES (?, 0, 4, ?, 0)"
        sql(folder, part, row, planted, planted)
    tok = worker(folder)
    with pytest.raises(StoreError, match="not written by tokseam"):
        tok.session("chat")
    assert (tok.encode(TEXT), len(warnings())) == (small.ids(TEXT), 1)
    tok.delete_session("chat")
    tok.close()
    opener(folder).usage()
    assert innocent.exists()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9, None])
def test_a_truncated_or_missing_file(folder, worker, warnings, share):
    for part in PADDING:
        file = folder / part / "cache.db"
        file.unlink() if share is None else os.truncate(file, int(file.stat().st_size * share))
    tok = worker(folder)
    with pytest.raises(StoreError, match="damaged"):
        tok.session("chat")
    assert tok.encode(TEXT) == small.ids(TEXT)
    assert len(warnings()) == (1 if share else 0)  # An empty cache is only a cleared one.


def test_a_bit_flipped_anywhere_gives_the_right_ids_or_an_error(healthy, tmp_path):
    random, expected, raised = Random(0), small.ids(TEXT), 0
    for trial in range(int(os.environ.get("TOKSEAM_TEST_FLIPS", 100))):
        folder = shutil.copytree(healthy, tmp_path / "store")
        for part in PADDING:
            data = (folder / part / "cache.db").read_bytes()
            at = random.choice([at for at in random.sample(range(len(data)), 100) if data[at]])
            (folder / part / "cache.db").write_bytes(flipped(data, at, 1 << trial % 8))
        with StatefulTokenizer(small.encoding(), store=folder) as tok:
            assert tok.encode(TEXT) == expected
            try:
                session = tok.session("chat")
                assert (session.text, session.ids) == (TEXT, expected)
            except StoreError:
                raised += 1
        shutil.rmtree(folder)
    assert raised > 20


def test_damage_that_sqlite_quotes_in_its_message_is_still_a_store_error(healthy, tmp_path):
    """SQLite quotes a schema that it cannot read, and Python cannot decode that message."""
    folder = shutil.copytree(healthy, tmp_path / "store")
    for part in PADDING:
        data = (folder / part / "cache.db").read_bytes()
        assert b"CREATE TABLE" in data
        (folder / part / "cache.db").write_bytes(data.replace(b"CREATE TABLE", b"CREATE \xd4ABLE"))
    with StatefulTokenizer(small.encoding(), store=folder) as tok:
        assert tok.encode(TEXT) == small.ids(TEXT)
        with pytest.raises(StoreError, match="damaged"):
            tok.session("chat")


@pytest.mark.parametrize(("stamp", "cause"), [("tokseam store 2\n", "format 2"), ("", "damaged")])
def test_a_store_of_another_format_is_left_alone(folder, worker, stamp, cause):
    (folder / "sessions/FORMAT").write_text(stamp)
    before = (folder / "sessions/cache.db").read_bytes()
    with worker(folder) as tok:
        save = tok.session().fork("new").save
        for call in (lambda: tok.session("chat"), lambda: tok.delete_session("chat"), save):
            with pytest.raises(StoreError, match=cause):
                call()
        assert tok.encode(TEXT) == small.ids(TEXT)
    assert (folder / "sessions/cache.db").read_bytes() == before


@contextmanager
def locked(folder, monkeypatch):
    with (
        closing(sqlite3.connect(folder / "sessions/cache.db")) as sessions,
        closing(sqlite3.connect(folder / "segments/cache.db")) as segments,
    ):
        sessions.execute("BEGIN EXCLUSIVE")
        segments.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def connecting(monkeypatch, connect):
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect)
        yield


def full(folder, monkeypatch, real=sqlite3.connect):
    """At its limit of pages, SQLite fails just as it does on a disk with no space."""

    def connect(*arguments, **options):
        connection = real(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")
        return connection

    return connecting(monkeypatch, connect)


def read_only(folder, monkeypatch, real=sqlite3.connect):
    """As SQLite opens a file that it may not write. Permissions would not stop root."""
    return connecting(monkeypatch, lambda url, **rest: real(url.replace("=rw", "=ro"), **rest))


@contextmanager
def over_quota(folder, monkeypatch):
    """The system itself refuses a write that is partly done."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [(locked, "locked"), (full, "is full"), (read_only, "read-only"), (over_quota, "may be full")],
)
def test_a_save_that_cannot_write_raises_and_can_be_repeated(
    folder, worker, warnings, monkeypatch, trouble, cause
):
    monkeypatch.setattr(disk, "SESSION_TIMEOUT", 0.1)
    monkeypatch.setattr(disk, "SEGMENT_TIMEOUT", 0.1)
    more = corpus.prose(9, 200_000)
    with trouble(folder, monkeypatch), worker(folder) as tok:
        session = tok.session("chat")
        session.append(more)
        with pytest.raises(StoreError, match=cause):
            session.save()
        assert tok.encode(more + TEXT) == small.ids(more + TEXT)
    assert len(warnings()) == 1
    assert worker(folder).session("chat").text == TEXT
    session.save()
    assert worker(folder).session("chat").ids == small.ids(TEXT + more)


def test_a_folder_that_cannot_be_made_fails_only_sessions(tmp_path, worker, warnings, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", refuse)
    tok = worker(tmp_path / "store")
    assert (tok.encode(TEXT), len(warnings())) == (small.ids(TEXT), 1)
    with pytest.raises(StoreError, match="Read-only"):
        tok.session("chat")


def test_a_save_into_a_removed_store_does_not_pass_for_saved(folder, worker):
    session = worker(folder).session("chat")
    shutil.rmtree(folder)
    session.append("more")
    with pytest.raises(StoreError, match="deleted"):
        session.save()
