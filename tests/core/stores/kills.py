"""Kill writers at random moments, and check that every save that returned is in the store.

    python -m tests.core.stores.kills --kills 500 [--redis]

Each of four writers edits a session of its own, and adds lines to one that they all share.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack
from itertools import count
from random import Random

from tests.support import corpus, servers, small
from tokseam import SessionConflict, StatefulTokenizer

WRITERS = 4
KILLS_A_STORE = 50  # Then a new one, so that some kills meet a store that is being made.
SOURCE = corpus.transcript(0, 400_000)


def edited(text: str, name: str, step: int) -> str:
    """The text of a writer's own session after this step. Large edits bring on compaction."""
    random = Random(f"{name} {step}")
    start, size = random.randrange(300_000), random.choice([50, 1400, 1400, 40_000])
    at = random.choice([len(text), len(text), random.randint(0, len(text))])
    return (text[:at] + f"[{step}]" + SOURCE[start : start + size] + text[at:])[-100_000:]


class Writer:
    """A child process, and what it has said that it saved."""

    def __init__(self, store: str, name: str) -> None:
        self.store, self.name, self.text, self.step = store, name, "", 0
        self.start()

    def start(self) -> None:
        self.reports, out = os.pipe()
        # Python warns of any fork beside threads. Stores promise to survive one, so we make it.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        self.pid = os.fork()
        if not self.pid:
            try:
                self.write(lambda line: os.write(out, f"{line}\n".encode()))
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        os.close(out)

    def write(self, report) -> None:
        report("opening")
        tok = StatefulTokenizer(small.encoding(), store=self.store)
        own = tok.session(self.name)
        for step in count(self.step + 1):
            own.update(edited(own.text, self.name, step))
            report("saving")
            own.save()
            report("own")
            line, shared = f"{self.name}-{os.urandom(8).hex()}", tok.session("shared")
            shared.append(line + "\n")
            report("saving")
            try:
                shared.save()
                report(f"shared {line}")
            except SessionConflict:
                report("conflict")

    def kill(self) -> list[str]:
        os.kill(self.pid, signal.SIGKILL)
        status = os.waitpid(self.pid, 0)[1]
        self.pid = 0
        with os.fdopen(self.reports) as reports:
            said = reports.read().splitlines()
        assert os.WIFSIGNALED(status), "A writer failed by itself."
        return said

    def advance(self) -> None:
        self.step += 1
        self.text = edited(self.text, self.name, self.step)


def campaign(store: str, kills: int, random: Random, tally: Counter) -> None:
    writers, promised = [], set()
    try:
        writers += (Writer(store, f"writer{number}") for number in range(WRITERS))
        pause = 0.03
        while kills > 0:
            time.sleep(random.uniform(0, pause))
            pause = 0.3
            # With no writer left, the next to open the store must recover SQLite's log.
            victims = random.sample(writers, min(random.choice([1, 1, 1, WRITERS]), kills))
            kills -= len(victims)
            reports = [victim.kill() for victim in victims]
            with StatefulTokenizer(small.encoding(), store=store) as tok:
                for victim, said in zip(victims, reports, strict=True):
                    promised.update(line[7:] for line in said if line.startswith("shared "))
                    check_own(tok, victim, said, tally)
                shared = tok.session("shared")
                lines = shared.text.splitlines()
                assert promised <= set(lines), "A saved line was lost."
                assert len(lines) == len(set(lines)), "A line was saved twice."
                assert shared.ids == small.ids(shared.text)
            for victim in victims:
                victim.start()
    finally:
        for writer in writers:
            if writer.pid:
                writer.kill()
    tally["saves that had returned"] += len(promised)


def check_own(tok: StatefulTokenizer, victim: Writer, said: list[str], tally: Counter) -> None:
    for _ in range(said.count("own")):
        victim.advance()
    session, in_save = tok.session(victim.name), said[-1:] == ["saving"]
    if session.text != victim.text and in_save:  # That save may have been made, or not.
        victim.advance()
    assert session.text == victim.text, f"{victim.name} is not as step {victim.step} left it."
    assert session.ids == small.ids(victim.text)
    assert tok.encode(victim.text + " more") == small.ids(victim.text + " more")
    tally.update({"kills": 1, "kills inside save()": in_save, "conflicts": said.count("conflict")})
    tally["saves that had returned"] += said.count("own")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--redis", action="store_true", help="start redis-server, and use that")
    options = parser.parse_args()
    random, tally = Random(options.seed), Counter()
    StatefulTokenizer(small.encoding())  # The children then have nothing left to import.
    for done in range(0, options.kills, KILLS_A_STORE):
        with ExitStack() as stack:
            if options.redis:
                store = stack.enter_context(servers.Redis()).url
            else:
                store = stack.enter_context(tempfile.TemporaryDirectory())
            campaign(store, min(KILLS_A_STORE, options.kills - done), random, tally)
        print(f"{tally['kills']} of {options.kills}", flush=True)
    print("Nothing was lost:", ", ".join(f"{n:,} {what}" for what, n in tally.items()))
    if not tally["saves that had returned"]:
        sys.exit("But no save had returned, so this shows nothing.")


if __name__ == "__main__":
    main()
