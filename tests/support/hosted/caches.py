"""The providers' prompt caches: what is read, what is written, for how long and at what price."""

from collections.abc import Iterable
from typing import NamedTuple

from tests.support.hosted.ledger import Call
from tests.support.hosted.options import Options
from tests.support.hosted.prompts import Prompt

STEP = 128
LIFETIMES = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 12 * 3600, "24h": 24 * 3600}
WRITE_PRICE = 1.25
HOUR_WRITE_PRICE = 2
# The first of these names that occurs in a model's name gives the least size that it caches.
LEAST = {
    "claude-haiku": 4096,
    "claude-opus-4-5": 4096,
    "claude-opus-4-6": 4096,
    "claude-fable": 512,
    "gemini-2.5-pro": 4096,
    "gemini-3-pro": 4096,
    "gemini-3.1-pro": 4096,
    "": 1024,
}


class Breakpoint(NamedTuple):
    at: int  # This is the index of the last part that is cached.
    ttl: str


class Clock:
    """The time in seconds. It moves only when a test advances it, however slow the machine is."""

    def __init__(self) -> None:
        self.now = 0.0

    def advance(self, seconds: float) -> None:
        self.now += seconds


class Cache:
    """Holds the digests of cached prefixes. Reading one starts its lifetime again."""

    def __init__(self, options: Options, clock: Clock) -> None:
        self.options = options
        self.clock = clock
        self.entries: dict[bytes, tuple[float, int]] = {}  # A value is the last use and lifetime.

    def bill_any_prefix(self, call: Call, prompt: Prompt, ttl: str = "5m") -> None:
        """Reads the longest prefix that an earlier prompt shares, and writes for free."""
        least = self._least(call.model)
        for size, key in prompt.steps(STEP):
            if size >= least:
                if self._read(key):
                    call.read = size
                self._write(key, ttl)
        call.tokens = prompt.tokens
        call.cost = call.tokens - call.read + call.read * self.options.read_price

    def bill_breakpoints(
        self, call: Call, prompt: Prompt, breakpoints: list[Breakpoint], readable: Iterable[int]
    ) -> int:
        """Reads up to the last cached part among `readable`, and writes at each breakpoint.

        Returns how many of the written tokens are kept for an hour.
        """
        for at in sorted(readable, reverse=True):
            if self._read(prompt.parts[at].key):
                call.read = prompt.parts[at].end
                break
        for_an_hour = 0
        for at, ttl in breakpoints:
            part = prompt.parts[at]
            if part.end < self._least(call.model):
                continue
            self._write(part.key, ttl)
            call.written = max(call.written, part.end - call.read)
            if ttl == "1h":
                for_an_hour = call.written
        call.tokens = prompt.tokens
        call.cost = (
            (call.tokens - call.read - call.written)
            + call.read * self.options.read_price
            + (call.written - for_an_hour) * WRITE_PRICE
            + for_an_hour * HOUR_WRITE_PRICE
        )
        return for_an_hour

    def _least(self, model: str) -> int:
        if self.options.least is not None:
            return self.options.least
        return next(size for name, size in LEAST.items() if name in model)

    def _read(self, key: bytes) -> bool:
        used, lifetime = self.entries.get(key, (0, 0))
        if self.clock.now >= used + lifetime:
            return False
        self.entries[key] = (self.clock.now, lifetime)
        return True

    def _write(self, key: bytes, ttl: str) -> None:
        # A prefix that is cached already is not paid for again, so it keeps its own lifetime.
        if not self._read(key):
            self.entries[key] = (self.clock.now, LIFETIMES[ttl])
