"""What every store promises, run against a folder and against a real Redis server."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tokseam import SessionConflict
from tokseam._stores import open_store

NAMES = [
    *["", " ", "a", "A", "a ", "a/b", "../../etc/passwd", "..", "C:\\x", "nul\0byte", "line\nend"],
    *["*", "[a-z]?", "'; DROP TABLE Cache; --", "{tag}", "%s", "$HOME", "~", "head", "0"],
    *["\xe9", "e\u0301", "会话", "🙂", "\ud800", "x" * 100_000, "x" * 100_000 + "y"],
]


def save(store, name, *records, base=None, ttl=None):
    for record in records:
        base = store.sessions.write(name, base, record, restart=False, ttl=ttl)
    return base


def segments(count, size=100, seed=0):
    random = Random(seed)
    return [(random.randbytes(16), random.randbytes(size)) for _ in range(count)]


def test_another_handle_reads_the_records_in_order(store, location, opener):
    records = [b"", b"\0", Random(0).randbytes(2**20), *(b"%d" % n for n in range(300))]
    version = save(store, "a", *records)
    log = opener(location).sessions.read("a")
    assert (log.records, log.version, log.ttl) == (records, version, None)
    assert store.sessions.read("b") is None


def test_only_later_records_are_read(store):
    early = save(store, "a", b"1", b"2")
    assert store.sessions.read("a", early).records == []
    late = save(store, "a", b"3", base=early)
    log = store.sessions.read("a", early)
    assert (log.records, log.version) == ([b"3"], late)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_log_that_started_over_is_read_whole(store, count):
    old = save(store, "a", b"1", b"2")
    base = store.sessions.write("a", old, b"new", restart=True, ttl=None)
    save(store, "a", *[b"new"] * (count - 1), base=base)
    log = store.sessions.read("a", old)
    assert (log.records, log.version.count) == ([b"new"] * count, count)


@pytest.mark.parametrize("restart", [False, True])
def test_a_stale_write_conflicts_and_changes_nothing(store, restart):
    stale = save(store, "a", b"1")
    save(store, "a", b"2", base=stale)
    for base in (None, stale):
        with pytest.raises(SessionConflict, match="another handle"):
            store.sessions.write("a", base, b"late", restart=restart, ttl=None)
    assert store.sessions.read("a").records == [b"1", b"2"]


def test_a_deleted_session_is_not_revived_by_an_old_handle(store):
    old = save(store, "a", b"1")
    assert (store.sessions.delete("a"), store.sessions.delete("a")) == (True, False)
    with pytest.raises(SessionConflict, match="deleted"):
        save(store, "a", b"2", base=old)
    assert store.sessions.read("a", old) is None
    save(store, "a", b"1")
    with pytest.raises(SessionConflict):
        save(store, "a", b"2", base=old)


def test_any_string_is_a_name(store):
    for number, name in enumerate(NAMES):
        save(store, name, b"%d" % number)
    assert store.sessions.names() == sorted(NAMES)
    for number, name in enumerate(NAMES):
        assert store.sessions.read(name).records == [b"%d" % number]
        assert store.sessions.delete(name)
    assert store.sessions.names() == []


def test_a_session_lives_for_the_ttl_of_its_last_save(store):
    save(store, "kept", b"2", base=save(store, "kept", b"1", ttl=0.5))
    save(store, "renewed", b"2", base=save(store, "renewed", b"1", ttl=0.5), ttl=1e300)
    old = {name: save(store, name, b"1", b"2", ttl=0.5) for name in ("gone", "reused", "deleted")}
    assert store.sessions.read("deleted").ttl == 0.5
    time.sleep(0.55)
    assert store.sessions.read("gone") is None
    assert not store.sessions.delete("deleted")
    with pytest.raises(SessionConflict, match="expired"):
        save(store, "gone", b"3", base=old["gone"])
    save(store, "reused", b"new")
    assert store.sessions.read("reused").records == [b"new"]
    assert store.sessions.names() == ["kept", "renewed", "reused"]


def count_up(store, times):
    """Each record is the number of records that its writer saw before it."""
    while times:
        log = store.sessions.read("counter")
        base, seen = (log.version, len(log.records)) if log else (None, 0)
        try:
            save(store, "counter", b"%d" % seen, base=base)
            times -= 1
        except SessionConflict:
            pass


def test_threads_never_interleave_a_session(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, [store] * 4, [15] * 4))
    assert store.sessions.read("counter").records == [b"%d" % n for n in range(60)]


def run_forked(*jobs):
    children = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(jobs)


def test_processes_that_found_a_store_together_never_interleave_a_session(location, opener):
    run_forked(*[lambda: count_up(open_store(location), 15)] * 4)
    assert opener(location).sessions.read("counter").records == [b"%d" % n for n in range(60)]


def test_an_open_store_works_on_both_sides_of_a_fork(store):
    ours, theirs = segments(2)
    count_up(store, 1)
    store.segments.put([ours])
    run_forked(lambda: count_up(store, 5), lambda: store.segments.put([theirs]))
    count_up(store, 1)
    store.segments.flush()
    assert len(store.sessions.read("counter").records) == 7
    assert store.segments.get([ours[0], theirs[0]]) == [ours[1], theirs[1]]


def test_segments_come_back_in_the_order_asked(store, location, opener, warnings):
    items = [*segments(1200), (b"e" * 16, b"")]
    store.segments.put(items + items[:5])
    store.segments.flush()
    keys, values = zip(*items, strict=True)
    found = opener(location).segments.get([b"?" * 16, *keys, keys[0]])
    assert found == [None, *values, values[0]]
    assert store.segments.get([]) == []
    assert warnings() == []


def test_segments_are_written_without_a_flush(store):
    [(key, value)] = segments(1)
    store.segments.put([(key, value)])
    deadline = time.monotonic() + 20
    while store.segments.get([key]) == [None] and time.monotonic() < deadline:
        time.sleep(0.01)
    assert store.segments.get([key]) == [value]


def test_the_cache_keeps_the_newest_within_its_limit_and_evicts_no_session(
    location, opener, monkeypatch
):
    monkeypatch.setenv("TOKSEAM_CACHE_LIMIT", str(2**20))
    store = opener(location)
    save(store, "a", bytes(2**21))
    items = segments(3000, size=2000)
    store.segments.put(items)
    store.segments.flush()
    assert store.usage().segment_bytes < 1.5 * 2**20
    assert store.segments.get([items[0][0], items[-1][0]]) == [None, items[-1][1]]
    assert store.sessions.read("a").records == [bytes(2**21)]


def test_a_limit_of_zero_turns_the_cache_off(location, opener, monkeypatch):
    monkeypatch.setenv("TOKSEAM_CACHE_LIMIT", "0")
    store = opener(location)
    store.segments.put(segments(3))
    store.segments.flush()
    assert store.usage().segments == 0


def test_clearing_the_cache_reaches_other_handles_and_spares_sessions(
    store, location, opener, warnings
):
    save(store, "a", b"x" * 50_000)
    items = segments(10)
    store.segments.put(items)
    store.segments.flush()
    usage = store.usage()
    assert (usage.sessions, usage.segments) == (1, 10)
    assert usage.session_bytes > 50_000 and usage.segment_bytes > 1000
    opener(location).segments.clear()
    assert store.segments.get([items[0][0]]) == [None]
    store.segments.put(items[:1])
    store.segments.flush()
    usage = store.usage()
    assert (usage.sessions, usage.segments, warnings()) == (1, 1, [])


def test_closing_flushes_and_a_closed_store_opens_again(store):
    [(key, value)] = segments(1)
    base = save(store, "a", b"1")
    store.segments.put([(key, value)])
    store.close()
    assert store.segments.get([key]) == [value]
    assert save(store, "a", b"2", base=base).count == 2
