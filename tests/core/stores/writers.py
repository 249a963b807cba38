"""Processes that keep saving sessions while a test reshards their store or kills its primary."""

import multiprocessing
import time
from contextlib import suppress

from tests.support import corpus, servers, small
from tokseam import SessionConflict, StatefulTokenizer, StoreError

WRITERS, SESSIONS = 3, 4
_FORK = multiprocessing.get_context("fork")


def turn(name: str, number: int) -> str:
    return f"[{name} {number}] {corpus.prose(number, 300)}\n"


def names_of(writer: int) -> list[str]:
    return [f"writer {writer} chat {number}" for number in range(SESSIONS)]


class Writers:
    """Each adds a turn to each of its own sessions in a round, and a line to a shared session."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._rounds = _FORK.RawArray("i", WRITERS)
        self._conflicts = _FORK.RawArray("i", WRITERS)
        self._is_over = _FORK.RawValue("b", 0)
        self._processes = [_FORK.Process(target=self._write, args=[n]) for n in range(WRITERS)]

    def __enter__(self):
        small.encoding()
        for process in self._processes:
            process.start()
        return self

    def __exit__(self, *error: object) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    @property
    def conflicts(self) -> int:
        """How often a writer found that the store had lost a save of its own session."""
        return sum(self._conflicts)

    def go_on(self) -> None:
        """Waits until each writer has made a whole round since the call."""
        goals = [rounds + 2 for rounds in self._rounds]

        def are_reached() -> bool:
            assert all(process.is_alive() for process in self._processes), "A writer failed."
            return all(rounds >= goal for rounds, goal in zip(self._rounds, goals, strict=True))

        servers.wait_until(are_reached)

    def finish_and_check(self) -> None:
        self._is_over.value = 1
        for process in self._processes:
            process.join(90)
            assert process.exitcode == 0
        with StatefulTokenizer(small.encoding(), store=self._url) as tok:
            for writer, rounds in enumerate(self._rounds):
                for name in names_of(writer):
                    text = "".join(turn(name, number) for number in range(rounds))
                    session = tok.session(name, create=False)
                    assert (session.text, session.ids) == (text, small.ids(text))
            shared = tok.session("shared", create=False)
            lines = shared.text.splitlines()
            assert len(lines) == len(set(lines)), "A line was saved twice."
            assert shared.ids == small.ids(shared.text)
            assert len(tok.sessions()) == WRITERS * SESSIONS + 1

    def _write(self, writer: int) -> None:
        tok = StatefulTokenizer(small.encoding(), store=self._url)
        sessions = [tok.session(name) for name in names_of(writer)]
        while not self._is_over.value:
            number = self._rounds[writer]
            for index, session in enumerate(sessions):
                session.append(turn(session.name, number))
                sessions[index] = self._saved(tok, session, writer)
            with suppress(StoreError):
                self._add_shared_line(tok, f"{writer} {number}\n")
            self._rounds[writer] += 1
            time.sleep(0.02)

    def _saved(self, tok, session, writer: int):
        """Saves through an outage, as docs/storage.md advises, and returns the handle to keep."""
        while True:
            try:
                session.save()
                return session
            except SessionConflict:
                self._conflicts[writer] += 1
                with suppress(StoreError):
                    earlier = tok.session(session.name)
                    assert session.text.startswith(earlier.text)
                    assert earlier.ids == small.ids(earlier.text)
                    earlier.update(session.text)
                    session = earlier
            except StoreError:
                time.sleep(0.1)

    def _add_shared_line(self, tok, line: str) -> None:
        """Tries again after each conflict, as the service does."""
        while True:
            with suppress(SessionConflict):
                with tok.session("shared") as shared:
                    shared.append(line)
                return
