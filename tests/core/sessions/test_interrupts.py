"""An exception or a signal handler at any line leaves a session wholly before or wholly after."""

import pytest

from tests.support import corpus, hostile, internals, small
from tests.support.interrupts import each_line, interrupted_at
from tokseam import SessionConflict, StatefulTokenizer

pytestmark = pytest.mark.full_run

START = corpus.prose(1, 900)
EDITS = {
    "append": (lambda s: s.append(" and more, too"), START + " and more, too"),
    "replace": (lambda s: s.replace(40, 50, "other"), START[:40] + "other" + START[50:]),
    "update": (lambda s: s.update(START[:-20] + " end"), START[:-20] + " end"),
}


class Alarm(TimeoutError):
    """What an app raises from its own handler. It must not pass for a fault of the store."""


@pytest.fixture(autouse=True)
def _tiny_segments():
    with hostile.tiny_segments():
        yield


@pytest.fixture(params=["disk", "redis"])
def workers(request, tmp_path):
    """Two tokenizers on one store, the first so short of memory that it keeps evicting."""
    store = tmp_path if request.param == "disk" else request.getfixturevalue("redis_url")
    with (
        StatefulTokenizer(small.encoding(), store=store, memory_limit=60_000) as tok,
        StatefulTokenizer(small.encoding(), store=store, memory_limit=0) as other,
    ):
        yield tok, other


def raises_at(number, call, kind):
    def interrupt():
        raise kind

    try:
        happened = interrupted_at(number, call, interrupt)
    except kind:
        return True
    assert not happened, "The exception was swallowed."
    return False


def assert_holds(session, *texts):
    assert session.text in texts
    assert session.ids == small.ids(session.text)
    assert len(session) == len(session.ids)


def assert_accounts(tok):
    """Emptying the cache takes away exactly what it says that it holds."""
    assert 0 <= tok.stats().bytes_held <= 60_000
    internals.empty_memory(tok)
    assert tok.stats().bytes_held == 0


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("verify", [0, 1])
def test_an_edit(name, verify):
    tok = StatefulTokenizer(small.encoding(), memory_limit=60_000, verify=verify)
    edit, edited = EDITS[name]

    def trial(number):
        session = tok.session()
        session.append(START[:-30])
        session.append(START[-30:])
        happened = raises_at(number, lambda: edit(session), KeyboardInterrupt)
        assert_holds(session, START, edited)
        text = session.text + " Next."
        session.append(" Next.")
        assert_holds(tok.restore(session.snapshot()), text)
        assert_accounts(tok)
        return happened

    each_line(trial)


def test_an_encode_that_evicts():
    tok = StatefulTokenizer(small.encoding(), memory_limit=12_000)
    texts = [corpus.prose(seed, 60) for seed in range(4)]

    def trial(number):
        tok.encode_batch(texts[:3])
        happened = raises_at(number, lambda: tok.encode(texts[2] + texts[3]), KeyboardInterrupt)
        for text in (texts[2] + texts[3], texts[0] + "!"):
            assert tok.encode(text) == small.ids(text)
        assert_accounts(tok)
        return happened

    each_line(trial)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, Alarm])
@pytest.mark.parametrize("is_first", [True, False], ids=["first", "later"])
def test_a_save(workers, kind, is_first):
    tok, other = workers

    def trial(number):
        session = tok.session(str(number))
        session.append("Hello.")
        if not is_first:
            session.save()
        session.append(" More.")
        happened = raises_at(number, session.save, kind)
        assert_holds(other.session(str(number)), "" if is_first else "Hello.", "Hello. More.")
        session.append(" Bye.")
        session.save()
        for handle in (session, tok.session(str(number)), other.session(str(number))):
            assert_holds(handle, "Hello. More. Bye.")
        assert_accounts(tok)
        return happened

    each_line(trial)


def test_an_interrupted_save_still_conflicts_with_another_handles(workers):
    tok, other = workers

    def trial(number):
        session = tok.session(str(number))
        session.append("Mine.")
        happened = raises_at(number, session.save, KeyboardInterrupt)
        with other.session(str(number)) as rival:
            rival.update("Theirs.")
        session.append(" More.")
        with pytest.raises(SessionConflict):
            session.save()
        assert other.session(str(number)).text == "Theirs."
        return happened

    each_line(trial)


@pytest.mark.parametrize("handler", ["saves", "saves another", "edits and saves", "exits"])
def test_a_signal_handler_that_saves_during_an_edit_and_a_save(workers, handler):
    tok, other = workers

    def trial(number):
        name, text = str(number), "Hello. More."
        with tok.session(name) as session:
            session.append("Hello.")

        def work():
            session.append(" More.")
            session.save()

        def handle():
            handled = tok.session(f"{name}, too") if handler == "saves another" else session
            if handler != "saves":
                handled.append("!")
            handled.save()
            assert other.session(handled.name).text == handled.text
            if handler == "exits":
                raise SystemExit

        try:
            happened = interrupted_at(number, work, handle)
        except SystemExit:
            assert_holds(other.session(name), "Hello.!", "Hello. More.!")
            return True
        edited = happened and handler == "edits and saves"
        assert_holds(session, *(["Hello.! More.", text + "!"] if edited else [text]))
        assert_holds(other.session(name), session.text)
        session.append(" Bye.")
        session.save()
        assert_holds(other.session(name), session.text)
        assert_accounts(tok)
        return happened

    each_line(trial)
