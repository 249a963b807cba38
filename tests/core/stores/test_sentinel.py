"""What is particular to Sentinel: failovers, the saves that they can lose, and replicas."""

import pytest

from tests.core.stores.writers import Writers
from tests.support import corpus, servers, small
from tokseam import SessionConflict, StoreError

pytestmark = [
    pytest.mark.full_run,
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]

TEXT = corpus.transcript(0, 20_000)


def save(session, text):
    session.append(text)
    session.save()
    return session


def test_a_failover_leaves_whole_sessions_and_a_writer_that_is_ahead_conflicts(worker):
    with servers.RedisWithSentinel() as group, Writers(group.url) as writers:
        tok = worker(group.url + "&prefix=other:")
        ahead = save(tok.session("chat"), TEXT)
        writers.go_on()
        group.wait_for_copy(group.primary, group.replica)
        # The replica can no longer log in, so it misses every save from here on.
        group.ask(group.replica, "CONFIG", "SET", "masterauth", "wrong")
        group.ask(group.primary, "CLIENT", "KILL", "TYPE", "replica")
        save(ahead, " Lost.")
        writers.go_on()
        group.kill_primary()

        writers.go_on()
        writers.finish_and_check()
        assert writers.conflicts > 0
        earlier = tok.session("chat")
        assert (earlier.text, earlier.ids) == (TEXT, small.ids(TEXT))
        save(earlier, " Other.")  # The log is now as long as the one that `ahead` knows.
        with pytest.raises(SessionConflict):
            save(ahead, " More.")
        assert (ahead.text, tok.session("chat").text) == (TEXT + " Lost. More.", TEXT + " Other.")


def test_a_save_can_wait_for_a_replica(sentinel, worker):
    tok = worker(sentinel.url + "&wait_for_replicas=1&socket_timeout=60")
    save(tok.session("chat"), TEXT)
    assert worker(f"redis://:{sentinel.PASSWORD}@127.0.0.1:{sentinel.replica.port}/2").sessions()

    session = worker(sentinel.url + "&wait_for_replicas=1&socket_timeout=3").session("chat")
    with sentinel.replica.frozen(), pytest.raises(StoreError, match="only 0 of 1 replicas"):
        save(session, " More.")
    sentinel.wait_for_copy(sentinel.primary, sentinel.replica)
    session.save()
    assert tok.session("chat").text == TEXT + " More."


def test_a_sentinel_that_is_down_is_passed_over(sentinel, worker):
    with servers.Redis() as dead:
        dead.kill()
        url = sentinel.url.replace("@", f"@{servers.HOST}:{dead.port},")
        save(worker(url).session("chat"), TEXT)
    assert b"db2:" in sentinel.ask(sentinel.primary, "INFO", "keyspace")


def test_an_unknown_service_is_named(sentinel, worker):
    with pytest.raises(StoreError, match="no sentinel names a working primary for 'other'"):
        worker(sentinel.url.replace("/chats", "/other")).session("chat")
